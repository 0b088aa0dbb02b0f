import keras
import numpy as np
import pytest
from helpers import array, complex_normal
from numpy.testing import assert_allclose, assert_array_equal
from references import assert_like_reference, value_and_gradient

from keras_cinit import ops
from keras_cinit.layers import deinterleave, interleave

# name: ours of (x, axis), NumPy's of z
CASES = {
    "real": (ops.real, np.real),
    "imag": (ops.imag, np.imag),
    "conj": (ops.conj, np.conj),
    "abs": (ops.abs, np.abs),
    "angle": (ops.angle, np.angle),
    "complex": (
        lambda x, axis: ops.complex(ops.imag(x, axis), ops.abs(x, axis), axis),
        lambda z: z.imag + 1j * abs(z),
    ),
    "multiply": (lambda x, axis: ops.multiply(x, x[:, :, :1], axis), lambda z: z * z[:, :, :1]),
    "fftn": (lambda x, axis: ops.fftn(x, [2], axis=axis), lambda z: np.fft.fft(z, axis=2)),
    "ifftn": (lambda x, axis: ops.ifftn(x, [2], axis=axis), lambda z: np.fft.ifft(z, axis=2)),
}


def on_interleaved(function, axis):
    def reference(x):
        result = function(deinterleave(x, axis))
        return interleave(result, axis) if np.iscomplexobj(result) else result

    return reference


@pytest.mark.parametrize("axis", [-1, 1])
@pytest.mark.parametrize("name", CASES)
def test_values_and_gradients(rng, name, axis):
    ours, theirs = CASES[name]
    x = interleave(complex_normal(rng, 2, 3, 5, 4), axis)
    assert_like_reference(lambda x: ours(x, axis), on_interleaved(theirs, axis), x, rng)


@pytest.mark.parametrize(
    ("axes", "norm"),
    [((1, 2), "ortho"), ((-2, 0), "forward"), ((3, 0, 2, 1), "backward"), ((2, 3), None)],
)
@pytest.mark.parametrize("name", ["fftn", "ifftn"])
def test_fourier_axes_and_norms(rng, name, axes, norm):
    x = interleave(complex_normal(rng, 2, 3, 5, 4, 2))
    theirs = on_interleaved(lambda z: getattr(np.fft, name)(z, axes=axes, norm=norm), -1)
    assert_like_reference(lambda x: getattr(ops, name)(x, axes, norm), theirs, x, rng, atol=1e-4)


@pytest.mark.parametrize("suffix", ["keras", "h5"])
def test_in_a_model_with_unknown_sizes_that_is_saved(rng, tmp_path, suffix):
    keras.backend.clear_session(free_memory=False)
    x = keras.Input((None, None, 4))
    outputs = [ours(x, -1) for name, (ours, _) in CASES.items() if name != "multiply"]
    model = keras.Model(x, [*outputs, ops.multiply(x, x), ops.fftn(x, [1, 2], "ortho")])
    assert [y.shape[-1] for y in model.outputs] == [2, 2, 4, 2, 2, 4, 4, 4, 4, 4]
    model.save(tmp_path / f"model.{suffix}")
    keras.backend.clear_session(free_memory=False)
    model = keras.saving.load_model(tmp_path / f"model.{suffix}")
    references = [theirs for name, (_, theirs) in CASES.items() if name != "multiply"]
    references += [np.square, lambda z: np.fft.fftn(z, axes=[1, 2], norm="ortho")]
    for size in (2, 3):
        x = interleave(complex_normal(rng, 2, size, size + 1, 2))
        for y, theirs in zip(model.predict_on_batch(x), references, strict=True):
            assert_allclose(y, on_interleaved(theirs, -1)(x), atol=1e-5)


@pytest.mark.parametrize("dtype", ["float32", "float16"])
@pytest.mark.parametrize("name", CASES)
def test_finite_at_zero_and_on_the_axes(name, dtype):
    x = keras.ops.cast(np.array([[[[0, 0, 1e-30, 0, -2, 0, 0, 3, 1, 1]]]], "float32"), dtype)
    assert keras.backend.standardize_dtype(CASES[name][0](x, -1).dtype) == dtype
    for result in value_and_gradient(lambda x: CASES[name][0](x, -1), x):
        assert np.isfinite(result).all()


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
