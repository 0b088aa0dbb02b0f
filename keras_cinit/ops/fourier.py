"""Fourier transforms."""

from __future__ import annotations

import functools
from collections.abc import Sequence
from typing import Any, Literal, TypeAlias

import keras
import numpy as np
from keras import ops

from keras_cinit import checks
from keras_cinit.backend import Tensor, arrays, fourier
from keras_cinit.interleaved import as_pairs, checked_axis
from keras_cinit.ops.operation import apply, as_array, defines

#: Which direction of the FFT is divided by the number of points. "ortho" shares it evenly.
Norm: TypeAlias = Literal["backward", "ortho", "forward"]


def fftn(x: Tensor, axes: Sequence[int], norm: Norm = "backward", axis: int = -1) -> Tensor:
    """Return the discrete Fourier transform, as ``numpy.fft.fftn`` does.

    Along each of ``axes``, of size n, ``result[k] = sum over j of x[j] · exp(-2πi · jk / n)``.
    The result has the shape of ``x``.

    Args:
        x: A tensor that is interleaved along ``axis``.
        axes: The axes to transform, such as ``(1, 2)`` for a batch of images. They must
            not include the interleaved axis.
        norm: ``"backward"`` scales only the inverse, by 1 / n; ``"forward"`` scales only this
            transform; ``"ortho"`` scales both by 1 / √n, which keeps the power.
        axis: The interleaved axis.

    >>> keras.ops.convert_to_numpy(fftn([[1.0, 0.0], [0.0, 1.0]], axes=[0])).tolist()
    [[1.0, 1.0], [1.0, -1.0]]
    """
    return apply("fftn", [x], **_fourier_options(x, axes, norm, axis))


def ifftn(x: Tensor, axes: Sequence[int], norm: Norm = "backward", axis: int = -1) -> Tensor:
    """Return the inverse of :func:`fftn`, as ``numpy.fft.ifftn`` does.

    Along each of ``axes``, of size n, ``result[j] = sum over k of x[k] · exp(2πi · jk / n) / n``
    with the default ``norm``. The result has the shape of ``x``.

    Args:
        x: A tensor that is interleaved along ``axis``.
        axes: The axes to transform. They must not include the interleaved axis.
        norm: The same as was given to :func:`fftn`: ``"backward"``, ``"ortho"`` or
            ``"forward"``.
        axis: The interleaved axis.

    >>> keras.ops.convert_to_numpy(ifftn([[1.0, 1.0], [1.0, -1.0]], axes=[0])).tolist()
    [[1.0, 0.0], [0.0, 1.0]]
    """
    return apply("ifftn", [x], **_fourier_options(x, axes, norm, axis))


def _fourier_options(x: Tensor, axes: Any, norm: str | None, axis: int) -> dict[str, Any]:
    rank = len(as_array(x).shape)
    given = list(axes) if np.iterable(axes) else [axes]
    resolved = {int(a) % rank for a in given if checks.is_integer(a) and -rank <= a < rank}
    if not given or len(resolved) != len(given):
        raise ValueError(
            f"`axes` must name distinct axes of a tensor of rank {rank}. Received: axes={axes!r}"
        )
    if resolved & {checked_axis(axis), axis + rank}:
        raise ValueError(
            "An FFT cannot run along the interleaved axis. Give the signal an axis of its own, "
            f"as in (batch, length, 2). Received: axes={axes!r}, axis={axis}, rank={rank}"
        )
    norm = checks.choice("norm", norm or "backward", ["backward", "ortho", "forward"])
    return {"axes": sorted(resolved), "norm": norm, "axis": axis}


def _fourier(x: Tensor, axes: Sequence[int], norm: str, axis: int, inverse: bool) -> Tensor:
    dtype, rank = keras.backend.standardize_dtype(x.dtype), len(x.shape)
    axis %= rank
    pairs = as_pairs(x if dtype == "float64" else ops.cast(x, "float32"), axis)
    if axis < rank - 1:
        pairs = ops.moveaxis(pairs, axis + 1, -1)
    pairs = fourier.transform(pairs, tuple(axes), norm, inverse)
    if axis < rank - 1:
        pairs = ops.moveaxis(pairs, -1, axis + 1)
    return ops.cast(arrays().reshape(pairs, ops.shape(x)), dtype)


defines("fftn", keeps_mask=False)(functools.partial(_fourier, inverse=False))
defines("ifftn", keeps_mask=False)(functools.partial(_fourier, inverse=True))
