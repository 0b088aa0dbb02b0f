"""Haar-distributed matrices, as products of random reflections (Stewart 1980).

Drawing the reflections directly skips the factorization, half of a QR's work.
LAPACK's ``ungqr`` would multiply them out, but its rounding changes with the number
of BLAS threads. So BLAS runs on one thread, and ours share fixed panels of rows.
"""

import functools
import threading
from typing import Any, NamedTuple

import numpy as np

from keras_cinit.sampling.normal import fill_normal
from keras_cinit.sampling.streams import Key, generator
from keras_cinit.sampling.threads import run_tasks

# The limit on BLAS is global: overlapping calls would restore each other's.
_BLAS_LIMIT = threading.Lock()


class _Reflections(NamedTuple):
    """A block of reflections, whose product is I - vectorsᴴ · coupling · vectors."""

    vectors: np.ndarray
    coupling: np.ndarray
    phases: np.ndarray


def haar_matrix(key: Key, rows: int, columns: int, dtype: np.dtype) -> np.ndarray:
    """Return a matrix with singular values of 1: unitary, or orthogonal if real."""
    matrix = np.empty((rows, columns), dtype)
    wide = matrix if rows <= columns else matrix.T
    height, width = wide.shape
    step = 128 if height >= 800 else 64
    starts = range(0, height, step)
    blocks: dict[int, _Reflections] = {}

    def draw_block(start: int) -> None:
        vectors = np.empty((min(step, height - start), width - start), dtype)
        blocks[start] = _draw_reflections((*key, start), vectors)

    def fill_panel(start: int) -> None:
        vectors, coupling, phases = blocks[start]
        count = len(vectors)
        # Rows of the identity, times their phases, through their own block ...
        panel = np.zeros((count, width), dtype)
        own = -phases[:, None] * vectors[:, :count].conj().T @ coupling
        np.matmul(own, vectors, out=panel[:, start:])
        panel[range(count), range(start, start + count)] += phases
        # ... and through each earlier one. Later blocks leave these rows alone.
        for earlier in reversed(range(0, start, step)):
            vectors, coupling, _ = blocks[earlier]
            # The block's own columns of the panel are still zero.
            overlap = panel[:, earlier + step :] @ vectors[:, step:].conj().T
            panel[:, earlier:] -= overlap @ coupling @ vectors
        wide[start : start + count] = panel

    threads = height * height * width // 2**22
    with _BLAS_LIMIT, _blas().limit(limits=1):
        run_tasks(draw_block, starts, threads)
        run_tasks(fill_panel, starts[::-1], threads)  # the dearest first
    return matrix


def _draw_reflections(key: Key, vectors: np.ndarray) -> _Reflections:
    """Draw reflections, of which the i-th takes axis i to a uniform direction."""
    from scipy.linalg import get_lapack_funcs

    count = len(vectors)
    as_real = vectors.view(vectors.real.dtype)
    fill_normal(generator(key), 1.0, as_real.reshape(-1))
    vectors[:, :count] = np.triu(vectors[:, :count])
    signs = np.sign(vectors.diagonal())
    vectors[range(count), range(count)] += signs * np.sqrt(np.vecdot(as_real, as_real))

    gram = np.tril(vectors @ vectors.conj().T)
    np.fill_diagonal(gram, gram.diagonal().real / 2)
    coupling, _ = get_lapack_funcs("trtri", (gram,))(gram, lower=True)
    # A reflection also turns its axis by a phase. Left in, that would bias the law.
    return _Reflections(vectors, coupling, -signs)


@functools.cache
def _blas() -> Any:
    import scipy.linalg  # noqa: F401  (loads its BLAS, so that it is found)
    from threadpoolctl import ThreadpoolController

    return ThreadpoolController().select(user_api="blas")
