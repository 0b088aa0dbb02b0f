"""The steps of the STFT and the Fourier layers that each backend takes in its own way."""

import keras
import numpy as np
from keras import ops

from keras_cinit.backend import real_fourier
from keras_cinit.backend.exporting import real_only_format
from keras_cinit.backend.fourier import along
from keras_cinit.backend.tensors import Tensor, arrays
from keras_cinit.checks import Shape

_BACKEND = keras.config.backend()


def from_the_left(matrix: Tensor, x: Tensor) -> Tensor:
    """Return ``matrix @ x[i]`` for each i."""
    matrix = ops.cast(matrix, x.dtype)
    # JAX and PyTorch would transpose x, to make it one large product. That pays only on JAX,
    # and only for short rows.
    if _BACKEND == "jax" and isinstance(x.shape[2], int) and x.shape[2] < 128:
        return arrays().einsum("mk,bkn->bmn", matrix, x)
    if _BACKEND in ("jax", "torch"):
        matrix = arrays().broadcast_to(matrix, (x.shape[0], *matrix.shape))
    return matrix @ x


def can_be_complex() -> bool:
    return _BACKEND in ("tensorflow", "jax", "torch") and not real_only_format()


def filter_by_fft(x: Tensor, kernel: Tensor, modes: Shape) -> Tensor:
    """Do what a Fourier layer does, in complex numbers. In pairs it would take twice as long."""
    xp, sizes, is_tensorflow = arrays(), ops.shape(x)[1:-1], _BACKEND == "tensorflow"
    join, to_complex = (
        (xp.concat, xp.complex) if _BACKEND != "jax" else (xp.concatenate, _jax_complex)
    )
    if is_tensorflow:
        z = to_complex(*xp.unstack(real_fourier.forward(x, 1)[:, : modes[0]], 2, axis=-1))
    else:
        z = xp.fft.rfft(x, None, 1)[:, : modes[0]]
    others = list(zip(range(2, len(modes) + 1), modes[1:], sizes[1:], strict=True))
    for axis, m, size in others:  # an FFT has the negative frequencies at the end
        z = _fft(z, axis, "fft")
        z = join([along(z, axis, slice(size + 1 - m, None)), along(z, axis, slice(m))], axis)
    f = "xyz"[: len(modes)]
    z = xp.einsum(f"b{f}i,{f}io->b{f}o", z, to_complex(*ops.unstack(ops.cast(kernel, x.dtype))))
    for axis, m, size in others:
        shape = [size + 1 - 2 * m if n == axis else old for n, old in enumerate(ops.shape(z))]
        zeros = xp.zeros(shape, z.dtype) if _BACKEND != "torch" else z.new_zeros(shape)
        z = join([along(z, axis, slice(m - 1, None)), zeros, along(z, axis, slice(m - 1))], axis)
        z = _fft(z, axis, "ifft")
    if not is_tensorflow:
        return xp.fft.irfft(z, sizes[0], 1)
    z = xp.pad(z, [(0, 0), (0, sizes[0] // 2 + 1 - modes[0]), *[(0, 0)] * len(modes)])
    y = real_fourier.inverse(xp.stack([xp.math.real(z), xp.math.imag(z)], -1), sizes[0], 1)
    return xp.reshape(y, (*ops.shape(x)[:-1], kernel.shape[-1]))


def _jax_complex(real: Tensor, imag: Tensor) -> Tensor:
    return real + 1j * imag


def _fft(z: Tensor, axis: int, name: str) -> Tensor:
    if _BACKEND == "tensorflow":  # which transforms only the last axis
        return ops.swapaxes(getattr(arrays().signal, name)(ops.swapaxes(z, axis, -1)), axis, -1)
    return getattr(arrays().fft, name)(z, None, axis)


def if_at_least(x: Tensor, axis: int, least: int, problem: str) -> Tensor:
    """Return ``x``. A TensorFlow graph first checks the size of an axis, if it did not know it."""
    if _BACKEND != "tensorflow" or x.shape[axis] is not None:
        return x
    tf = arrays()
    size = tf.shape(x)[axis]
    checks = [] if real_only_format() else [tf.debugging.assert_greater_equal(size, least, problem)]
    with tf.control_dependencies(checks):
        # XLA and the exporters have no assertions, but they refuse a negative size.
        return x + tf.reduce_sum(tf.zeros([tf.minimum(size - least, 1)], x.dtype))


def constant(values: np.ndarray, like: Tensor, dtype: str) -> Tensor:
    """Return an array as a tensor. Keras's conversion would split the graph of `torch.compile`."""
    if _BACKEND == "torch":
        return arrays().from_numpy(values).to(getattr(arrays(), dtype)).to(like.device)
    return ops.convert_to_tensor(values, dtype)
