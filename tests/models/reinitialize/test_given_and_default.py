import keras
import numpy as np
import pytest
from helpers import (
    array,
    assert_power,
    assert_same_weights,
    assert_uncorrelated,
    both_kinds_of_model,
    joined,
    kernel_of,
    power,
    sequential,
    subclassed,
)
from keras import initializers, layers
from numpy.testing import assert_allclose

import keras_cinit as kc
from keras_cinit.layers import ComplexConv1D, ComplexDense, ModReLU, Modulus

# layer, input shape, true (fan_in, fan_out) of its first kernel
TRUE_FANS = [
    (lambda: layers.Conv2DTranspose(8, 3), (4, 4, 32), (288, 72)),
    (lambda: layers.Conv1DTranspose(32, 4, strides=2), (4, 16), (32, 128)),
    (lambda: layers.DepthwiseConv2D(3, depth_multiplier=4), (4, 4, 32), (9, 36)),
    (lambda: layers.SeparableConv1D(4, 5), (6, 200), (5, 5)),
    (lambda: layers.Conv1D(96, 3, groups=4), (4, 32), (24, 72)),
    (lambda: layers.EinsumDense("abc,cde->abde", (3, 8, 16)), (3, 64), (64, 128)),
    (lambda: layers.EinsumDense("abc,bcd->abd", (5, 8)), (5, 64), (64, 8)),
    (lambda: layers.LSTM(10), (3, 70), (70, 10)),
    (lambda: layers.ConvLSTM1D(6, 3), (2, 4, 20), (60, 18)),
    (lambda: layers.Embedding(100, 20), (3,), (1, 20)),
]


@pytest.mark.parametrize(("make", "shape", "fans"), TRUE_FANS)
def test_true_fans(make, shape, fans):
    model = sequential(shape, make())
    assert fans in [(row.fan_in, row.fan_out) for row in kc.audit(model).layers]
    for initializer, expected in [
        ("he_normal", 2 / fans[0]),
        (initializers.GlorotUniform(input_axes=[0], output_axes=[1]), 2 / sum(fans)),
        (kc.ComplexRayleigh("glorot", storage="stacked"), 1 / sum(fans)),
    ]:
        kc.reinitialize(model, initializer)
        assert_power(model.get_weights()[0], expected)


def test_a_strided_transposed_convolution_keeps_the_power(rng):
    model = sequential((200, 32), layers.Conv1DTranspose(32, 4, strides=2, activation="relu"))
    kc.reinitialize(model)
    assert power(array(model(rng.normal(size=(4, 200, 32))))) == pytest.approx(1, rel=0.1)


def test_each_group_is_orthogonal_on_its_own():
    model = sequential((4, 12), layers.Conv1D(12, 1, groups=3), layers.SimpleRNN(5))
    kc.reinitialize(model, "orthogonal")
    conv, _, _, recurrent, _ = model.get_weights()
    groups = np.split(conv[0], 3, axis=1)
    for block in (*groups, recurrent):
        assert_allclose(block.T @ block, np.eye(len(block)), atol=1e-5)
    assert not np.allclose(groups[0], groups[1])


@both_kinds_of_model
@pytest.mark.parametrize(
    ("steps", "squared_gain"),
    [
        (lambda: [layers.Dense(200, "tanh")], 2.536),
        (lambda: [layers.Dense(200, "softmax")], 1),
        (lambda: [layers.Dense(200), layers.Dense(3, "relu")], 1),
        (lambda: [layers.Dense(200), layers.LeakyReLU(0.5)], 1.6),
        (lambda: [layers.Dense(200), layers.PReLU(initializers.Constant(0.5))], 1.6),
        (lambda: [layers.Dense(200), layers.Lambda(keras.ops.tanh)], 2.536),
        (
            lambda: [
                layers.Dense(200),
                layers.BatchNormalization(),
                layers.Dropout(0.1),
                layers.ReLU(),
            ],
            2,
        ),
        (lambda: [keras.Sequential([layers.Dense(200)]), layers.Activation("relu")], 2),
        (lambda: [ComplexDense(200, "zrelu")], 4),
        (lambda: [ComplexDense(200), layers.Activation("tanh")], 1.827),
        (lambda: [ComplexDense(200), ModReLU(initializers.Constant(-0.5))], 2.826),
        (lambda: [ComplexDense(200), Modulus(), layers.ReLU()], 1),
    ],
)
def test_the_gain_comes_from_the_activation(make_model, steps, squared_gain):
    model = make_model((200,), *steps(), layers.Dense(1))
    kc.reinitialize(model)
    kernel = model.get_weights()[0]
    assert_power(joined(kernel) if kernel.ndim == 3 else kernel, squared_gain / kernel.shape[-2])


