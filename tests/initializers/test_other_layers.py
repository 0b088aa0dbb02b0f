"""Our initializers in the layers of Keras and of keras-complex."""

import itertools

import keras
import numpy as np
import pytest
from helpers import array, assert_power, assert_uncorrelated, both_kinds_of_model, joined, only_on
from keras import layers

import keras_cinit as kc


class SelfAttention(keras.Layer):
    def __init__(self, attention):
        super().__init__()
        self.attention = attention

    def call(self, x):
        return self.attention(x, x)


def kernels(model):
    return [array(w) for w in model.weights if w.name != "bias"]


@both_kinds_of_model
def test_attention_gets_its_true_fans(make_model):
    attention = layers.MultiHeadAttention(8, 16, kernel_initializer=kc.ComplexRayleigh("he"))
    found = kernels(make_model((3, 128), SelfAttention(attention)))
    assert [k.shape for k in found] == [(128, 8, 16)] * 3 + [(8, 16, 128)]
    for kernel in found:
        assert_power(kernel, 1 / 128)
    for a, b in itertools.combinations(found, 2):
        assert_uncorrelated(a, b)


def normal(**axes):
    return kc.ScaledNormalFanIn(**axes)


def depthwise():
    return normal(input_axes=[0, 1], output_axes=[0, 1, 3])


@both_kinds_of_model
@pytest.mark.parametrize(
    ("layer", "shape", "fans_in"),
    [
        (
            lambda: layers.Conv2DTranspose(
                8, 3, kernel_initializer=normal(input_axes=[0, 1, 3], output_axes=[0, 1, 2])
            ),
            (4, 4, 32),
            [288],
        ),
        (lambda: layers.DepthwiseConv2D(3, depthwise_initializer=depthwise()), (4, 4, 32), [9]),
        (
            lambda: layers.SeparableConv2D(
                40, 3, depthwise_initializer=depthwise(), pointwise_initializer=normal()
            ),
            (4, 4, 32),
            [9, 32],
        ),
        (lambda: layers.Conv3D(8, 2, kernel_initializer=normal()), (2, 2, 2, 10), [80]),
        *[
            (
                lambda cls=cls: cls(
                    30, kernel_initializer=normal(), recurrent_initializer=normal()
                ),
                (2, 70),
                [70, 30],
            )
            for cls in (layers.SimpleRNN, layers.GRU, layers.LSTM)
        ],
        (
            lambda: layers.Embedding(
                99, 20, embeddings_initializer=normal(input_axes=[], output_axes=[1])
            ),
            (2,),
            [1],
        ),
    ],
)
def test_stock_layers(make_model, layer, shape, fans_in):
    for kernel, fan_in in zip(kernels(make_model(shape, layer())), fans_in, strict=True):
        assert_power(kernel, 1 / fan_in)


def test_the_two_directions_of_an_rnn_differ():
    layer = layers.Bidirectional(layers.GRU(20, kernel_initializer=kc.ComplexRayleigh()))
    layer.build((None, 3, 30))
    assert_uncorrelated(*kernels(layer)[::2])


@only_on("tensorflow")
def test_callers_with_tensorflow_types():
    import tensorflow as tf

    kernel = kc.ComplexRayleigh()(tf.TensorShape([100, 50]), tf.float64)
    assert kernel.dtype == tf.float64
    assert_power(array(kernel), 0.01)


@only_on("tensorflow")
@both_kinds_of_model
def test_keras_complex_dense(make_model):
    import complexnn

    unitary = kc.ComplexUnitary("he", storage="part")
    model = make_model((200,), complexnn.ComplexDense(50, kernel_initializer=unitary))
    w = joined(kernels(model))
    np.testing.assert_allclose(w.conj().T @ w, 2 * np.eye(50), atol=1e-5)


@only_on("tensorflow")
@pytest.mark.parametrize("rank", [1, 2, 3])
def test_keras_complex_convolutions(rank, tmp_path):
    import complexnn

    initializer = kc.ComplexRayleigh("glorot", storage="concatenated")
    layer = getattr(complexnn, f"ComplexConv{rank}D")(48, 3, kernel_initializer=initializer)
    model = keras.Sequential([keras.Input((3,) * rank + (32,)), layer])
    model.save(tmp_path / "model.keras")
    real, imag = np.split(kernels(keras.saving.load_model(tmp_path / "model.keras"))[0], 2, -1)
    assert_power(real + 1j * imag, 2 / (3**rank * (16 + 48)))
    assert_uncorrelated(real, imag)
