"""Matrices drawn evenly from all unitary ones, which is Haar's distribution.

A large one is a product of random reflections (Stewart 1980). Drawing those directly skips
the factorization, which is half the work of the usual recipe, a Gaussian matrix's QR.
LAPACK's ``ungqr`` would multiply them out, but its rounding changes with the number
of BLAS threads. So BLAS runs on one thread, and ours share fixed panels of rows.
"""

import functools
import threading
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from keras_cinit.checks import Shape
from keras_cinit.sampling.normal import fill_normal
from keras_cinit.sampling.streams import Key, generator
from keras_cinit.sampling.threads import run_tasks

# In most builds the limit on BLAS is global, and overlapping calls would undo each other's.
_BLAS_LIMIT = threading.Lock()
# For matrices of up to this many entries, Python's overhead outweighs a QR's extra work.
_SMALL = 128
# How many reflections are multiplied out together.
_BLOCK = 64
# About how many entries of a stack of matrices one task draws, so that they stay in the cache.
_ENTRIES_OF_A_TASK = 2**15


class _Reflections(NamedTuple):
    """A block of reflections, whose product is I - vectorsᴴ · coupling · vectors."""

    vectors: np.ndarray
    coupling: np.ndarray
    phases: np.ndarray


def haar_matrices(key: Key, shape: Shape, dtype: np.dtype) -> np.ndarray:
    """Return independent matrices with singular values of 1: unitary, or orthogonal if real.

    The shape is ``(count, rows, columns)``.
    """
    count, rows, columns = shape
    matrices = np.empty(shape, dtype)
    wide = matrices if rows <= columns else matrices.swapaxes(1, 2)
    with _BLAS_LIMIT, _blas().limit(limits=1):
        if min(rows, columns) <= _BLOCK:
            is_small = rows * columns <= _SMALL or matrices.size <= 8 * _SMALL
            fill = _fill_by_qr if is_small else _fill_by_one_block
            step = max(_ENTRIES_OF_A_TASK // max(rows * columns, 1), 1)
            starts = range(0, count, step)
            _run(lambda n: fill((*key, n), wide[n : n + step]), starts, len(starts))
        else:
            for n in range(count):
                _fill_by_reflections((*key, n), wide[n])
    return matrices


def _run(task: Callable[[int], None], items: Sequence[int], threads: int) -> None:
    """Run tasks with BLAS limited in each thread, as one that uses OpenMP needs."""
    run_tasks(task, items, threads, scope=lambda: _blas().limit(limits=1))


def _fill_by_qr(key: Key, wide: np.ndarray) -> None:
    gaussian = np.empty(wide.swapaxes(1, 2).shape, wide.dtype)
    fill_normal(generator(key), 1.0, gaussian.view(gaussian.real.dtype).reshape(-1))
    q, r = np.linalg.qr(gaussian)
    # LAPACK's choice of each column's phase would bias the result (Mezzadri 2007).
    wide[...] = q.swapaxes(1, 2) * _phases(r.diagonal(axis1=1, axis2=2))[..., None]


def _phases(values: np.ndarray) -> np.ndarray:
    """Return values / |values|, with 1 for the rare exact zero among random numbers."""
    return np.where(values == 0, 1, np.sign(values))


def _fill_by_one_block(key: Key, wide: np.ndarray) -> None:
    """Fill a stack of matrices of few rows. NumPy's QR would work in double precision."""
    wide[...] = _first_rows(_draw_reflections(key, np.empty(wide.shape, wide.dtype)))


def _first_rows(block: _Reflections) -> np.ndarray:
    """Return the first rows of the identity, times their phases, through their own block."""
    vectors, coupling, phases = block
    count = vectors.shape[-2]
    rows = -phases[..., None] * vectors[..., :count].conj().mT @ coupling @ vectors
    rows[..., range(count), range(count)] += phases
    return rows


def _fill_by_reflections(key: Key, wide: np.ndarray) -> None:
    dtype = wide.dtype
    height, width = wide.shape
    step = 2 * _BLOCK if height >= 800 else _BLOCK
    starts = range(0, height, step)
    blocks: dict[int, _Reflections] = {}

    def draw_block(start: int) -> None:
        vectors = np.empty((min(step, height - start), width - start), dtype)
        blocks[start] = _draw_reflections((*key, start), vectors)

    def fill_panel(start: int) -> None:
        count = len(blocks[start].vectors)
        panel = np.zeros((count, width), dtype)
        panel[:, start:] = _first_rows(blocks[start])
        # They go through each earlier block too. Later blocks leave these rows alone.
        for earlier in reversed(range(0, start, step)):
            vectors, coupling, _ = blocks[earlier]
            # The block's own columns of the panel are still zero.
            overlap = panel[:, earlier + step :] @ vectors[:, step:].conj().T
            panel[:, earlier:] -= overlap @ coupling @ vectors
        wide[start : start + count] = panel

    threads = height * height * width // 2**22
    _run(draw_block, starts, threads)
    _run(fill_panel, starts[::-1], threads)  # the slowest first


def _draw_reflections(key: Key, vectors: np.ndarray) -> _Reflections:
    """Draw reflections, of which the i-th takes axis i to a uniform direction. Stacks work too."""
    from scipy.linalg import get_lapack_funcs

    count = vectors.shape[-2]
    diagonal = ..., range(count), range(count)
    as_real = vectors.view(vectors.real.dtype)
    fill_normal(generator(key), 1.0, as_real.reshape(-1))
    vectors[..., :count] *= np.tri(count, dtype=vectors.dtype).T
    signs = _phases(vectors[diagonal])
    vectors[diagonal] += signs * np.sqrt(np.vecdot(as_real, as_real))

    # The coupling is the inverse of the Gram matrix's lower triangle, with half its diagonal.
    coupling = vectors @ vectors.conj().mT
    coupling *= np.tri(count, dtype=vectors.dtype)
    coupling[diagonal] = coupling[diagonal].real / 2
    invert = get_lapack_funcs("trtri", (coupling,))
    for matrix in coupling.reshape(-1, count, count):
        matrix.T[...] = invert(matrix.T, lower=False, overwrite_c=True)[0]
    # A reflection also turns its axis by a phase. Left in, that would bias the result.
    return _Reflections(vectors, coupling, -signs)


@functools.cache
def _blas() -> Any:
    import scipy.linalg  # noqa: F401  (loads its BLAS, so that it is found)
    from threadpoolctl import ThreadpoolController

    return ThreadpoolController().select(user_api="blas")
