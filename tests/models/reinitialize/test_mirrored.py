import keras
import numpy as np
import pytest
from helpers import (
    array,
    assert_power,
    assert_same_weights,
    both_kinds_of_model,
    kernel_of,
    power,
    sequential,
)
from keras import layers, ops
from numpy.testing import assert_allclose, assert_array_equal

import keras_cinit as kc
from keras_cinit import KernelSpec, LayerSpec
from keras_cinit import layers as ours


def differences(y, span=1, axis=-1):
    """Unit 2k minus unit 2k+1, of units that are `span` numbers each."""
    pairs = np.moveaxis(array(y), axis, -1).reshape(len(y), -1, 2, span)
    return (pairs[:, :, 0] - pairs[:, :, 1]).reshape(len(y), -1)


def assert_isometry(x, y, factor=1.0):
    """A map keeps all inner products only if it is a linear isometry."""
    x = x.reshape(len(x), -1)
    assert_allclose(y @ y.T, factor * x @ x.T, atol=2e-3 * factor * np.sum(x[0] ** 2))


REAL = {"relu": 1, "gelu": 1, "silu": 1, "softplus": 1, "leaky_relu": 1.2}


@both_kinds_of_model
@pytest.mark.parametrize(
    ("dense", "activation", "c"),
    [
        *[(layers.Dense, name, c) for name, c in REAL.items()],
        *[
            (ours.ComplexDense, name, c)
            for name, c in {"crelu": 1, "cardioid": 1, "gelu": 1}.items()
        ],
    ],
)
def test_a_stack_starts_as_an_isometry(rng, make_model, dense, activation, c):
    span = 2 if dense is ours.ComplexDense else 1
    model = make_model((8 * span,), *(dense(16, activation) for _ in range(12)))
    changes = kc.reinitialize(model, scheme="mirrored")
    assert all(note.startswith("mirrored") for note in changes.changed.values())
    x = rng.normal(size=(16, 8 * span))
    assert_isometry(x, differences(model(x), span), c**2)
    assert not kc.audit(model, x).findings


def test_the_blocks_and_the_centre_tap():
    options = {"padding": "same", "activation": "crelu"}
    first, second = (ours.ComplexConv1D(8, 3, **options) for _ in range(2))
    strided = ours.ComplexConv1D(8, 3, 2, **options)
    kc.reinitialize(sequential((6, 4), first, second, strided), scheme="mirrored")
    for layer in (first, second, strided):
        assert_array_equal(kernel_of(layer)[..., 1::2], -kernel_of(layer)[..., ::2])
    for layer in (second, strided):
        assert_array_equal(kernel_of(layer)[:, 1::2], -kernel_of(layer)[:, ::2])
    assert not kernel_of(second)[::2].any()
    for u, fan_in in [
        (kernel_of(first)[..., ::2].reshape(6, 4), 6),
        (kernel_of(second)[1, ::2, ::2], 4),
        (kernel_of(strided)[:, ::2, ::2].reshape(12, 4), 12),
    ]:
        assert power(u) == pytest.approx(1 / fan_in, rel=1e-5)
        assert_allclose(u.conj().T @ u, np.eye(4), atol=1e-5)


@pytest.mark.parametrize("is_complex", [False, True])
@pytest.mark.slow
def test_through_normalization_pooling_dropout_reshaping_and_concatenation(rng, is_complex):
    conv, dense = (
        (ours.ComplexConv1D, ours.ComplexDense) if is_complex else (layers.Conv1D, layers.Dense)
    )
    norm = ours.ComplexBatchNormalization if is_complex else layers.BatchNormalization
    span = 1 + is_complex
    x = keras.Input((1, 4 * span))
    h = ops.relu(norm(epsilon=1e-8)(conv(8, 1)(x)))
    h = layers.AveragePooling1D(2)(layers.UpSampling1D(4)(layers.Dropout(0.3)(h)))
    h = layers.Concatenate()([conv(8, 3, padding="same", activation="relu")(h), h])
    h = layers.Flatten()(layers.Reshape((4, -1))(h))
    model = keras.Model(x, dense(32, "relu")(h))
    kc.reinitialize(model, scheme="mirrored")
    data = rng.normal(size=(8, 1, 4 * span))
    # Upsampling and concatenation have each made two copies.
    assert_isometry(data, differences(model(data), span), 4)
    assert not kc.audit(model, data).findings


