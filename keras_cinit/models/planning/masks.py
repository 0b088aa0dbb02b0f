"""Telling an input that only switches signals on and off from one that is a signal."""

from keras_cinit.models.structure.graph import Graph, Value


def find_masks(graph: Graph) -> set[Value]:
    """Return the inputs that are factors in products and that no layer with weights reads.

    Whatever is computed from such an input alone, as by a reshape, is a mask too.
    """
    origins = {value: value for value in graph.inputs if value}
    multiplied, read = set(), set()
    for node in graph.nodes:
        found = {origins[value] for value in node.inputs if value in origins}
        if node.kernels or node.has_unknown_weights:
            read |= found
        elif node.role == "product":
            multiplied |= found
        elif found and len(node.inputs) == 1:
            origins |= dict.fromkeys(node.outputs, *found)
    masks = multiplied - read
    return {value for value, origin in origins.items() if origin in masks}
