"""Finding the activation at a node of the graph, and trying it on Gaussian noise."""

import functools
import math
from collections.abc import Callable
from typing import Any, NamedTuple

import keras
import numpy as np

from keras_cinit import activations, gains
from keras_cinit.checks import Shape
from keras_cinit.interleaved import deinterleave, interleave
from keras_cinit.models.structure.behaviour import apply, identity_of
from keras_cinit.models.structure.graph import Node
from keras_cinit.models.structure.keras_operations import function_of


class Curve(NamedTuple):
    """An activation at one place in a model."""

    name: str
    run: Callable[..., Any]
    shape: Shape
    axis: int
    identity: Any
    # Whether it is one of ours, which read pairs of features as complex numbers.
    reads_pairs: bool


def curve_of(node: Node) -> Curve | None:
    """The activation that a node is, or that it applies last."""
    if node.role == "activation":
        is_ours = type(node.operation).__module__.startswith("keras_cinit.")
        return Curve(node.name, node.run, node.inputs[0].shape, node.axis, node.identity, is_ours)
    function: Any = function_of(node.own_activation)
    if function in (None, keras.activations.linear) or activations.mixes_features(function):
        return None
    run = function.call if isinstance(function, keras.Layer) else function
    # Our layers wrap a named function anew in each layer.
    identity = identity_of(getattr(function, "function", function)), node.axis
    name, shape = activations.name_of(function), node.outputs[0].shape
    return Curve(name, run, shape, node.axis, identity, node.parts == 2)


def in_turn(first: Curve, second: Curve) -> Curve:
    """Two activations in a row, as one."""
    return first._replace(
        name=f"{first.name} and {second.name}",
        run=lambda x: second.run(first.run(x)),
        identity=(first.identity, second.identity),
    )


class Responses(dict[Any, gains.Response]):
    """Evaluates each distinct activation of a model once."""

    def of(self, curve: Curve, is_complex: bool = False) -> gains.Response:
        even = [axis for axis in (curve.axis, -1, 1) if curve.shape[axis] % 2 == 0]
        has_pairs = (is_complex or curve.reads_pairs) and even and len(curve.shape) > 1
        axis = even[0] if has_pairs else None
        if (key := (curve.identity, axis is None)) not in self:
            self[key] = gains.Response(functools.partial(_apply, curve, axis), axis is not None)
        return self[key]


def _apply(curve: Curve, axis: int | None, points: np.ndarray) -> np.ndarray:
    """Lay rows of points out as a batch that the activation takes, with any weights it has."""
    shape = [-1, *curve.shape[1:]]
    if axis is not None:
        shape[axis] //= 2
    # Each row of points starts a new example, so that they all meet the same weights.
    size = points.shape[1]
    x = np.pad(points, [(0, 0), (0, -size % math.prod(shape[1:]))]).reshape(shape)
    if axis is None:
        y = apply(curve.run, x)
    else:
        y = apply(curve.run, interleave(x.astype("complex64"), axis))
        y = y if y.size == x.size else deinterleave(y, axis)  # a modulus is real
    return y.reshape(len(points), -1)[:, :size].astype(points.dtype)
