import keras
import numpy as np
import pytest
from helpers import array, joined, power, subclassed
from numpy.testing import assert_allclose
from scipy import stats

import keras_cinit as kc
from keras_cinit.sampling.unitary import haar_matrix


def assert_singular_values(matrix, value=1, tolerance=1e-5):
    assert_allclose(np.linalg.svd(matrix.astype(complex), compute_uv=False), value, rtol=tolerance)


@pytest.mark.parametrize(
    "shape", [(1, 1), (5, 2), (2, 5), (33, 33), (500, 500), (2304, 256), (70, 901), (3, 3, 8, 16)]
)
def test_singular_values(shape):
    w = array(kc.ComplexUnitary(gain=3)(shape, "complex64"))
    assert_singular_values(w.reshape(-1, shape[-1]), 3)


@pytest.mark.usefixtures("double_precision")
def test_double_precision():
    assert_singular_values(array(kc.ComplexUnitary()((90, 70), "complex128")), tolerance=1e-13)


def test_rows_are_the_input_axes():
    w = joined(kc.ComplexUnitary(input_axes=[0, 1, 3], output_axes=[0, 1, 2]).pair((3, 3, 8, 4)))
    assert_singular_values(w.transpose(0, 1, 3, 2).reshape(36, 8))


def test_a_criterion_sets_the_power_exactly():
    w = joined(kc.ComplexUnitary("glorot", gain=2).pair((20, 60)))
    assert power(w) == pytest.approx(4 * 2 / 80, rel=1e-5)


@pytest.mark.parametrize("size", [3, 40])
def test_the_law_is_haar(size):
    matrices = np.array([haar_matrix((n,), size, size, np.dtype("F")) for n in range(2000)])
    phase = stats.uniform(-np.pi, 2 * np.pi).cdf
    assert stats.kstest(np.angle(np.linalg.det(matrices)), phase).pvalue > 1e-6
    for entry in (matrices[:, 0, 0], matrices[:, -1, -1], matrices[:, -1, 0], matrices[:, 0, -1]):
        assert stats.kstest(np.angle(entry), phase).pvalue > 1e-6
        assert stats.kstest(abs(entry) ** 2, stats.beta(1, size - 1).cdf).pvalue > 1e-6
    # E|tr Uᵏ|² = k for k up to the size (Diaconis and Shahshahani).
    for k in (1, 2, 3):
        traces = np.trace(np.linalg.matrix_power(matrices, k), axis1=1, axis2=2)
        assert power(traces) == pytest.approx(k, rel=5 / np.sqrt(2000))


def test_halves_belong_together_in_a_model_and_its_clone():
    x = keras.Input((6,))
    real, imag = (keras.layers.Dense(6, kernel_initializer=p) for p in kc.ComplexUnitary().parts())
    model = keras.Model(x, [imag(x), real(x)])
    for each in (model, keras.models.clone_model(model)):
        assert_singular_values(joined(each.get_layer(d.name).kernel for d in (real, imag)))


def test_two_calls_in_a_row_belong_together_in_a_lazy_model():
    shared = kc.ComplexUnitary(storage="part")
    model = subclassed((6,), *(keras.layers.Dense(6, kernel_initializer=shared) for _ in range(2)))
    assert_singular_values(joined(model.get_weights()[::2]))


@pytest.mark.parametrize(
    ("shape", "centre"), [((4, 5, 5), (1,)), ((3, 5, 4, 6), (1, 2)), ((1, 2, 3, 6, 4), (0, 0, 1))]
)
def test_delta_unitary(shape, centre):
    w = joined(kc.ComplexDeltaUnitary(gain=2).pair(shape))
    assert_singular_values(w[centre], 2)
    w[centre] = 0
    assert not w.any()


@pytest.mark.parametrize("cls", [kc.ComplexUnitary, kc.ComplexDeltaUnitary])
def test_a_real_call_needs_a_storage(cls):
    with pytest.raises(ValueError, match=r"parts\(\).*stacked.*Orthogonal"):
        cls()((3, 4, 4))


@pytest.mark.parametrize(
    ("cls", "shape"),
    [
        (kc.ComplexUnitary, (5,)),
        (kc.ComplexDeltaUnitary, (5, 5)),
        (kc.ComplexDeltaUnitary, (2,) * 6),
    ],
)
def test_impossible_shapes(cls, shape):
    with pytest.raises(ValueError, match=r"axes.*Received: kernel shape"):
        cls().pair(shape)
