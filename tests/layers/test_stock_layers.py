"""The manual's table of Keras's own layers on interleaved features."""

import keras
import numpy as np
import pytest
from helpers import array, complex_normal, sequential
from keras import layers as stock
from numpy.testing import assert_allclose

from keras_cinit import layers
from keras_cinit.layers import deinterleave, interleave


def keeps_phases(layer, rng):
    """Whether turning the input by a phase turns the output by the same."""
    z, turn = complex_normal(rng, 2, 4, 3), np.complex64(np.exp(0.7j))

    def apply(z):
        x = interleave(z)
        is_merging = hasattr(layer, "_merge_function")
        return deinterleave(layer([x, x[::-1].copy()] if is_merging else x, training=True))

    return np.allclose(apply(turn * z), turn * apply(z), atol=1e-5)


def test_safe_layers(rng):
    for layer in (
        *(stock.Add(), stock.Subtract(), stock.Average(), stock.Concatenate(), stock.Flatten()),
        *(stock.AveragePooling1D(2), stock.GlobalAveragePooling1D(), stock.ZeroPadding1D()),
        *(stock.Cropping1D(), stock.UpSampling1D(), stock.Masking(), stock.UnitNormalization()),
        stock.Reshape((6, 4)),
        keras.Sequential([stock.Flatten(), stock.RepeatVector(2), stock.Reshape((2, 3, 8))]),
        keras.Sequential([stock.Reshape((2, 2, 6)), stock.Permute((2, 1, 3))]),
        stock.TimeDistributed(layers.ComplexDense(2)),
    ):
        assert keeps_phases(layer, rng), layer


def test_layers_that_change_phases(rng):
    for layer in (
        *(stock.ReLU(), stock.MaxPooling1D(), stock.Multiply()),
        *(stock.BatchNormalization(), stock.LayerNormalization()),
    ):
        assert not keeps_phases(layer, rng), layer


@pytest.mark.parametrize(
    "make",
    [
        lambda: layers.ComplexConv1DTranspose(2, 2, 2, activation=layers.ModReLU("ones")),
        layers.ComplexBatchNormalization,
        layers.ComplexLayerNormalization,
        layers.ComplexMaxPooling1D,
    ],
)
def test_time_distributed(rng, make):
    layer, x = make(), interleave(complex_normal(rng, 2, 2, 4, 3))
    y = array(sequential(x.shape[1:], stock.TimeDistributed(layer))(x))
    assert_allclose(y[:, 1], array(layer(x[:, 1])), atol=1e-6)
