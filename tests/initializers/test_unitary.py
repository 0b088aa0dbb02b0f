import weakref

import keras
import numpy as np
import pytest
from helpers import array, joined, power, subclassed
from numpy.testing import assert_allclose

import keras_cinit as kc
from keras_cinit.sampling.unitary import haar_matrices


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


@pytest.mark.parametrize("size", [8, 40])
@pytest.mark.parametrize("cls", [kc.ComplexUnitary, kc.ComplexDeltaUnitary])
def test_each_slice_along_a_batch_axis_is_unitary(cls, size):
    w = array(cls(gain=2, input_axes=[1], output_axes=[2])((4, size, size), "complex64"))
    assert_singular_values(w, 2)
    assert len({matrix.tobytes() for matrix in w}) == 4


def test_batch_axes_may_lie_anywhere():
    initializer = kc.ComplexUnitary(input_axes=[-1, 1], output_axes=[2], storage="stacked_last")
    w = array(initializer((3, 2, 5, 7, 4, 2))) @ [1, 1j]
    assert_singular_values(w.transpose(0, 3, 1, 4, 2).reshape(3, 7, 8, 5))


def test_a_criterion_scales_each_slice():
    w = joined(kc.ComplexUnitary("he", input_axes=[1], output_axes=[2]).pair((4, 8, 8)))
    assert_singular_values(w, 2**0.5)


def test_depthwise_kernels_keep_the_norm_of_each_channel():
    axes = {"input_axes": [0, 1], "output_axes": [0, 1, 3]}
    w = joined(kc.ComplexUnitary(**axes).pair((3, 3, 500, 2)))
    assert_singular_values(w.reshape(9, 500, 2).swapaxes(0, 1))
    w = joined(kc.ComplexDeltaUnitary(**axes).pair((3, 3, 500, 2)))
    assert_allclose(np.linalg.norm(w[1, 1], axis=-1), 1, rtol=1e-5)
    assert np.count_nonzero(w) == 1000


def test_the_two_parts_share_one_computation_and_then_keep_nothing(monkeypatch):
    computed = []

    def watched(*arguments):
        matrices = haar_matrices(*arguments)
        computed.append(weakref.ref(matrices))
        return matrices

    monkeypatch.setattr(kc.initializers.unitary, "haar_matrices", watched)
    in_turn = kc.ComplexUnitary(storage="part")
    pairs = [kc.ComplexUnitary().parts(), (in_turn, in_turn)]
    for real, imag in pairs:
        assert_singular_values(joined([real((50, 50)), imag((50, 50))]))
    alone = kc.ComplexUnitary(storage="real")
    alone((50, 50))
    assert [matrices() for matrices in computed] == [None] * 3
