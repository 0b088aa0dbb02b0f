"""Makes Keras's ``SpectralNormalization`` divide our kernels by their complex norm.

The wrapper reads a kernel as one real matrix. For ours that is the real part stacked on
the imaginary part, whose norm is up to √2 times too small. The wrapper has no hook, so
importing ``keras_cinit`` replaces one of its methods. Other layers keep Keras's version.
"""

import functools

import keras
from keras import ops

from keras_cinit.backend import Tensor
from keras_cinit.layers.linear import ComplexLinear
from keras_cinit.layers.product import block_kernel

_for_real_kernels = keras.layers.SpectralNormalization.normalized_weights


@functools.wraps(_for_real_kernels)
def _normalized_weights(wrapper: keras.layers.SpectralNormalization) -> tuple[Tensor, Tensor]:
    if not isinstance(wrapper.layer, ComplexLinear):
        return _for_real_kernels(wrapper)
    # The wrapper's vector is too short for a complex power iteration, so the norm is exact.
    kernel = ops.cast(wrapper.kernel, wrapper.kernel.dtype)
    blocks = block_kernel(ops.cast(kernel, "float32"))
    matrix = ops.reshape(blocks, (-1, blocks.shape[-1]))
    norm = ops.svd(matrix, full_matrices=False, compute_uv=False)[0]
    return wrapper.vector_u.value, kernel / ops.cast(norm, kernel.dtype)


keras.layers.SpectralNormalization.normalized_weights = _normalized_weights
