"""A model as one flat graph, in which a bare operation is a node like any layer."""

import dataclasses
import math
from collections.abc import Callable
from typing import Any, Literal

from keras_cinit.backend import Tensor
from keras_cinit.checks import Shape
from keras_cinit.models.structure.kernels import Kernel
from keras_cinit.specs import Role

# Besides the roles that layers give themselves:
#   recurrent    a loop over cells, whose kernels the node holds
#   scale        a multiple of its input, plus a constant
#   sum, product of two signals, unit by unit
#   total        the sum of one signal's units
#   contraction  a sum of products of two signals, as in a dot product
#   attention    a mean of values, weighted by queries and keys
#   softmax      or another function that turns logits into probabilities
NodeRole = (
    Role
    | Literal[
        "recurrent", "scale", "sum", "product", "total", "contraction", "attention", "softmax"
    ]
)


@dataclasses.dataclass(eq=False)
class Value:
    """A float tensor that carries a signal. Booleans, indices and constants are left out."""

    shape: Shape
    # None for an input of the model.
    source: "Node | None" = None
    users: "list[Node]" = dataclasses.field(default_factory=list)
    is_output: bool = False

    @property
    def size(self) -> int:
        return math.prod(self.shape)


@dataclasses.dataclass(eq=False, repr=False)
class Node:
    """One call of a layer or of an operation."""

    role: NodeRole
    name: str
    # None for code that could not be followed.
    operation: Any
    inputs: list[Value]
    # Applies it to a tensor for each of `inputs`, as in inference.
    run: Callable[..., Any] = lambda x, *_: x
    outputs: list[Value] = dataclasses.field(default_factory=list)
    kernels: list[Kernel] = dataclasses.field(default_factory=list)
    # The axis of its output's features.
    axis: int = -1
    # By how much a passthrough or a scale multiplies the power, in training.
    power_gain: float = 1.0
    # Equal for nodes that compute the same function.
    identity: Any = None
    # Whether it is a layer with weights that no description explains.
    has_unknown_weights: bool = False

    @property
    def looks_up(self) -> bool:
        """Whether it reads rows of a table, as opposed to multiplying by it."""
        adds_an_axis = all(len(x.shape) < len(self.outputs[0].shape) for x in self.inputs)
        return bool(self.kernels) and self.kernels[0].is_table and adds_an_axis


@dataclasses.dataclass
class Graph:
    # Each node comes after those that it reads.
    nodes: list[Node]
    # The kernels that are also read outside their layers, as a tied output layer does.
    borrowed: set[Kernel]
    # Whether some of the model's code runs only on real values.
    needs_values: bool = False
    # One for each array of the model's input, with None for those that are not floats.
    inputs: list[Value | None] = dataclasses.field(default_factory=list)

    def simplify(self) -> None:
        """Join pointwise operations into activations, and tell each value its users."""
        _join_pointwise(self.nodes)
        kept = []
        for node in reversed(self.nodes):
            _find_contraction(node)
            # A layer with weights stays even if its result is dropped, since it is still called.
            is_used = any(value.users or value.is_output for value in node.outputs)
            if is_used or node.kernels or node.has_unknown_weights:
                kept.append(node)
                for value in dict.fromkeys(node.inputs):
                    value.users.append(node)
        self.nodes = kept[::-1]


def _find_contraction(node: Node) -> None:
    """Read `sum(a * b)` as the dot product that it is, unless a factor is a mask or other data."""
    source = node.inputs[0].source if node.role == "total" else None
    if source and source.role == "product" and not any(map(_is_data, source.inputs)):
        node.role, node.inputs = "contraction", source.inputs


def _is_data(value: Value) -> bool:
    """Whether it is one of the model's inputs, at most moved or scaled."""
    while (node := value.source) and node.role in ("passthrough", "scale") and node.inputs:
        value = node.inputs[0]
    return value.source is None


# One of the operations of a joined activation: its inputs, its function and its output.
_Step = tuple[list[Value], Callable[..., Tensor], Value]


def _join_pointwise(nodes: list[Node]) -> None:
    """Make `sin(30 * x)` or `x * sigmoid(x)` one activation of x.

    A scale after the last nonlinear step stays apart: it damps a branch on purpose.
    """
    # For a value that is a pointwise function of another: that one, and the steps from it.
    origins: dict[Value, tuple[Value, dict[Node, _Step]]] = {}
    for node in nodes:
        if node.role not in ("activation", "scale", "sum", "product") or node.has_unknown_weights:
            continue
        found = [origins.get(value, (value, {})) for value in node.inputs]
        root = found[0][0]
        if any(start is not root for start, _ in found) or node.outputs[0].shape != root.shape:
            continue
        steps = {key: step for _, earlier in found for key, step in earlier.items()}
        steps[node] = node.inputs, node.run, node.outputs[0]
        origins[node.outputs[0]] = root, steps
        if node.role != "scale" and (len(steps) > 1 or node.role != "activation"):
            node.role, node.inputs = "activation", [root]
            node.name = " and ".join(step.name for step in steps)
            node.identity = tuple(step.identity for step in steps)
            node.run = _in_turn(root, list(steps.values()))


def _in_turn(root: Value, steps: list[_Step]) -> Callable[[Tensor], Tensor]:
    def run(x: Tensor) -> Tensor:
        tensors = {root: x}
        for inputs, function, output in steps:
            tensors[output] = function(*(tensors[value] for value in inputs))
        return tensors[steps[-1][2]]

    return run
