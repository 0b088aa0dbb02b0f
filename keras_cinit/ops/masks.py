"""The mask of an operation's result. A mask covers a tensor's first axes, but not its features."""

from collections.abc import Callable, Sequence
from typing import Any

from keras import ops

from keras_cinit.backend import Tensor

#: Takes an operand's index, the ranks of all operands and of the result, and the options. For each
#: of that operand's axes, it returns the result's axis, or None if its positions are mixed.
type Route = Callable[..., Sequence[int | None]]


def in_place(index: int, ranks: Sequence[int], **_: Any) -> Sequence[int | None]:
    """The route of an operation on each value alone, whose operands broadcast."""
    return range(ranks[-1] - ranks[index], ranks[-1])


def moved(mask: Tensor, route: Sequence[int | None], y: Tensor, axis: int) -> Tensor | None:
    """Return an operand's mask for the result ``y``. A mixture counts if any of its terms did."""
    features = axis % len(y.shape)
    # The mask has no axis for the features, so the axes behind them move up.
    route = [*route[: axis % len(route)], *route[axis % len(route) + 1 :]][: len(mask.shape)]
    targets = [None if a in (None, features) else a - (a > features) for a in route]
    kept = [a for a in targets if a is not None]
    sizes = [size for n, size in enumerate(y.shape) if n != features]
    if not kept or (kept == [0] and len(targets) > 1 and len(sizes) > 1):
        return None  # no positions are left to tell apart
    known = zip(mask.shape, sizes, strict=False)
    if targets == list(range(len(targets))) and all(a == b or a != 1 for a, b in known):
        return mask
    if mixed := [n for n, a in enumerate(targets) if a is None]:
        mask = ops.any(mask, mixed)
    mask = ops.transpose(mask, sorted(range(len(kept)), key=kept.__getitem__))
    mask = _expanded(mask, [a for a in range(len(sizes)) if a not in kept])
    return ops.logical_and(mask, ops.ones_like(ops.take(y, 0, features), "bool"))


def reordered(mask: Tensor, y: Tensor, move: Callable[[Tensor], Tensor], axis: int) -> Tensor:
    """Move a mask as the values were moved, by making it a tensor of one feature."""
    added = range(len(mask.shape), len(y.shape) - 1)
    values = move(ops.expand_dims(_expanded(ops.cast(mask, "float32"), added), axis))
    return ops.any(ops.squeeze(values, axis), list(added)) if added else ops.any(values, axis)


def _expanded(mask: Tensor, axes: Sequence[int]) -> Tensor:
    for axis in axes:
        mask = ops.expand_dims(mask, axis)
    return mask


def both(first: Tensor | None, second: Tensor | None) -> Tensor | None:
    """Return the positions that neither mask leaves out."""
    if first is None or second is None or first is second:
        return second if first is None else first
    short, long = sorted((first, second), key=lambda mask: len(mask.shape))
    return ops.logical_and(_expanded(short, range(len(short.shape), len(long.shape))), long)
