"""Finding a weight's initializer, which Keras forgets, by building its layer once more.

The layer itself is not touched. A twin of it is built in a stateless scope, where a new
variable keeps its initializer and gets no value, so this costs little.
"""

import copy
import inspect
from collections.abc import Callable
from contextlib import ExitStack, suppress
from typing import Any, NamedTuple

import keras

from keras_cinit import backend
from keras_cinit.models.structure.scopes import shadowed


class Start(NamedTuple):
    """How a weight begins: from its initializer, unless `build` then assigns a value."""

    initializer: Any
    assigned: Any
    is_trainable: bool


def own_initializer(layer: keras.Layer, variable: keras.Variable) -> Any:
    """Return the initializer of one of a layer's own weights, or None if it is not to be found."""
    start = starts_of(layer)[0].get(id(variable))
    return start and start.initializer


def starts_of(
    layer: keras.Layer, convert: Callable[[Any], Any] = lambda x: x
) -> tuple[dict[int, Start], str]:
    """Return the starts of a layer's own weights by their ids, and why any are missing.

    ``convert`` sees each initializer that the layer keeps as an attribute, and may replace it.
    """
    weights = backend.own_weights(layer)
    shapes = [weight.shape for weight in weights]
    found: dict[int, Start] = {}
    problems = []
    # The first finds the weights that `build` makes, and the others those of `__init__` too.
    for make_twin in (_with_the_same_attributes, _from_config, _from_its_arguments):
        try:
            starts = _build_twin(layer, make_twin, convert)
        except backend.KerasChangedError:
            raise
        except Exception as error:  # It is the user's code, run in a way that it did not expect.
            problems.append(
                f" ({type(error).__name__}: {str(error).strip().partition(chr(10))[0]})"
            )
            continue
        is_complete = [shape for shape, _ in starts] == shapes
        if is_complete:
            matches = {id(w): start for w, (_, start) in zip(weights, starts, strict=True)}
        else:  # Only a shape that no other weight has tells which is which.
            unique = {shape: start for shape, start in starts if shapes.count(shape) == 1}
            matches = {id(w): unique[w.shape] for w in weights if w.shape in unique}
        # A variable that the twin shares with another layer has a value, and no initializer.
        found |= {key: start for key, start in matches.items() if start.initializer is not None}
        if is_complete:
            break
    return found, "building the layer again does not show its initializer" + "".join(problems[:1])


def _build_twin(
    layer: keras.Layer, make_twin: Callable[[keras.Layer], keras.Layer], convert: Any
) -> list[tuple[Any, Start]]:
    with ExitStack() as stack:
        for sublayer in backend.sublayers(layer, recursive=True):  # which the twin may share
            stack.enter_context(shadowed(sublayer, build=lambda *_, **__: None))
        stack.enter_context(backend.forgetting_new_variables())
        scope = stack.enter_context(keras.StatelessScope(initialize_variables=False))
        twin = make_twin(layer)
        for name, value in vars(layer).items():
            if isinstance(value, keras.Initializer):
                vars(twin)[name] = convert(value)
        if not twin.built or make_twin is _with_the_same_attributes:
            twin.build_from_config(layer.get_build_config() or {"input_shape": None})
        return [
            (
                w.shape,
                Start(backend.pending_initializer(w), scope.get_current_value(w), w.trainable),
            )
            for w in backend.own_weights(twin)
        ]


def _with_the_same_attributes(layer: keras.Layer) -> keras.Layer:
    twin = layer.__new__(type(layer))
    keras.Layer.__init__(twin, name=layer.name, dtype=layer.dtype_policy)
    twin.input_spec = copy.copy(layer.input_spec)
    for name, value in backend.attributes(layer).items():
        if name not in vars(twin):
            # `build` may append to a list, which must not be the layer's own.
            is_container = isinstance(value, list | dict)
            vars(twin)[name] = _plain_copy(value) if is_container else value
    return twin


def _plain_copy(container: Any) -> Any:
    return dict(container) if isinstance(container, dict) else list(container)


def _from_config(layer: keras.Layer) -> keras.Layer:
    return layer.from_config(layer.get_config())


def _from_its_arguments(layer: keras.Layer) -> keras.Layer:
    """For a layer whose config does not load: most keep each argument under its own name."""
    known = backend.attributes(layer)
    with suppress(NotImplementedError):  # Keras's own config, for plain arguments
        known = known | layer.get_config()
    parameters = inspect.signature(type(layer).__init__).parameters.values()
    names = [p.name for p in parameters if p.kind not in (p.VAR_KEYWORD, p.VAR_POSITIONAL)][1:]
    return type(layer)(**{name: known[name] for name in names if name != "name"})
