"""Complex arithmetic on interleaved tensors, for use in models, layers and losses.

Each function takes arrays, backend tensors or the symbolic tensors of a Functional model,
and has gradients. A complex tensor is real, and interleaved along ``axis``: re, im, re, im.
Use ``+`` and ``-`` for sums and differences, and ``*`` for a real factor that is the same for
all features. For one that is not, use ``multiply(x, complex(factor, 0))``.
"""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from typing import Any, Literal, TypeAlias

import keras
import numpy as np
from keras import ops

from keras_cinit import checks
from keras_cinit.backend import Tensor, arrays, fourier
from keras_cinit.interleaved import (
    ComplexDataError,
    as_pairs,
    checked_axis,
    complex_features,
    is_complex,
    join_parts,
    polar,
    split_parts,
)
from keras_cinit.specs import LayerSpec, Role

__all__ = ["abs", "angle", "complex", "conj", "fftn", "ifftn", "imag", "multiply", "real"]

#: Which direction of the FFT is divided by the number of points. "ortho" shares it evenly.
Norm: TypeAlias = Literal["backward", "ortho", "forward"]

_FUNCTIONS: dict[str, Callable[..., Tensor]] = {}
# The functions that do not merely move or sum values.
_ROLES: dict[str, Role] = {"abs": "activation", "angle": "opaque", "multiply": "opaque"}


@keras.saving.register_keras_serializable("keras_cinit")
class ComplexOperation(keras.Operation):
    """One of this module's functions, as a node of a Functional model that can be saved."""

    def __init__(self, function: str, options: dict[str, Any], name: str | None = None) -> None:
        function = function.removeprefix("ops.")
        super().__init__(name=name or f"complex_{function}_{keras.backend.get_uid(function)}")
        self.function, self.options = function, options

    def call(self, *tensors: Tensor) -> Tensor:
        return _FUNCTIONS[self.function](*_as_floats(tensors), **self.options)

    def layer_spec(self) -> LayerSpec:
        """Describe this node to ``audit``, ``reinitialize`` and ``calibrate``."""
        return LayerSpec(_ROLES.get(self.function, "passthrough"), axis=self.options["axis"])

    def get_config(self) -> dict[str, Any]:
        # From an .h5 file, Keras would read a bare "multiply" as its own function of that name.
        return {"name": self.name, "function": f"ops.{self.function}", "options": self.options}


def _apply(function: str, tensors: Sequence[Any], **options: Any) -> Tensor:
    """Check the operands, then compute at once or add a node to the model's graph."""
    user = f"`ops.{function}`"
    axis = options["axis"] = checked_axis(options["axis"])
    tensors = list(map(_as_array, tensors))
    for x in tensors:
        if is_complex(x):
            raise ComplexDataError.about(user, "numbers", x)
        if function != "complex":
            complex_features(x.shape, axis, user)
    if any(isinstance(x, keras.KerasTensor) for x in tensors):
        return ComplexOperation(function, options)(*tensors)
    return _FUNCTIONS[function](*_as_floats(tensors), **options)


def _as_array(x: Any) -> Tensor:
    return x if hasattr(x, "shape") and not isinstance(x, np.generic) else np.asarray(x)


def _as_floats(operands: Sequence[Any]) -> list[Tensor]:
    """Return tensors of one float dtype. As in Keras, constants take the dtype of a tensor."""
    values = list(map(_as_array, operands))
    tensors = [x for x in values if not isinstance(x, np.ndarray)]
    tensors = tensors or list(map(ops.convert_to_tensor, values))
    dtypes = {keras.backend.standardize_dtype(x.dtype) for x in tensors}
    floats = {dtype for dtype in dtypes if "float" in dtype} or {keras.config.floatx()}
    if len(floats) > 1:
        floats = {"float64" if "float64" in floats else "float32"}
    (dtype,) = floats
    return [ops.convert_to_tensor(x, dtype) for x in values]


def real(x: Tensor, axis: int = -1) -> Tensor:
    """Return the real parts.

    Args:
        x: A tensor that is interleaved along ``axis``.
        axis: The interleaved axis, which the result has at half the size.

    >>> keras.ops.convert_to_numpy(real([1.0, 2.0, 3.0, 4.0])).tolist()
    [1.0, 3.0]
    """
    return _apply("real", [x], axis=axis)


