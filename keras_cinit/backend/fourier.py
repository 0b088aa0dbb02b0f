"""Each backend's own FFT. Keras's covers only the last axes, and one scaling.

Complex tensors are *pairs*: float32 or float64, with a last axis of (real, imag). ``axes`` are
distinct and not negative, and ``norm`` is as in NumPy.
"""

import math
from collections.abc import Sequence
from typing import Any

import keras
import numpy as np
from keras import ops

from keras_cinit.backend import real_fourier
from keras_cinit.backend.exporting import real_only_format
from keras_cinit.backend.kernels import complex_view
from keras_cinit.backend.tensors import Tensor, arrays

_BACKEND = keras.config.backend()
# An exported transform is a matrix product, and a matrix of this side takes 128 MB.
_LONGEST_EXPORTED = 4096


def transform(pairs: Tensor, axes: Sequence[int], norm: str, inverse: bool) -> Tensor:
    """As ``numpy.fft.fftn``, or ``ifftn``."""
    if real_only_format():
        for axis in axes:
            pairs = _by_a_matrix(pairs, axis, norm, inverse)
        return pairs
    z, xp = _as_complex(pairs), arrays()
    if _BACKEND == "tensorflow":
        z = _in_tensorflow(z, sorted(axes), norm, inverse)
    elif _BACKEND == "torch":
        z = (xp.fft.ifftn if inverse else xp.fft.fftn)(z, dim=tuple(axes), norm=norm)
    else:
        xp = xp if _BACKEND == "jax" else np
        for axis in axes:  # one at a time, since JAX transforms at most three together
            z = (xp.fft.ifft if inverse else xp.fft.fft)(z, axis=axis, norm=norm)
    return _as_pairs(z)


