"""Filling a kernel from a law, chunk by chunk, wherever its parts lie in memory."""

import math

import numpy as np

from keras_cinit.sampling.half import round_to_half
from keras_cinit.sampling.laws import Law
from keras_cinit.sampling.streams import Key
from keras_cinit.sampling.threads import run_tasks
from keras_cinit.storage import Parts

# Small enough to stay in the cache; large enough that threads seldom want the GIL.
CHUNK = 2**18


def fill(law: Law, key: Key, scale: float, parts: Parts) -> None:
    """Fill the parts with numbers that depend on the key and the flat index alone."""
    sizes = [part.size for part in parts if part is not None]
    size, rows = sizes[0], (_as_rows(parts[0]), _as_rows(parts[1]))
    if size < CHUNK // 4:  # done before another thread would wake up
        _fill_chunk(law, key, scale, rows, 0, size)
        return

    def run(task: tuple[Parts, int]) -> None:
        targets, start = task
        _fill_chunk(law, key, scale, targets, start, min(start + CHUNK, size))

    # One part at a time needs less scratch memory, and lets the threads end more evenly.
    apart = law.parts_are_independent and len(sizes) == 2
    targets = [(rows[0], None), (None, rows[1])] if apart else [rows]
    tasks = [(target, start) for target in targets for start in range(0, size, CHUNK)]
    # Each thread needs scratch memory, so only a kernel that dwarfs it gets more than two.
    # Half precision needs more of it, for a result of half the size.
    is_half = any(part is not None and part.itemsize < 4 for part in parts)
    threads = max(2, size // ((64 if is_half else 8) * CHUNK))
    # Threads that work far apart do not both wait for the system to clear the same new page.
    stride = math.ceil(len(tasks) / threads)
    run_tasks(run, [task for n in range(stride) for task in tasks[n::stride]], threads)


def _fill_chunk(law: Law, key: Key, scale: float, parts: Parts, start: int, stop: int) -> None:
    buffers = _buffer(parts[0], start, stop), _buffer(parts[1], start, stop)
    law.fill((*key, start), scale, buffers)
    for rows, buffer in zip(parts, buffers, strict=True):
        if rows is not None and buffer is not None and buffer.flags.owndata:
            _write(rows, start, buffer)


def _as_rows(part: np.ndarray | None) -> np.ndarray | None:
    """View a part as a matrix: of one row, unless the other part interrupts it."""
    if part is None:
        return None
    if part.flags.c_contiguous:
        return part.reshape(1, -1)
    rows = part.reshape(-1, part.shape[-1])
    evenly_spaced = rows.strides[0] == rows.strides[1] * rows.shape[1]
    return rows.reshape(1, -1) if evenly_spaced else rows


def _buffer(rows: np.ndarray | None, start: int, stop: int) -> np.ndarray | None:
    """Return the chunk itself if a law can work in it, or else scratch memory."""
    if rows is None:
        return None
    if rows.itemsize < 4:  # half precision is drawn in float32, then rounded
        return np.empty(stop - start, np.float32)
    if len(rows) == 1 and rows.flags.c_contiguous:
        return rows[0, start:stop]
    return np.empty(stop - start, rows.dtype)


def _write(rows: np.ndarray, start: int, values: np.ndarray) -> None:
    """Do ``rows.flat[start:] = values``, which is slow, as up to three block copies."""
    width = rows.shape[1]
    row, column = divmod(start, width)
    head = min(width - column, values.size)
    _copy(values[:head], rows[row, column : column + head])
    whole, tail = divmod(values.size - head, width)
    if whole:
        body = values[head : values.size - tail]
        _copy(body.reshape(whole, width), rows[row + 1 : row + 1 + whole])
    if tail:
        _copy(values[-tail:], rows[row + 1 + whole, :tail])


def _copy(scratch: np.ndarray, out: np.ndarray) -> None:
    # For a few numbers, one call of NumPy's cast is the faster way to the same bits.
    if out.size >= 8192 and out.dtype == np.float16:
        round_to_half(scratch, out)
    else:
        out[...] = scratch
