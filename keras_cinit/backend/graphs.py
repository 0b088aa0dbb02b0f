"""The private names through which Keras's graph of symbolic tensors is read."""

from collections.abc import Callable
from typing import Any

import keras

from keras_cinit.backend.names import find, member


def is_a_stock_layer(layer: Any) -> bool:
    """Whether its `call` is that of one of Keras's layers, and runs no function of the user's."""
    module = getattr(getattr(type(layer), "call", None), "__module__", None) or ""
    is_from_keras = module.startswith("keras.") and ".layers." in module
    return is_from_keras and not isinstance(layer, keras.layers.Lambda)


def _graph_of(operation: Any) -> Any:
    if type(operation).call is keras.Sequential.call:
        operation = member(operation, "_functional")
    functional = find("models.functional", "Functional")
    return operation if getattr(type(operation), "call", None) is functional.call else None


def runs_a_graph(operation: Any) -> bool:
    """Whether its `call` is that of a Functional model, and not one that a subclass wrote."""
    return _graph_of(operation) is not None


def run_graph(model: Any, inputs: Any, call: Callable[..., Any]) -> Any:
    """Go through a model's graph, with ``call(operation, *args, **kwargs)`` for each node."""
    graph = _graph_of(model)
    assert graph is not None
    is_plain = isinstance(inputs, keras.KerasTensor) and len(graph.inputs) == 1
    if not (is_plain and len(inputs.shape) == len(graph.inputs[0].shape)):
        inputs = member(graph, "_standardize_inputs")(inputs)
    outputs = member(graph, "_run_through_graph")(inputs, call_fn=call)
    return outputs[0] if isinstance(outputs, list | tuple) and len(outputs) == 1 else outputs


def output_specs(operation: keras.Operation, args: Any, kwargs: Any) -> Any:
    """What `compute_output_spec` gives, four times as fast for a layer of one tensor."""
    is_plain = type(operation).compute_output_spec is keras.Layer.compute_output_spec
    is_plain = is_plain and not hasattr(operation.compute_output_shape, "_is_default")
    if is_plain and len(args) == 1 and not kwargs and isinstance(args[0], keras.KerasTensor):
        shape = operation.compute_output_shape(args[0].shape)
        if type(shape) is tuple and all(type(size) is int for size in shape):
            return keras.KerasTensor(shape, operation.compute_dtype)
    return operation.compute_output_spec(*args, **kwargs)


def origin(tensor: keras.KerasTensor) -> tuple[Any, Any, Any, list[Any]] | None:
    """Return the operation that made a tensor, with that call's arguments and outputs."""
    operation, index, _ = getattr(tensor, "_keras_history", (None, 0, 0))
    if operation is None:
        member(keras.Input((), name="probe"), "_keras_history")  # which every `Input` has
        return None
    node = member(operation, "_inbound_nodes")[index]
    arguments = member(node, "arguments")
    return (
        operation,
        member(arguments, "args"),
        member(arguments, "kwargs"),
        member(node, "outputs"),
    )


def symbolic_calls_to(function: Callable[..., Any]) -> dict[str, Any]:
    """The attributes that send a layer's symbolic calls to a function, and record them aside."""
    member(keras.Operation, "symbolic_call")
    return {"symbolic_call": function, "_inbound_nodes": [], "_outbound_nodes": []}
