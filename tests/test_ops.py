import keras
import numpy as np
import pytest
from helpers import array, complex_normal, sequential
from numpy.testing import assert_allclose, assert_array_equal
from references import assert_like_reference

from keras_cinit import ops
from keras_cinit.layers import ModReLU, deinterleave, interleave


def on_interleaved(function, axis):
    def reference(x):
        result = function(deinterleave(x, axis))
        return interleave(result, axis) if np.iscomplexobj(result) else result

    return reference


@pytest.mark.parametrize(
    ("axes", "norm"),
    [((1, 2), "ortho"), ((-2, 0), "forward"), ((3, 0, 2, 1), "backward"), ((2, 3), None)],
)
@pytest.mark.parametrize("name", ["fftn", "ifftn"])
def test_fourier_axes_and_norms(rng, name, axes, norm):
    x = interleave(complex_normal(rng, 2, 3, 5, 4, 2))
    theirs = on_interleaved(lambda z: getattr(np.fft, name)(z, axes=axes, norm=norm), -1)
    assert_like_reference(lambda x: getattr(ops, name)(x, axes, norm), theirs, x, rng, atol=1e-4)


@pytest.mark.parametrize(
    ("axes", "norm"), [((1, 2), "ortho"), ((2, 1), "forward"), ((3, 0, -3, 1), "backward")]
)
def test_real_transforms_at_odd_and_even_sizes(rng, axes, norm):
    x = rng.normal(size=(2, 4, 5, 3, 3)).astype("float32")

    def theirs(x):
        return interleave(np.fft.rfftn(x, axes=axes, norm=norm))

    assert_like_reference(lambda x: ops.rfftn(x, axes, norm), theirs, x, rng, atol=1e-4)
    back = ops.irfftn(theirs(x), [x.shape[axis] for axis in axes], axes, norm)
    assert_allclose(array(back), x, atol=1e-5)


@pytest.mark.parametrize("shape", [None, (3, 8), (3, 9), (2, 3), (4, 12), (1, 1)])
def test_the_real_inverse_cuts_and_pads_any_spectrum(rng, shape):
    theirs = on_interleaved(lambda z: np.fft.irfftn(z, shape, (1, 2), "ortho"), -1)
    x = interleave(complex_normal(rng, 2, 3, 5, 2))
    assert_like_reference(lambda x: ops.irfftn(x, shape, (1, 2), "ortho"), theirs, x, rng)


def test_a_round_trip_at_sizes_that_only_the_step_knows(rng):
    def round_trip(x):
        centred = ops.fftshift(ops.rfftn(x, [1, 2]), [1])
        return ops.irfftn(ops.ifftshift(centred, [1]), keras.ops.shape(x)[1:3], [1, 2])

    model = sequential((None, None, 1), keras.layers.Lambda(round_trip, lambda shape: shape))
    for size in (3, 4, 5):  # from the second size on, TensorFlow traces with unknown ones
        x = rng.normal(size=(2, size, size + 1, 1)).astype("float32")
        assert_allclose(model.predict_on_batch(x), x, atol=1e-5)


@pytest.mark.parametrize("name", ["fftshift", "ifftshift"])
def test_shifts_of_real_features_at_odd_and_even_sizes(rng, name):
    x = rng.normal(size=(2, 4, 5, 3)).astype("float32")
    assert_array_equal(array(getattr(ops, name)(x, (1, -2))), getattr(np.fft, name)(x, (1, 2)))


@pytest.mark.parametrize(
    ("subscripts", "first", "second"),
    [
        ("bmi,mio->bmo", (2, 3, 4), (3, 4, 5)),
        ("bi,bi->b", (3, 2), (3, 2)),
        ("i,i->", (3,), (3,)),
        ("ba, ac", (2, 3), (3, 4)),
        ("...ij,...jk->...ki", (2, 1, 2, 3), (4, 3, 5)),
        ("b...,b->b...", (2, 3, 4), (2,)),
    ],
)
def test_einsum(rng, subscripts, first, second):
    z, w = complex_normal(rng, *first), complex_normal(rng, *second)
    theirs = on_interleaved(lambda z: np.einsum(subscripts, z, w), -1)
    assert_like_reference(
        lambda x: ops.einsum(subscripts, x, interleave(w)), theirs, interleave(z), rng
    )
    theirs = on_interleaved(lambda w: np.einsum(subscripts, z, w), -1)
    assert_like_reference(
        lambda y: ops.einsum(subscripts, interleave(z), y), theirs, interleave(w), rng
    )


