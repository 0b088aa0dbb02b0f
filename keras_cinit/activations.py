"""Activations of interleaved tensors, defined once for the layers and the gains."""

from collections.abc import Callable
from typing import Any

import keras
from keras import ops

from keras_cinit.backend import Tensor
from keras_cinit.interleaved import join_parts, split_parts

Activation = Callable[[Tensor], Tensor]

# Below these moduli the phase's gradient, 1 / |z|, would overflow.
_SMALLEST = {"float16": 2.0**-14, "float64": 1e-300}
_SMALLEST_OTHERWISE = 1e-30

_MIXING_FEATURES = ("softmax", "logsoftmax", "sparsemax", "glu")


def polar(real: Tensor, imag: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    """Return |z| and the cosine and sine of its phase; all three are 0 at 0.

    The parts are scaled to 1 first, so that their squares fit in any precision.
    """
    dtype = keras.backend.standardize_dtype(real.dtype)
    size = ops.stop_gradient(ops.maximum(ops.abs(real), ops.abs(imag)))
    vanishing = ops.cast(size < _SMALLEST.get(dtype, _SMALLEST_OTHERWISE), dtype)
    real, imag = real / (size + vanishing), imag / (size + vanishing)
    norm = ops.sqrt(real * real + imag * imag + vanishing)
    return size * norm, real / norm, imag / norm


def zrelu(real: Tensor, imag: Tensor) -> tuple[Tensor, Tensor]:
    """z in the first quadrant, and 0 elsewhere."""
    kept = ops.cast((real >= 0) & (imag >= 0), real.dtype)
    return real * kept, imag * kept


def cardioid(real: Tensor, imag: Tensor) -> tuple[Tensor, Tensor]:
    """z · (1 + cos(phase)) / 2."""
    factor = (1 + polar(real, imag)[1]) / 2
    return real * factor, imag * factor


def modrelu(real: Tensor, imag: Tensor, bias: Tensor) -> tuple[Tensor, Tensor]:
    """relu(|z| + bias), with the phase of z."""
    modulus, cos, sin = polar(real, imag)
    modulus = ops.relu(modulus + bias)
    return modulus * cos, modulus * sin


_OF_BOTH_PARTS = {"zrelu": zrelu, "cardioid": cardioid}


class _OfBothParts:
    def __init__(self, name: str, axis: int) -> None:
        self.__name__, self.axis = name, axis

    def __call__(self, x: Tensor) -> Tensor:
        parts = _OF_BOTH_PARTS[self.__name__](*split_parts(x, self.axis))
        return join_parts(*parts, self.axis)


def name_of(activation: Any) -> str:
    return getattr(activation, "__name__", type(activation).__name__)


def mixes_features(activation: Any) -> bool:
    return name_of(activation).lower().replace("_", "") in _MIXING_FEATURES


def get(identifier: Any, axis: int = -1) -> Activation:
    """Return an activation for tensors that are interleaved along ``axis``."""
    if isinstance(identifier, _OfBothParts):
        identifier = name_of(identifier)
    if isinstance(identifier, str):
        identifier = identifier.lower().replace("crelu", "relu")
        if identifier in _OF_BOTH_PARTS:
            return _OfBothParts(identifier, axis)
    try:
        activation = keras.activations.get(identifier)
    except ValueError:
        raise ValueError(
            "`activation` must be 'crelu', 'zrelu', 'cardioid' or an elementwise Keras "
            f"activation; ModReLU is a layer. Received: activation={identifier!r}"
        ) from None
    if mixes_features(activation):
        raise ValueError(
            f"{name_of(activation)} would mix real and imaginary parts as if they were "
            "features. Add a `Modulus` layer, and apply it after that. Received: "
            f"activation={identifier!r}"
        )
    return activation


def serialize(activation: Activation) -> Any:
    if isinstance(activation, _OfBothParts):
        return name_of(activation)
    return keras.activations.serialize(activation)
