"""Finding the complex value of the largest modulus in each window. Channels are last.

The search runs on the moduli alone and gives positions, so that one gather takes the values, and
one scatter their gradient. The program hardly grows with the window.
"""

import math
from typing import Any

import keras
import numpy as np
from keras import ops

from keras_cinit.backend.exporting import real_only_format
from keras_cinit.backend.kernels import IS_TORCH
from keras_cinit.backend.tensors import Tensor, arrays
from keras_cinit.checks import Shape

_IS_JAX = keras.config.backend() == "jax"
# Up to this many places along an axis are compared one by one.
_FEW = 4


def moduli(x: Tensor) -> Tensor:
    """Return |z| to rank by, at half the channels. A NaN ranks first, as infinity."""
    x = ops.stop_gradient(x)
    if keras.backend.standardize_dtype(x.dtype) != "float64":
        x = ops.cast(x, "float32")
    if IS_TORCH and not real_only_format():
        # `hypot` is vectorized only on contiguous memory.
        real, imag = x[..., 0::2].contiguous(), x[..., 1::2].contiguous()
        return arrays().hypot(real, imag).nan_to_num_(math.inf)
    real, imag = ops.unstack(arrays().reshape(x, (*ops.shape(x)[:-1], x.shape[-1] // 2, 2)), 2, -1)
    # A power of 2 brings the squares into range, and keeps equal moduli equal.
    rough, step = ops.abs(real) + ops.abs(imag), 2.0 ** (600 if x.dtype == "float64" else 80)
    one = ops.ones((), x.dtype)
    scale = ops.where(rough > step**0.5, one / step, ops.where(rough < step**-0.5, one * step, one))
    modulus = ops.sqrt(ops.square(real * scale) + ops.square(imag * scale)) / scale
    return ops.where(modulus < math.inf, modulus, one * math.inf)


def at_maxima(x: Tensor, scores: Tensor, window: Shape, strides: Shape) -> Tensor:
    """Return the pair in ``x`` where the first of each window's greatest scores is."""
    batch, *_, channels = ops.shape(scores)
    best = (_by_torch if IS_TORCH else _by_jax if _IS_JAX else _axis_by_axis)(
        scores, window, strides
    )
    shape = (*ops.shape(best)[:-1], x.shape[-1])
    if IS_TORCH:
        index = best.flatten(1, -2).unsqueeze(-1).expand(-1, -1, -1, 2)
        return x.reshape(batch, -1, channels, 2).gather(1, index).reshape(shape)
    if _IS_JAX:
        index = best.reshape(batch, -1, channels, 1)
        pairs = x.reshape(batch, -1, channels, 2)
        return arrays().take_along_axis(pairs, index, 1, mode="promise_in_bounds").reshape(shape)
    pairs = arrays().reshape(x, (-1, 2))
    return arrays().reshape(getattr(arrays(), "gather", ops.take)(pairs, best, axis=0), shape)


def _by_torch(scores: Tensor, window: Shape, strides: Shape) -> Tensor:
    """Return positions, counted over all spatial axes."""
    rank = len(window)
    pool = getattr(arrays().nn.functional, f"max_pool{rank}d")
    first = scores.permute(0, rank + 1, *range(1, rank + 1))
    return pool(first, window, strides, return_indices=True)[1].permute(0, *range(2, rank + 2), 1)


def _by_jax(scores: Tensor, window: Shape, strides: Shape) -> Tensor:
    """Likewise."""
    import jax

    def better(first: Any, second: Any) -> Any:
        wins = (second[0] > first[0]) | ((second[0] == first[0]) & (second[1] < first[1]))
        return tuple(jax.lax.select(wins, b, a) for a, b in zip(first, second, strict=True))

    lengths = scores.shape[1:-1]
    places = arrays().arange(math.prod(lengths), dtype="int32").reshape(*lengths, 1)
    operands = scores, arrays().broadcast_to(places, scores.shape)
    start = np.array(-2, scores.dtype), np.array(0, "int32")
    return jax.lax.reduce_window(
        operands, start, better, (1, *window, 1), (1, *strides, 1), "VALID"
    )[1]


def _axis_by_axis(scores: Tensor, window: Shape, strides: Shape) -> Tensor:
    """Return positions in the whole tensor, with operations that every export format has."""
    shape = ops.shape(scores)
    state = scores, arrays().reshape(ops.arange(math.prod(shape), dtype="int32"), shape)
    # From the last axis on, so that of equal scores the first in the window wins.
    for axis in range(len(window), 0, -1):
        size, stride = window[axis - 1], strides[axis - 1]
        if (block := math.gcd(size, stride)) > _FEW:
            state = _best_in_blocks(state, axis, block)
            size, stride = size // block, stride // block
        covered = 1  # by each entry of the state
        while size > _FEW * covered:
            state = _best_at(state, axis, [0, covered], 1)
            covered *= 2
        state = _best_at(state, axis, [*range(0, size - covered, covered), size - covered], stride)
    return state[1]


def _best_at(state: Any, axis: int, offsets: list[int], stride: int) -> Any:
    """Return the best (score, position) among these offsets from each ``stride``-th place."""

    def at(offset: int) -> list[Tensor]:
        part = slice(offset, offset - offsets[-1] or None, stride)
        return [each[(*[slice(None)] * axis, part)] for each in state]

    best, place = at(0)
    for score, its_place in map(at, offsets[1:]):
        best, place = ops.maximum(best, score), ops.where(score > best, its_place, place)
    return best, place


def _best_in_blocks(state: Any, axis: int, size: int) -> Any:
    """Likewise within each whole block of this size."""
    shape = ops.shape(state[0])
    count = shape[axis] // size
    blocks = (*shape[:axis], count, size, *shape[axis + 1 :])
    scores, places = (
        arrays().reshape(each[(*[slice(None)] * axis, slice(count * size))], blocks)
        for each in state
    )
    best = ops.max(scores, axis + 1, keepdims=True)
    first = ops.min(ops.where(ops.equal(scores, best), places, np.int32(2**31 - 1)), axis + 1)
    return ops.squeeze(best, axis + 1), first
