"""n complex features as 2n real ones: re, im, re, im."""

from typing import Any

import keras
import numpy as np
from keras import ops

from keras_cinit import checks
from keras_cinit.backend import Tensor, arrays, data
from keras_cinit.backend.kernels import stack_pairs, unstack_pairs

_SMALLEST = {
    dtype: float(np.finfo(dtype).smallest_normal) for dtype in ("float16", "float32", "float64")
}


class ComplexDataError(TypeError, checks.DataError):
    """Complex numbers arrived where interleaved real ones belong.

    It is also a ``ValueError`` because ``fit`` hides other errors behind one of its own.
    """

    @classmethod
    def about(cls, user: str, what: str, x: Tensor) -> ComplexDataError:
        return cls(
            f"{user} takes complex {what} as interleaved real ones, and would lose the "
            "imaginary parts of these. Convert inputs and targets with `interleave(z)`. For "
            "inputs, you can instead give the `Input` a complex dtype and start the model "
            f"with a `ToInterleaved` layer. Received: dtype={x.dtype}"
        )

    @classmethod
    def about_real_data(cls, user: str, x: Tensor) -> ComplexDataError:
        return cls(
            f"{user} takes complex data of any width, so it cannot tell whether these real "
            "numbers are interleaved. Pass the complex array without `interleave`, and real "
            "samples as x.astype('complex64'). For interleaved data, do not start the model "
            f"with a `ToInterleaved` layer. Received: dtype={getattr(x, 'dtype', None)}"
        )


def is_complex(x: Tensor) -> bool:
    return "complex" in str(getattr(x, "dtype", ""))


def interleave(z: Any, axis: int = -1) -> np.ndarray:
    """Return complex data as a real array whose entries alternate: re, im, re, im.

    Use it on a model's inputs and targets. Inside a layer or a loss, use
    ``keras_cinit.ops`` instead.

    Args:
        z: A complex array or tensor. In ``tf.data.Dataset.map`` the result is a tensor.
        axis: The axis of the features: 1 for channels first.

    Returns:
        A NumPy array with ``axis`` twice as long: float32 for complex64, and float64 for
        complex128. It is a view of ``z`` if ``axis`` is contiguous in memory.

    >>> interleave(np.array([1 + 2j, 3 + 4j]))
    array([1., 2., 3., 4.])
    """
    z, dtype = _as_data(z, "interleave")
    if dtype.kind != "c":
        raise TypeError(
            "`interleave` takes a complex array. To give a real one imaginary parts of "
            f"zero, use z.astype('complex64'). Received: dtype={dtype}"
        )
    return _view(z, checked_axis(axis), np.finfo(dtype).dtype)


def deinterleave(x: Any, axis: int = -1) -> np.ndarray:
    """Return interleaved real data as a complex array. It undoes :func:`interleave`.

    Use it on a model's predictions. Inside a layer or a loss, use ``keras_cinit.ops``
    instead, which keeps the gradient.

    Args:
        x: A real array or tensor. In ``tf.data.Dataset.map`` the result is a tensor.
        axis: The interleaved axis, whose size must be even: 1 for channels first.

    Returns:
        A NumPy array with ``axis`` half as long: complex128 for float64, and complex64 for
        narrower floats. It is a view of ``x`` if no conversion is needed.

    >>> deinterleave(np.array([1.0, 2.0, 3.0, 4.0]))
    array([1.+2.j, 3.+4.j])
    """
    x, dtype = _as_data(x, "deinterleave")
    if not np.can_cast(dtype, np.longdouble):
        raise TypeError(
            "`deinterleave` takes a real array of interleaved parts. A complex one "
            f"needs no conversion. Received: dtype={dtype}"
        )
    complex_features(x.shape, checked_axis(axis), "`deinterleave`")
    return _view(x, axis, np.promote_types(np.promote_types(dtype, np.float32), np.complex64))


