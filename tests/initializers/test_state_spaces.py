import itertools

import keras
import numpy as np
import pytest
from helpers import array, assert_uncorrelated, both_kinds_of_model, joined, run_python, sequential
from numpy.testing import assert_allclose, assert_array_equal
from scipy import stats

import keras_cinit as kc
from keras_cinit.sampling import laws

SHAPE = (600, 500)  # more than one chunk


def assert_uniform(values, low, high):
    assert stats.kstest(np.ravel(values), stats.uniform(low, high - low).cdf).pvalue > 1e-6
    assert low - 1e-6 <= values.min() <= values.max() <= high + 1e-6


def from_logarithms(nu_log, theta_log):
    return np.exp(-np.exp(np.float64(nu_log)) + 1j * np.exp(np.float64(theta_log)))


@pytest.mark.usefixtures("double_precision")
@pytest.mark.parametrize("dtype", ["complex64", "complex128"])
@pytest.mark.parametrize(("r_min", "r_max", "max_phase"), [(0, 1, 2 * np.pi), (0.4, 0.9, 0.3)])
def test_the_ring_is_filled_evenly(r_min, r_max, max_phase, dtype):
    values = array(kc.ComplexRing(r_min, r_max, max_phase)(SHAPE, dtype))
    phase = np.angle(values) % (2 * np.pi)
    assert_uniform(abs(values) ** 2, r_min**2, r_max**2)
    assert_uniform(phase, 0, max_phase)
    assert_uncorrelated(abs(values), phase)


def test_equal_radii_give_a_circle():
    assert_allclose(abs(joined(kc.ComplexRing(1, 1).pair((1000,)))), 1, rtol=1e-6)
    nu_log, _, gamma_log = (array(part((9,))) for part in kc.ComplexRing(0.6, 0.6).log_parts())
    assert_allclose(nu_log, np.log(-np.log(0.6)), rtol=1e-6)
    assert_allclose(gamma_log, np.log(0.8), rtol=1e-6)


@pytest.mark.usefixtures("double_precision")
@pytest.mark.parametrize(
    ("dtype", "whole", "tolerance"),
    [("float32", "complex64", 2e-6), ("float64", "complex128", 1e-12)],
)
def test_the_logarithms_describe_the_ring_of_their_seed(dtype, whole, tolerance):
    parts = kc.ComplexRing(0.2, 0.99, 5).log_parts()
    nu_log, theta_log, gamma_log = (array(part(SHAPE, dtype)) for part in parts)
    values = array(kc.ComplexRing(0.2, 0.99, 5, seed=parts[0].get_config()["seed"])(SHAPE, whole))
    assert_allclose(from_logarithms(nu_log, theta_log), values, atol=tolerance)
    assert_allclose(np.exp(2 * gamma_log), 1 - abs(values) ** 2, atol=tolerance)


def test_the_logarithms_belong_together_in_any_order_and_after_cloning():
    expected = [array(part((50,))) for part in kc.ComplexRing(seed=1).log_parts()]
    for order in itertools.permutations(range(3)):
        parts = kc.ComplexRing(seed=1).log_parts()
        for n in order:
            assert_array_equal(array(parts[n]((50,))), expected[n])
            assert_array_equal(array(parts[n].clone()((50,))), expected[n])
    ring = kc.ComplexRing(seed=1)
    assert_uncorrelated(*(array(ring.log_parts()[0]((5000,))) for _ in range(2)))


@pytest.mark.usefixtures("double_precision")
@pytest.mark.parametrize("dtype", ["float16", "float32", "float64"])
@pytest.mark.parametrize("radii", [(0, 1), (1 - 2e-16, 1), (0, 1e-200)])
@pytest.mark.parametrize("bits", [0, -1])
def test_the_logarithms_are_finite_at_both_ends_of_the_random_bits(monkeypatch, bits, radii, dtype):
    monkeypatch.setattr(
        laws, "random_integers", lambda _, count, dtype: np.full(count, bits, dtype)
    )
    for part in kc.ComplexRing(*radii).log_parts():
        assert np.isfinite(array(part((3,), dtype))).all()


def test_phasors_have_no_logarithms_and_the_refusal_draws_nothing():
    phasors = kc.ComplexRing(1, 1, seed=0)
    with pytest.raises(ValueError, match="Phasors.*infinite"):
        phasors.log_parts()
    assert_array_equal(joined(phasors.pair((5,))), joined(phasors.clone().pair((5,))))


@pytest.mark.parametrize(
    ("kind", "expected"),
    [
        ("lin", [-0.5, -0.5 + 3.14159265j, -0.5 + 6.28318531j]),
        ("inv", [-0.5 + 9.54929659j, -0.5 + 1.90985932j, -0.5 + 0.38197186j]),  # 30/π, 6/π, 1.2/π
        ("real", [-1, -2, -3]),
    ],
)
def test_s4d_repeats_its_modes_along_other_axes(kind, expected):
    values = array(kc.S4DEigenvalues(kind)((2, 4, 3), "complex64"))
    assert_allclose(values, np.broadcast_to(expected, (2, 4, 3)), rtol=1e-6)


@pytest.mark.usefixtures("double_precision")
@pytest.mark.parametrize("modes", [1, 2, 32, 201])
def test_legs_has_the_eigenvalues_of_hippo(modes):
    n = np.arange(2 * modes)
    root = np.sqrt(2 * n + 1)
    hippo = -np.tril(np.outer(root, root), -1) - np.diag(n + 1)
    values = np.linalg.eigvals(hippo + np.outer(root, root) / 2)
    expected = values[np.argsort(-values.imag)][:modes]
    assert_allclose(array(kc.S4DEigenvalues("legs")((modes,), "complex128")), expected, rtol=1e-9)


