"""Makes Keras's ``SpectralNormalization`` divide our kernels by their complex norm.

The wrapper reads a kernel as one real matrix. For ours that is the real part stacked on
the imaginary part, whose norm is up to √2 times too small. The wrapper has no hook, so
`install` wraps one of its methods. Other layers keep Keras's version.
"""

from collections.abc import Callable
from typing import Any

import keras
from keras import ops

from keras_cinit.backend import Tensor, wrapping
from keras_cinit.interleaved import join_parts, split_parts
from keras_cinit.layers.product import block_kernel

# The power iteration ends when a round raises the norm by less than this share.
_TOLERANCE = 1e-4
_MOST_ROUNDS = 100
# About the square root of how many values each dtype tells apart between two powers of 2.
_LEVELS = {"bfloat16": 8, "float16": 16}
_LEVELS_OTHERWISE = 1024


def install() -> None:
    lost = "`SpectralNormalization` divides a complex kernel by up to √2 too little."
    wrapping.wrap(keras.layers.SpectralNormalization, "normalized_weights", _normalized, lost)


def _normalized(method: Callable[..., Any], wrapper: Any, /, *args: Any, **kwargs: Any) -> Any:
    if not getattr(wrapper.layer, "has_a_stacked_kernel", False):
        return method(wrapper, *args, **kwargs)
    kernel, kept = wrapper.kernel.value, wrapper.vector_u.value
    dtype = keras.backend.standardize_dtype(kernel.dtype)
    blocks = block_kernel(ops.stop_gradient(ops.cast(kernel, "float32")))
    matrix = ops.reshape(blocks, (-1, blocks.shape[-1]))
    levels = _LEVELS.get(dtype, _LEVELS_OTHERWISE)
    vector, norm = _power_iteration(matrix, _unpacked(ops.cast(kept, "float32"), levels))
    return ops.cast(_packed(vector, levels), dtype), kernel / ops.cast(norm, dtype)


def _power_iteration(matrix: Tensor, start: Tensor) -> tuple[Tensor, Tensor]:
    """Return the first right singular vector and the norm. From a good start it takes one round."""

    def unit(vector: Tensor) -> tuple[Tensor, Tensor]:
        length = ops.sqrt(ops.sum(vector * vector))
        return vector / length, length

    def one_round(vector: Tensor, *_: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        image, before = unit(ops.matmul(matrix, ops.transpose(vector)))
        vector, norm = unit(ops.matmul(ops.transpose(image), matrix))
        return vector, norm, before

    def still_rises(_: Tensor, norm: Tensor, before: Tensor) -> Tensor:
        return norm > before * (1 + _TOLERANCE)

    state = one_round(unit(start)[0])
    vector, norm, _ = ops.while_loop(still_rises, one_round, state, _MOST_ROUNDS)
    return vector, norm


# The wrapper saves n real numbers from step to step, and the vector has n complex ones. A start
# need not be exact, so each real part is rounded to an integer, with the imaginary part as its
# fraction. The wrapper's own first numbers, which are small, read as a random imaginary vector.


def _packed(vector: Tensor, levels: int) -> Tensor:
    real, imag = split_parts(vector / ops.max(ops.abs(vector)), -1)
    return ops.round(real * levels) + imag / 3


def _unpacked(numbers: Tensor, levels: int) -> Tensor:
    whole = ops.round(numbers)
    # The small constant keeps the start from being exactly orthogonal to the answer, or zero.
    return join_parts(whole / levels, (numbers - whole) * 3, -1) + 1e-4