def test_channels_first_groups_and_a_real_layer_after_a_complex_one(rng):
    options = {"data_format": "channels_first", "activation": "relu"}
    model = sequential(
        (8, 3),
        ours.ComplexConv1D(8, 1, **options),
        ours.ComplexConv1D(8, 3, padding="same", groups=2, **options),
        layers.Permute((2, 1)),
        layers.Dense(16, "relu"),
    )
    kc.reinitialize(model, scheme="mirrored")
    x = rng.normal(size=(8, 8, 3))
    assert_isometry(x, differences(model(x)))


def test_a_described_layer(rng):
    class Backward(keras.Layer):
        def build(self, shape):
            self.w = self.add_weight(shape=(16, shape[-1]))

        def call(self, x):
            return x @ ops.transpose(self.w)

        def layer_spec(self):
            return LayerSpec("linear", [KernelSpec(self.w, input_axes=[1], output_axes=[0])])

    model = sequential((8,), *(step() for _ in range(4) for step in (Backward, layers.ReLU)))
    kc.reinitialize(model, scheme="mirrored")
    x = rng.normal(size=(8, 8))
    assert_isometry(x, differences(model(x)))


@pytest.mark.parametrize(
    "breaking", [layers.MaxPooling1D, lambda: layers.Permute((2, 1)), lambda: layers.Softmax()]
)
def test_inputs_are_mirrored_only_if_they_come_so(breaking):
    last = layers.Dense(4, "relu")
    model = sequential((4, 4), layers.Dense(4, "relu"), breaking(), last)
    assert (
        kc.reinitialize(model, scheme="mirrored").changed[last.name].startswith("mirrored outputs")
    )


def test_other_kernels_get_the_default_rule_and_the_result_says_why():
    model = sequential(
        (100,),
        layers.Dense(100, "relu", bias_initializer="ones", name="mirrored"),
        layers.Dense(100, "relu", trainable=False, name="frozen"),
        layers.Dense(101, "relu", name="odd"),
        layers.Dense(100, "tanh", name="tanh"),
        layers.Dense(100, "relu"),
        layers.Dense(90, name="head"),
    )
    frozen = model.layers[1].get_weights()
    changes = kc.reinitialize(model, scheme="mirrored", seed=1)
    assert_same_weights(model.layers[1], frozen)
    assert not array(model.layers[0].bias).any()
    for name, reason, squared_gain in [("odd", "odd", 2), ("tanh", "tanh", 2.536)]:
        assert reason in changes.changed[name].partition(":")[0]
        kernel = array(model.get_layer(name).kernel)
        assert_power(kernel, squared_gain / len(kernel))
    assert changes.changed["head"].startswith("not mirrored, as it is the output layer")
    first = model.get_weights()
    kc.reinitialize(model, scheme="mirrored", seed=1)
    assert_same_weights(model, first)


def test_a_bias_that_holds_step_sizes_is_kept():
    steps = kc.LogUniformStep(inverse_of="softplus")
    model = sequential(
        (8,), layers.Dense(8, "relu"), layers.Dense(32, "softplus", True, "he_normal", steps)
    )
    bias = model.get_weights()[-1]
    kc.reinitialize(model, scheme="mirrored")
    assert_array_equal(model.get_weights()[-1], bias)


@pytest.mark.parametrize("units", [2, 4])
def test_audit_does_not_take_a_small_mirror_for_a_fault(units):
    stack = [ours.ComplexConv1D(units, 5, padding="same", activation="crelu") for _ in range(30)]
    model = sequential((8, 2), *stack, *(layers.Dense(units, "relu") for _ in range(30)))
    kc.reinitialize(model, scheme="mirrored")
    assert not kc.audit(model).findings


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"scheme": "mirrored"}, "Nothing in this model can be mirrored.*tanh does not allow"),
        ({"scheme": "mirror"}, "'local', 'mirrored', 'pytorch', 'reset'.*'mirror'"),
        ({"scheme": "reset", "initializer": "he_normal"}, "only one of the two"),
        ({"initializer": "mirrored"}, "scheme='mirrored'"),
    ],
)
def test_refusals_change_nothing(arguments, message):
    model = sequential((4,), layers.Dense(4, "tanh"), layers.Dense(2))
    before = model.get_weights()
    with pytest.raises(ValueError, match=message):
        kc.reinitialize(model, **arguments)
    assert_same_weights(model, before)
