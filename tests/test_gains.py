import keras
import numpy as np
import pytest
from scipy import integrate, special, stats

from keras_cinit import activation_gain
from keras_cinit.layers import ComplexActivation, ModReLU


def per_part(function):
    return 2 * stats.norm(0, 0.5**0.5).expect(lambda x: function(x) ** 2)


def modrelu_power(bias):
    def integrand(r):
        return (r + bias) ** 2 * 2 * r * np.exp(-r * r)

    return integrate.quad(integrand, max(-bias, 0), np.inf)[0]


def modrelu(real, imag):
    factor = keras.ops.relu(1 - 0.5 / keras.ops.sqrt(real * real + imag * imag + 1e-30))
    return real * factor, imag * factor


def reciprocal(real, imag):
    return real / (real * real + imag * imag), -imag / (real * real + imag * imag)


TANH, MODRELU = 1 / per_part(np.tanh), 1 / modrelu_power(-0.5)


@pytest.mark.parametrize(
    ("activation", "squared"),
    [
        (None, 1),
        ("linear", 1),
        ("relu", 2),
        ("CReLU", 2),
        (keras.activations.relu, 2),
        (keras.layers.LeakyReLU(0.5), 1.6),
        (keras.layers.LeakyReLU(1.0), 1),
        (keras.layers.ReLU(negative_slope=0.5), 1.6),
        ("zrelu", 4),
        ("cardioid", 8 / 3),
        ("tanh", TANH),
        (keras.ops.relu, 2),
        (keras.ops.sigmoid, 1 / per_part(special.expit)),
        (lambda x: x / (1 + abs(x)), 1 / per_part(lambda x: x / (1 + abs(x)))),
        (keras.layers.Activation("tanh"), TANH),
        (keras.layers.PReLU(keras.initializers.Constant(0.5), shared_axes=[1, 2]), 1.6),
        (ComplexActivation("zrelu"), 4),
        (ComplexActivation(lambda re, im: (keras.ops.tanh(re), keras.ops.tanh(im)), axis=1), TANH),
        (ComplexActivation(modrelu), MODRELU),
        (ModReLU(keras.initializers.Constant(0.5)), 1 / modrelu_power(0.5)),
        (ModReLU(keras.initializers.Constant([0, -0.5])), 2 / (1 + 1 / MODRELU)),
        (ModReLU(keras.initializers.Constant(-0.5)), MODRELU),
        (abs, 1),
    ],
)
def test_known_gains(activation, squared):
    assert activation_gain(activation) ** 2 == pytest.approx(squared, rel=1e-5)


def test_the_references_are_the_published_figures():
    assert (round(TANH, 3), round(MODRELU, 3)) == (1.827, 2.826)
    assert round(activation_gain(keras.ops.sigmoid), 3) == 1.347


def test_a_function_that_oscillates():
    assert activation_gain(lambda x: keras.ops.sin(30 * x)) == pytest.approx(1, rel=0.01)


def test_a_built_layer_counts_with_its_weights():
    layer = keras.layers.PReLU()
    layer.build((None, 4))
    layer.set_weights([np.ones(4)])
    assert activation_gain(layer) == pytest.approx(1)


@pytest.mark.parametrize(
    ("activation", "message"),
    [
        ("modrelu", "'cardioid'.*ModReLU is a layer"),
        (3, "activation=3"),
        ("softmax", "Modulus"),
        (keras.layers.Activation("softmax"), "Modulus"),
        (keras.ops.zeros_like, "not zero"),
        (ComplexActivation(reciprocal), "poles"),
        (keras.ops.sum, "one real number for each input"),
        (lambda z: z.no_such_attribute, "failed on a real tensor.*ComplexActivation"),
    ],
)
def test_refusals(activation, message):
    with pytest.raises(ValueError, match=message):
        activation_gain(activation)
