"""From an activation to the gain that keeps a signal's power."""

import functools
import math
from collections.abc import Callable
from typing import Any

import keras
import numpy as np

from keras_cinit import activations
from keras_cinit.activations import Activation, ActivationLike

# Points, and the probability that each stands for.
type Grid = tuple[np.ndarray, np.ndarray]

# E|f(z)|² where it is known exactly. ReLU keeps half of each part, zReLU one quadrant of
# four, and the cardioid's factor has a mean square of (1 + 1/2) / 4.
_EXACT_POWERS: dict[Any, float] = {
    keras.activations.linear: 1,
    keras.activations.relu: 1 / 2,
    activations.zrelu: 1 / 4,
    activations.cardioid: 3 / 8,
}
# The powers of Keras's own activations, so that a deep model integrates each only once.
_integrated: dict[Any, float] = {}
# The step of a numerical derivative.
_STEP = 1e-3
# By how much the gradient's power may grow in one layer, and through all like it.
_GROWTH_IN_ONE, _GROWTH_IN_ALL = 2.0, 30.0
_SETTINGS = ("negative_slope", "max_value", "threshold", "alpha")


def activation_gain(activation: ActivationLike) -> float:
    """Return the gain that makes up for the power which an activation takes away.

    It is the g for which g² · E|f(z)|² = 1, where z is a circular Gaussian of unit power.
    Layers with ``ComplexRayleigh("lecun", gain=g)`` and this activation keep their
    input's power. Our layers choose that initializer by default.

    Args:
        activation: Anything that the layers take as ``activation``, with the same meaning:
            a name, a layer such as ``ModReLU`` or ``ComplexActivation``, or a function of
            one real tensor, which acts on each part separately.

    Raises:
        ValueError: If the output's power is zero or infinite, or the activation mixes
            features, as a softmax does.

    >>> round(activation_gain("cardioid") ** 2, 4)
    2.6667
    >>> round(activation_gain(keras.ops.sigmoid), 3)
    1.347
    >>> from keras_cinit.layers import ComplexActivation
    >>> square = ComplexActivation(lambda re, im: (re * re - im * im, 2 * re * im))
    >>> round(activation_gain(square) ** 2, 4)
    0.5
    """
    axis = getattr(activation, "axis", -1)
    return output_power(activations.get(activation, axis), axis) ** -0.5


def output_power(activation: Activation, axis: int) -> float:
    """Return E|f(z)|² for a circular Gaussian z of unit power, or refuse if it has none."""
    if isinstance(activation, keras.layers.Activation):
        activation = activation.activation
    function = getattr(activation, "function", activation)
    if exact := [power for known, power in _EXACT_POWERS.items() if known is function]:
        return exact[0]
    if hasattr(activation, "output_power"):  # our activation layers know their own
        return _checked(activation, *[activation.output_power()] * 2)
    if not activations.is_keras_elementwise(activation):
        return _integrate(activation, axis, circular_gaussian)
    if isinstance(activation, keras.layers.PReLU):
        return _integrate(activation, axis, _equal_parts)
    key: Any = activation
    if isinstance(activation, keras.Layer):  # a ReLU, LeakyReLU or ELU, which has no state
        key = type(activation), *(getattr(activation, name, None) for name in _SETTINGS)
        activation = activation.call
    if key not in _integrated:
        _integrated[key] = _integrate(activation, axis, _equal_parts)
    return _integrated[key]


