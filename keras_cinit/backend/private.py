"""The private names of Keras that have no public counterpart."""

from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager
from typing import Any

import keras
from keras.src.backend.common import AutocastScope, global_state
from keras.src.backend.common.stateless_scope import in_stateless_scope
from keras.src.backend.common.symbolic_scope import in_symbolic_scope

__all__ = ["in_stateless_scope", "in_symbolic_scope"]


def sublayers(layer: keras.Layer, recursive: bool = False) -> list[keras.Layer]:
    return layer._flatten_layers(include_self=False, recursive=recursive)


def seed_generators(layer: keras.Layer) -> list[keras.random.SeedGenerator]:
    return layer._seed_generators


def attributes(layer: keras.Layer) -> dict[str, Any]:
    """Return a layer's attributes, with the sublayers that PyTorch keeps apart."""
    return {**vars(layer), **vars(layer).get("_modules", {})}


def without_rematerialization(layer: keras.Layer) -> dict[str, Any]:
    """The attributes with which a layer runs once, on real values, whatever its `RematScope`."""
    return {"_remat_mode": None} if layer._remat_mode else {}


def autocast(dtype: str | None) -> AbstractContextManager[Any]:
    """A scope in which float variables read as this dtype, or with None as their own."""
    return AutocastScope(dtype)


def pending_initializer(variable: keras.Variable) -> Any:
    """The initializer of a variable that was made in a stateless scope, and has no value yet."""
    return variable._initializer


def forgetting_new_variables() -> AbstractContextManager[None]:
    """A scope whose variables without a value never get one."""
    return _global_attribute("uninitialized_variables", [])


def own_weights(layer: keras.Layer) -> list[keras.Variable]:
    """Return a layer's weights without those of its sublayers."""
    return [*layer._trainable_variables, *layer._non_trainable_variables]


def default_torch_device() -> AbstractContextManager[None]:
    """Leave any ``keras.device`` scope, for the device that Keras chose at start-up."""
    return _global_attribute("torch_device", None)


@contextmanager
def _global_attribute(name: str, value: Any) -> Iterator[None]:
    before = global_state.get_global_attribute(name)
    global_state.set_global_attribute(name, value)
    try:
        yield
    finally:
        global_state.set_global_attribute(name, before)
