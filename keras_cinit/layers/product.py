"""The complex product, from any real one that is linear in inputs and kernel.

Inputs and results are interleaved; a kernel is (2, ..., inputs, outputs).
"""

from collections.abc import Callable

from keras import ops

from keras_cinit.backend import Tensor, arrays
from keras_cinit.interleaved import join_parts, split_parts

RealProduct = Callable[[Tensor, Tensor], Tensor]


def block_kernel(kernel: Tensor) -> Tensor:
    """Return the real kernel in which each weight is the block [[re, im], [-im, re]]."""
    *window, inputs, outputs = kernel.shape[1:]
    real, imag = ops.unstack(kernel)
    stack, reshape = arrays().stack, arrays().reshape
    blocks = stack([stack([real, imag], -1), stack([-imag, real], -1)], -3)
    return reshape(blocks, (*window, 2 * inputs, 2 * outputs))


def by_block_kernel(product: RealProduct, x: Tensor, kernel: Tensor) -> Tensor:
    """Rearrange the kernel, so that one real product does it all."""
    return product(x, block_kernel(kernel))


def by_split_inputs(product: RealProduct, x: Tensor, kernel: Tensor) -> Tensor:
    """Rearrange the inputs instead, which is cheaper when they are the smaller."""
    parts = ops.concatenate(split_parts(x, -1))  # as one batch of twice the size
    real, imag = (ops.split(product(parts, half), 2) for half in ops.unstack(kernel))
    return join_parts(real[0] - imag[1], imag[0] + real[1], -1)
