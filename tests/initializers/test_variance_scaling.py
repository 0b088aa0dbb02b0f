"""The distributions against SciPy's."""

import math
import tracemalloc

import numpy as np
import pytest
from helpers import array, assert_power, assert_uncorrelated, joined, power
from scipy import stats

import keras_cinit as kc
from keras_cinit.sampling import chunks, laws, threads

FIVE_SIGMA = 6e-7
UNIFORM_PHASE = stats.uniform(-np.pi, 2 * np.pi)
# E|w|² of the unit exponential cut at 4, by SciPy.
KEPT = stats.truncexpon(4).mean()


def unit_power(distribution, dtype="complex64", shape=(1000, 1000)):
    initializer = kc.ComplexVarianceScaling(shape[0], distribution=distribution, seed=11)
    return array(initializer(shape, dtype)).ravel().astype(complex)


def assert_follows(values, law):
    assert stats.kstest(values, law.cdf).pvalue > FIVE_SIGMA


@pytest.mark.parametrize(
    ("criterion", "shape", "sigma"),
    [
        ("he", (100, 50), 0.1),
        ("glorot", (100, 50), 1 / (5 * math.sqrt(6))),
        ("lecun", (100, 50), 1 / math.sqrt(200)),
        ("HE", (3, 3, 100, 50), 1 / 30),
        ("Glorot", (3, 3, 100, 50), 1 / math.sqrt(1350)),
        ("lecun", (3, 3, 100, 50), 1 / math.sqrt(1800)),
        ("he", (3, 3, 64, 64), 1 / 24),
        ("he", (25, 40), 0.2),
    ],
)
def test_worked_figures(criterion, shape, sigma):
    w = joined(kc.ComplexRayleigh(criterion).pair(shape)).ravel()
    assert_power(w, 2 * sigma**2)
    assert_follows(abs(w), stats.rayleigh(scale=sigma))
    assert_follows(np.angle(w), UNIFORM_PHASE)


@pytest.mark.usefixtures("double_precision")
@pytest.mark.parametrize("dtype", ["complex64", "complex128"])
@pytest.mark.parametrize(
    ("distribution", "squared_modulus"),
    [
        ("rayleigh", stats.expon()),
        ("truncated_rayleigh", stats.truncexpon(4, scale=1 / KEPT)),
        ("uniform_disk", stats.uniform(0, 2)),
    ],
)
def test_circular_laws(distribution, squared_modulus, dtype):
    w = unit_power(distribution, dtype)
    assert power(w) == pytest.approx(1, rel=0.005)
    assert_follows(abs(w) ** 2, squared_modulus)
    assert_follows(np.angle(w), UNIFORM_PHASE)
    assert_uncorrelated(abs(w), np.angle(w))
    assert_uncorrelated(abs(w), abs(np.angle(w)))
    assert (abs(w) ** 2).max() <= squared_modulus.support()[1] * (1 + 1e-6)


def test_uniform_square():
    w = unit_power("uniform_square")
    for part in (w.real, w.imag):
        assert_follows(part, stats.uniform(-math.sqrt(1.5), 2 * math.sqrt(1.5)))
    assert_uncorrelated(w.real**2, w.imag**2)


def test_truncation_factor():
    assert pytest.approx(0.9619618, abs=1e-7) == laws.TRUNCATED_RMS


def test_real_laws():
    uniform = array(kc.ScaledUniformFanIn(2)((400, 500))).ravel()
    assert_follows(uniform, stats.uniform(-0.1, 0.2))
    assert abs(uniform).max() <= np.float32(0.1)
    assert_follows(array(kc.ScaledNormalFanIn(2)((400, 500))).ravel(), stats.norm(0, 0.1))


def test_normal_tails_and_centre():
    x = array(kc.ScaledNormalFanIn(gain=4096.0, seed=1)((2**24, 1))).ravel()
    magnitude = abs(x)
    edges = np.array([0, 1e-4, 1e-3, 1e-2, 0.1, 1, 2, 3, 3.2, 3.4, 3.6, 4, 4.4, 4.8, np.inf])
    expected = 2 * np.diff(stats.norm.cdf(edges)) * x.size
    assert (abs(np.histogram(magnitude, edges)[0] - expected) < 5 * np.sqrt(expected)).all()
    assert_follows(magnitude[magnitude > 3], stats.truncnorm(3, np.inf))
    assert magnitude.max() > 5  # a table of 2¹⁶ radii alone would end at 4.86


@pytest.mark.parametrize("distribution", laws.LAWS)
def test_neighbours_and_chunks_are_independent(distribution):
    w = unit_power(distribution)
    for lag in (1, 2, chunks.CHUNK // 2, chunks.CHUNK):
        for other in (w.real, w.imag):
            assert_uncorrelated(w.real[lag:], other[:-lag])
            assert_uncorrelated(w.real[lag:] ** 2, other[:-lag] ** 2)


@pytest.mark.parametrize("distribution", laws.LAWS)
def test_threads_do_not_change_the_numbers(distribution, monkeypatch):
    shape = (3001, 2100)
    monkeypatch.setattr(threads, "MAX_THREADS", 1)
    alone = unit_power(distribution, shape=shape)
    monkeypatch.setattr(threads, "MAX_THREADS", 5)
    assert np.array_equal(unit_power(distribution, shape=shape), alone)


@pytest.mark.parametrize("distribution", laws.LAWS)
@pytest.mark.parametrize("dtype", ["float32", "complex64", "float16"])
def test_peak_memory(distribution, dtype):
    initializer = kc.ComplexVarianceScaling(distribution=distribution)
    tracemalloc.start()
    try:
        result = initializer((4000, 4000), dtype)
        _, peak = tracemalloc.get_traced_memory()
    finally:
        tracemalloc.stop()
    assert 1 <= peak / array(result).nbytes < 1.25
