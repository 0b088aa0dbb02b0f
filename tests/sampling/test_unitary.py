import contextlib
import threading
import time

import numpy as np
import pytest
from helpers import assert_uncorrelated, power
from numpy.testing import assert_allclose
from scipy import stats

from keras_cinit.sampling import threads, unitary

COMPLEX64 = np.dtype("complex64")


@pytest.mark.parametrize("size", [3, 33], ids=["by QR", "by reflections"])
def test_the_distribution_is_haar(size):
    matrices = unitary.haar_matrices((0,), (2000, size, size), COMPLEX64)
    phase = stats.uniform(-np.pi, 2 * np.pi).cdf
    assert stats.kstest(np.angle(np.linalg.det(matrices)), phase).pvalue > 1e-6
    for entry in (matrices[:, 0, 0], matrices[:, -1, -1], matrices[:, -1, 0], matrices[:, 0, -1]):
        assert stats.kstest(np.angle(entry), phase).pvalue > 1e-6
        assert stats.kstest(abs(entry) ** 2, stats.beta(1, size - 1).cdf).pvalue > 1e-6
        assert_uncorrelated(entry[1:].real, entry[:-1].real)
    # E|tr Uᵏ|² = k for k up to the size (Diaconis and Shahshahani).
    for k in (1, 2, 3):
        traces = np.trace(np.linalg.matrix_power(matrices, k), axis1=1, axis2=2)
        assert power(traces) == pytest.approx(k, rel=5 / np.sqrt(2000))


@pytest.mark.parametrize("size", [3, 33], ids=["by QR", "by reflections"])
def test_real_matrices_are_orthogonal_with_either_determinant(size):
    matrices = unitary.haar_matrices((0,), (400, size, size), np.dtype("float32"))
    assert_allclose(matrices @ matrices.swapaxes(1, 2) - np.eye(size), 0, atol=1e-5)
    assert abs(np.linalg.det(matrices).mean()) < 5 / np.sqrt(400)


def test_a_gaussian_number_of_exactly_zero_does_no_harm(monkeypatch):
    def with_a_zero(rng, deviation, out):
        out[:] = rng.normal(size=out.size)
        out[0] = 0

    monkeypatch.setattr(unitary, "fill_normal", with_a_zero)
    matrix = unitary.haar_matrices((0,), (1, 40, 40), np.dtype("float32"))[0]
    assert_allclose(matrix @ matrix.T, np.eye(40), atol=1e-5)


def test_every_thread_limits_a_blas_whose_limit_holds_for_one_thread(monkeypatch):
    """OpenBLAS with OpenMP is one such, and its rounding changes with the number of threads."""
    limit, seen = threading.local(), set()

    class Blas:
        @contextlib.contextmanager
        def limit(self, limits):
            limit.threads = limits
            yield
            del limit.threads

    def watched(*arguments):
        seen.add((threading.get_ident(), getattr(limit, "threads", None)))
        time.sleep(0.01)  # so that the other thread gets a share
        return draw(*arguments)

    draw = unitary._draw_reflections
    monkeypatch.setattr(unitary, "_draw_reflections", watched)
    monkeypatch.setattr(unitary, "_blas", Blas)
    monkeypatch.setattr(threads, "MAX_THREADS", 2)
    unitary.haar_matrices((0,), (1, 640, 640), COMPLEX64)
    assert [blas_threads for _, blas_threads in seen] == [1, 1]
