"""What each example claims, and what the manual says of it."""

import amplifier
import compare_builtins
import enhancer
import fan_in_scaling
import fourier_operator
import long_memory
import own_layer
import pytest
import rayleigh_distribution
import save_and_load
from helpers import BACKEND, array, only_on, power
from numpy.testing import assert_allclose

from keras_cinit import calibrate


def test_rayleigh_distribution(run):
    expected, measured = zip(*run(rayleigh_distribution).values(), strict=True)
    assert expected[:2] == pytest.approx((0.12533, 0.02), rel=1e-4)
    assert measured == pytest.approx(expected, rel=0.05)


@pytest.mark.slow
def test_fan_in_scaling(run):
    figures = [1.5**30, 0.5**30, 33.3, 57.7, 50.8, 0.577, 0.917, 3]
    expected, measured = zip(*run(fan_in_scaling, draws=2500).values(), strict=True)
    assert expected == pytest.approx(figures, rel=2e-3)
    assert measured == pytest.approx(figures, rel=0.07)


@pytest.mark.slow
def test_compare_builtins(run):
    names = ["ComplexRayleigh he", "ScaledUniformFanIn", "HeUniform"]
    real, deep = run(compare_builtins, names, ["mirrored", "ComplexRayleigh he", "HeNormal"])
    rayleigh, uniform, he = real.values()
    assert rayleigh["variance"] == pytest.approx(1e-3, rel=0.01)
    assert he["variance"] / uniform["variance"] == pytest.approx(6, rel=0.01)
    assert uniform["powers"][-1] < 1e-12 < rayleigh["powers"][-1] < 1e-3 < he["powers"][-1]
    assert rayleigh["accuracies"][-1] > 0.9
    assert all(result["reloads"] for result in real.values())
    mirrored, rayleigh, he = deep.values()
    # Through 30 layers, another processor's rounding alone moves an accuracy by ten points.
    assert mirrored["accuracies"][0] > 0.8 > 0.7 > rayleigh["accuracies"][0]
    assert mirrored["accuracies"][-1] > 0.9
    assert 0.01 < rayleigh["powers"][-1] < 100 < 1e7 < he["powers"][-1]
    assert rayleigh["accuracies"][-1] > 0.5
    assert he["accuracies"][-1] < 0.15


@pytest.mark.parametrize("name", compare_builtins.REAL)
def test_the_formulas_of_compare_builtins(name):
    make, variance = compare_builtins.REAL[name]
    assert array(make()((600, 200))).var() == pytest.approx(variance(600, 200), rel=0.02)


@pytest.mark.slow
def test_save_and_load(run):
    (before, after), initializer = run(save_and_load, epochs=1)
    assert_allclose(after, before, atol=1e-6)
    assert initializer.startswith("ComplexRayleigh(criterion='he'")


def test_own_layer(run):
    measured = [value for _, value in run(own_layer).values()]
    assert measured[0] == pytest.approx(2, rel=0.1)
    assert measured[1::2] == pytest.approx([0.02, 0.01], rel=0.04)
    assert measured[2::2] == pytest.approx([0, 0], abs=0.04)


@pytest.mark.slow
@only_on("tensorflow", "jax")  # its 14,000 steps are too slow on PyTorch
def test_amplifier(run):
    linear, network, gated, real = run(amplifier).values()
    assert linear == pytest.approx(-17.6, abs=0.1)
    assert -45.1 < network < -43
    assert -45.1 < gated < -37
    # The lead varies with the first weights, which differ by backend. The manual's is TensorFlow's.
    assert gated < real - (2 if BACKEND == "tensorflow" else 0)


def test_the_tools_see_the_kernels_of_own_layer(rng):
    x = list(rng.normal(0, 0.5**0.5, (2, 64, 100)).astype("float32"))
    model = own_layer.Network()
    model(x)
    assert not calibrate(model, x).skipped
    real, imag = map(array, model.paired(x))
    assert power(real + 1j * imag) == pytest.approx(1, rel=0.05)  # He had made it 2


@pytest.mark.slow
def test_long_memory(run):
    (_, ring), (_, disk) = run(long_memory, epochs=2).values()
    assert ring > 0.9
    assert disk < 0.2


@pytest.mark.slow
def test_enhancer(run):
    noisy, enhanced = run(enhancer, epochs=2).values()
    assert noisy == pytest.approx(0, abs=0.01)
    assert enhanced > 6


@pytest.mark.slow
def test_fourier_operator(run):
    coarse, fine = run(fourier_operator, epochs=10).values()
    assert coarse < 0.06
    assert fine == pytest.approx(coarse, rel=0.1)
