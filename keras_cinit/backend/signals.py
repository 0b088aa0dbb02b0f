"""The steps of the STFT and the Fourier layers that each backend takes in its own way."""

import keras
import numpy as np
from keras import ops

from keras_cinit.backend.exporting import real_only_format
from keras_cinit.backend.tensors import Tensor, arrays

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
