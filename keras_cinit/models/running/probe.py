"""Running a model as it trains, to measure the signal and the gradient at its layers."""

import dataclasses
import functools
import math
from collections.abc import Callable
from typing import Any

import keras
import numpy as np
from keras import ops, tree

from keras_cinit import activations, backend
from keras_cinit.backend import Tensor
from keras_cinit.interleaved import is_complex
from keras_cinit.models.running import data, hooks, made_up
from keras_cinit.models.running.inputs import built_for, shapes, with_batch
from keras_cinit.models.structure import keras_operations
from keras_cinit.models.structure.graph import Graph, Node, upstream
from keras_cinit.models.structure.inventory import Inventory
from keras_cinit.models.structure.power import as_array, power_of
from keras_cinit.models.structure.scopes import harmless
from keras_cinit.models.structure.tracing import trace

# JAX compiles each operation anew for each shape. Beyond this many, one program is quicker.
_DISTINCT_CALLS_TO_COMPILE = 12
# A batch has no more examples than give this many activations, but at least two.
_ACTIVATIONS, _FEWEST_EXAMPLES = 2**25, 2


@dataclasses.dataclass
class Signal:
    """What was seen at one call of a layer, before any activation of its own."""

    node: Node
    input_power: float | None = None
    # In the layer's input: the median example's power over the mean power.
    evenness: float = 1.0
    power: float = 0.0
    gradient_power: float = 0.0
    # The gradient's energy in one example: as it is, and summed over positions
    # first. Pooling spreads a gradient thin, but does not weaken its sum.
    gradient_energies: tuple[float, ...] = (0.0, 0.0)

    def record(self, field: str, tensor: Tensor) -> None:
        setattr(self, field, self.node.parts * power_of(tensor))

    def record_input(self, tensor: Tensor) -> None:
        self.record("input_power", values := np.atleast_1d(as_array(tensor)))
        if len(values) > _FEWEST_EXAMPLES and 0 < (self.input_power or 0) < math.inf:
            rows = values.reshape(len(values), -1)
            energies = np.einsum("ij,ij->i", rows, rows)
            # Exact zeros are padding, or were masked on purpose.
            if len(energies := energies[(energies > 0) & (energies < math.inf)]):
                self.evenness = float(np.median(energies) / energies.mean(dtype=float))

    def record_gradient(self, tensor: Tensor) -> None:
        values = np.atleast_2d(as_array(tensor))
        self.record("gradient_power", values)
        positions = np.arange(1, values.ndim - 1) + (self.node.axis == 1)
        pooled = values.sum(axis=tuple(positions))
        energy = self.gradient_power / self.node.parts * values[0].size
        self.gradient_energies = energy, power_of(pooled) * pooled[0].size


# Gets a layer's signal, its output, and a function that runs it again. Returns the output to use.
type Adjust = Callable[[Signal, Any, Callable[[], Any]], Any]


class Probe:
    """A model with its graph, and a sample of ``x`` to run it on. Without ``x``, that is noise."""

    def __init__(self, inventory: Inventory, x: Any = None, limit: int = 64) -> None:
        self.inventory, self.limit = inventory, 256 if x is None else limit
        self.sample = None if x is None else data.sample(inventory, x, limit)
        self._guesses = made_up.guesses(inventory)
        self.can_run = x is not None or bool(shapes(built_for(inventory)))

    @functools.cached_property
    def graph(self) -> Graph:
        if not self.can_run:
            return Graph([], set())
        return self.with_examples(_FEWEST_EXAMPLES, functools.partial(trace, self.inventory))

    def with_examples[Result](self, count: int, function: Callable[[Any], Result]) -> Result:
        if self.sample is None:
            return made_up.with_made_up(self.inventory, self._guesses, count, function)
        return with_batch(self.inventory, self.sample, count, function)

    def forward(self, adjust: Adjust | None = None) -> dict[Node, Signal]:
        """Return a signal for each measured node that ran, in the order of the graph."""

        def run(batch: Any) -> dict[Node, Signal]:
            watch = _Watch(self, adjust)
            with backend.without_gradients():
                watch.call(batch)
            return watch.in_order()

        return self.with_examples(self.examples, run) if self.graph.nodes else {}

    def forward_and_back(self) -> dict[Node, Signal]:
        calls = {(type(n.operation), *(x.shape for x in n.inputs)) for n in self.graph.nodes}
        # Code that needs real values cannot be compiled.
        compiles = len(calls) > _DISTINCT_CALLS_TO_COMPILE and not self.graph.needs_values

        def run(batch: Any) -> dict[Node, Signal]:
            watch = _Watch(self, None)
            with np.errstate(all="ignore"):  # Overflow is a finding here, and not a fault.
                variables = self.inventory.model.variables
                backend.backpropagate(watch.objective, batch, variables, compiles)
            return watch.in_order()

        return self.with_examples(self.examples, run)

    @functools.cached_property
    def examples(self) -> int:
        values = sum(value.size for node in self.graph.nodes for value in node.outputs)
        for node in (node for node in self.graph.nodes if node.role == "attention"):
            values += math.prod(node.inputs[0].shape[:-1]) * node.inputs[-1].shape[1]  # its scores
        fitting = _FEWEST_EXAMPLES * _ACTIVATIONS // max(values, 1)
        return min(self.limit, max(fitting, _FEWEST_EXAMPLES))


