"""Normal numbers, about four times as fast as NumPy's in float32.

This is Box–Muller with two table look-ups in place of log, sqrt, cos and sin:
16 bits pick a radius and 16 a phase. The outer radii, where a table would be coarse
and would cut the tail, are drawn exactly.
"""

import functools
import math

import numpy as np

CELLS = 2**16
TAIL_CELLS = 2**8


@functools.cache
def _tables() -> tuple[np.ndarray, np.ndarray]:
    centres = (np.arange(CELLS) + 0.5) / CELLS
    radii = np.sqrt(-2 * np.log(centres))
    phasors = np.exp(2j * np.pi * centres)
    return radii.astype(np.float32), phasors.astype(np.complex64)


def random_integers(rng: np.random.Generator, count: int, dtype: str) -> np.ndarray:
    """Return raw bits as ``count`` integers that cover the range of ``dtype``."""
    words = math.ceil(count * np.dtype(dtype).itemsize / 8)
    return rng.bit_generator.random_raw(words).view(dtype)[:count]


def fill_normal(rng: np.random.Generator, deviation: float, out: np.ndarray) -> None:
    """Fill a flat, contiguous float32 or float64 array from N(0, deviation²)."""
    tables_pay = out.size >= 2048 and out.dtype == np.float32
    from_tables = out.size // 2 * 2 if tables_pay else 0
    if from_tables:
        _fill_pairs(rng, deviation, out[:from_tables].view(np.complex64))
    if from_tables < out.size:
        rest = out[from_tables:]
        rng.standard_normal(out=rest, dtype=out.dtype)
        rest *= deviation


def _fill_pairs(rng: np.random.Generator, deviation: float, out: np.ndarray) -> None:
    radii, phasors = _tables()
    # `take` wants 64-bit indices. Keeping them in `out` halves the scratch memory,
    # and mode="wrap" spares it a bounds check and a buffer.
    indices = out.view(np.int64)
    indices[:] = cells = random_integers(rng, out.size, "u2")
    (tail,) = (cells < TAIL_CELLS).nonzero()
    del cells
    radius = radii.take(indices, mode="wrap")

    # radius² / 2 is exponential, so beyond any point it is exponential again.
    beyond = rng.standard_exponential(tail.size) + math.log(CELLS / TAIL_CELLS)
    radius[tail] = np.sqrt(2 * beyond)
    radius *= deviation

    indices[:] = random_integers(rng, out.size, "u2")
    phasors.take(indices, out=out, mode="wrap")
    out *= radius