def imag(x: Tensor, axis: int = -1) -> Tensor:
    """Return the imaginary parts.

    Args:
        x: A tensor that is interleaved along ``axis``.
        axis: The interleaved axis, which the result has at half the size.

    >>> keras.ops.convert_to_numpy(imag([1.0, 2.0, 3.0, 4.0])).tolist()
    [2.0, 4.0]
    """
    return _apply("imag", [x], axis=axis)


def complex(real: Tensor, imag: Tensor, axis: int = -1) -> Tensor:
    """Return ``real + i · imag`` as an interleaved tensor.

    Args:
        real: The real parts.
        imag: The imaginary parts. The two broadcast, so either may be a number such as 0.
        axis: The axis to interleave, which the result has at twice the size.

    >>> keras.ops.convert_to_numpy(complex([1.0, 3.0], [2.0, 4.0])).tolist()
    [1.0, 2.0, 3.0, 4.0]
    """
    return _apply("complex", [real, imag], axis=axis)


def conj(x: Tensor, axis: int = -1) -> Tensor:
    """Return the complex conjugate, in a tensor of the same shape.

    Args:
        x: A tensor that is interleaved along ``axis``.
        axis: The interleaved axis.

    >>> keras.ops.convert_to_numpy(conj([1.0, 2.0])).tolist()
    [1.0, -2.0]
    """
    return _apply("conj", [x], axis=axis)


def multiply(x: Tensor, y: Tensor, axis: int = -1) -> Tensor:
    """Return the elementwise complex product: (a + ib)(c + id) = ac - bd + i(ad + bc).

    Args:
        x: A tensor that is interleaved along ``axis``.
        y: Another. The two broadcast as complex arrays do, so a size of 2 along ``axis``
            is one factor for all features.
        axis: The interleaved axis. If the ranks differ, count it from the end.

    >>> keras.ops.convert_to_numpy(multiply([1.0, 2.0, 3.0, 4.0], [0.0, 1.0])).tolist()
    [-2.0, 1.0, -4.0, 3.0]
    """
    ranks = {len(_as_array(t).shape) for t in (x, y)}
    if len(ranks) > 1 and checked_axis(axis) >= 0:
        raise ValueError(
            "Tensors of different ranks broadcast from their last axes, so `axis` must count "
            f"from the end. Received: axis={axis}, ranks={sorted(ranks)}"
        )
    return _apply("multiply", [x, y], axis=axis)


def abs(x: Tensor, axis: int = -1) -> Tensor:
    """Return the modulus, √(re² + im²). It does not overflow, and its gradient at 0 is 0.

    Args:
        x: A tensor that is interleaved along ``axis``.
        axis: The interleaved axis, which the result has at half the size.

    >>> keras.ops.convert_to_numpy(abs([3.0, 4.0])).tolist()
    [5.0]
    """
    return _apply("abs", [x], axis=axis)


def angle(x: Tensor, axis: int = -1) -> Tensor:
    """Return the phase, from -π to π. At 0 it is 0, and its gradient is finite.

    Args:
        x: A tensor that is interleaved along ``axis``.
        axis: The interleaved axis, which the result has at half the size.

    >>> round(float(angle([0.0, 2.0])[0]), 4)
    1.5708
    """
    return _apply("angle", [x], axis=axis)


def fftn(x: Tensor, axes: Sequence[int], norm: Norm = "backward", axis: int = -1) -> Tensor:
    """Return the discrete Fourier transform, as ``numpy.fft.fftn`` does.

    Along each of ``axes``, of size n, ``result[k] = sum over j of x[j] · exp(-2πi · jk / n)``.
    The result has the shape of ``x``.

    Args:
        x: A tensor that is interleaved along ``axis``.
        axes: The axes to transform, such as ``(1, 2)`` for a batch of images. They must
            not include the interleaved axis.
        norm: ``"backward"`` scales only the inverse, by 1 / n; ``"forward"`` scales only this
            transform; ``"ortho"`` scales both by 1 / √n, which keeps the power.
        axis: The interleaved axis.

    >>> keras.ops.convert_to_numpy(fftn([[1.0, 0.0], [0.0, 1.0]], axes=[0])).tolist()
    [[1.0, 1.0], [1.0, -1.0]]
    """
    return _apply("fftn", [x], **_fourier_options(x, axes, norm, axis))


