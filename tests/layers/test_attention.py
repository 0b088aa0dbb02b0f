"""Complex attention against its formula, and against Keras's own with the same real weights."""

import keras
import numpy as np
import pytest
from helpers import BACKEND, array, complex_normal, kernel_of
from numpy.testing import assert_allclose
from references import assert_like_reference
from scipy.special import softmax

from keras_cinit.layers import ComplexMultiHeadAttention, deinterleave, interleave
from keras_cinit.layers.product import block_kernel

pytestmark = [pytest.mark.slow] * (BACKEND == "jax")  # which compiles each operation


def projections(layer):
    return layer.query_dense, layer.key_dense, layer.value_dense, layer.output_dense


def test_the_formula(rng):
    layer, x = ComplexMultiHeadAttention(2, 3), interleave(complex_normal(rng, 2, 5, 4))
    layer.build(x.shape, x.shape)
    *kernels, last = map(kernel_of, projections(layer))

    def reference(x):
        q, k, v = ((deinterleave(x) @ kernel).reshape(2, 5, 2, 3) for kernel in kernels)
        weights = softmax(np.einsum("bqhd,bkhd->bhqk", q, k.conj()).real * np.sqrt(2 / 3), -1)
        return interleave(np.einsum("bhqk,bkhd->bqhd", weights, v).reshape(2, 5, 6) @ last)

    assert_like_reference(lambda x: layer(x, x), reference, x, rng)
    assert [
        dense.name for dense in projections(layer)
    ] == "query key value attention_output".split()


def random_mask(*shape):
    mask = np.random.default_rng(0).random(shape) < 0.6
    mask[..., 0] = True
    return mask


@pytest.mark.parametrize(
    ("steps", "options", "call"),
    [
        ((4,), {}, {"use_causal_mask": True}),
        ((4,), {}, {"use_causal_mask": True, "value_mask": random_mask(2, 4)}),
        ((4,), {}, {"attention_mask": random_mask(2, 4, 4), "key_mask": random_mask(2, 4)}),
        ((4,), {"value_dim": 1}, {"value_mask": random_mask(2, 4), "use_causal_mask": True}),
        ((4,), {"output_shape": (3, 1)}, {"attention_mask": random_mask(2, 2, 4, 4)}),
        ((4, 3), {}, {"attention_mask": random_mask(2, 4, 3, 4, 3)}),
        ((4, 3), {"attention_axes": 1}, {}),
    ],
)
def test_like_keras(rng, steps, options, call):
    query, value, key = (rng.normal(size=(2, *steps, n)).astype("float32") for n in (4, 6, 2))
    ours = ComplexMultiHeadAttention(2, 3, bias_initializer="normal", **options)
    doubled = {"value_dim": 2, "output_shape": (3, 2)}
    theirs = keras.layers.MultiHeadAttention(
        2, 6, **{k: doubled.get(k, v) for k, v in options.items()}
    )
    for layer in (ours, theirs):
        layer.build(query.shape, value.shape, key.shape)
    for dense, real, factor in zip(
        projections(ours), projections(theirs), (2, 1, 1, 1), strict=True
    ):
        weights = zip((block_kernel(dense.kernel.value), dense.bias), real.weights, strict=True)
        real.set_weights([factor * array(w).reshape(like.shape) for w, like in weights])
    y, scores = map(array, theirs(query, value, key, return_attention_scores=True, **call))
    results = ours(query, value, key, return_attention_scores=True, **call)
    for result, expected in zip(
        (*results, ours(query, value, key, **call)), (y, scores, y), strict=True
    ):
        assert_allclose(array(result), expected, atol=1e-5, strict=True)
    placeholders = (keras.Input(x.shape[1:], 2) for x in (query, value, key))
    shapes = [each.shape for each in ours(*placeholders, return_attention_scores=True)]
    assert shapes == [y.shape, scores.shape]


def test_a_sliding_window_and_dropout(rng):
    x = rng.normal(size=(2, 4, 4)).astype("float32")
    layer = ComplexMultiHeadAttention(2, 3, dropout=0.5, sliding_window=2, seed=0)
    y, scores = map(array, layer(x, x, return_attention_scores=True))
    assert ((scores > 0) == (abs(np.arange(4) - np.arange(4)[:, None]) < 2)).all()
    many = np.repeat(x[:1], 2000, 0)
    dropped = array(layer(many, many, training=True))
    assert dropped.std(0).min() > 0.05
    assert_allclose(dropped.mean(0), y[0], atol=0.1)


def test_the_mask_of_the_input_is_used_and_passed_on(rng):
    x, inputs = rng.normal(size=(2, 4, 4)).astype("float32"), keras.Input((None, 4))
    h = keras.layers.Masking()(inputs)
    mean = keras.layers.GlobalAveragePooling1D()(ComplexMultiHeadAttention(2, 3)(h, h))
    model = keras.Model(inputs, mean)
    assert_allclose(array(model(np.pad(x, [(0, 0), (0, 2), (0, 0)]))), array(model(x)), atol=1e-5)


@pytest.mark.parametrize("initializer", [None, keras.initializers.HeNormal(seed=0)])
def test_the_projections_start_apart(initializer):
    layer = ComplexMultiHeadAttention(1, 4, kernel_initializer=initializer)
    layer.build((None, 3, 8), (None, 3, 8))
    assert len({kernel_of(dense).tobytes() for dense in projections(layer)}) == 4


def test_bad_input():
    x = np.zeros((2, 3, 4), "float32")
    with pytest.raises(ValueError, match="same steps"):
        ComplexMultiHeadAttention(1, 2)(x, x, x[:, :2])
    with pytest.raises(ValueError, match="`attention_axes` must"):
        ComplexMultiHeadAttention(1, 2, attention_axes=-1)(x, x)
    with pytest.raises(TypeError, match="interleave"):
        ComplexMultiHeadAttention(1, 2)(x, value=x.astype("complex64"))
