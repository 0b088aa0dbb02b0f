"""The private state of Keras's layers, variables and scopes that has no public counterpart.

What only the model tools need raises `KerasChangedError` if it has moved. What the initializers,
layers and operations need says so once, and goes on without it.
"""

from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager
from typing import Any

import keras

from keras_cinit.backend.names import KerasChangedError, find, member, report


def in_stateless_scope() -> bool:
    try:
        return find("backend.common.stateless_scope", "in_stateless_scope")()
    except KerasChangedError as error:
        report(error, "A seed may give a lazily built model other weights, and upset their pairs.")
        return False


def in_symbolic_scope() -> bool:
    """Whether Keras is tracing a call for its shapes."""
    try:
        return find("backend.common.symbolic_scope", "in_symbolic_scope")()
    except KerasChangedError as error:
        report(error, "Real data may pass for complex in a compiled step.")
        return in_stateless_scope()  # which every such trace is in too


def in_a_name_scope() -> bool:
    try:
        return bool(find("backend.common.name_scope", "current_path")())
    except KerasChangedError as error:
        report(error, "`interleave` and `deinterleave` cannot tell when they cut a gradient.")
        return False


def get_keras_mask(x: Any) -> Any:
    try:
        return find("backend.common.masking", "get_keras_mask")(x)
    except KerasChangedError as error:
        report(error, "The complex operations, losses and metrics may ignore masks.")
        return None


def set_keras_mask(x: Any, mask: Any) -> None:
    try:
        find("backend.common.masking", "set_keras_mask")(x, mask)
    except KerasChangedError as error:
        report(error, "The complex operations, losses and metrics may ignore masks.")


def sublayers(layer: keras.Layer, recursive: bool = False) -> list[keras.Layer]:
    return member(layer, "_flatten_layers")(include_self=False, recursive=recursive)


def seed_generators(layer: keras.Layer) -> list[keras.random.SeedGenerator]:
    return member(layer, "_seed_generators")


def attributes(layer: keras.Layer) -> dict[str, Any]:
    """Return a layer's attributes, with the sublayers that PyTorch keeps apart."""
    return {**vars(layer), **vars(layer).get("_modules", {})}


def without_rematerialization(layer: keras.Layer) -> dict[str, Any]:
    """The attributes with which a layer runs once, on real values, whatever its `RematScope`."""
    return {"_remat_mode": None} if member(layer, "_remat_mode") else {}


def autocast(dtype: str | None) -> AbstractContextManager[Any]:
    """A scope in which float variables read as this dtype, or with None as their own."""
    return find("backend.common", "AutocastScope")(dtype)


def pending_initializer(variable: keras.Variable) -> Any:
    """The initializer of a variable that was made in a stateless scope, and has no value yet."""
    return member(variable, "_initializer")


def forgetting_new_variables() -> AbstractContextManager[None]:
    """A scope whose variables without a value never get one."""
    return _with_value(*_global_state(), "uninitialized_variables", [])


def own_weights(layer: keras.Layer) -> list[keras.Variable]:
    """Return a layer's weights without those of its sublayers."""
    return [*member(layer, "_trainable_variables"), *member(layer, "_non_trainable_variables")]


def default_torch_device() -> AbstractContextManager[None]:
    """Leave any ``keras.device`` scope, for the device that Keras chose at start-up."""
    try:
        return _with_value(*_global_state(), "torch_device", None)
    except KerasChangedError as error:
        report(error, "A kernel that is drawn in a traced `build` stays on the CPU.")
        return keras.device("cpu")


def _global_state() -> tuple[Any, Any]:
    state = find("backend.common", "global_state")
    return member(state, "get_global_attribute"), member(state, "set_global_attribute")


@contextmanager
def _with_value(read: Any, write: Any, name: str, value: Any) -> Iterator[None]:
    before = read(name)
    write(name, value)
    try:
        yield
    finally:
        write(name, before)
