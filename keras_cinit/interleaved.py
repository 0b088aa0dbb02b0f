"""n complex features as 2n real ones: re, im, re, im."""

from typing import Any

import keras
import numpy as np
from keras import ops

from keras_cinit.backend import Tensor, arrays


def interleave(z: Any, axis: int = -1) -> np.ndarray:
    """Return a complex array as a real one, with ``axis`` twice as long.

    complex64 gives float32 and complex128 gives float64. The result is a view of
    ``z`` if ``axis`` is contiguous in memory.

    >>> interleave(np.array([1 + 2j, 3 + 4j]))
    array([1., 2., 3., 4.])
    """
    z = _as_array(z)
    if z.dtype.kind != "c":
        raise TypeError(
            "`interleave` takes a complex array. To give a real one imaginary parts of "
            f"zero, use z.astype('complex64'). Received: dtype={z.dtype}"
        )
    return _view(z, axis, z.real.dtype)


def deinterleave(x: Any, axis: int = -1) -> np.ndarray:
    """Undo :func:`interleave`. Half precision gives complex64, in a copy.

    >>> deinterleave(np.array([1.0, 2.0, 3.0, 4.0]))
    array([1.+2.j, 3.+4.j])
    """
    x = _as_array(x)
    if not np.can_cast(x.dtype, np.longdouble):
        raise TypeError(
            "`deinterleave` takes a real array of interleaved parts. A complex one "
            f"needs no conversion. Received: dtype={x.dtype}"
        )
    complex_features(x.shape, axis, "`deinterleave`")
    real = np.promote_types(x.dtype, np.float32)
    return _view(x.astype(real, copy=False), axis, np.promote_types(real, np.complex64))


def _as_array(values: Any) -> np.ndarray:
    is_tensor = ops.is_tensor(values) or isinstance(values, keras.Variable)
    array = np.atleast_1d(ops.convert_to_numpy(values) if is_tensor else values)
    return array.astype(array.dtype.newbyteorder("="), copy=False)


def _view(array: np.ndarray, axis: int, dtype: np.dtype) -> np.ndarray:
    array = np.moveaxis(array, axis, -1)
    if array.shape[-1] > 1 and array.strides[-1] != array.itemsize:
        array = np.ascontiguousarray(array)
    return np.moveaxis(array.view(dtype), -1, axis)


def complex_features(shape: Any, axis: int, user: str) -> int:
    """Return how many complex features lie along ``axis``, or say why none do."""
    size = shape[axis] if -len(shape) <= axis < len(shape) else None
    if size is None or size % 2:
        raise ValueError(
            f"{user} takes n complex features as 2n real ones, interleaved (re, im, re, "
            f"im), so axis {axis} needs a known, even size, not {size}. Convert complex "
            f"data with `interleave(z)` or `ToInterleaved`. Received: shape={tuple(shape)}"
        )
    return size // 2


def split_parts(x: Tensor, axis: int) -> tuple[Tensor, Tensor]:
    """Return the real and imaginary parts of an interleaved tensor."""
    shape = ops.shape(x)
    axis %= len(shape)
    pairs = ops.reshape(x, (*shape[:axis], shape[axis] // 2, 2, *shape[axis + 1 :]))
    real, imag = ops.unstack(pairs, axis=axis + 1)
    return real, imag


def join_parts(real: Tensor, imag: Tensor, axis: int) -> Tensor:
    shape = ops.shape(real)
    axis %= len(shape)
    pairs = arrays().stack([real, imag], axis + 1)
    return arrays().reshape(pairs, (*shape[:axis], 2 * shape[axis], *shape[axis + 1 :]))
