"""What a layer does with its kernel's axes, which the shape alone cannot tell."""

import math
from typing import NamedTuple

import keras
import numpy as np
from keras import layers

from keras_cinit.checks import Shape
from keras_cinit.fans import Fans, compute_fans

_TRANSPOSED = (layers.Conv1DTranspose, layers.Conv2DTranspose, layers.Conv3DTranspose)


class Geometry(NamedTuple):
    """A kernel as separate blocks, each an ordinary kernel (*window, in, out).

    The blocks are a convolution's groups, a depthwise kernel's channels or a
    recurrent cell's gates. Most kernels are one block.
    """

    shape: Shape
    block: Shape
    blocks: int
    fans: Fans
    # The kernel's axes, ordered as window, inputs, blocks, outputs.
    order: tuple[int, ...]

    def assemble(self, blocks: np.ndarray) -> np.ndarray:
        """Turn (parts, blocks, *block) into (parts, *shape)."""
        ordered = np.moveaxis(blocks, 1, -2).reshape(-1, *(self.shape[a] for a in self.order))
        return ordered.transpose(0, *(np.argsort(self.order) + 1))


def geometry_of(layer: keras.Layer, weight_name: str, shape: Shape) -> Geometry:
    if isinstance(layer, layers.EinsumDense):
        return _einsum_geometry(layer.equation, shape)
    *window, inputs, outputs = shape
    order = list(range(len(shape)))
    blocks, spread = 1, 1
    if isinstance(layer, _TRANSPOSED):
        inputs, outputs = outputs, inputs
        order[-2:] = order[-1], order[-2]
    if isinstance(layer, _TRANSPOSED) or getattr(layer, "transposed", False):
        spread = math.prod(layer.strides)  # each output meets a share of the window
    elif isinstance(layer, layers.Embedding):
        spread = inputs  # one input is active
    elif hasattr(layer, "depth_multiplier") and weight_name != "pointwise_kernel":
        blocks, inputs = inputs, 1
    else:
        recurrent = getattr(layer, "recurrent_kernel", None)
        blocks = (
            getattr(layer, "groups", 1) if recurrent is None else outputs // recurrent.shape[-2]
        )
        outputs //= blocks
    block = (*window, inputs, outputs)
    fan_in, fan_out = compute_fans(block)
    fans = fan_in / spread if fan_in % spread else fan_in // spread, fan_out
    return Geometry(shape, block, blocks, fans, tuple(order))


def _einsum_geometry(equation: str, shape: Shape) -> Geometry:
    inputs, kernel, outputs = equation.replace("->", ",").split(",")
    summed = [a for a, letter in enumerate(kernel) if letter not in outputs]
    new = [a for a, letter in enumerate(kernel) if letter in outputs and letter not in inputs]
    shared = [a for a in range(len(shape)) if a not in summed + new]
    block = compute_fans(shape, summed, new)
    blocks = math.prod(shape[a] for a in shared)
    return Geometry(shape, block, blocks, block, (*summed, *shared, *new))
