"""Complex data gets into a model and out of it whole."""

import keras
import numpy as np
import pytest
from helpers import Chain, array, complex_normal, kernel_of, power, sequential
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra import numpy as arrays
from numpy.testing import assert_allclose, assert_array_equal

from keras_cinit.layers import ComplexDense, ToInterleaved, deinterleave, interleave


@given(
    arrays.arrays(
        st.sampled_from(["<c8", ">c8", "<c16", "G"]),
        arrays.array_shapes(min_side=0, max_side=4, max_dims=4),
        elements=st.complex_numbers(width=64, allow_nan=False),
    ),
    st.sampled_from([np.asarray, np.asfortranarray, np.flip, lambda z: z[..., ::2]]),
    st.sampled_from([-1, 0]),
)
def test_interleave_and_back(z, rearrange, axis):
    z = rearrange(z)
    x = interleave(z, axis)
    assert x.itemsize * 2 == z.itemsize
    assert_array_equal(x.swapaxes(axis, 0)[0::2], z.real.swapaxes(axis, 0))
    assert_array_equal(x.swapaxes(axis, 0)[1::2], z.imag.swapaxes(axis, 0))
    assert_array_equal(deinterleave(np.asfortranarray(x), axis), z)


def test_no_copy_where_none_is_needed(rng):
    z = complex_normal(rng, 6, 4)
    for view in (z, z[::2], z[:, 1:3]):
        assert np.shares_memory(deinterleave(interleave(view)), z)


def test_other_inputs():
    assert_array_equal(interleave(1 + 2j), [1, 2])
    for x in ([1, 2], np.int16([1, 2]), keras.ops.convert_to_tensor([1.0, 2.0], "bfloat16")):
        assert_array_equal(deinterleave(x), [1 + 2j])


def test_array_errors():
    with pytest.raises(TypeError, match="complex array.*float64"):
        interleave(np.ones(4))
    with pytest.raises(TypeError, match="real array.*complex128"):
        deinterleave(np.ones(4, complex))
    with pytest.raises(ValueError, match="even size, not 7"):
        deinterleave(np.ones(7))


@pytest.mark.parametrize("dtype", ["complex64", "complex128"])
@pytest.mark.parametrize("policy", ["float32", "mixed_float16"])
@pytest.mark.parametrize(
    "make_model",
    [
        keras.Sequential,
        Chain,
        lambda steps: keras.Sequential([keras.Input((3,), dtype="complex64"), *steps]),
    ],
)
def test_a_model_takes_complex_input(rng, make_model, policy, dtype):
    keras.config.set_dtype_policy(policy)
    z, dense = complex_normal(rng, 8, 3).astype(dtype), ComplexDense(2)
    model = make_model([ToInterleaved(), dense])
    for y in (model.predict(z, verbose=0), model(z)):
        assert_allclose(deinterleave(y), z @ kernel_of(dense), atol=1e-2)


@pytest.mark.usefixtures("double_precision")
def test_complex128_keeps_its_precision():
    z = np.array([[1 + 1e-12 + 1j / 3]])
    layer = ToInterleaved(dtype="complex128")
    x = keras.Input((1,), dtype="complex128")
    model = keras.Model(x, layer(x))
    assert model.outputs[0].dtype == "float64"
    for y in (layer(z), model(z)):
        assert_array_equal(deinterleave(y), z, strict=True)


def test_regression_with_an_imaginary_offset(rng):
    z = complex_normal(rng, 256, 3)
    targets = z @ np.array([[1j], [2], [-1 + 1j]]) + 3j
    model = keras.Sequential([ToInterleaved(), ComplexDense(1)])
    model.compile(keras.optimizers.SGD(0.3), "mse")
    model.fit(z, interleave(targets), epochs=10, verbose=0)
    assert power(deinterleave(model.predict(z, verbose=0)) - targets) < 1e-6


def test_to_interleaved_refuses_real_data():
    x = np.ones((1, 4), "float32")
    for call in (
        lambda: ToInterleaved()(x),
        lambda: sequential((4,), ToInterleaved()),
        lambda: array(Chain([ToInterleaved(), ComplexDense(1)])(x)),
    ):
        with pytest.raises(TypeError, match="takes complex data"):
            call()
    with pytest.raises(ValueError, match="complex64.*'float32'"):
        ToInterleaved(dtype="float32")
