"""Watching a model's backward pass."""

from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext
from typing import Any

import keras

from keras_cinit.backend.tensors import Tensor
from keras_cinit.checks import choice

Observer = Callable[[Tensor], None]


class _TensorFlow:
    without_gradients = nullcontext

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
    without_gradients = nullcontext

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


def without_gradients() -> AbstractContextManager[Any]:
    """A scope in which a forward pass keeps nothing for a backward one."""
    return _active().without_gradients()


def backpropagate(function: Callable[[Tensor], Tensor]) -> None:
    """Run a scalar function of a zero forward and backward, for `observe` to see."""
    _active().backpropagate(function, keras.ops.zeros(()))


def observe(x: Tensor, value: Observer, gradient: Observer) -> Tensor:
    """Return ``x``, and show its value now and its gradient in the backward pass."""
    return _active().observe(x, value, gradient)


def is_tracked(x: Tensor) -> bool:
    """Whether the backward pass goes on past ``x``, to an earlier `observe`."""
    return _active().is_tracked(x)
