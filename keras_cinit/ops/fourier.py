"""Fourier transforms."""

import functools
from collections.abc import Sequence
from typing import Any, Literal

import keras
import numpy as np
from keras import ops

from keras_cinit import checks
from keras_cinit.axes import LAST
from keras_cinit.backend import Tensor, arrays, fourier
from keras_cinit.interleaved import as_pairs, checked_axis
from keras_cinit.ops.operation import apply, as_array, defines

#: Which direction of the FFT is divided by the number of points. "ortho" shares it evenly.
type Norm = Literal["backward", "ortho", "forward"]


def fftn(x: Tensor, axes: Sequence[int], norm: Norm = "backward", axis: int = LAST) -> Tensor:
    """Return the discrete Fourier transform, as ``numpy.fft.fftn`` does.

    Along each of ``axes``, of size n, ``result[k] = sum over j of x[j] · exp(-2πi · jk / n)``.
    The result has the shape of ``x``. For float16 it is float32, unless it is divided by n.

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


def ifftn(x: Tensor, axes: Sequence[int], norm: Norm = "backward", axis: int = LAST) -> Tensor:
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


def rfftn(x: Tensor, axes: Sequence[int], norm: Norm = "backward", axis: int = LAST) -> Tensor:
    """Return the Fourier transform of real features, as ``numpy.fft.rfftn`` does.

    The last of ``axes``, of size n, keeps the n // 2 + 1 frequencies that are not negative.

    Args:
        x: A real tensor, with its features along ``axis``.
        axes: The axes to transform. They must not include ``axis``.
        norm: As for :func:`fftn`.
        axis: The axis of the features, which the result has interleaved, at twice the size.

    >>> keras.ops.convert_to_numpy(rfftn([[1.0], [2.0]], axes=[0])).tolist()
    [[3.0, 0.0], [-1.0, 0.0]]
    """
    return apply("rfftn", [x], **_fourier_options(x, axes, norm, axis))


def irfftn(
    x: Tensor,
    shape: Sequence[int] | None,
    axes: Sequence[int],
    norm: Norm = "backward",
    axis: int = LAST,
) -> Tensor:
    """Return the real features that :func:`rfftn` transformed, as ``numpy.fft.irfftn`` does.

    Args:
        x: A tensor that is interleaved along ``axis``.
        shape: The result's size along each of ``axes``, for which ``x`` is cut, or padded with
            zeros at its end. With ``None`` the sizes stay, but the last, m, becomes 2 · (m - 1).
            Inside a layer, they may come from ``keras.ops.shape``.
        axes: The axes to transform, in the order that :func:`rfftn` was given.
        norm: The same as was given to :func:`rfftn`.
        axis: The interleaved axis, which the result has at half the size.

    >>> keras.ops.convert_to_numpy(irfftn([[3.0, 0.0], [-1.0, 0.0]], [2], axes=[0])).tolist()
    [[1.0], [2.0]]
    """
    options = _fourier_options(x, axes, norm, axis)
    sizes = None if shape is None else list(shape) if np.iterable(shape) else [shape]
    if sizes is None:
        is_valid = as_array(x).shape[options["axes"][-1]] != 1
    else:
        is_valid = len(sizes) == len(options["axes"]) and all(map(_is_a_size, sizes))
        sizes = [int(size) if checks.is_integer(size) else size for size in sizes]
    if not is_valid:
        raise ValueError(
            "`shape` must give a positive size for each of `axes`. Received: "
            f"shape={shape!r}, axes={axes!r}, x.shape={tuple(as_array(x).shape)}"
        )
    return apply("irfftn", [x], shape=sizes, **options)


def fftshift(x: Tensor, axes: Sequence[int], axis: int = LAST) -> Tensor:
    """Move the frequency 0 to the middle of each of ``axes``, as ``numpy.fft.fftshift`` does.

    Args:
        x: A tensor with interleaved or real features along ``axis``.
        axes: The axes to shift. They must not include ``axis``.
        axis: The axis of the features.

    >>> keras.ops.convert_to_numpy(fftshift([[0.0], [1.0], [-1.0]], axes=[0])).tolist()
    [[-1.0], [0.0], [1.0]]
    """
    return apply("fftshift", [x], axes=_checked_axes(x, axes, axis), axis=axis)


def ifftshift(x: Tensor, axes: Sequence[int], axis: int = LAST) -> Tensor:
    """Undo :func:`fftshift`, from which it differs at odd sizes.

    Args:
        x: A tensor with interleaved or real features along ``axis``.
        axes: The axes to shift. They must not include ``axis``.
        axis: The axis of the features.

    >>> keras.ops.convert_to_numpy(ifftshift([[-1.0], [0.0], [1.0]], axes=[0])).tolist()
    [[0.0], [1.0], [-1.0]]
    """
    return apply("ifftshift", [x], axes=_checked_axes(x, axes, axis), axis=axis)


def _is_a_size(size: Any) -> bool:
    """Whether this is a positive integer, or a size that only a compiled step will know."""
    if checks.is_integer(size):
        return size > 0
    return not isinstance(size, bool | float | str | keras.KerasTensor | None)


def _checked_axes(x: Tensor, axes: Any, axis: int) -> list[int]:
    rank = len(as_array(x).shape)
    given = list(axes) if np.iterable(axes) else [axes]
    resolved = [int(a) % rank for a in given if checks.is_integer(a) and -rank <= a < rank]
    if not given or len(set(resolved)) != len(given):
        raise ValueError(
            f"`axes` must name distinct axes of a tensor of rank {rank}. Received: axes={axes!r}"
        )
    if not -rank <= checked_axis(axis) < rank:
        raise ValueError(f"A tensor of rank {rank} has no such axis. Received: axis={axis}")
    if axis % rank in resolved:
        raise ValueError(
            "An FFT cannot run along the interleaved axis, which holds the features. Give the "
            "signal an axis of its own, as in (batch, length, 2), or (batch, length, 1) if it "
            f"is real. Received: axes={axes!r}, axis={axis}, rank={rank}"
        )
    return resolved


def _fourier_options(x: Tensor, axes: Any, norm: str | None, axis: int) -> dict[str, Any]:
    norm = checks.choice("norm", norm or "backward", ["backward", "ortho", "forward"])
    return {"axes": _checked_axes(x, axes, axis), "norm": norm, "axis": axis}


def _mixing(_: int, ranks: Sequence[int], axes: Sequence[int], **__: Any) -> list[int | None]:
    return [None if a in axes else a for a in range(ranks[0])]


def _widened(x: Tensor) -> Tensor:
    return x if keras.backend.standardize_dtype(x.dtype) == "float64" else ops.cast(x, "float32")


def _narrowed(y: Tensor, x: Tensor, is_a_mean: bool) -> Tensor:
    """Return to the dtype of ``x``, unless that is float16, which a sum over an image overflows."""
    dtype = keras.backend.standardize_dtype(x.dtype)
    return y if dtype == "float16" and not is_a_mean else ops.cast(y, dtype)


def _to_pairs(x: Tensor, axis: int) -> Tensor:
    pairs, after = as_pairs(_widened(x), axis), axis % len(x.shape) + 1
    return pairs if after == len(x.shape) else ops.moveaxis(pairs, after, -1)


def _from_pairs(pairs: Tensor, axis: int) -> Tensor:
    shape = list(ops.shape(pairs))[:-1]
    axis %= len(shape)
    shape[axis] *= 2
    if axis < len(shape) - 1:
        pairs = ops.moveaxis(pairs, -1, axis + 1)
    return arrays().reshape(pairs, shape)


def _fftn(x: Tensor, axes: Sequence[int], norm: str, axis: int, inverse: bool) -> Tensor:
    pairs = fourier.transform(_to_pairs(x, axis), axes, norm, inverse)
    return _narrowed(_from_pairs(pairs, axis), x, norm == ("backward" if inverse else "forward"))


@defines("rfftn", "opaque", takes_real=True, keeps_mask=_mixing)
def _rfftn(x: Tensor, axes: Sequence[int], norm: str, axis: int) -> Tensor:
    pairs = fourier.real_transform(_widened(x), axes, norm)
    return _narrowed(_from_pairs(pairs, axis), x, norm == "forward")


@defines("irfftn", "opaque", keeps_mask=_mixing)
def _irfftn(x: Tensor, shape: Any, axes: Sequence[int], norm: str, axis: int) -> Tensor:
    if shape is None:
        *others, bins = (ops.shape(x)[a] for a in axes)
        shape = [*others, 2 * (bins - 1)]
    y = fourier.inverse_real_transform(_to_pairs(x, axis), shape, axes, norm)
    return _narrowed(y, x, norm == "backward")


def _shift(x: Tensor, axes: Sequence[int], axis: int, inverse: bool) -> Tensor:
    shape = ops.shape(x)
    for a in axes:
        first = shape[a] // 2 if inverse else shape[a] - shape[a] // 2
        halves = fourier.along(x, a, slice(first, None)), fourier.along(x, a, slice(first))
        x = ops.concatenate(halves, a)
    return x


defines("fftn", "opaque", keeps_mask=_mixing)(functools.partial(_fftn, inverse=False))
defines("ifftn", "opaque", keeps_mask=_mixing)(functools.partial(_fftn, inverse=True))
defines("fftshift", takes_real=True, only_moves=True)(functools.partial(_shift, inverse=False))
defines("ifftshift", takes_real=True, only_moves=True)(functools.partial(_shift, inverse=True))
