"""Finding the activation that follows a kernel layer, by running the model once.

A subclassed model has no graph, so layers are linked by the tensors that pass
between them. A bare function, such as ``keras.ops.relu``, is no layer: it is known
by what it did to the random values that stand in for a layer's output.
"""

import functools
from collections import defaultdict, deque
from collections.abc import Callable
from contextlib import suppress
from typing import Any, NamedTuple

import keras
import numpy as np
from keras import layers, ops, tree

from keras_cinit import backend
from keras_cinit.backend import Tensor
from keras_cinit.layers.pointwise import ModReLU, Modulus
from keras_cinit.models import data, hooks
from keras_cinit.models.kernels import Inventory, Kernel, is_normalization

_ACTIVATION_LAYERS = (
    layers.Activation,
    layers.ELU,
    layers.LeakyReLU,
    layers.PReLU,
    layers.ReLU,
    layers.Softmax,
    ModReLU,
)
_BARE_FUNCTIONS = (
    "linear relu relu6 leaky_relu elu selu gelu silu hard_silu mish tanh sigmoid softplus"
).split()


class _Step(NamedTuple):
    """What took a tensor: an activation, or a layer that gave ``output``."""

    taker: Any
    output: Tensor
    is_activation: bool


def following_activations(model: keras.Layer, inventory: Inventory) -> dict[Kernel, Any]:
    """Return each kernel's activation, or None. A kernel that did not run is left out."""
    trace = _Trace()
    hosts = {host for kernel in inventory.kernels for host in kernel.hosts}
    watched = [
        (layer, functools.partial(trace.record, layer, layer in hosts))
        for layer in inventory.outside_loops
        if layer in hosts or _is_transparent(layer)
    ]
    # If the model refuses made-up input, the caller hears which kernels are unknown.
    with hooks.hooked(inventory, watched), backend.without_gradients(), suppress(Exception):
        for output in tree.flatten(model(data.placeholder(model, inventory))):
            trace.link_bare_function(output)
        trace.finished = True
    return {
        kernel: activation
        for kernel in inventory.kernels
        if kernel.hosts[0] in trace.outputs
        if (activation := trace.activation_after(kernel, hosts)) or trace.finished
    }


def _is_transparent(layer: keras.Layer) -> bool:
    """Whether we know what a layer does. Others count as bare functions."""
    known = type(layer).__module__.startswith(("keras.", "keras_cinit.", "complexnn."))
    is_leaf = not backend.sublayers(layer) and not isinstance(layer, layers.Lambda)
    return is_leaf and (known or is_normalization(layer))


class _Trace:
    def __init__(self) -> None:
        self.rng = np.random.default_rng(0)
        self.finished = False
        self.outputs: dict[keras.Layer, Tensor] = {}
        # By a tensor's id. Every such tensor is held, so that no id is reused.
        self.steps: dict[int, list[_Step]] = defaultdict(list)
        self.made: dict[int, Tensor] = {}
        self.recent: deque[Tensor] = deque(maxlen=8)

    def record(
        self, layer: keras.Layer, has_kernel: bool, inputs: Any, run: Callable[[], Any]
    ) -> Any:
        inputs = [x for x in tree.flatten(inputs) if ops.is_tensor(x)]
        for x in inputs:
            self.link_bare_function(x)
        outputs = run()
        if has_kernel or is_normalization(layer):
            outputs = hooks.on_first(self._noise_like, outputs)
        output = tree.flatten(outputs)[0]
        self.outputs.setdefault(layer, output)
        if id(output) not in self.made:
            self.made[id(output)] = output
            self.recent.appendleft(output)
            is_activation = isinstance(layer, _ACTIVATION_LAYERS)
            taker = layer.activation if isinstance(layer, layers.Activation) else layer
            for x in inputs:
                self.made[id(x)] = x
                self.steps[id(x)].append(_Step(taker, output, is_activation))
        return outputs

    def _noise_like(self, x: Tensor) -> Tensor:
        noise = 4 * self.rng.standard_normal(tuple(x.shape), np.float32)
        return ops.convert_to_tensor(noise, keras.backend.standardize_dtype(x.dtype))

    def link_bare_function(self, result: Tensor) -> None:
        """Link a tensor that no layer made to the output that it is a function of."""
        if id(result) in self.made or not ops.is_tensor(result):
            return
        self.made[id(result)] = result
        for source in self.recent:
            if tuple(source.shape) != tuple(result.shape) or "float" not in str(result.dtype):
                continue
            x, y = (hooks.on_host(t).reshape(-1)[:256].astype(np.float32) for t in (source, result))
            errors = {
                function: np.max(np.abs(hooks.on_host(function(x)) - y) / (1 + np.abs(y)))
                for function in map(keras.activations.get, _BARE_FUNCTIONS)
            }
            best = min(errors, key=errors.__getitem__)
            if errors[best] < 0.02:  # wide enough for half precision
                is_activation = best is not keras.activations.linear
                self.steps[id(source)].append(_Step(best, result, is_activation))
                return

    def activation_after(self, kernel: Kernel, hosts: set[keras.Layer]) -> Any:
        """Look past normalization, pooling, dropout and sums, as far as the next kernel."""
        queue = deque([self.outputs[kernel.hosts[0]]])
        seen = set()
        while queue:
            for step in self.steps[id(queue.popleft())]:
                if step.is_activation:
                    return step.taker
                stops = step.taker in hosts or isinstance(step.taker, Modulus | layers.Multiply)
                if not stops and id(step.output) not in seen:
                    seen.add(id(step.output))
                    queue.append(step.output)
        return None
