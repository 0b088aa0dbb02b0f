"""Watching a model's forward and backward pass."""

import functools
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager, nullcontext
from contextvars import ContextVar
from typing import Any

import keras

from keras_cinit.backend.tensors import Tensor

type Observer = Callable[[Tensor], None]
# Takes a zero, a batch, and pairs of variables and the values to use, or None. Returns a scalar.
type Objective = Callable[[Tensor, Any, Any], Tensor]


class _WithoutGradients:
    """A backend that only computes, such as NumPy's, and what the others have in common."""

    def without_gradients(self) -> AbstractContextManager[Any]:
        return nullcontext()

    def keeping_random_state(self) -> AbstractContextManager[Any]:
        return nullcontext()

    def backpropagate(self, objective: Objective, batch: Any, *_: Any) -> None:
        raise ValueError(
            "Checking gradients needs TensorFlow, JAX or PyTorch. Here, `audit(model)` without "
            f"data still checks the weights. Received: KERAS_BACKEND={keras.config.backend()!r}"
        )

    def show(self, x: Tensor, observer: Observer) -> None:
        observer(x)

    def show_gradient(self, x: Tensor, observer: Observer) -> Tensor:
        return x

    def is_tracked(self, x: Tensor) -> bool:
        return False


class _TensorFlow(_WithoutGradients):
    def backpropagate(self, objective: Objective, batch: Any, *_: Any) -> None:
        import tensorflow as tf

        zero = keras.ops.zeros(())
        with tf.GradientTape(watch_accessed_variables=False) as tape:
            tape.watch(zero)
            result = objective(zero, batch, None)
        tape.gradient(result, zero)

    def show_gradient(self, x: Tensor, observer: Observer) -> Tensor:
        import tensorflow as tf

        def backward(upstream: Tensor) -> Tensor:
            observer(tf.convert_to_tensor(upstream))
            return upstream

        return tf.custom_gradient(lambda x: (tf.identity(x), backward))(x)

    def is_tracked(self, x: Tensor) -> bool:
        from tensorflow.python.eager import record

        return record.should_record_backprop([x])


class _Jax(_WithoutGradients):
    # While a program is traced, tensors have no values. They wait here to become its results.
    _waiting: ContextVar[list[tuple[Observer, Tensor]] | None] = ContextVar("waiting", default=None)
    # The program runs once, so making it fast would cost more than it saves.
    _QUICK_TO_COMPILE = (("xla_backend_optimization_level", 0),)

    def backpropagate(self, objective: Objective, batch: Any, *arguments: Any) -> None:
        import jax

        variables, compiles = arguments
        zero = keras.ops.convert_to_tensor(0.0, "float32")
        if not compiles:
            jax.grad(objective)(zero, batch, None)
            return
        waiting: list[tuple[Observer, Tensor]] = []

        def program(zero: Tensor, batch: Any, values: list[Tensor]) -> list[Tensor]:
            jax.grad(objective)(zero, batch, list(zip(variables, values, strict=True)))
            return [tensor for _, tensor in waiting]

        token = self._waiting.set(waiting)
        try:
            compiled = jax.jit(program, compiler_options=dict(self._QUICK_TO_COMPILE))
            results = compiled(zero, batch, [variable.value for variable in variables])
        finally:
            self._waiting.reset(token)
        for (observer, _), result in zip(waiting, results, strict=True):
            observer(result)

    def show(self, x: Tensor, observer: Observer) -> None:
        import jax

        x = jax.lax.stop_gradient(x)
        if (waiting := self._waiting.get()) is None:
            observer(x)
        else:
            waiting.append((observer, x))

    def show_gradient(self, x: Tensor, observer: Observer) -> Tensor:
        return self._identity(observer, x)

    @functools.cached_property
    def _identity(self) -> Callable[[Observer, Tensor], Tensor]:
        import jax

        def backward(observer: Observer, _: None, upstream: Tensor) -> tuple[Tensor]:
            self.show(upstream, observer)
            return (upstream,)

        identity = jax.custom_vjp(lambda observer, x: x, nondiff_argnums=(0,))
        identity.defvjp(lambda observer, x: (x, None), backward)
        return identity

    def is_tracked(self, x: Tensor) -> bool:
        import jax

        return isinstance(x, jax.core.Tracer)


class _Torch(_WithoutGradients):
    def without_gradients(self) -> AbstractContextManager[Any]:
        import torch

        return torch.no_grad()

    @contextmanager
    def keeping_random_state(self) -> Iterator[None]:
        import torch

        # Dropout draws from PyTorch's global generators, which no Keras scope protects.
        with torch.random.fork_rng(range(torch.cuda.device_count())):
            torch.default_generator.manual_seed(0)  # so that one seed gives one repair
            torch.cuda.manual_seed_all(0)
            yield

    def backpropagate(self, objective: Objective, batch: Any, *_: Any) -> None:
        import torch

        zero = keras.ops.zeros(()).requires_grad_()
        with torch.enable_grad():
            result = objective(zero, batch, None)
            torch.autograd.grad(result, zero)

    def show_gradient(self, x: Tensor, observer: Observer) -> Tensor:
        if x.requires_grad:
            x.register_hook(observer)
        return x

    def is_tracked(self, x: Tensor) -> bool:
        return x.requires_grad


_SPECIALIZED = {"tensorflow": _TensorFlow, "jax": _Jax, "torch": _Torch}
_ACTIVE = _SPECIALIZED.get(keras.config.backend(), _WithoutGradients)()


def without_gradients() -> AbstractContextManager[Any]:
    """A scope in which a forward pass keeps nothing for a backward one."""
    return _ACTIVE.without_gradients()


def keeping_random_state() -> AbstractContextManager[Any]:
    """A scope after which the backend's own random generators are as they were."""
    return _ACTIVE.keeping_random_state()


def backpropagate(
    objective: Objective, batch: Any, variables: Sequence[keras.Variable], compiles: bool
) -> None:
    """Run an objective, and its gradient with respect to its zero, for the observers to see.

    With ``compiles``, JAX runs it as one program that takes the variables' values as arguments.
    """
    _ACTIVE.backpropagate(objective, batch, variables, compiles)


def show(x: Tensor, observer: Observer) -> None:
    """Give the observer the values of ``x``, by the time that `backpropagate` returns."""
    _ACTIVE.show(x, observer)


def show_gradient(x: Tensor, observer: Observer) -> Tensor:
    """Return ``x``, and give the observer its gradient in the backward pass."""
    return _ACTIVE.show_gradient(x, observer)


def is_tracked(x: Tensor) -> bool:
    """Whether ``x`` is part of a computation that the backend may differentiate."""
    return _ACTIVE.is_tracked(x)
