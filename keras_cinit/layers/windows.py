"""What convolutions and pooling share: a window that slides over the spatial axes."""

from collections.abc import Callable, Sequence
from typing import Any

import keras
import numpy as np

from keras_cinit import checks
from keras_cinit.axes import LAST
from keras_cinit.backend import Tensor
from keras_cinit.checks import Shape

#: One integer for all spatial axes, or one for each.
type Sizes = int | Sequence[int]

CHANNEL_AXES = {"channels_last": -1, "channels_first": 1}


def data_format_of(value: str | None) -> str:
    return checks.choice("data_format", value or keras.config.image_data_format(), CHANNEL_AXES)


def channel_axis(data_format: str | None) -> int:
    """Return the axis of the channels, marked as assumed if it is the last by default."""
    axis = CHANNEL_AXES[data_format_of(data_format)]
    return LAST if data_format is None and axis == -1 else axis


def per_axis(name: str, value: Any, rank: int, least: int = 1) -> Shape:
    """Return one integer for each of ``rank`` spatial axes."""
    sizes = list(value) if np.iterable(value) else [np.asarray(value).item()] * rank
    if len(sizes) != rank or not all(checks.is_integer(size) and size >= least for size in sizes):
        raise ValueError(
            f"`{name}` must be an integer of at least {least}, or {rank} of them. "
            f"Received: {name}={value!r}"
        )
    return tuple(map(int, sizes))


def with_channels_last(function: Callable[[Tensor], Tensor], x: Tensor, axis: int) -> Tensor:
    """Apply a function that expects the interleaved ``axis`` to be the last."""
    last = len(x.shape) - 1
    axis %= last + 1
    if axis == last:
        return function(x)
    y = function(keras.ops.transpose(x, (*range(axis), *range(axis + 1, last + 1), axis)))
    return keras.ops.transpose(y, (*range(axis), last, *range(axis, last)))


def with_lengths(shape: Any, axis: int, new_length: Callable[[int, int], int]) -> tuple[Any, ...]:
    """Return a shape with ``new_length(index, length)`` for each known spatial length."""
    first = 2 if axis == 1 else 1
    sizes = list(shape)
    for index, length in enumerate(sizes[first : first + len(sizes) - 2]):
        if length is not None:
            sizes[first + index] = new_length(index, length)
    return tuple(sizes)


def positions(length: int, span: int, stride: int, padding: str) -> int:
    """Return at how many positions a window fits along one axis."""
    lost = span - 1 if padding == "valid" else 0
    if length <= lost:
        raise ValueError(
            f"The window spans {span} positions, so use a longer input or padding='same'. "
            f"Received: an input of length {length}"
        )
    return (length - lost - 1) // stride + 1