def ifftn(x: Tensor, axes: Sequence[int], norm: Norm = "backward", axis: int = -1) -> Tensor:
    """Return the inverse of :func:`fftn`, as ``numpy.fft.ifftn`` does.

    Along each of ``axes``, of size n, ``result[j] = sum over k of x[k] · exp(2πi · jk / n) / n``
    with the default ``norm``. The result has the shape of ``x``.

    Args:
        x: A tensor that is interleaved along ``axis``.
        axes: The axes to transform. They must not include the interleaved axis.
        norm: The same as was given to :func:`fftn`: ``"backward"``, ``"ortho"`` or
            ``"forward"``.
        axis: The interleaved axis.

    >>> keras.ops.convert_to_numpy(ifftn([[1.0, 1.0], [1.0, -1.0]], axes=[0])).tolist()
    [[1.0, 0.0], [0.0, 1.0]]
    """
    return _apply("ifftn", [x], **_fourier_options(x, axes, norm, axis))


def _fourier_options(x: Tensor, axes: Any, norm: str | None, axis: int) -> dict[str, Any]:
    rank = len(_as_array(x).shape)
    given = list(axes) if np.iterable(axes) else [axes]
    resolved = {int(a) % rank for a in given if checks.is_integer(a) and -rank <= a < rank}
    if not given or len(resolved) != len(given):
        raise ValueError(
            f"`axes` must name distinct axes of a tensor of rank {rank}. Received: axes={axes!r}"
        )
    if resolved & {checked_axis(axis), axis + rank}:
        raise ValueError(
            "An FFT cannot run along the interleaved axis. Give the signal an axis of its own, "
            f"as in (batch, length, 2). Received: axes={axes!r}, axis={axis}, rank={rank}"
        )
    norm = checks.choice("norm", norm or "backward", ["backward", "ortho", "forward"])
    return {"axes": sorted(resolved), "norm": norm, "axis": axis}


def _complex(real: Tensor, imag: Tensor, axis: int) -> Tensor:
    if tuple(real.shape) != tuple(imag.shape) or any(size is None for size in real.shape):
        real, imag = real + ops.zeros_like(imag), imag + ops.zeros_like(real)
    if not -len(real.shape) <= axis < len(real.shape):
        raise ValueError(f"The parts have no axis {axis}. Received: shape={tuple(real.shape)}")
    return join_parts(real, imag, axis)


def _conj(x: Tensor, axis: int) -> Tensor:
    real, imag = split_parts(x, axis)
    return join_parts(real, -imag, axis)


def _multiply(x: Tensor, y: Tensor, axis: int) -> Tensor:
    (a, b), (c, d) = split_parts(x, axis), split_parts(y, axis)
    return join_parts(a * c - b * d, a * d + b * c, axis)


def _angle(x: Tensor, axis: int) -> Tensor:
    _, cos, sin = polar(*split_parts(x, axis))
    # Only where z vanishes are both small. There arctan2 has no gradient, so move to (1, 0).
    vanishing = ops.cast(cos * cos + sin * sin < 0.5, cos.dtype)
    return ops.arctan2(sin, cos + vanishing)


def _fourier(x: Tensor, axes: Sequence[int], norm: str, axis: int, inverse: bool) -> Tensor:
    dtype, rank = keras.backend.standardize_dtype(x.dtype), len(x.shape)
    axis %= rank
    pairs = as_pairs(x if dtype == "float64" else ops.cast(x, "float32"), axis)
    if axis < rank - 1:
        pairs = ops.moveaxis(pairs, axis + 1, -1)
    pairs = fourier.transform(pairs, tuple(axes), norm, inverse)
    if axis < rank - 1:
        pairs = ops.moveaxis(pairs, -1, axis + 1)
    return ops.cast(arrays().reshape(pairs, ops.shape(x)), dtype)


_FUNCTIONS.update(
    real=lambda x, axis: split_parts(x, axis)[0],
    imag=lambda x, axis: split_parts(x, axis)[1],
    complex=_complex,
    conj=_conj,
    multiply=_multiply,
    abs=lambda x, axis: polar(*split_parts(x, axis))[0],
    angle=_angle,
    fftn=functools.partial(_fourier, inverse=False),
    ifftn=functools.partial(_fourier, inverse=True),
)
