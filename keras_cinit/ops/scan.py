"""The diagonal linear recurrence behind the state-space layers."""

import math
from typing import Any

import keras
from keras import ops

from keras_cinit.axes import LAST
from keras_cinit.backend import Tensor, arrays, scans
from keras_cinit.backend.private import get_keras_mask
from keras_cinit.ops.operation import apply, as_array, defines


def recurrence(x: Tensor, eigenvalues: Tensor, initial_state: Tensor | None = None) -> Tensor:
    """Return every state of h[t] = λ · h[t−1] + x[t], along axis 1.

    Time and memory are linear in the number of steps, which may be unknown. The state is carried
    in float32 or wider. Keep λ so too: bfloat16 cannot tell 0.999 from 1. A step that is masked,
    as by ``keras.layers.Masking``, keeps the state.

    Args:
        x: Shape ``(batch, steps, ..., 2 * n)``, interleaved along the last axis.
        eigenvalues: λ, interleaved: shape ``(2 * n,)``, or any that broadcasts to one step of
            one example, as complex arrays do. The state stays bounded if \\|λ\\| < 1.
        initial_state: h[−1], with the shape of ``x[:, 0]``. By default it is zero. To go on with
            a sequence, pass the last step of the previous result.

    >>> impulse = [[[1.0, 0.0], [0.0, 0.0], [0.0, 0.0]]]
    >>> keras.ops.convert_to_numpy(recurrence(impulse, [0.5, 0.5])).tolist()
    [[[1.0, 0.0], [0.5, 0.5], [0.0, 0.5]]]
    """
    operands = [as_array(t) for t in (x, eigenvalues, initial_state) if t is not None]
    shape, given = tuple(operands[0].shape), tuple(operands[1].shape)
    if len(shape) < 3:
        raise ValueError(
            f"`ops.recurrence` takes x of shape (batch, steps, 2 * n). Received: shape={shape}"
        )
    sizes = zip(given[::-1], shape[::-1], [2, *[1] * len(shape)], strict=False)
    if len(given) > len(shape) - 2 or any(size not in fitting for size, *fitting in sizes):
        raise ValueError(
            f"`eigenvalues` must be interleaved, and broadcast to one step of x, {shape[2:]}. "
            f"Received: eigenvalues of shape={given}"
        )
    if initial_state is not None:
        check_state(operands[2], (shape[0], *shape[2:]))
    return apply("recurrence", operands, axis=LAST)


def check_state(state: Tensor, shape: tuple[Any, ...]) -> None:
    """Refuse a state that does not have this shape, as far as the sizes are known."""
    given = tuple(state.shape)
    sizes = zip(given, shape, strict=False)
    if len(given) != len(shape) or any(
        a != b for a, b in sizes if isinstance(a, int) and isinstance(b, int)
    ):
        raise ValueError(
            f"`initial_state` must have the shape {shape}: a row for each example, with the two "
            f"parts of each complex state interleaved. Received: shape={given}"
        )


@defines("recurrence", role="opaque", has_an_axis=False)
def _recurrence(x: Tensor, eigenvalues: Tensor, state: Tensor = None, *, axis: int) -> Tensor:
    dtype, shape = keras.backend.standardize_dtype(x.dtype), ops.shape(x)
    wide, width = "float64" if dtype == "float64" else "float32", math.prod(shape[2:])
    pairs = arrays().reshape(eigenvalues, (*eigenvalues.shape[:-1], -1, 2))
    pairs = ops.broadcast_to(pairs, (*shape[2:-1], shape[-1] // 2, 2))

    def flat(tensor: Tensor, *sizes: Any) -> Tensor:
        return ops.cast(arrays().reshape(tensor, (*sizes, width)), wide)

    mask, first = get_keras_mask(x), None if state is None else flat(state, shape[0])
    if mask is None:
        h = states(flat(x, *shape[:2]), flat(pairs), first)
    else:
        packing = Packing(ops.any(ops.reshape(mask, (*shape[:2], -1)), axis=2))
        h = packing.unpack(states(packing.pack(flat(x, *shape[:2])), flat(pairs), first), first)
    return ops.cast(arrays().reshape(h, shape), dtype)


def states(x: Tensor, eigenvalues: Tensor, initial_state: Tensor | None) -> Tensor:
    """`recurrence` with no checks, for x of rank 3, and operands of float32 or float64."""
    if initial_state is not None:
        first = scans.times(eigenvalues)(initial_state)[:, None]
        x = x + first if x.shape[1] == 1 else ops.concatenate([x[:, :1] + first, x[:, 1:]], 1)
    return scans.scan(x, eigenvalues)


class Packing:
    """Moves the valid steps of each sequence to its front, so that a scan needs no mask."""

    def __init__(self, mask: Tensor) -> None:
        self.valid = ops.cast(mask, "bool")
        self.latest = ops.cumsum(ops.cast(self.valid, "int32"), axis=1) - 1

    def pack(self, x: Tensor) -> Tensor:
        steps = ops.shape(x)[1]
        order = ops.argsort(ops.arange(steps) + steps * ops.cast(~self.valid, "int32"), axis=1)
        return _at_steps(ops.where(self.valid[..., None], x, 0), order)

    def unpack(self, y: Tensor, before: Tensor = None, only_last: bool = False) -> Tensor:
        """Give each step the result of the latest valid one. Up to the first, give ``before``."""
        latest = self.latest[:, -1:] if only_last else self.latest
        start = 0 if before is None else before[:, None]
        return ops.where(latest[..., None] < 0, start, _at_steps(y, ops.maximum(latest, 0)))


def _at_steps(x: Tensor, steps: Tensor) -> Tensor:
    """Return ``x[i, steps[i, j]]``."""
    batch, length, width = ops.shape(x)
    rows = steps + length * ops.arange(batch)[:, None]
    return ops.take(arrays().reshape(x, (-1, width)), rows, axis=0)