@pytest.mark.parametrize("policy", ["float32", "mixed_bfloat16"])
def test_bare_functions_count_as_activations(policy):
    keras.config.set_dtype_policy(policy)

    class Net(keras.Model):
        def __init__(self):
            super().__init__()
            self.c, self.b, self.a = (layers.Dense(100, name=name) for name in "cba")

        def call(self, x):
            return self.c(keras.ops.gelu(self.b(keras.ops.relu(self.a(x)))))

    x = keras.Input((100,))
    lazy = Net()
    for model in (lazy, keras.Model(x, Net().call(x))):
        model(np.ones((1, 100)))
        changed = kc.reinitialize(model).changed
        assert "1.414 for relu" in changed["a"]
        assert "for gelu" in changed["b"]
        assert "gain 1 for linear" in changed["c"]


def test_given_initializers_on_complex_layers():
    conv, dense = ComplexConv1D(40, 3, name="conv"), ComplexDense(40, name="dense")
    model = sequential((4, 80), conv, dense, layers.Dense(2, name="head"))
    kc.reinitialize(model, initializers.HeNormal(seed=0))
    assert_power(kernel_of(dense), 4 / 40)
    assert_uncorrelated(kernel_of(dense).real, kernel_of(dense).imag)

    assert set(kc.reinitialize(model, kc.ComplexUnitary()).skipped) == {"head"}
    assert_allclose(np.linalg.svd(kernel_of(conv).reshape(120, 40))[1], 1, rtol=1e-5)
    assert set(kc.reinitialize(model, kc.ComplexDeltaUnitary()).skipped) == {"dense", "head"}
    assert not kernel_of(conv)[::2].any()


def test_a_pair_of_stock_layers_is_one_complex_kernel():
    real, imag = (layers.Dense(60, kernel_initializer=p) for p in kc.ComplexRayleigh().parts())
    a, b = keras.Input((60,)), keras.Input((60,))
    sums = layers.Subtract()([real(a), imag(b)]), layers.Add()([real(b), imag(a)])
    model = keras.Model([a, b], [layers.ReLU()(x) for x in sums])
    kc.reinitialize(model)
    assert_power(joined([real.kernel, imag.kernel]), 2 / 60)
    kc.reinitialize(model, kc.ComplexUnitary())
    assert_allclose(np.linalg.svd(joined([real.kernel, imag.kernel]))[1], 1, rtol=1e-5)


def test_what_is_left_alone():
    frozen, norm = (
        layers.Dense(4, trainable=False, name="frozen"),
        layers.LayerNormalization(name="norm"),
    )
    dense = layers.Dense(4, bias_initializer="ones", name="dense")
    model = sequential((4,), frozen, norm, dense, layers.PReLU(name="other"))
    before = model.get_weights()
    changes = kc.reinitialize(model)
    assert list(changes.changed) == ["dense"]
    assert changes.skipped.keys() == {"frozen", "norm", "other"}
    assert "frozen: frozen" in str(changes)
    same = [np.array_equal(a, b) for a, b in zip(before, model.get_weights(), strict=True)]
    assert same == [True, True, True, True, False, True, True]


@pytest.mark.parametrize("initializer", [None, "he_normal", kc.ComplexRayleigh()])
def test_seeds(initializer):
    model = subclassed((50,), layers.Dense(50), layers.Dense(50))
    kc.reinitialize(model, initializer, seed=0)
    first = model.get_weights()
    assert_uncorrelated(first[0], first[2])
    kc.reinitialize(model, initializer)
    assert_uncorrelated(first[0], model.get_weights()[0])
    kc.reinitialize(model, initializer, seed=0)
    assert_same_weights(model, first)


@pytest.mark.parametrize("error", [RuntimeError, KeyboardInterrupt, ValueError])
def test_all_or_nothing(error):
    def initializer(shape, dtype):
        if shape[-1] == 3 and error is not ValueError:
            raise error
        return np.full(shape, np.nan if shape[-1] == 3 else 1.0)

    model = sequential((4,), layers.Dense(4), ComplexDense(2), layers.Dense(3))
    before = model.get_weights()
    with pytest.raises(error):
        kc.reinitialize(model, initializer)
    assert_same_weights(model, before)