def real_transform(x: Tensor, axes: Sequence[int], norm: str) -> Tensor:
    """As ``numpy.fft.rfftn``."""
    *others, last = axes
    if _has_real_transforms():
        pairs = _as_pairs(arrays().fft.rfft(x, None, last, norm))
    elif _BACKEND == "tensorflow" and not real_only_format():
        pairs = real_fourier.forward(x, last)
        pairs.set_shape([*_but_for(x.shape, last), 2])
        if norm != "backward":
            pairs = pairs / _divisor(ops.cast(ops.shape(x)[last], x.dtype), norm, False)
    else:
        pairs = transform(arrays().stack([x, ops.zeros_like(x)], -1), [last], norm, False)
        pairs = along(pairs, last, slice(ops.shape(x)[last] // 2 + 1))
    return transform(pairs, others, norm, False) if others else pairs


def inverse_real_transform(
    pairs: Tensor, sizes: Sequence[Any], axes: Sequence[int], norm: str
) -> Tensor:
    """As ``numpy.fft.irfftn``."""
    (*others, last), length = axes, sizes[-1]
    for axis, size in zip(axes, [*sizes[:-1], length // 2 + 1], strict=True):
        pairs = _cut_or_padded(pairs, axis, size)
    if others:
        pairs = transform(pairs, others, norm, True)
    if _has_real_transforms():
        return arrays().fft.irfft(_as_complex(pairs), length, last, norm)
    if _BACKEND == "tensorflow" and not real_only_format():
        x = real_fourier.inverse(pairs, length, last)
        x.set_shape(_but_for(pairs.shape[:-1], last))
        return x if norm == "backward" else x * _divisor(ops.cast(length, x.dtype), norm, False)
    # Each frequency also stands for its negative, except for 0 and for half the length.
    bins = ops.arange(length // 2 + 1)
    counts = 1 + ops.cast((bins > 0) & (2 * bins < length), pairs.dtype)
    pairs = pairs * ops.reshape(counts, (-1, *[1] * (len(pairs.shape) - last - 1)))
    return transform(_cut_or_padded(pairs, last, length), [last], norm, True)[..., 0]


def along(x: Tensor, axis: int, part: slice) -> Tensor:
    return x[(*[slice(None)] * axis, part)]


def _but_for(shape: Any, axis: int) -> list[int | None]:
    """Return the sizes that a transform keeps, which TensorFlow forgets if another is unknown."""
    return [None if n == axis else size for n, size in enumerate(shape)]


def _has_real_transforms() -> bool:
    """TensorFlow's own take their gradient by a dense matrix, and only over the last axes."""
    return _BACKEND in ("jax", "torch") and not real_only_format()


def _cut_or_padded(x: Tensor, axis: int, size: Any) -> Tensor:
    missing = size - ops.shape(x)[axis]
    if not isinstance(missing, int) or missing > 0:
        widths = [(0, 0)] * len(x.shape)
        widths[axis] = 0, missing if isinstance(missing, int) else size
        x = ops.pad(x, widths)
    x = along(x, axis, slice(size))
    if _BACKEND == "tensorflow" and isinstance(size, int):
        x.set_shape([size if n == axis else None for n in range(len(x.shape))])
    return x


def _as_complex(pairs: Tensor) -> Tensor:
    xp = arrays()
    if _BACKEND == "tensorflow":
        return xp.complex(*xp.unstack(pairs, axis=-1))
    if _BACKEND != "torch":
        return pairs[..., 0] + 1j * pairs[..., 1]
    return complex_view(pairs)


def _as_pairs(z: Tensor) -> Tensor:
    xp = arrays()
    if _BACKEND == "tensorflow":
        return xp.stack([xp.math.real(z), xp.math.imag(z)], -1)
    if _BACKEND == "torch":
        # The FFT reorders memory. Restoring the order is faster while the tensor is complex.
        return xp.view_as_real(z.contiguous())
    return xp.stack([z.real, z.imag], -1)


def _divisor(size: Tensor, norm: str, inverse: bool) -> Tensor:
    return size**0.5 if norm == "ortho" else size ** float(inverse == (norm == "backward"))


def _by_a_matrix(pairs: Tensor, axis: int, norm: str, inverse: bool) -> Tensor:
    """Transform one axis with real numbers alone."""
    size = ops.shape(pairs)[axis]
    is_known = isinstance(size, int) or (_BACKEND == "torch" and arrays().jit.is_tracing())
    if is_known and size > _LONGEST_EXPORTED:
        raise ValueError(
            f"For {real_only_format()!r} an FFT is exported as a matrix product, over at most "
            f"{_LONGEST_EXPORTED} points on each axis. Export a SavedModel, or transform "
            f"shorter frames. Received: an axis of size {size}"
        )
    index, length = ops.arange(size, dtype="int32"), ops.cast(size, pairs.dtype)
    turns = ops.cast(ops.mod(index[:, None] * index[None, :], size), pairs.dtype) / length
    angles, divisor = (
        turns * (2 * math.pi * (1 if inverse else -1)),
        _divisor(length, norm, inverse),
    )
    cos, sin = ops.cos(angles) / divisor, ops.sin(angles) / divisor
    real, imag = (ops.swapaxes(part, axis, -1) for part in ops.unstack(pairs, 2, axis=-1))
    parts = real @ cos - imag @ sin, real @ sin + imag @ cos
    return arrays().stack([ops.swapaxes(part, axis, -1) for part in parts], -1)


def _in_tensorflow(z: Tensor, axes: list[int], norm: str, inverse: bool) -> Tensor:
    tf = arrays()
    signal = tf.signal
    forward = signal.fft, signal.fft2d, signal.fft3d
    transforms = (signal.ifft, signal.ifft2d, signal.ifft3d) if inverse else forward
    for start in range(0, len(axes), 3):  # it transforms up to three axes, which must be last
        moved = axes[start : start + 3]
        order = [axis for axis in range(len(z.shape)) if axis not in moved] + moved
        z = tf.transpose(transforms[len(moved) - 1](tf.transpose(z, order)), np.argsort(order))
    if norm == "backward":
        return z
    size = tf.cast(math.prod(ops.shape(z)[axis] for axis in axes), z.dtype.real_dtype)
    factor = tf.cast(tf.sqrt(size) if norm == "ortho" else size, z.dtype)
    return z * factor if inverse else z / factor
