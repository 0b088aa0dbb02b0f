"""What an activation does to Gaussian noise, and so which gain a kernel before it needs."""

import functools
import math
from collections.abc import Callable
from typing import Any, NamedTuple

import keras
import numpy as np

from keras_cinit import activations, gains
from keras_cinit.checks import Shape
from keras_cinit.interleaved import deinterleave, interleave
from keras_cinit.models.running.hooks import own_activation
from keras_cinit.models.structure.behaviour import apply, identity_of
from keras_cinit.models.structure.graph import Node
from keras_cinit.models.structure.keras_operations import function_of

_STEP = 1e-3
# By how much the gradient's power may grow in one layer, and through all like it.
_GROWTH_IN_ONE, _GROWTH_IN_ALL = 2.0, 30.0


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
    return own_curve(own_activation(node), node.outputs[0].shape, node.axis)


def own_curve(activation: Any, shape: Shape, axis: int = -1) -> Curve | None:
    function = function_of(activation)
    if not callable(function) or function is keras.activations.linear:
        return None
    if activations.mixes_features(function):
        return None
    run = function.call if isinstance(function, keras.Layer) else function
    # Our layers wrap a named function anew in each layer.
    identity = identity_of(getattr(function, "function", function)), axis
    return Curve(activations.name_of(function), run, shape, axis, identity, False)


def in_turn(first: Curve, second: Curve) -> Curve:
    """Two activations in a row, as one."""
    return first._replace(
        name=f"{first.name} and {second.name}",
        run=lambda x: second.run(first.run(x)),
        identity=(first.identity, second.identity),
    )


class Response:
    """An activation's values and slopes at the points of a quadrature rule."""

    def __init__(self, curve: Curve, is_complex: bool) -> None:
        self.curve = curve
        even = [axis for axis in (curve.axis, -1, 1) if curve.shape[axis] % 2 == 0]
        self._axis = even[0] if is_complex and even and len(curve.shape) > 1 else None
        self._points, self._probabilities = _grid(self._axis is not None)
        # The exponent of the Gaussian's density, from which that of any other power follows.
        self._exponent = abs(self._points) ** 2 / (2 if self._axis is None else 1)
        self._values, self._slopes, mirrored = self._evaluate(self._points)
        with np.errstate(all="ignore"):
            self._powers = abs(self._values) ** 2
            self.power = self._mean(self._powers)
            self.has_gain = 0 < self.power < math.inf
            # Whether many of its outputs add up in step, as those of a ReLU do.
            self.is_off_centre = abs(self._mean(self._values)) ** 2 > 0.05 * self.power
            # Whether a signal that is a little too strong comes out stronger still.
            stronger = self._mean(self._powers, 1.1)
            self.is_unstable = stronger > 1.1**1.05 * self.power
            # How it grows for strong input: 0 if it is bounded, and 2 if like a square or faster.
            is_bounded = abs(self._values).max() < 2
            self.degree = 0 if is_bounded else 2 if stronger > 1.1**1.9 * self.power else 1
            #: The c for which f(z) - f(-z) = c·z, if there is one.
            self.mirror_slope = self._multiple_of_input(self._values - mirrored)
        # Whether it opens between 0 and 1, as a sigmoid does.
        centre = np.argmin(abs(self._points))
        opening = self._values.real
        self.is_gate = bool(opening.min() >= 0 and 0.25 < opening[centre] < opening.max() < 1.01)
        self.is_alive_at_zero = bool(self._slopes[abs(self._points) < 0.1].min() > 0)

    def gain_and_level(self, layers: int) -> tuple[float, float]:
        """Return the squared gain, and the power that the activation's input then settles at.

        The gain that keeps the signal's power must not let the gradient's explode, neither
        in one layer nor through this many.
        """
        slope = self._mean(self._slopes)
        if slope > _GROWTH_IN_ONE * self.power:
            return 1 / slope, self.power / slope
        # A saturating function is nearly linear for weaker input, and there keeps both.
        for level in (4.0**-n for n in range(4)):
            gain = level / self._mean(self._powers, level)
            if gain * self._mean(self._slopes, level) < _GROWTH_IN_ALL ** (1 / max(layers, 1)):
                return gain, level
        return 1 / self.power, 1.0

    @property
    def gradient_gain(self) -> float:
        """By how much a layer that keeps the signal's power multiplies the gradient's."""
        return self._mean(self._slopes) / self.power if self.has_gain else 1.0

    def is_dead_beyond(self, bias: float) -> bool:
        """Whether next to no gradient passes if this is added to the input."""
        shifted = self._points + bias * (1 if self._axis is None else 1 + 1j)
        return self._mean(self._evaluate(shifted)[1]) < 1e-4 * self._mean(self._slopes)

    def _mean(self, values: np.ndarray, power: float = 1.0) -> Any:
        """The mean over a Gaussian input of this power."""
        weights = self._probabilities
        if power != 1:
            weights = weights * np.exp(self._exponent * (1 - 1 / power))
        return (weights * values).sum().item() / weights.sum()

    def _multiple_of_input(self, values: np.ndarray) -> float | None:
        factor = self._mean(values * self._points.conj()).real
        error = self._mean(abs(values - factor * self._points) ** 2)
        return factor if error < 1e-6 * factor**2 else None

    def _evaluate(self, points: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Return f(z), its squared slope, and f(-z), all from one call."""
        # In the complex plane, each point looks in another direction.
        step = _STEP * (1 if self._axis is None else np.exp(2.4j * np.arange(points.size)))
        inputs = np.stack([points, points + step, points - step, -points])
        with np.errstate(all="ignore"):
            values, above, below, mirrored = self._apply(inputs)
            # The smaller difference, because a jump lies on one side and passes no gradient.
            slopes = np.minimum(abs(above - values), abs(below - values)) ** 2 / _STEP**2
        return values, slopes, mirrored

    def _apply(self, points: np.ndarray) -> np.ndarray:
        """Lay the points out as a batch that the activation takes, with any weights it has."""
        shape = [-1, *self.curve.shape[1:]]
        if self._axis is not None:
            shape[self._axis] //= 2
        # Each row of points starts a new example, so that they all meet the same weights.
        size = points.shape[1]
        x = np.pad(points, [(0, 0), (0, -size % math.prod(shape[1:]))]).reshape(shape)
        if self._axis is None:
            y = apply(self.curve.run, x)
        else:
            y = apply(self.curve.run, interleave(x.astype("complex64"), self._axis))
            y = y if y.size == x.size else deinterleave(y, self._axis)  # a modulus is real
        return y.reshape(len(points), -1)[:, :size].astype(points.dtype)


@functools.cache
def _grid(is_complex: bool) -> tuple[np.ndarray, np.ndarray]:
    return gains.circular_gaussian(32) if is_complex else gains.gaussian(32)


class Responses(dict[Any, Response]):
    """Evaluates each distinct activation of a model once."""

    def of(self, curve: Curve, is_complex: bool) -> Response:
        key = curve.identity, is_complex or curve.reads_pairs
        if key not in self:
            self[key] = Response(curve, key[1])
        return self[key]
