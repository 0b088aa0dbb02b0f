"""Telling which layers have been trained, or hold loaded weights."""

import functools
from collections.abc import Callable

import keras
import numpy as np

from keras_cinit import backend
from keras_cinit.initializers.base import ComplexInitializer
from keras_cinit.initializers.seeds import reseeded
from keras_cinit.models.structure.inventory import Inventory
from keras_cinit.models.structure.power import as_array
from keras_cinit.models.structure.rebuilding import Start, starts_of


def trained(inventory: Inventory) -> Callable[[keras.Layer], bool]:
    """Return a test for a layer. The sign is a weight that has left the constant it started at.

    A layer with no such weight goes with the nearest block or model that has some. If none
    has, the only sign left is an optimizer that has taken a step.
    """
    parents = {child: layer for layer in inventory.names for child in backend.sublayers(layer)}

    @functools.cache
    def own_signs(layer: keras.Layer) -> set[bool]:
        weights = [w for w in backend.own_weights(layer) if not inventory.kernel_in(w)]
        if hasattr(layer, "adapt"):  # Its state is no result of training.
            return set()
        starts = functools.cache(lambda: starts_of(layer)[0])
        return {sign for w in weights if (sign := _has_moved(w, starts)) is not None}

    @functools.cache
    def signs(layer: keras.Layer) -> set[bool]:
        return own_signs(layer).union(*map(signs, backend.sublayers(layer)))

    def is_trained(layer: keras.Layer) -> bool:
        if found := own_signs(layer) or signs(layer):
            return True in found
        if layer in parents:
            return is_trained(parents[layer])
        optimizer = getattr(layer, "optimizer", None)
        return optimizer is not None and bool(as_array(optimizer.iterations))

    return is_trained


def _has_moved(weight: keras.Variable, starts: Callable[[], dict[int, Start]]) -> bool | None:
    """None if the weight cannot tell, because it started at random or is not finite."""
    values = as_array(weight)
    if not values.any() or (values == 1).all():
        return False
    start = starts().get(id(weight))
    if not np.isfinite(values).all() or isinstance(start and start.initializer, ComplexInitializer):
        return None
    if start is None or start.assigned is not None:
        return start and not np.array_equal(values, as_array(start.assigned))
    first, second = (
        as_array(reseeded(start.initializer, (n,))(weight.shape, dtype=weight.dtype))
        for n in (0, 1)
    )
    return not np.array_equal(values, first) if np.array_equal(first, second) else None
