"""From an activation to the gain that keeps a signal's power, by quadrature."""

import inspect
import math
from collections.abc import Callable
from typing import Any

import keras
import numpy as np

from keras_cinit import activations, backend
from keras_cinit.interleaved import deinterleave, interleave

# Nodes and their probabilities, for a given number of panels.
Rule = Callable[[int], tuple[np.ndarray, np.ndarray]]

_PANELS = 256


def activation_gain(activation: Any) -> float:
    """Return the gain g for which g² · E|f(z)|² = 1, for the ``"lecun"`` criterion.

    z is a circular Gaussian of unit power.

    Args:
        activation: What the layers take as ``activation`` (a name, or one of Keras's
            activations, applied to each part), a layer such as ``ModReLU``, or any
            function of a complex NumPy array.

    >>> round(activation_gain("cardioid") ** 2, 4)
    2.6667
    >>> round(activation_gain(lambda z: z * abs(z)) ** 2, 4)
    0.5
    """
    from_keras = getattr(activation, "__module__", "").startswith("keras.src.activations")
    if callable(activation) and not (from_keras or isinstance(activation, keras.Layer)):
        return _gain(activation, _circular_gaussian, activation)
    return interleaved_gain(activation)


def interleaved_gain(activation: Any) -> float:
    """The gain of an activation that takes interleaved tensors."""
    function = activations.get(activation)
    if inspect.isfunction(function):  # on each part, so one dimension will do
        return _gain(lambda x: 2**0.5 * _evaluate(function, x / 2**0.5), _gaussian, activation)
    return _gain(lambda z: _evaluate(function, z), _circular_gaussian, activation)


def real_gain(activation: activations.Activation) -> float:
    """The gain for a real layer: g² · E[f(x)²] = 1 for x from N(0, 1)."""
    return _gain(lambda x: _evaluate(activation, x), _gaussian, activation)


def _gain(function: Callable[[np.ndarray], Any], rule: Rule, activation: Any) -> float:
    def power(panels: int) -> float:
        nodes, probabilities = rule(panels)
        with backend.eager():
            values = keras.ops.convert_to_numpy(function(nodes))
        if values.shape != nodes.shape:
            raise ValueError(
                f"An activation must give one number for each input. {activation!r} "
                f"gave shape {values.shape} for shape {nodes.shape}."
            )
        return float(np.sum(probabilities * np.abs(values).astype(float) ** 2))

    # A pole, as complex tanh has, shows as a sum that changes with the grid.
    fine, coarse = power(_PANELS), power(_PANELS // 2)
    if not (0 < fine < math.inf and math.isclose(fine, coarse, rel_tol=0.02)):
        raise ValueError(
            f"{activation!r} has no gain: its output's power must be finite and not "
            f"zero, but two grids gave {coarse:.4g} and {fine:.4g}. If it has poles, "
            "apply it to each part instead, as the name 'tanh' does."
        )
    return fine**-0.5


def _evaluate(activation: activations.Activation, nodes: np.ndarray) -> np.ndarray:
    """Apply an activation of real tensors to real or complex nodes."""
    is_complex = nodes.dtype.kind == "c"
    shape, axis = [2 if is_complex else 1], -1
    if isinstance(activation, keras.Layer):
        axis = getattr(activation, "axis", -1)
        if activation.weights:  # it needs the shape that they were made for
            shape = [size or 1 for size in activation.get_build_config()["input_shape"][1:]]
        else:  # a copy, as a call would build it
            config = activation.get_config() | {"dtype": "float32"}
            activation = activation.from_config(config)
    shape = [-1, *shape]
    if is_complex:
        shape[axis] //= 2
    x = np.pad(nodes, (0, -nodes.size % math.prod(shape[1:]))).reshape(shape)
    x = interleave(x, axis) if is_complex else x
    y = activation(keras.ops.convert_to_tensor(x.astype(np.float32)))
    y = deinterleave(y, axis) if is_complex else keras.ops.convert_to_numpy(y)
    return y.reshape(-1)[: nodes.size]


def _legendre(start: float, stop: float, panels: int) -> tuple[np.ndarray, np.ndarray]:
    nodes, weights = np.polynomial.legendre.leggauss(4)
    edges, width = np.linspace(start, stop, panels, endpoint=False, retstep=True)
    inside = (nodes + 1) * width / 2
    return np.add.outer(edges, inside).reshape(-1), np.tile(weights * width / 2, panels)


def _gaussian(panels: int) -> tuple[np.ndarray, np.ndarray]:
    x, weights = _legendre(-10, 10, 8 * panels)
    return x, weights * np.exp(-(x**2) / 2) / math.sqrt(2 * math.pi)


def _circular_gaussian(panels: int) -> tuple[np.ndarray, np.ndarray]:
    # Panels end on the axes, where CReLU and zReLU break.
    radius, radial = _legendre(0, 8, panels)
    phase, angular = _legendre(0, 2 * math.pi, panels // 4)
    density = radius * np.exp(-(radius**2)) / math.pi
    return (
        np.outer(radius, np.exp(1j * phase)).reshape(-1),
        np.outer(radial * density, angular).reshape(-1),
    )
