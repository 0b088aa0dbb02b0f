"""A model as one flat graph, in which a bare operation is a node like any layer."""

import dataclasses
import math
from collections.abc import Callable, Iterable
from typing import Any, Literal

import keras

from keras_cinit.backend import Tensor
from keras_cinit.checks import Shape
from keras_cinit.models.structure.kernels import Kernel
from keras_cinit.specs import Role

# Besides the roles that layers give themselves:
#   scale    a multiple of its input, plus a constant
#   sum      of signals, unit by unit
#   product  or another function of several signals, unit by unit
#   softmax  or another function that turns logits into probabilities
type NodeRole = Role | Literal["scale", "sum", "product", "softmax"]


@dataclasses.dataclass(eq=False)
class Value:
    """A tensor that carries a signal. Masks, indices and constants are left out."""

    shape: Shape
    # None for an input of the model.
    source: Node | None = None
    users: list[Node] = dataclasses.field(default_factory=list)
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
    def parts(self) -> int:
        """How many numbers make one of its units: 2 if it is a complex layer."""
        return 2 if self.kernels and self.kernels[-1].is_complex else 1

    @property
    def own_activation(self) -> Any:
        """The function that a linear layer applies last, if any."""
        if self.role != "linear" or (self.kernels and not self.kernels[-1].is_last):
            return None
        function = getattr(self.operation, "activation", None)
        return function if callable(function) and function is not keras.activations.linear else None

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

    def entries(self) -> set[Node]:
        """The nodes whose kernels multiply the model's input, with no other kernel before them."""
        later: set[Node | None] = set()
        for node in self.nodes:
            if any(x.source in later or (x.source and x.source.kernels) for x in node.inputs):
                later.add(node)
        return {n for n in self.nodes if n.kernels and n not in later and not n.looks_up}

    def simplify(self) -> None:
        """Join pointwise operations into activations, and tell each value its users."""
        _join_pointwise(self.nodes)
        kept = []
        for node in reversed(self.nodes):
            # A layer with weights stays even if its result is dropped, since it is still called.
            is_used = any(value.users or value.is_output for value in node.outputs)
            if is_used or node.kernels or node.has_unknown_weights:
                kept.append(node)
                for value in dict.fromkeys(node.inputs):
                    value.users.append(node)
        self.nodes = kept[::-1]


def upstream(values: Iterable[Value], passes: Callable[[Node], bool]) -> list[Node]:
    """Return the nodes that these values come from, going on only behind those that pass."""
    found: dict[Node, None] = {}
    pending = list(values)
    while pending:
        if (node := pending.pop().source) and node not in found:
            found[node] = None
            pending += node.inputs if passes(node) else []
    return list(found)


# One of the operations of a joined activation: its inputs, its function and its output.
_Step = tuple[list[Value], Callable[..., Tensor], Value]


def _join_pointwise(nodes: list[Node]) -> None:
    """Make `sin(30 * x)` or `x * sigmoid(x)` one activation of x."""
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
        is_linear = all(step.role == "scale" for step in steps)
        if not is_linear and (len(steps) > 1 or node.role != "activation"):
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
