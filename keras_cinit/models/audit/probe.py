"""Running a model forward and backward, to measure the signal and the gradient at its layers."""

import dataclasses
import functools
from collections.abc import Callable
from typing import Any

import keras
import numpy as np
from keras import ops, tree

from keras_cinit import activations, backend
from keras_cinit.backend import Tensor
from keras_cinit.interleaved import is_complex
from keras_cinit.models.running import hooks, power
from keras_cinit.models.structure import keras_operations
from keras_cinit.models.structure.graph import Graph, Node
from keras_cinit.models.structure.inventory import Inventory

# JAX compiles each operation anew for each shape. Beyond this many, one program is quicker.
_DISTINCT_CALLS_TO_COMPILE = 12


@dataclasses.dataclass
class Signal:
    """What was seen at one call of a layer, before any activation of its own."""

    node: Node
    input_power: float | None = None
    power: float = 0.0
    gradient_power: float = 0.0
    # The gradient's energy in one example: as it is, and summed over positions
    # first. Pooling spreads a gradient thin, but does not weaken its sum.
    gradient_energies: tuple[float, ...] = (0.0, 0.0)

    def record_input(self, tensor: Tensor) -> None:
        self.input_power = self._power(power.as_array(tensor))

    def record_output(self, tensor: Tensor) -> None:
        self.power = self._power(power.as_array(tensor))

    def record_gradient(self, tensor: Tensor) -> None:
        values = np.atleast_2d(power.as_array(tensor))
        self.gradient_power = self._power(values)
        positions = np.arange(1, values.ndim - 1) + (self.node.axis == 1)
        pooled = values.sum(axis=tuple(positions))
        self.gradient_energies = tuple(power.total_product(v, v) / len(v) for v in (values, pooled))

    def _power(self, values: np.ndarray) -> float:
        return power.mean_product(self.node, values, values)


def probe(inventory: Inventory, graph: Graph, batch: Any) -> dict[Node, Signal]:
    """Return a signal for each measured node that ran, in the order of the graph."""
    run = _Probe(inventory, [node for node in graph.nodes if _is_watched(inventory, node)])
    calls = {(type(node.operation), *(x.shape for x in node.inputs)) for node in graph.nodes}
    # Code that needs real values cannot be compiled.
    compiles = len(calls) > _DISTINCT_CALLS_TO_COMPILE and not graph.needs_values
    with np.errstate(all="ignore"):  # Overflow is a finding here, and not a fault.
        backend.backpropagate(run.objective, batch, inventory.model.variables, compiles)
    return {node: run.signals[node] for node in graph.nodes if node in run.signals}


def _is_watched(inventory: Inventory, node: Node) -> bool:
    if node.operation not in inventory.names:
        return False
    is_the_users = inventory.specs[node.operation] is None and keras_operations.can_be_opened(
        node.operation
    )
    is_unknown = node.role in ("opaque", "total") or (node.role == "scale" and is_the_users)
    is_measured = node.kernels or node.has_unknown_weights or node.role == "normalization"
    return bool(is_measured or is_unknown or _gives_probabilities(node.operation))


def _gives_probabilities(function: Any) -> bool:
    function = keras_operations.function_of(function)
    return function is keras.activations.sigmoid or activations.mixes_features(function)


class _Probe:
    def __init__(self, inventory: Inventory, nodes: list[Node]) -> None:
        self.inventory, self.nodes = inventory, nodes
        self.signals: dict[Node, Signal] = {}
        self.zero: Tensor = None
        # By the id of a tensor of probabilities: that tensor, and its logits.
        self.logits: dict[int, tuple[Tensor, Tensor]] = {}

    def objective(self, zero: Tensor, batch: Any, values: Any) -> Tensor:
        """A sum whose gradient at the logits is fixed, random and of unit power."""
        self.zero = total = zero
        inventory = self.inventory
        with hooks.harmless(inventory, values), hooks.hooked(inventory, self.nodes, self._watch):
            outputs = inventory.model(batch, training=True)
        rng = np.random.default_rng(0)
        for output in filter(ops.is_tensor, tree.flatten(outputs)):
            _, logits = self.logits.get(id(output), (output, output))
            for part in (ops.real(logits), ops.imag(logits)) if is_complex(logits) else (logits,):
                if keras.backend.is_float_dtype(part.dtype):
                    direction = rng.standard_normal(tuple(part.shape), np.float32)
                    total = total + ops.sum(ops.multiply(ops.cast(part, "float32"), direction))
        return total

    def _watch(self, node: Node, inputs: Any, run: Callable[[], Any]) -> Any:
        if _gives_probabilities(node.operation):
            outputs = run()
            self.logits[id(outputs)] = outputs, inputs
            return outputs
        signal = self.signals[node] = Signal(node)
        if not node.looks_up and (first := hooks.first_float(inputs)) is not None:
            backend.show(first, signal.record_input)
        logits, finish = hooks.before_activation(node, run)
        logits = hooks.on_first(functools.partial(self._observe, signal), logits)
        outputs = finish(logits)
        if _gives_probabilities(finish):
            self.logits[id(outputs)] = outputs, logits
        return outputs

    def _observe(self, signal: Signal, x: Tensor) -> Tensor:
        backend.show(x, signal.record_output)
        if not signal.node.kernels:
            return x
        # The zero puts it on the path of the backward pass, frozen or not.
        return backend.show_gradient(x + ops.cast(self.zero, x.dtype), signal.record_gradient)