@pytest.mark.usefixtures("double_precision")
def test_legs_is_accurate_up_to_its_limit():
    frequencies = array(kc.S4DEigenvalues("legs")((4096,), "complex128")).imag
    # The squares of a normal matrix's eigenvalues add up as those of its entries do.
    odd = 2 * np.arange(8192.0) + 1
    expected = (odd.sum() ** 2 - (odd**2).sum()) / 4
    assert 2 * np.sum(frequencies**2) == pytest.approx(expected, rel=2e-7)
    assert (np.diff(frequencies) < 0).all()


@pytest.mark.parametrize("kind", ["lin", "inv", "legs", "real"])
def test_s4d_logarithms(kind):
    log_decay, frequency = (array(part((3, 16))) for part in kc.S4DEigenvalues(kind).log_parts())
    expected = array(kc.S4DEigenvalues(kind)((3, 16), "complex64"))
    assert_allclose(-np.exp(log_decay) + 1j * frequency, expected, rtol=1e-6)


@pytest.mark.parametrize("bounds", [(1e-3, 0.1), (1e-30, 1e3)])
def test_steps_are_log_uniform(bounds):
    low, high = np.log(bounds)
    for inverse_of, function in {"exp": np.exp, "softplus": lambda p: np.logaddexp(0, p)}.items():
        p = array(kc.LogUniformStep(*bounds, inverse_of)(SHAPE)).astype(float)
        assert_uniform((np.log(function(p)) - low) / (high - low), 0, 1)


def test_equal_bounds_give_one_step():
    assert_allclose(array(kc.LogUniformStep(0.5, 0.5)(())), np.log(0.5), rtol=1e-6)


@pytest.mark.parametrize(
    ("attempt", "message"),
    [
        (lambda: kc.ComplexRing(0.9, 0.5), "in order.*r_min=0.9, r_max=0.5"),
        (lambda: kc.ComplexRing(0.5, 1.01), "unit circle.*r_max=1.01"),
        (lambda: kc.ComplexRing(-0.1), "r_min=-0.1"),
        (lambda: kc.ComplexRing(0, 0), "above 0.*r_max=0"),
        (lambda: kc.ComplexRing(np.nan), "r_min=nan"),
        (lambda: kc.ComplexRing("0"), "real number.*r_min='0'"),
        (lambda: kc.ComplexRing(max_phase=0), "max_phase=0"),
        (lambda: kc.ComplexRing(max_phase=180), "radians.*max_phase=180"),
        (lambda: kc.ComplexRing(1, 1, storage="nu_log"), "Phasors"),
        (lambda: kc.ComplexRing()((4,)), r"parts\(\).*storage.*log_parts\(\)"),
        (lambda: kc.S4DEigenvalues()((4,)), r"parts\(\).*storage.*log_parts\(\)"),
        (lambda: kc.S4DEigenvalues("hippo"), "'lin', 'inv', 'legs', 'real'.*kind='hippo'"),
        (lambda: kc.S4DEigenvalues(storage="nu_log"), "'log_decay'.*storage='nu_log'"),
        (lambda: kc.S4DEigenvalues().pair(()), "last axis"),
        (lambda: kc.S4DEigenvalues("legs").pair((4097,)), "4096 modes.*4097"),
        (lambda: kc.S4DEigenvalues("legs").log_parts()[0]((10**12,)), "4096 modes"),
        (lambda: kc.S4DEigenvalues("inv").pair((512,), "float16"), "float16 cannot hold"),
        (lambda: kc.LogUniformStep(0), "positive.*dt_min=0"),
        (lambda: kc.LogUniformStep(dt_max=np.inf), "finite.*dt_max=inf"),
        (lambda: kc.LogUniformStep(0.1, 0.01), "exceed.*dt_min=0.1, dt_max=0.01"),
        (lambda: kc.LogUniformStep(inverse_of="log"), "'exp', 'softplus'.*'log'"),
        (lambda: kc.LogUniformStep(1, 1e6, "softplus")((3,), "float16"), "float16 cannot hold"),
    ],
)
def test_refusals(attempt, message):
    with pytest.raises((ValueError, TypeError), match=message):
        attempt()


def state_space_initializers():
    ring, s4d = kc.ComplexRing(0.5, 0.9, 1.0, seed=3), kc.S4DEigenvalues("legs")
    steps = kc.LogUniformStep(0.01, 1.0, "softplus", seed=4)
    return [*ring.log_parts(), *ring.parts(), *s4d.log_parts(), steps]


def holders():
    return [keras.layers.Dense(6, bias_initializer=each) for each in state_space_initializers()]


@both_kinds_of_model
def test_a_model_gets_the_values_of_direct_calls(make_model):
    expected = [array(each((6,))) for each in state_space_initializers()]
    assert_array_equal(make_model((6,), *holders()).get_weights()[1::2], expected)


@pytest.mark.slow
def test_a_saved_model_starts_alike_in_a_new_process(tmp_path):
    model = sequential((6,), *holders())
    model.save(tmp_path / "model.keras")
    script = f"""
        import keras, numpy, keras_cinit

        model = keras.saving.load_model({str(tmp_path)!r} + "/model.keras")
        model = keras.models.clone_model(model)
        numpy.save({str(tmp_path)!r} + "/biases.npy", model.get_weights()[1::2])
    """
    run_python(script)
    assert_array_equal(np.load(tmp_path / "biases.npy"), model.get_weights()[1::2])
