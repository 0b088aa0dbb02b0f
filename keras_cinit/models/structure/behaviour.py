"""Telling what an undescribed layer or operation is by what it does to noise."""

from collections.abc import Callable
from typing import Any, Literal

import keras
import numpy as np

from keras_cinit import backend
from keras_cinit.checks import Shape
from keras_cinit.models.structure.graph import NodeRole

# "constant" is for one that ignores its input's values, as a position code does.
type Behaviour = tuple[NodeRole | Literal["constant"], float]

# Wide enough for half precision.
_TOLERANCE = 0.02


def apply(run: Callable[..., Any], *arrays: np.ndarray, **options: Any) -> np.ndarray:
    """Call a node's function on NumPy arrays, in single precision whatever the model's is."""
    with backend.autocast("float32"), backend.without_gradients():
        tensors = (keras.ops.convert_to_tensor(np.ascontiguousarray(x, "float32")) for x in arrays)
        result = run(*tensors, **options)
    return keras.ops.convert_to_numpy(keras.tree.flatten(result)[0]).astype("float32", copy=False)


def are_close(a: np.ndarray, b: np.ndarray) -> bool:
    a, b = a.astype(float), b.astype(float)
    return bool(np.sum((a - b) ** 2) <= _TOLERANCE**2 * np.sum(a**2))


def behaviour_of(run: Callable[..., Any], shape: Shape, has_weights: bool) -> Behaviour:
    """Return the role of a function that keeps its input's shape, and its gain if a scale.

    One that adds weights of its own, such as learned positions, is opaque: a repair of what it
    adds them to would upset their balance.
    """
    rng = np.random.default_rng(0)
    x, other = 4 * rng.standard_normal((2, *shape), np.float32)
    # Change some pairs of neighbours, which may be the two parts of a complex feature.
    pairs = (*shape[:-1], (shape[-1] + 1) // 2)
    changed = rng.permutation(np.arange(np.prod(pairs)) % 2 == 0).reshape(pairs)
    changed = np.repeat(changed, 2, axis=-1)[..., : shape[-1]]

    with np.errstate(all="ignore"):
        y = apply(run, x)
        trials = [(~where, apply(run, np.where(where, other, x))) for where in (changed, ~changed)]
        if all(np.array_equal(y, mixed) for _, mixed in trials):
            return ("opaque" if has_weights else "constant"), 1.0
        if are_close(apply(run, x, training=True), apply(run, 2 * x, training=True)):
            return "normalization", 1.0
        if not all(np.allclose(y[kept], z[kept], 1e-4, 0, equal_nan=True) for kept, z in trials):
            return "opaque", 1.0
        offset = apply(run, 0 * x)
        if not all(are_close(n * (y - offset), apply(run, n * x) - offset) for n in (-1, 2)):
            return "activation", 1.0
        if has_weights and offset.any():
            return "opaque", 1.0
        gain = np.sum((y - offset).astype(float) ** 2) / np.sum(x.astype(float) ** 2)
        return "scale", float(gain)


def identity_of(function: Any, arguments: Any = ()) -> Any:
    """A key that is equal for layers and operations that act alike, so each is tried once."""
    is_known = type(function).__module__.startswith(("keras.", "keras_cinit."))
    if not isinstance(function, keras.Operation) or not is_known:
        return id(function)  # its settings could be kept anywhere
    settings = {
        name: value.numpy().tobytes() if isinstance(value, keras.Variable) else value
        for name, value in vars(function).items()
        if name != "name" and not name.startswith("_") and not name.endswith("_initializer")
    }
    leaves = keras.tree.flatten((settings, arguments))
    return type(function), *(_plain(x) for x in leaves if not isinstance(x, keras.KerasTensor))


def _plain(leaf: Any) -> Any:
    return leaf if isinstance(leaf, str | bytes | int | float) else id(leaf)
