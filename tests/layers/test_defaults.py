"""What the initializers, activations and axes of a layer mean, and what they default to."""

import inspect

import keras
import numpy as np
import pytest
from helpers import (
    array,
    assert_power,
    assert_uncorrelated,
    both_kinds_of_model,
    complex_normal,
    kernel_of,
    power,
    sequential,
)
from keras.initializers import Constant
from numpy.testing import assert_allclose, assert_array_equal

import keras_cinit as kc
from keras_cinit import layers
from keras_cinit.layers import ComplexDense, ModReLU, Modulus, deinterleave, interleave


def built(layer, *shape):
    layer.build((None, *shape))
    return layer


def test_the_default_keeps_the_power_through_30_crelu_layers(rng):
    stack = [ComplexDense(256, "crelu") for _ in range(30)]
    y = sequential((512,), *stack)(interleave(complex_normal(rng, 64, 256)))
    assert 0.1 < power(deinterleave(y)) < 10
    assert stack[0].kernel_initializer.criterion == "he"


@pytest.mark.parametrize(
    "make",
    [
        *(lambda name=name: name for name in ("zrelu", "cardioid", "tanh", "gelu")),
        lambda: lambda x: x / (1 + abs(x)),
        lambda: keras.layers.LeakyReLU(0.5),
        lambda: ModReLU(Constant(-0.5)),
        lambda: layers.ComplexActivation(lambda re, im: (re * im, im)),
    ],
)
def test_the_default_has_its_activations_gain(make):
    class Lazy(keras.Model):
        def build(self, input_shape):  # which Keras traces
            self.dense = ComplexDense(100, make())

        def call(self, x):
            return self.dense(x)

    model = Lazy()
    model(keras.Input((200,)))
    assert_power(kernel_of(model.dense), kc.activation_gain(make()) ** 2 / 100)


@pytest.mark.parametrize(
    "activation", [None, "linear", keras.ops.zeros_like, lambda x: x * keras.ops.ones(100)]
)
def test_the_default_is_glorot_without_a_gain(activation):
    assert_power(kernel_of(built(ComplexDense(50, activation), 200)), 2 / 150)


@pytest.mark.parametrize("storage", ["part", "imag", "concatenated"])
def test_our_initializers_work_whatever_their_storage(storage):
    layer = built(
        ComplexDense(5, kernel_initializer=kc.ComplexRayleigh(seed=1, storage=storage)), 6
    )
    assert_array_equal(array(layer.kernel), array(kc.ComplexRayleigh(seed=1).stacked((3, 5))))
    assert layer.get_config()["kernel_initializer"]["config"]["storage"] == storage


@both_kinds_of_model
@pytest.mark.parametrize("seed", [None, 0])
def test_a_stock_initializer_fills_each_part_independently(make_model, seed):
    layer = ComplexDense(50, kernel_initializer=keras.initializers.HeUniform(seed=seed))
    make_model((200,), layer)
    w = kernel_of(layer)
    assert_power(w.real, 2 / 100)
    assert_power(w.imag, 2 / 100)
    assert_uncorrelated(w.real, w.imag)


FOURIER = np.fft.fft(np.eye(4))


@both_kinds_of_model
@pytest.mark.parametrize(
    ("initializer", "expected"),
    [
        ("identity", np.eye(4)),
        (keras.initializers.Identity(2.0), 2 * np.eye(4)),
        ("ones", 1),
        (Constant(0.5), 0.5),
        (Constant(1 - 2j), 1 - 2j),
        (Constant(FOURIER), FOURIER),
        (FOURIER, FOURIER),
        (lambda shape, dtype: FOURIER, FOURIER),
    ],
)
def test_stated_values_mean_what_they_say(make_model, initializer, expected):
    layer = ComplexDense(4, kernel_initializer=initializer, bias_initializer=Constant(FOURIER[1]))
    make_model((8,), layer)
    assert_allclose(kernel_of(layer), np.broadcast_to(expected, (4, 4)), atol=1e-7)
    assert_allclose(deinterleave(layer.bias), FOURIER[1], atol=1e-7)