@pytest.mark.parametrize(("dtype", "size"), [("float16", 1e-5), ("float32", 1e-36)])
def test_the_smallest_numbers_keep_their_modulus_and_phase(dtype, size):
    x = keras.ops.cast(np.array([[3 * size, 4 * size]], "float32"), dtype)
    assert_allclose(array(ops.abs(x)).astype(float), 5 * size, rtol=5e-3)
    assert_allclose(array(ops.angle(x)), np.arctan2(4, 3), rtol=5e-3)
    assert_array_equal(array(ModReLU(dtype=dtype)(x)), array(x))


def test_the_spectrum_of_an_image_does_not_overflow_under_mixed_float16():
    keras.config.set_dtype_policy("mixed_float16")
    x = keras.Input((320, 320, 2))
    model = keras.Model(x, ops.ifftn(ops.fftn(ModReLU()(x), [1, 2]), [1, 2]))
    assert_allclose(array(model(np.ones((1, 320, 320, 2), "float32"))), 1, atol=1e-4)


def test_phases_on_the_axes():
    assert_allclose(array(ops.angle([0, 0, -2, 0, 0, -1e20])), [0, np.pi, -np.pi / 2], rtol=1e-6)


def test_operands_are_converted_and_broadcast():
    x = keras.ops.convert_to_tensor([[1, 2], [3, 4]], "float16")
    assert_array_equal(array(ops.multiply(x, np.array([0, 1.0]))), [[-2, 1], [-4, 3]])
    assert array(ops.multiply(x, [0, 1])).dtype == "float16"
    assert array(ops.multiply(x, keras.Variable([0.0, 1.0]))).dtype == "float32"
    assert_array_equal(array(ops.complex(x, 0)), [[1, 0, 2, 0], [3, 0, 4, 0]])
    assert_array_equal(array(ops.abs(np.array([3, 4], "int16"))), [5])


def test_a_constant_operand_is_saved(tmp_path):
    x = keras.Input((2,))
    keras.Model(x, ops.multiply(ops.complex(x, 0), [0, 1])).save(tmp_path / "model.keras")
    model = keras.saving.load_model(tmp_path / "model.keras")
    assert_array_equal(array(model(np.array([[1.0, 2.0]]))), [[0, 1, 0, 2]])


@pytest.mark.parametrize("x", [np.ones((2, 4, 6), "float32"), keras.Input((4, 6))])
@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda x: ops.fftn(x, [1, 2]), "cannot run along the interleaved axis"),
        (lambda x: ops.ifftn(x, [-2], axis=1), "cannot run along the interleaved axis"),
        (lambda x: ops.fftn(x, [1, -2]), "distinct axes"),
        (lambda x: ops.fftn(x, [3]), "distinct axes"),
        (lambda x: ops.fftn(x, None), "distinct axes"),
        (lambda x: ops.fftn(x, [1], "unitary"), "norm='unitary'"),
        (lambda x: ops.rfftn(x, [-1]), "cannot run along the interleaved axis"),
        (lambda x: ops.fftshift(x, [2]), "cannot run along the interleaved axis"),
        (lambda x: ops.irfftn(x, [4, 4], [1]), "a positive size for each"),
        (lambda x: ops.irfftn(x, [0], [1]), "a positive size for each"),
        (lambda x: ops.irfftn(x[:, :1], None, [1]), "a positive size for each"),
        (lambda x: ops.einsum("bti->bt", x, x), "two operands"),
        (lambda x: ops.einsum("btip,btip->bt", x, x), "needs one index"),
        (lambda x: ops.einsum("bti,io->bto", x, np.ones((6, 2))), "'i' has the sizes 3 and 6"),
        (lambda x: ops.einsum("bti,bti->bo", x, x), "indices of the operands"),
        (lambda x: ops.abs(x[..., :3]), "even size, not 3"),
        (lambda x: ops.multiply(x, x[..., :1]), "even size, not 1"),
        (lambda x: ops.multiply(x, np.ones((4, 6)), axis=1), "count from the end"),
        (lambda x: ops.multiply(x, 1j), r"interleave\(z\)"),
    ],
)
def test_refusals(x, call, message):
    with pytest.raises(ValueError, match=message):
        call(x)


def test_the_fft_of_a_slice_at_an_odd_offset():
    x = keras.ops.convert_to_tensor([9.0, 1.0, 0.0, 0.0, 1.0])
    y = ops.fftn(keras.ops.reshape(x[1:], (2, 2)), [0])
    assert_allclose(array(y), [[1, 1], [1, -1]], atol=1e-6)
