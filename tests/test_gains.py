import keras
import numpy as np
import pytest
from scipy import integrate, stats

from keras_cinit import activation_gain
from keras_cinit.gains import real_gain
from keras_cinit.layers import ModReLU


def modrelu(z):
    return np.maximum(abs(z) - 0.5, 0) * z / abs(z)


TANH = 1 / (2 * stats.norm(0, 0.5**0.5).expect(lambda x: np.tanh(x) ** 2))
MODRELU = 1 / integrate.quad(lambda r: (r - 0.5) ** 2 * 2 * r * np.exp(-r * r), 0.5, np.inf)[0]


@pytest.mark.parametrize(
    ("activation", "squared"),
    [
        (None, 1),
        ("linear", 1),
        ("relu", 2),
        ("CReLU", 2),
        (keras.activations.relu, 2),
        (keras.layers.LeakyReLU(0.5), 1.6),
        ("zrelu", 4),
        ("cardioid", 8 / 3),
        ("tanh", TANH),
        (lambda z: np.tanh(z.real) + 1j * np.tanh(z.imag), TANH),
        (modrelu, MODRELU),
        (ModReLU(keras.initializers.Constant(-0.5)), MODRELU),
        (abs, 1),
    ],
)
def test_known_gains(activation, squared):
    assert activation_gain(activation) ** 2 == pytest.approx(squared, rel=1e-5)


def test_the_references_are_the_published_figures():
    assert (round(TANH, 3), round(MODRELU, 3)) == (1.827, 2.826)
    assert real_gain(keras.activations.tanh) ** 2 == pytest.approx(2.536, abs=5e-4)


@pytest.mark.parametrize(
    ("activation", "message"),
    [
        ("modrelu", "'cardioid'.*ModReLU is a layer"),
        (3, "activation=3"),
        ("softmax", "Modulus"),
        (np.zeros_like, "not zero"),
        (np.tanh, "poles"),
        (np.sum, "one number for each input"),
    ],
)
def test_refusals(activation, message):
    with pytest.raises(ValueError, match=message):
        activation_gain(activation)