def test_a_real_constant_is_a_real_bias_unless_it_has_both_parts():
    for value, expected in ((1, [1, 1]), ([1, 2], [1, 2]), ([1, 2, 3, 4], [1 + 2j, 3 + 4j])):
        layer = built(ComplexDense(2, bias_initializer=Constant(value)), 2)
        assert_array_equal(deinterleave(layer.bias), expected)
    with pytest.raises(ValueError, match=r"must fit.*\(2,\).*\(3,\)"):
        built(ComplexDense(2, bias_initializer=Constant([1, 2, 3])), 2)
    with pytest.raises(TypeError, match="must be real"):
        ModReLU(Constant(1j))


@pytest.mark.parametrize("groups", [1, 4])
def test_orthogonal_is_unitary_in_each_group(groups):
    initializer = keras.initializers.Orthogonal(2.0)
    layer = built(layers.ComplexConv1D(8, 1, groups=groups, kernel_initializer=initializer), 3, 16)
    blocks = np.split(kernel_of(layer)[0], groups, -1)
    assert_allclose(np.linalg.svd(blocks, compute_uv=False), 2, rtol=1e-5)
    assert len({block.tobytes() for block in blocks}) == groups


def test_a_bias_has_its_initializers_joint_law_and_its_layers_fans():
    disk = kc.ComplexVarianceScaling(distribution="uniform_disk")
    bias = deinterleave(built(ComplexDense(2000, bias_initializer=disk), 16).bias)
    assert 0.99 < abs(bias).max() / (2 / 8) ** 0.5 < 1.0001
    for initializer, bound in ((kc.ScaledUniformFanIn(), 1 / 64), ("he_uniform", 6**0.5 / 64)):
        bias = array(built(ComplexDense(100, bias_initializer=initializer), 8192).bias)
        assert 0.9 < abs(bias).max() / bound < 1.0001


@pytest.mark.parametrize(
    ("initializer", "expected"),
    [
        (None, lambda fan_in, fan_out: 2 / (fan_in + fan_out)),
        (kc.ComplexRayleigh(input_axes=[0, 1, 3], output_axes=[2]), lambda fan_in, _: 2 / fan_in),
        (kc.ComplexVarianceScaling(mode="fan_out"), lambda _, fan_out: 1 / fan_out),
        ("lecun_uniform", lambda fan_in, _: 2 / fan_in),
    ],
)
def test_grouped_and_transposed_kernels_get_their_true_fans(initializer, expected):
    grouped = layers.ComplexConv2D(128, 3, groups=4, kernel_initializer=initializer)
    assert_power(kernel_of(built(grouped, 5, 5, 64)), expected(9 * 8, 9 * 32))
    transposed = layers.ComplexConv2DTranspose(16, 4, 2, kernel_initializer=initializer)
    assert_power(kernel_of(built(transposed, 5, 5, 64)), expected(4 * 32, 16 * 16))


def test_upsampling_keeps_the_power(rng):
    layer = layers.ComplexConv2DTranspose(64, 2, 2, activation="crelu")
    y = deinterleave(layer(interleave(complex_normal(rng, 4, 4, 4, 32))))
    assert power(y) == pytest.approx(1, rel=0.1)


@pytest.mark.parametrize(
    "make", [lambda: ModReLU(Constant(-0.5)), lambda: layers.ComplexActivation("cardioid")]
)
def test_an_activation_layer_takes_its_convolutions_axis(rng, make):
    x, options = interleave(complex_normal(rng, 2, 4, 3)), {"kernel_initializer": Constant(0.5j)}
    last = layers.ComplexConv1D(2, 1, activation=make(), **options)
    first = layers.ComplexConv1D(2, 1, data_format="channels_first", activation=make(), **options)
    for layer in (first, first.from_config(first.get_config())):
        assert_allclose(array(layer(x.swapaxes(1, 2))).swapaxes(1, 2), array(last(x)), atol=1e-6)


def test_an_activation_with_another_axis_is_refused():
    layer = layers.ComplexConv1D(2, 1, data_format="channels_first", activation=ModReLU(axis=-1))
    with pytest.raises(ValueError, match="interleaves axis 1.*axis=-1"):
        layer(keras.Input((4, 4)))
    assert not layer.weights


