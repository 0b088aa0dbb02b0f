"""What an ``activation`` argument means, for the layers and the gains alike.

An activation maps an interleaved real tensor to another. So a plain function, such as
``keras.ops.tanh``, acts on the real and the imaginary part separately.
"""

import contextlib
import inspect
from collections.abc import Callable
from typing import Any, Literal

import keras
import numpy as np
from keras import ops

from keras_cinit import backend
from keras_cinit.backend import Tensor
from keras_cinit.interleaved import (
    deinterleave,
    interleave,
    is_complex,
    join_parts,
    polar,
    split_parts,
)

#: A function from one interleaved tensor to another of the same shape.
type Activation = Callable[[Tensor], Tensor]
#: A function from ``(real, imag)`` to ``(real, imag)``.
type PartsFunction = Callable[[Tensor, Tensor], tuple[Tensor, Tensor]]
#: One of our names, the name of one of Keras's activations, a function or a layer.
type ActivationLike = Literal["crelu", "zrelu", "cardioid"] | str | Activation | None

_MIXING_FEATURES = ("softmax", "logsoftmax", "sparsemax", "glu")
_ELEMENTWISE_LAYERS = (
    keras.layers.ReLU,
    keras.layers.LeakyReLU,
    keras.layers.PReLU,
    keras.layers.ELU,
)
# Trial inputs have the rank of a 3D convolution's, so that any `axis` of a layer exists.
_TRIAL_RANK = 5


def zrelu(real: Tensor, imag: Tensor) -> tuple[Tensor, Tensor]:
    """z in the first quadrant, and 0 elsewhere."""
    kept = ops.cast((real >= 0) & (imag >= 0), real.dtype)
    return real * kept, imag * kept


def cardioid(real: Tensor, imag: Tensor) -> tuple[Tensor, Tensor]:
    """z · (1 + cos(phase)) / 2."""
    factor = (1 + polar(real, imag)[1]) / 2
    return real * factor, imag * factor


_NAMED = {"zrelu": zrelu, "cardioid": cardioid}


class OfBothParts:
    """A function of ``(real, imag)``, applied to a tensor that is interleaved along ``axis``."""

    def __init__(self, function: PartsFunction, axis: int) -> None:
        self.function, self.axis = function, axis
        self.__name__ = name_of(function)

    def __call__(self, x: Tensor) -> Tensor:
        parts = self.function(*split_parts(x, self.axis))
        if not isinstance(parts, tuple | list) or len(parts) != 2:
            raise TypeError(
                f"{self.__name__} must return two tensors, (real, imag). Received: {parts!r}"
            )
        return join_parts(parts[0], parts[1], self.axis)


def name_of(activation: Any) -> str:
    return getattr(activation, "__name__", type(activation).__name__)


def mixes_features(activation: Any) -> bool:
    """Whether this is one of Keras's activations that are not elementwise, such as softmax."""
    if isinstance(activation, keras.layers.Activation):
        activation = activation.activation
    return name_of(activation).lower().replace("_", "") in _MIXING_FEATURES


def is_keras_elementwise(activation: Any) -> bool:
    """Whether this is one of Keras's own activations, and acts on each number alone."""
    module = getattr(activation, "__module__", None) or ""
    is_function = module.startswith("keras.") and ".activations" in module
    is_function = is_function and not isinstance(activation, keras.Layer)
    return (is_function and not mixes_features(activation)) or type(
        activation
    ) in _ELEMENTWISE_LAYERS


def accepts(function: Callable[..., Any], arguments: int) -> bool:
    """Whether a function can be called with this many positional arguments."""
    try:
        inspect.signature(function).bind(*range(arguments))
    except TypeError:
        return False
    except ValueError:  # a compiled function, whose signature is not known
        pass
    return True


