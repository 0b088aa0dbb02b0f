"""The one file that knows a backend, or a private name of Keras."""

import importlib
import math
from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext
from typing import Any

import keras
import numpy as np
from keras.src.backend.common.stateless_scope import in_stateless_scope
from keras.src.backend.common.symbolic_scope import in_symbolic_scope

from keras_cinit.checks import Shape, choice

__all__ = ["in_stateless_scope", "in_symbolic_scope"]

Tensor = Any
Observer = Callable[[Tensor], None]

_ALIGNMENT = 64


def allocate(shape: Shape, dtype: str) -> np.ndarray:
    """Return an empty host array, aligned so that `adopt` need not copy it."""
    size = math.prod(shape)
    memory = np.empty(size + _ALIGNMENT, dtype)
    skip = -memory.ctypes.data % _ALIGNMENT // memory.itemsize
    return memory[skip : skip + size].reshape(shape)


def sublayers(layer: keras.Layer) -> list[keras.Layer]:
    return layer._flatten_layers(include_self=False, recursive=False)


def own_weights(layer: keras.Layer) -> list[keras.Variable]:
    """Return a layer's weights without those of its sublayers."""
    return [*layer._trainable_variables, *layer._non_trainable_variables]


class _TensorFlow:
    arrays = "tensorflow"
    without_gradients = nullcontext

    def eager(self) -> AbstractContextManager[Any]:
        import tensorflow as tf

        return tf.init_scope()

    def adopt(self, array: np.ndarray, layout: Any) -> Tensor:
        import tensorflow as tf

        with self.eager():
            if array.dtype == "bfloat16":  # which NumPy cannot export
                return tf.bitcast(self.adopt(array.view(np.int16), layout), tf.bfloat16)
            # `identity` moves the tensor to the current device.
            return tf.identity(tf.experimental.dlpack.from_dlpack(array.__dlpack__()))

    def backpropagate(self, function: Callable[[Tensor], Tensor], at: Tensor) -> None:
        import tensorflow as tf

        with tf.GradientTape(watch_accessed_variables=False) as tape:
            tape.watch(at)
            result = function(at)
        tape.gradient(result, at)

    def observe(self, x: Tensor, value: Observer, gradient: Observer) -> Tensor:
        import tensorflow as tf

        def backward(upstream: Tensor) -> Tensor:
            gradient(tf.convert_to_tensor(upstream))
            return upstream

        value(x)
        return tf.custom_gradient(lambda x: (tf.identity(x), backward))(x)

    def is_tracked(self, x: Tensor) -> bool:
        from tensorflow.python.eager import record

        return record.should_record_backprop([x])


class _Jax:
    arrays = "jax.numpy"
    without_gradients = nullcontext

    def eager(self) -> AbstractContextManager[Any]:
        import jax

        return jax.ensure_compile_time_eval()

    def adopt(self, array: np.ndarray, layout: Any) -> Tensor:
        import jax

        with self.eager():
            if layout is None:
                return jax.numpy.asarray(array, array.dtype)
            layout = getattr(layout, "backend_layout", layout)
            if isinstance(layout.mesh, jax.sharding.AbstractMesh):
                layout = jax.sharding.NamedSharding(jax.sharding.get_mesh(), layout.spec)
            return jax.device_put(array, layout)

    def backpropagate(self, function: Callable[[Tensor], Tensor], at: Tensor) -> None:
        import jax

        jax.grad(function)(at)

    def observe(self, x: Tensor, value: Observer, gradient: Observer) -> Tensor:
        import jax

        def forward(x: Tensor) -> tuple[Tensor, None]:
            value(x)
            return x, None

        def backward(_: None, upstream: Tensor) -> tuple[Tensor]:
            gradient(upstream)
            return (upstream,)

        identity = jax.custom_vjp(lambda x: x)
        identity.defvjp(forward, backward)
        return identity(x)

    def is_tracked(self, x: Tensor) -> bool:
        import jax

        return isinstance(x, jax.core.Tracer)


class _Torch:
    arrays = "torch"

    def eager(self) -> AbstractContextManager[Any]:
        return keras.device("cpu")

    def adopt(self, array: np.ndarray, layout: Any) -> Tensor:
        import torch

        if array.dtype == "bfloat16":  # which NumPy cannot export
            tensor = torch.from_numpy(array.view(np.int16)).view(torch.bfloat16)
        else:
            tensor = torch.from_numpy(array)
        # While Keras traces, its device is "meta", which holds no values.
        if not in_symbolic_scope():
            tensor = keras.ops.convert_to_tensor(tensor, tensor.dtype)
        if layout is None:
            return tensor
        return keras.distribution.distribute_tensor(tensor, layout)

    def backpropagate(self, function: Callable[[Tensor], Tensor], at: Tensor) -> None:
        import torch

        # Dropout draws from PyTorch's global generators, which no Keras scope protects.
        with torch.enable_grad(), torch.random.fork_rng(range(torch.cuda.device_count())):
            result = function(at.requires_grad_())
            if result.requires_grad:
                torch.autograd.grad(result, at, allow_unused=True)

    def observe(self, x: Tensor, value: Observer, gradient: Observer) -> Tensor:
        value(x)
        if x.requires_grad:
            x.register_hook(gradient)
        return x

    def is_tracked(self, x: Tensor) -> bool:
        return x.requires_grad

    def without_gradients(self) -> AbstractContextManager[Any]:
        import torch

        return torch.no_grad()


_BACKENDS: dict[str, _TensorFlow | _Jax | _Torch] = {
    "tensorflow": _TensorFlow(),
    "jax": _Jax(),
    "torch": _Torch(),
}


def _active() -> _TensorFlow | _Jax | _Torch:
    name = keras.config.backend()
    return _BACKENDS[choice("KERAS_BACKEND", name, _BACKENDS)]


def arrays() -> Any:
    """The backend's own ``stack`` and ``reshape``. Keras's are slower, and may round to 32 bits."""
    return importlib.import_module(_active().arrays)


def eager() -> AbstractContextManager[Any]:
    """A scope in which operations give real values, even while Keras traces."""
    return _active().eager()


def without_gradients() -> AbstractContextManager[Any]:
    """A scope in which a forward pass keeps nothing for a backward one."""
    return _active().without_gradients()


def adopt(array: np.ndarray, layout: Any = None) -> Tensor:
    """Hand an array from `allocate` to the backend, laid out over devices if asked.

    The tensor has real values even while Keras traces a ``build``.
    """
    return _active().adopt(array, layout)


def backpropagate(function: Callable[[Tensor], Tensor]) -> None:
    """Run a scalar function of a zero forward and backward, for `observe` to see."""
    _active().backpropagate(function, keras.ops.zeros(()))


def observe(x: Tensor, value: Observer, gradient: Observer) -> Tensor:
    """Return ``x``, and show its value now and its gradient in the backward pass."""
    return _active().observe(x, value, gradient)


def is_tracked(x: Tensor) -> bool:
    """Whether the backward pass goes on past ``x``, to an earlier `observe`."""
    return _active().is_tracked(x)
