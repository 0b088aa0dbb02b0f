"""Each backend's own complex FFT. Keras's covers only the last axes, and one scaling."""

import math

import keras
import numpy as np

from keras_cinit.backend.tensors import Tensor, arrays


def transform(pairs: Tensor, axes: tuple[int, ...], norm: str, inverse: bool) -> Tensor:
    """Transform a float32 or float64 tensor whose last axis holds (real, imag).

    ``axes`` are distinct, sorted and not negative. ``norm`` is as in NumPy.
    """
    name, xp = keras.config.backend(), arrays()
    if name == "tensorflow":
        z = _in_tensorflow(xp.complex(*xp.unstack(pairs, axis=-1)), axes, norm, inverse)
        return xp.stack([xp.math.real(z), xp.math.imag(z)], -1)
    if name == "torch":
        # A complex view must start at an even offset. A slice may not, and a compiler cannot ask.
        if xp.compiler.is_compiling() or pairs.storage_offset() % 2:
            pairs = pairs.clone()
        z = xp.view_as_complex(pairs.contiguous())
        z = (xp.fft.ifftn if inverse else xp.fft.fftn)(z, dim=axes, norm=norm)
        # The FFT reorders memory. Restoring the order is faster while the tensor is complex.
        return xp.view_as_real(z.contiguous())
    xp = xp if name == "jax" else np
    z = pairs[..., 0] + 1j * pairs[..., 1]
    for axis in axes:  # one at a time, since JAX transforms at most three together
        z = (xp.fft.ifft if inverse else xp.fft.fft)(z, axis=axis, norm=norm)
    return xp.stack([z.real, z.imag], -1)


def _in_tensorflow(z: Tensor, axes: tuple[int, ...], norm: str, inverse: bool) -> Tensor:
    tf = arrays()
    signal = tf.signal
    forward = signal.fft, signal.fft2d, signal.fft3d
    transforms = (signal.ifft, signal.ifft2d, signal.ifft3d) if inverse else forward
    for start in range(0, len(axes), 3):  # it transforms up to three axes, which must be last
        moved = axes[start : start + 3]
        order = [axis for axis in range(len(z.shape)) if axis not in moved] + list(moved)
        z = tf.transpose(transforms[len(moved) - 1](tf.transpose(z, order)), np.argsort(order))
    if norm == "backward":
        return z
    size = tf.cast(math.prod(keras.ops.shape(z)[axis] for axis in axes), z.dtype.real_dtype)
    factor = tf.cast(tf.sqrt(size) if norm == "ortho" else size, z.dtype)
    return z * factor if inverse else z / factor
