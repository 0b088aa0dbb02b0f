"""Scopes in which a model can be called without being changed."""

import functools
from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack, contextmanager
from typing import Any

import keras

from keras_cinit import backend


@contextmanager
def shadowed(layer: Any, /, **values: Any) -> Iterator[None]:
    """Set attributes on one instance, without Keras or PyTorch tracking the change."""
    attributes = vars(layer)
    before = {name: attributes[name] for name in values if name in attributes}
    try:
        attributes.update(values)
        yield
    finally:
        for name in values:
            attributes.pop(name, None)
        attributes.update(before)


class _Scope(keras.StatelessScope):
    def __init__(self, values: Any, on_read: Callable[[keras.Variable], None] | None) -> None:
        # Keras may make its global seed generator in here, which must then get its value.
        super().__init__(values, initialize_variables=values is None)
        self.on_read = on_read

    def get_current_value(self, variable: keras.Variable) -> Any:
        if self.on_read is not None:
            self.on_read(variable)
        return super().get_current_value(variable)


@contextmanager
def harmless(
    layers: Iterable[keras.Layer], values: Any = None, on_read: Callable[[Any], None] | None = None
) -> Iterator[None]:
    """A scope that builds no weights, and drops all updates, such as a moving mean's.

    In it, variables have the ``values`` that are paired with them.
    """
    with ExitStack() as stack:
        for layer in layers:
            if overrides := backend.without_rematerialization(layer):
                stack.enter_context(shadowed(layer, **overrides))
            if hasattr(layer, "forward_layer"):
                # A GPU would run both directions in one operation, and call neither layer.
                stack.enter_context(shadowed(layer.forward_layer, use_cudnn=False))
            if not layer.built:
                # Building is harmless only where it makes no weights.
                method = "build" if has_initializer(layer) else "add_weight"
                refuse = functools.partial(refuse_unbuilt, layer)
                guard = functools.update_wrapper(refuse, getattr(layer, method))
                stack.enter_context(shadowed(layer, **{method: guard}))
        stack.enter_context(backend.keeping_random_state())
        stack.enter_context(_Scope(values, on_read))
        yield


def refuse_unbuilt(layer: keras.Layer, *_: Any, **__: Any) -> None:
    raise ValueError(
        f"{layer.name!r} is not built, so it has no weights yet. Give the model an "
        "`Input`, or call it on a batch first."
    )


def has_initializer(layer: keras.Layer) -> bool:
    return any(name.endswith("_initializer") for name in vars(layer))
