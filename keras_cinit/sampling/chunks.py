"""Filling a kernel from a law, chunk by chunk, wherever its parts lie in memory."""

import numpy as np

from keras_cinit.sampling.laws import Law
from keras_cinit.sampling.streams import Key
from keras_cinit.sampling.threads import run_tasks
from keras_cinit.storage import Parts

# Small enough to stay in the cache; large enough that threads seldom want the GIL.
CHUNK = 2**18


def fill(law: Law, key: Key, scale: float, parts: Parts) -> None:
    """Fill the parts with numbers that depend on the key and the flat index alone."""
    real, imag = (None if part is None else _as_rows(part) for part in parts)
    held = [rows for rows in (real, imag) if rows is not None]
    size = held[0].size

    def fill_chunk(task: tuple[int, Parts]) -> None:
        start, targets = task
        stop = min(start + CHUNK, size)
        buffers = _buffer(targets[0], start, stop), _buffer(targets[1], start, stop)
        law.fill((*key, start), scale, buffers)
        for rows, buffer in zip(targets, buffers, strict=True):
            if rows is not None and buffer is not None and buffer.flags.owndata:
                _write(rows, start, buffer)

    # Smaller tasks need less scratch memory, and end more evenly.
    apart = law.parts_are_independent and len(held) == 2
    targets = [(real, None), (None, imag)] if apart else [(real, imag)]
    tasks = [(start, target) for target in targets for start in range(0, size, CHUNK)]
    # Each thread needs scratch memory, so only a kernel that dwarfs it gets more than two.
    threads = 1 if size < CHUNK // 4 else max(2, size // (8 * CHUNK))
    run_tasks(fill_chunk, tasks, threads)


def _as_rows(part: np.ndarray) -> np.ndarray:
    """View a part as a matrix: of one row, unless the other part interrupts it."""
    rows = part.reshape(-1, part.shape[-1] if part.ndim else 1)
    evenly_spaced = rows.strides[0] == rows.strides[1] * rows.shape[1]
    return rows.reshape(1, -1) if evenly_spaced else rows


def _buffer(rows: np.ndarray | None, start: int, stop: int) -> np.ndarray | None:
    """Return the chunk itself if a law can work in it, or else scratch memory."""
    if rows is None:
        return None
    # Half precision is drawn in float32, then rounded.
    dtype = np.float64 if rows.dtype == np.float64 else np.float32
    if len(rows) == 1 and rows.flags.c_contiguous and rows.dtype == dtype:
        return rows[0, start:stop]
    return np.empty(stop - start, dtype)


def _write(rows: np.ndarray, start: int, values: np.ndarray) -> None:
    """Do ``rows.flat[start:] = values``, which is slow, as three block copies."""
    width = rows.shape[1]
    row, column = divmod(start, width)
    head = min(width - column, values.size)
    rows[row, column : column + head] = values[:head]
    whole, tail = divmod(values.size - head, width)
    if whole:
        body = values[head : values.size - tail]
        rows[row + 1 : row + 1 + whole] = body.reshape(whole, width)
    if tail:
        rows[row + 1 + whole, :tail] = values[-tail:]
