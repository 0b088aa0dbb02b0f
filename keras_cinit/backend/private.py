"""The private names of Keras that have no public counterpart."""

from collections.abc import Iterator
from contextlib import contextmanager

import keras
from keras.src.backend.common import global_state
from keras.src.backend.common.stateless_scope import in_stateless_scope
from keras.src.backend.common.symbolic_scope import in_symbolic_scope

__all__ = ["in_stateless_scope", "in_symbolic_scope"]


def sublayers(layer: keras.Layer) -> list[keras.Layer]:
    return layer._flatten_layers(include_self=False, recursive=False)


def own_weights(layer: keras.Layer) -> list[keras.Variable]:
    """Return a layer's weights without those of its sublayers."""
    return [*layer._trainable_variables, *layer._non_trainable_variables]


@contextmanager
def default_torch_device() -> Iterator[None]:
    """Leave any ``keras.device`` scope, for the device that Keras chose at start-up."""
    scoped = global_state.get_global_attribute("torch_device")
    global_state.set_global_attribute("torch_device", None)
    try:
        yield
    finally:
        global_state.set_global_attribute("torch_device", scoped)
