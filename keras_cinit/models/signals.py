"""The power of the signal and of the gradient at each kernel layer."""

import dataclasses
import functools
from collections.abc import Callable
from typing import Any

import keras
import numpy as np
from keras import ops, tree

from keras_cinit import activations, backend
from keras_cinit.backend import Tensor
from keras_cinit.layers.base import is_complex
from keras_cinit.models import hooks
from keras_cinit.models.kernels import Inventory, Kernel, is_normalization


@dataclasses.dataclass
class Signal:
    """One call's output before its activation. A normalization has no kernel."""

    kernel: Kernel | None
    # The signals that it should stay near, any one of them.
    references: list["Signal"]
    follows_normalization: bool = False
    power: float = 0.0
    gradient_power: float = 0.0
    # The gradient's energy in one example: as it is, and summed over positions
    # first. Pooling spreads a gradient thin, but does not weaken its sum.
    gradient_energies: tuple[float, float] = (0.0, 0.0)

    def record_value(self, tensor: Tensor) -> None:
        values = hooks.on_host(tensor)
        self.power = hooks.mean_product(self.kernel, values, values)

    def record_gradient(self, channels_first: bool, tensor: Tensor) -> None:
        values = np.atleast_2d(hooks.on_host(tensor))
        self.gradient_power = hooks.mean_product(self.kernel, values, values)
        positions = np.arange(1, values.ndim - 1) + channels_first
        pooled = values.sum(axis=tuple(positions))
        total, coherent = (hooks.total_product(v, v) / len(v) for v in (values, pooled))
        self.gradient_energies = total, coherent


def probe(model: keras.Layer, inventory: Inventory, batch: Any) -> list[Signal]:
    """Return a signal for each call of a kernel layer, in the order of the calls."""
    run = _Probe(batch)
    watched: dict[keras.Layer, hooks.Hook] = {}
    for layer in inventory.outside_loops:
        if is_normalization(layer):
            watched[layer] = functools.partial(run.normalization, layer)
        elif isinstance(layer, keras.layers.Activation | keras.layers.Softmax):
            watched[layer] = functools.partial(run.activation, layer)
    for kernel in inventory.kernels:
        if kernel.is_last:
            for layer, host in zip(kernel.layers, kernel.hosts, strict=True):
                watched[host] = functools.partial(run.kernel, kernel, layer)
    # Overflow is a finding here, not a fault.
    with hooks.hooked(inventory, watched.items()), np.errstate(all="ignore"):
        backend.backpropagate(functools.partial(run.objective, model))
    return run.signals


class _Probe:
    def __init__(self, batch: Any) -> None:
        self.batch = batch
        self.signals: list[Signal] = []
        self.references: list[Signal] = []
        self.just_normalized = False
        self.zero: Tensor = None
        # By the id of a tensor of probabilities: that tensor, and its logits.
        self.logits: dict[int, tuple[Tensor, Tensor]] = {}

    def objective(self, model: keras.Layer, zero: Tensor) -> Tensor:
        """A sum whose gradient at the logits is fixed, random and of unit power."""
        self.zero = total = zero
        rng = np.random.default_rng(0)
        for output in tree.flatten(model(self.batch, training=True)):
            if not ops.is_tensor(output):
                continue
            _, logits = self.logits.get(id(output), (output, output))
            for part in (ops.real(logits), ops.imag(logits)) if is_complex(logits) else (logits,):
                if keras.backend.is_float_dtype(part.dtype):
                    direction = rng.standard_normal(tuple(part.shape), np.float32)
                    total = total + ops.sum(ops.multiply(ops.cast(part, "float32"), direction))
        return total

    def kernel(
        self, kernel: Kernel, layer: keras.Layer, inputs: Any, run: Callable[[], Any]
    ) -> Any:
        # Each input of the model comes at a scale of its own.
        is_entry = not any(backend.is_tracked(x) for x in tree.flatten(inputs) if ops.is_tensor(x))
        is_entry = is_entry or not self.references
        signal = Signal(kernel, [] if is_entry else self.references, self.just_normalized)
        self.just_normalized = False
        self.signals.append(signal)
        if is_entry:
            self.references = [*self.references, signal]
        observe = functools.partial(self._observe, signal, layer)
        if hooks.own_activation(kernel) is None:
            return hooks.on_first(observe, run())
        logits = observe(hooks.without_activation(layer, run))
        return self.activation(layer, logits, lambda: layer.activation(logits))

    def normalization(self, layer: keras.Layer, _: Any, run: Callable[[], Any]) -> Any:
        signal = Signal(None, [])
        self.references, self.just_normalized = [signal], True
        return self._observe(signal, layer, run())

    def activation(self, layer: keras.Layer, inputs: Any, run: Callable[[], Any]) -> Any:
        outputs = run()
        function = getattr(layer, "activation", layer)
        if (
            function is keras.activations.sigmoid
            or "softmax" in activations.name_of(function).lower()
        ):
            self.logits[id(outputs)] = outputs, inputs
        return outputs

    def _observe(self, signal: Signal, layer: keras.Layer, x: Tensor) -> Tensor:
        first = getattr(layer, "data_format", "") == "channels_first"
        first = first or getattr(layer, "axis", None) == 1
        record_gradient = functools.partial(signal.record_gradient, first)
        # The zero puts frozen layers, too, on the path of the backward pass.
        x = x + ops.cast(self.zero, x.dtype)
        return backend.observe(x, signal.record_value, record_gradient)