def get(identifier: Any, axis: int = -1) -> Activation:
    """Return an activation for tensors that are interleaved along ``axis``."""
    if isinstance(identifier, OfBothParts):
        return OfBothParts(identifier.function, axis)
    name = identifier.lower().replace("crelu", "relu") if isinstance(identifier, str) else None
    if name in _NAMED:
        return OfBothParts(_NAMED[name], axis)
    try:
        activation = keras.activations.get(name or identifier)
    except ValueError:
        raise ValueError(
            "`activation` must be 'crelu', 'zrelu', 'cardioid' or an elementwise Keras "
            f"activation; ModReLU is a layer. Received: activation={identifier!r}"
        ) from None
    if isinstance(identifier, dict):  # a saved model keeps the activation that it has
        return activation
    if not isinstance(activation, keras.Layer) and not accepts(activation, 1):
        raise TypeError(
            "`activation` takes one tensor. Wrap a function of (real, imag) in a "
            f"`ComplexActivation` layer. Received: activation={identifier!r}"
        )
    if mixes_features(activation) or _mixes_in_a_trial(activation, axis):
        raise ValueError(
            f"{name_of(activation)} would mix real and imaginary parts as if they were "
            "features. An activation must act on each complex feature alone. For a softmax, "
            f"add a `Modulus` layer and apply it after that. Received: activation={identifier!r}"
        )
    return activation


def serialize(activation: Activation) -> Any:
    if not isinstance(activation, OfBothParts):
        return keras.activations.serialize(activation)
    if activation.function in _NAMED.values():
        return name_of(activation)
    return keras.activations.serialize(activation.function)


def _mixes_in_a_trial(activation: Activation, axis: int) -> bool:
    """Whether one feature's result depends on the others, as with a softmax in a lambda."""
    if is_keras_elementwise(activation) or hasattr(activation, "output_power"):
        return False
    shape = trial_shape(activation, axis, size=2)
    z = np.full((3, *shape), 0.5 + 0.25j)
    z[2].flat[1:] = 2 - 1j
    with contextlib.suppress(ValueError):  # it may need the shape that it will really get
        first, again, among_others = evaluate(activation, z, axis).reshape(3, -1)[:, 0]
        is_random = not np.isclose(first, again)
        return not is_random and not np.isclose(first, among_others, rtol=0.01)
    return False


def trial_shape(activation: Activation, axis: int, size: int) -> list[int]:
    """Return the shape of one complex example that the activation can be tried on."""
    is_tied_to_a_shape = isinstance(activation, keras.Layer) and activation.weights
    built_for = activation.get_build_config() if is_tied_to_a_shape else None  # type: ignore[attr-defined]
    if not built_for:
        return [size] * (_TRIAL_RANK - 1)
    shape = [known or size for known in built_for["input_shape"]]
    shape[axis] = max(shape[axis] // 2, 1)
    return shape[1:]


def evaluate(activation: Activation, z: np.ndarray, axis: int) -> np.ndarray:
    """Apply an activation to complex NumPy values, as a layer would, and change no layer."""
    try:
        with backend.eager():
            if isinstance(activation, keras.Layer) and not activation.weights:
                # A copy, because a call would build the layer for this shape.
                activation = activation.from_config(activation.get_config() | {"dtype": "float32"})
            x = ops.convert_to_tensor(interleave(z.astype(np.complex64), axis))
            y = ops.convert_to_numpy(activation(x))
    except Exception as error:
        raise ValueError(
            f"{activation!r} failed on a real tensor of interleaved parts, which is what a "
            "layer gives it. For a function of both parts, use `ComplexActivation`. "
            f"Its error: {error}"
        ) from error
    if is_complex(y) or y.shape != tuple(x.shape):
        raise ValueError(
            "An activation must give one real number for each input. For a function of both "
            f"parts, use `ComplexActivation`. {activation!r} gave dtype {y.dtype} and shape "
            f"{y.shape} for shape {tuple(x.shape)}."
        )
    return deinterleave(y, axis)
