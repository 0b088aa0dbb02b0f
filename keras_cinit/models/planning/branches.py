"""Telling a residual branch from the path that skips it."""

from keras_cinit.models.structure.graph import Graph, Node, Value, upstream

# A shortcut with a kernel of its own skips at most this many.
_LONGEST_PROJECTED_BLOCK = 4


def find_branches(graph: Graph) -> dict[Node, list[Value]]:
    """Return the branches of each sum that adds a function of a signal to that signal."""
    order = {node: index for index, node in enumerate(graph.nodes)}
    # The most layers with weights that lie on any path to a node's output.
    depths: dict[Node | None, int] = {None: 0}
    branches = {}
    for node in graph.nodes:
        has_weights = bool(node.kernels) or node.has_unknown_weights or node.operation is None
        depths[node] = has_weights + max((depths[x.source] for x in node.inputs), default=0)
        if node.role == "sum":
            skip = min(node.inputs, key=lambda value: depths[value.source])
            start = _start_of(skip)
            is_projected = depths[start.source] < depths[skip.source]
            found = [
                value
                for value in node.inputs
                if (extra := depths[value.source] - depths[skip.source]) > 0
                if not (is_projected and extra >= _LONGEST_PROJECTED_BLOCK)
                if _leads_to(start, value, order)
            ]
            if found:
                branches[node] = found
    return branches


def _start_of(skip: Value) -> Value:
    """Walk back to where the shortcut leaves the branch, past at most one kernel."""
    kernels = 0
    while (node := skip.source) and len(node.inputs) == 1 and len(skip.users) == 1:
        kernels += bool(node.kernels)
        if kernels > 1:
            break
        skip = node.inputs[0]
    return skip


def _leads_to(start: Value, end: Value, order: dict[Node, int]) -> bool:
    earliest = order[start.source] if start.source else -1
    nodes = upstream([end], lambda node: order[node] > earliest)
    return any(start in node.inputs for node in nodes)