@pytest.fixture
def channels_first():
    keras.config.set_image_data_format("channels_first")
    yield
    keras.config.set_image_data_format("channels_last")


WITH_AN_AXIS = [
    ModReLU,
    Modulus,
    layers.ComplexBatchNormalization,
    layers.ComplexLayerNormalization,
    lambda **options: layers.ComplexDropout(0.5, **options),
    lambda **options: layers.ComplexActivation("zrelu", **options),
]


@pytest.mark.usefixtures("channels_first")
@pytest.mark.parametrize("make", WITH_AN_AXIS)
def test_the_axis_is_not_guessed_when_keras_has_channels_first(make):
    with pytest.raises(ValueError, match="cannot tell which axis.*axis=1"):
        make()(np.ones((1, 2, 4, 4), "float32"))
    for layer, shape in ((make(axis=1), (2, 4, 4)), (make(axis=-1), (2, 4, 4)), (make(), (4,))):
        layer(keras.Input(shape))


@pytest.mark.parametrize("make", WITH_AN_AXIS)
def test_the_axis_is_not_guessed_after_a_layer_with_channels_first(make):
    x = layers.ComplexConv1D(1, 1, data_format="channels_first")(keras.Input((2, 4)))
    pooled = keras.layers.AveragePooling1D(2, data_format="channels_first")(x)
    for y in (x, layers.ComplexActivation("crelu")(x) + x, pooled, ModReLU(axis=1)(x)):
        with pytest.raises(ValueError, match="cannot tell which axis.*features last"):
            make()(y)
    make()(keras.layers.Permute((2, 1))(x))


def test_functions_of_one_and_of_two_tensors_are_not_confused():
    x = np.array([[-1, 2]], "float32")
    assert_array_equal(array(layers.ComplexActivation(keras.activations.relu)(x)), [[0, 2]])
    with pytest.raises(TypeError, match=r"from \(real, imag\)"):
        layers.ComplexActivation(lambda z: z / (1 + abs(z)))
    with pytest.raises(TypeError, match="must return two tensors"):
        layers.ComplexActivation(lambda re, im: re + im)(x)
    with pytest.raises(TypeError, match="ComplexActivation"):
        ComplexDense(1, lambda re, im: (im, re))


# Keras's options for low-rank training, quantization and renormalization do not apply.
NOT_OURS = ("lora", "quantization", "renorm", "synchronized", "rms_scaling", "use_gate", "kwargs")
# The gated layers have no `activation`, so they take all that would follow it by keyword.
LIKE_STOCK = [
    name
    for name in layers.__all__
    if name.startswith("Complex") and "GRU" not in name and "LSTM" not in name
]


@pytest.mark.parametrize("name", LIKE_STOCK)
def test_arguments_are_those_of_the_stock_layer(name):
    def parameters(cls):
        found = inspect.signature(cls.__init__).parameters.values()
        return [parameter for parameter in found if not parameter.name.startswith(NOT_OURS)]

    stock = parameters(getattr(keras.layers, name.removeprefix("Complex")))
    for ours, theirs in zip(parameters(getattr(layers, name))[: len(stock)], stock, strict=True):
        assert ours.name == theirs.name
        if ours.name != "kernel_initializer":
            assert all(ours.default == default for default in keras.tree.flatten(theirs.default))


def test_the_eighth_argument_is_an_activity_regularizer():
    layer = ComplexDense(1, None, False, "identity", "zeros", None, None, keras.regularizers.L2(1))
    layer(np.array([[3, 4]], "float32"))
    assert float(array(layer.losses[0])) == pytest.approx(25)
    assert layer.from_config(layer.get_config()).activity_regularizer.l2 == 1


def test_a_working_layer_ignores_a_later_change_of_the_data_format(request):
    layer, x = Modulus(), np.array([[[3, 4]]], "float32")
    layer(x)
    request.getfixturevalue("channels_first")
    assert array(layer(x)) == 5
