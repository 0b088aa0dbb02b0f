"""TensorFlow's real FFT and its inverse along one axis, each as the other's gradient.

TensorFlow's own gradient of the forward transform is a product with a dense matrix.
"""

from typing import Any

from keras import ops

from keras_cinit.backend.tensors import Tensor, arrays


def forward(x: Tensor, axis: int) -> Tensor:
    """Return the unscaled transform, as pairs."""
    size = ops.shape(x)[axis]

    @arrays().custom_gradient
    def transform(x: Tensor) -> tuple[Tensor, Any]:
        return _forward(x, axis), lambda g: inverse(g / _shares(g, size, axis), size, axis)

    return transform(x)


def inverse(pairs: Tensor, size: Any, axis: int) -> Tensor:
    """Undo `forward`, from ``size // 2 + 1`` frequencies."""

    @arrays().custom_gradient
    def transform(pairs: Tensor) -> tuple[Tensor, Any]:
        return _inverse(pairs, size, axis), lambda g: forward(g, axis) * _shares(pairs, size, axis)

    return transform(pairs)


def _shares(like: Tensor, size: Any, axis: int) -> Tensor:
    """Each frequency also stands for its negative, except for 0 and for half the size."""
    bins = ops.arange(size // 2 + 1)
    counts = 1 + ops.cast((bins > 0) & (2 * bins < size), like.dtype)
    return ops.reshape(
        counts / ops.cast(size, like.dtype), (-1, *[1] * (len(like.shape) - axis - 1))
    )


def _is_under_xla() -> bool:
    """XLA cannot view complex numbers as pairs. Elsewhere that spares slow copies."""
    return bool(arrays().__internal__.get_enclosing_xla_context())


def _forward(x: Tensor, axis: int) -> Tensor:
    tf, x = arrays(), ops.swapaxes(ops.convert_to_tensor(x), axis, -1)
    z = ops.swapaxes(tf.signal.rfft(x), axis, -1)
    if _is_under_xla():
        return tf.stack([tf.math.real(z), tf.math.imag(z)], -1)
    return tf.bitcast(z, x.dtype)


def _inverse(pairs: Tensor, size: Any, axis: int) -> Tensor:
    tf = arrays()
    if _is_under_xla():
        z = tf.complex(*tf.unstack(pairs, 2, axis=-1))
    else:
        z = tf.bitcast(pairs, tf.complex128 if pairs.dtype == tf.float64 else tf.complex64)
    return ops.swapaxes(tf.signal.irfft(ops.swapaxes(z, axis, -1), [size]), axis, -1)
