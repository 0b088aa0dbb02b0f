"""The complex product, from any real one that is linear in inputs and kernel.

Inputs and results are interleaved; a kernel is (2, ..., inputs, outputs).
"""

import math
from collections.abc import Callable

from keras import ops

from keras_cinit.backend import Tensor, arrays
from keras_cinit.interleaved import join_parts, split_parts

type RealProduct = Callable[[Tensor, Tensor], Tensor]

# Below this many weights, the cost of starting an operation matters more than its size.
SMALL_KERNEL = 2**14


def block_kernel(kernel: Tensor) -> Tensor:
    """Return the real kernel in which each weight is the block [[re, im], [-im, re]]."""
    *window, inputs, outputs = kernel.shape[1:]
    real, imag = ops.unstack(kernel)
    stack, reshape = arrays().stack, arrays().reshape
    if math.prod(kernel.shape[1:]) < SMALL_KERNEL:
        blocks = stack([stack([real, imag], -1), stack([-imag, real], -1)], -3)
    else:  # One transpose of whole matrices is then faster than stacking along the last axis.
        quarters = reshape(stack([real, imag, -imag, real]), (2, 2, -1, outputs))
        blocks = ops.transpose(quarters, (2, 0, 3, 1))
    return reshape(blocks, (*window, 2 * inputs, 2 * outputs))


def by_block_kernel(product: RealProduct, x: Tensor, kernel: Tensor) -> Tensor:
    """Rearrange the kernel, so that one real product does it all."""
    return product(x, block_kernel(kernel))


def by_split_inputs(product: RealProduct, x: Tensor, kernel: Tensor) -> Tensor:
    """Rearrange the inputs of a matrix product instead, which is cheaper if they are smaller."""
    inputs, outputs = kernel.shape[1:]
    # Both parts go through each half of the kernel, as one batch of twice the size.
    rows = arrays().reshape(arrays().stack(split_parts(x, -1)), (-1, inputs))
    by_real, by_imag = (
        ops.unstack(arrays().reshape(product(rows, half), (2, -1, outputs)), 2)
        for half in ops.unstack(kernel)
    )
    y = join_parts(by_real[0] - by_imag[1], by_imag[0] + by_real[1], -1)
    return arrays().reshape(y, (*ops.shape(x)[:-1], 2 * outputs))