class _Watch:
    """One run of the model."""

    def __init__(self, probe: Probe, adjust: Adjust | None) -> None:
        self.inventory, self.adjust, self.is_made_up = probe.inventory, adjust, probe.sample is None
        self.nodes = [node for node in probe.graph.nodes if self._is_watched(node)]
        self.signals: dict[Node, Signal] = {}
        self.zero: Tensor = None
        # By the id of a tensor of probabilities: that tensor, and its logits.
        self.logits: dict[int, tuple[Tensor, Tensor]] = {}
        self.entries = probe.graph.entries() if self.is_made_up else set()

    def in_order(self) -> dict[Node, Signal]:
        return {node: self.signals[node] for node in self.nodes if node in self.signals}

    def call(self, batch: Any, values: Any = None) -> Any:
        inventory = self.inventory
        args, kwargs = inventory.arguments(batch)
        with harmless(inventory.names, values), hooks.hooked(inventory, self.nodes, self._hook):
            return inventory.model(*args, **kwargs, training=True)

    def objective(self, zero: Tensor, batch: Any, values: Any) -> Tensor:
        """A sum whose gradient at the logits is fixed, random and of unit power."""
        self.zero = total = zero
        rng = np.random.default_rng(0)
        for output in filter(ops.is_tensor, tree.flatten(self.call(batch, values))):
            _, logits = self.logits.get(id(output), (output, output))
            for part in (ops.real(logits), ops.imag(logits)) if is_complex(logits) else (logits,):
                if keras.backend.is_float_dtype(part.dtype):
                    direction = rng.standard_normal(tuple(part.shape), np.float32)
                    total = total + ops.sum(ops.multiply(ops.cast(part, "float32"), direction))
        return total

    def _is_watched(self, node: Node) -> bool:
        is_measured = node.kernels or node.has_unknown_weights or node.role == "normalization"
        is_a_layer = node.operation in self.inventory.names
        return is_a_layer and bool(is_measured or _gives_probabilities(node.operation))

    def _hook(self, node: Node, inputs: Any, run: hooks.Run) -> Any:
        if _gives_probabilities(node.operation):
            outputs = run(inputs)
            self.logits[id(outputs)] = outputs, inputs
            return outputs
        signal = self.signals[node] = Signal(node)
        if node in self.entries and _is_preprocessed(node):
            # Preprocessing is meant for real data, and not for noise. Assume that it does its job.
            inputs = hooks.on_first(lambda x: self._noise_like(x, 1 / node.parts), inputs)
        # A passthrough node stands for the end of a layer whose inside has nodes of its own.
        is_whole = not node.looks_up and node.role != "passthrough"
        if is_whole and (first := hooks.first_float(inputs)) is not None:
            backend.show(first, signal.record_input)
        rerun = functools.partial(hooks.before_activation, node, run, inputs)
        logits = hooks.on_first(functools.partial(self._observe, signal), rerun())
        if self.adjust and (adjusted := self.adjust(signal, logits, rerun)) is not logits:
            logits = hooks.on_first(functools.partial(self._observe, signal), adjusted)
        if self.is_made_up and node.looks_up and np.ptp(as_array(inputs)) == 0:
            logits = logits * self._noise_like(logits, 1)  # Real indices are not all alike.
        outputs = node.own_activation(logits) if node.own_activation else logits
        if _gives_probabilities(node.own_activation):
            self.logits[id(outputs)] = outputs, logits
        return outputs

    def _noise_like(self, x: Tensor, power: float) -> Tensor:
        return ops.cast(made_up.noise(x.shape, power, len(self.signals)), x.dtype)

    def _observe(self, signal: Signal, x: Tensor) -> Tensor:
        backend.show(x, functools.partial(signal.record, "power"))
        if self.zero is None or not signal.node.kernels:
            return x
        # The zero puts it on the path of the backward pass, frozen or not.
        return backend.show_gradient(x + ops.cast(self.zero, x.dtype), signal.record_gradient)


def _is_preprocessed(entry: Node) -> bool:
    before = upstream(entry.inputs, lambda _: True)
    return any(n.role in ("scale", "activation") or n.has_unknown_weights for n in before)


def _gives_probabilities(function: Any) -> bool:
    function = keras_operations.function_of(function)
    return function is keras.activations.sigmoid or activations.mixes_features(function)