def _as_data(values: Any, user: str) -> tuple[Any, np.dtype]:
    if data.is_in_a_model(values):
        raise TypeError(
            f"`{user}` converts data through NumPy, so inside a model, a layer or a loss it "
            "would cut the gradient. For tensors, use `keras_cinit.ops` (real, imag, complex, "
            "abs, multiply and others), or the `ToInterleaved` layer. Received: "
            f"a tensor of shape={tuple(values.shape)}"
        )
    if data.is_in_a_tensorflow_graph(values):
        return values, np.dtype(values.dtype.as_numpy_dtype)
    array = np.atleast_1d(data.as_numpy(values))
    dtype = array.dtype.newbyteorder("=")
    return array.astype(dtype, copy=False), dtype


def _view(array: Any, axis: int, dtype: np.dtype) -> np.ndarray:
    if not isinstance(array, np.ndarray):
        return data.view_in_graph(array, axis, dtype)
    if dtype.kind == "c":
        array = array.astype(np.finfo(dtype).dtype, copy=False)
    array = np.moveaxis(array, axis, -1)
    if array.shape[-1] > 1 and array.strides[-1] != array.itemsize:
        array = np.ascontiguousarray(array)
    return np.moveaxis(array.view(dtype), -1, axis)


def checked_axis(axis: Any) -> int:
    if not checks.is_integer(axis):
        raise TypeError(f"`axis` must be an integer. Received: axis={axis!r}")
    return int(axis)


def complex_features(shape: Any, axis: int, user: str) -> int:
    """Return how many complex features lie along ``axis``, or say why none do."""
    size = shape[axis] if -len(shape) <= axis < len(shape) else None
    if size is None or size % 2:
        raise checks.DataError(
            f"{user} takes n complex features as 2n real ones, interleaved (re, im, re, "
            f"im), so axis {axis} needs a known, even size, not {size}. Convert complex "
            f"data with `interleave(z)` or `ToInterleaved`. Received: shape={tuple(shape)}"
        )
    return size // 2


def as_pairs(x: Tensor, axis: int) -> Tensor:
    """Reshape an interleaved ``axis`` of size 2n into two axes, of sizes n and 2."""
    shape = ops.shape(x)
    axis %= len(shape)
    return arrays().reshape(x, (*shape[:axis], shape[axis] // 2, 2, *shape[axis + 1 :]))


def split_parts(x: Tensor, axis: int) -> tuple[Tensor, Tensor]:
    """Return the real and imaginary parts of an interleaved tensor."""
    real, imag = unstack_pairs(as_pairs(x, axis), axis % len(x.shape) + 1)
    return real, imag


def join_parts(real: Tensor, imag: Tensor, axis: int) -> Tensor:
    """Undo `split_parts`."""
    shape = ops.shape(real)
    axis %= len(shape)
    pairs = stack_pairs(real, imag, axis + 1)
    return arrays().reshape(pairs, (*shape[:axis], 2 * shape[axis], *shape[axis + 1 :]))


def polar(real: Tensor, imag: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    """Return |z| and the cosine and sine of its phase. All three are 0 where z is 0.

    The parts are scaled to 1 first, so that their squares fit in any precision.
    """
    dtype = keras.backend.standardize_dtype(real.dtype)
    if dtype == "float16":
        modulus, cos, sin = polar(ops.cast(real, "float32"), ops.cast(imag, "float32"))
        # The phase's gradient, 1 / |z|, would overflow float16 below its normal numbers.
        is_steep = modulus < _SMALLEST[dtype]
        cos, sin = (ops.where(is_steep, ops.stop_gradient(part), part) for part in (cos, sin))
        return ops.cast(modulus, dtype), ops.cast(cos, dtype), ops.cast(sin, dtype)
    size = ops.stop_gradient(ops.maximum(ops.abs(real), ops.abs(imag)))
    # 1 where z is too small to divide by, which keeps the divisors below from 0.
    is_wide = keras.backend.standardize_dtype(size.dtype) == "float64"  # Keras may have rounded it
    vanishing = ops.cast(size < _SMALLEST["float64" if is_wide else "float32"], dtype)
    real, imag = real / (size + vanishing), imag / (size + vanishing)
    norm = ops.sqrt(real * real + imag * imag + vanishing)
    return size * norm, real / norm, imag / norm