class Response:
    """What an activation does to a Gaussian signal and to its gradient.

    ``apply`` evaluates the activation on an array of rows of real, or else complex, numbers.
    """

    def __init__(self, apply: Callable[[np.ndarray], np.ndarray], is_complex: bool) -> None:
        z, self._probabilities = circular_gaussian(32) if is_complex else gaussian(32)
        # The exponent of the Gaussian's density, from which that of any other power follows.
        self._exponent = abs(z) ** 2 / (1 if is_complex else 2)
        # In the complex plane, each point looks in another direction.
        step = _STEP * (np.exp(2.4j * np.arange(z.size)) if is_complex else 1)
        with np.errstate(all="ignore"):
            values, above, below, opposite = apply(np.stack([z, z + step, z - step, -z]))
            # The smaller difference, because a jump lies on one side and passes no gradient.
            self._slopes = np.minimum(abs(above - values), abs(below - values)) ** 2 / _STEP**2
            self._powers = abs(values) ** 2
            self.power, self.slope = self._mean(self._powers), self._mean(self._slopes)
            factor = self._mean((values - opposite) * z.conj()).real
            error = self._mean(abs(values - opposite - factor * z) ** 2)
            rises = np.diff(values.real)
            turns = np.count_nonzero(np.diff(np.sign(rises[abs(rises) > 1e-4])))
        #: The c for which f(z) - f(-z) = c·z, if there is one.
        self.mirror_slope = factor if error < 1e-6 * factor**2 else None
        near_zero = abs(z) < 0.1
        self.is_alive_at_zero = bool(self._slopes[near_zero].min() > 0)
        #: Whether it maps 0 to 0 and lets strong input through, as a ReLU does.
        self.is_like_relu = (
            bool(abs(values[near_zero]).min() < 0.1 and 0.5 < abs(values).max() / abs(z).max() < 2)
            and self.power < 1.1
        )
        #: Whether most of its output is there whatever the input, as with a sigmoid.
        self.is_flat = self.slope < self.power / 2
        #: Whether it goes up and down again and again, as a sine does.
        self.oscillates = not is_complex and turns > 5

    def gain_and_level(self, layers: int) -> tuple[float, float]:
        """Return the squared gain, and the power that the activation's input then settles at.

        The gain that keeps the signal's power must not let the gradient's explode, neither
        in one layer nor through this many.
        """
        if self.slope > _GROWTH_IN_ONE * self.power:
            return 1 / self.slope, self.power / self.slope
        # A saturating function is nearly linear for weaker input, and there keeps both.
        for level in (4.0**-n for n in range(4)):
            gain = level / self._mean(self._powers, level)
            if gain * self._mean(self._slopes, level) < _GROWTH_IN_ALL ** (1 / max(layers, 1)):
                return gain, level
        return 1 / self.power, 1.0

    def _mean(self, values: np.ndarray, power: float = 1.0) -> Any:
        """The mean over a Gaussian input of this power."""
        weights = self._probabilities
        if power != 1:
            weights = weights * np.exp(self._exponent * (1 - 1 / power))
        return _mean(values, weights)


def _mean(values: np.ndarray, weights: np.ndarray) -> Any:
    return (weights * values).sum().item() / weights.sum().item()


def _integrate(activation: Activation, axis: int, grid: Callable[[int], Grid]) -> float:
    z, fine, coarse = _two_grids(grid)
    shape = activations.trial_shape(activation, axis, size=1)
    z = np.pad(z, (0, -z.size % math.prod(shape))).reshape(-1, *shape)
    powers = np.abs(activations.evaluate(activation, z, axis)).reshape(-1).astype(float) ** 2
    on_fine, on_coarse = powers[: fine.size], powers[fine.size :][: coarse.size]
    return _checked(activation, _mean(on_fine, fine), _mean(on_coarse, coarse))


@functools.cache
def _two_grids(grid: Callable[[int], Grid]) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Return the points of a fine and a coarse grid, and the probabilities of each.

    The points are in one array, because JAX would compile anew for a second shape.
    """
    points, probabilities = zip(grid(128), grid(64), strict=True)
    return np.concatenate(points).astype(np.complex64), *probabilities


def _checked(activation: Activation, fine: float, coarse: float) -> float:
    # A pole, as complex tanh has, shows as a sum that changes with the grid.
    if not (0 < fine < math.inf and math.isclose(fine, coarse, rel_tol=0.02)):
        raise ValueError(
            f"{activation!r} has no gain: its output's power must be finite and not "
            f"zero, but two grids gave {coarse:.4g} and {fine:.4g}. If it has poles, "
            "apply it to each part instead, as the name 'tanh' does."
        )
    return fine


def _legendre(start: float, stop: float, panels: int) -> tuple[np.ndarray, np.ndarray]:
    """Return the nodes and weights of Gauss-Legendre quadrature, with four to a panel."""
    nodes, weights = np.polynomial.legendre.leggauss(4)
    edges, width = np.linspace(start, stop, panels, endpoint=False, retstep=True)
    inside = (nodes + 1) * width / 2
    return np.add.outer(edges, inside).reshape(-1), np.tile(weights * width / 2, panels)


@functools.cache
def gaussian(panels: int) -> Grid:
    """Return real points that stand for N(0, 1). More panels give a finer grid."""
    x, weights = _legendre(-10, 10, 8 * panels)
    return x, weights * np.exp(-(x**2) / 2) / math.sqrt(2 * math.pi)


def _equal_parts(panels: int) -> Grid:
    """For a function of each part alone, one Gaussian can stand for both parts."""
    x, probabilities = gaussian(2 * panels)
    return x * (1 + 1j) / math.sqrt(2), probabilities


@functools.cache
def circular_gaussian(panels: int) -> Grid:
    """Return complex points that stand for a circular Gaussian of unit power."""
    # Panels end on the axes, where functions of each part have their kinks.
    radius, radial = _legendre(0, 8, panels)
    phase, angular = _legendre(0, 2 * math.pi, panels // 4)
    density = radius * np.exp(-(radius**2)) / math.pi
    return (
        np.outer(radius, np.exp(1j * phase)).reshape(-1),
        np.outer(radial * density, angular).reshape(-1),
    )
