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
    sequential,
)
from keras import initializers, layers
from numpy.testing import assert_allclose, assert_array_equal

import keras_cinit as kc
from keras_cinit import layers as ours


class Own(keras.Layer):
    """It has no config, makes a sublayer in `build`, and fixes a seed there."""

    def __init__(self, law):
        super().__init__()
        self.law, self.extra = law, []

    def build(self, shape):
        self.dense = layers.Dense(shape[-1])
        self.dense.build(shape)
        self.w = self.add_weight(shape=(40, 40), initializer=initializers.HeNormal(seed=1))
        self.extra.append(self.add_weight(shape=(300,), initializer=self.law))

    def call(self, x):
        return self.dense(x) * keras.ops.mean(self.w) + keras.ops.mean(self.extra[0])


class Early(keras.Layer):
    def __init__(self, start):
        super().__init__()
        self.w = self.add_weight(shape=(), initializer=initializers.Constant(start))

    def call(self, x):
        return x * self.w


def spoil(model):
    for weight in model.weights:
        weight.assign(np.full(weight.shape, 7.0))


@both_kinds_of_model
def test_every_weight_comes_from_its_own_initializer(make_model):
    steps = [
        ours.ComplexConv1D(20, 3, kernel_initializer="he_normal", activation=ours.ModReLU("ones")),
        ours.ComplexBatchNormalization(),
        layers.BatchNormalization(),
        layers.Bidirectional(layers.LSTM(20, return_sequences=True)),
        layers.EinsumDense("abc,cde->abde", (4, 8, 5), kernel_initializer=kc.ComplexRayleigh()),
        layers.PReLU(initializers.Constant(0.25)),
        Own(initializers.RandomUniform(2, 3)),
        Early(0.5),
    ]
    model = make_model((6, 40), *steps)
    fresh, count = model.get_weights(), len(model.weights)
    spoil(model)
    changes = kc.reinitialize(model, scheme="reset")
    assert not changes.skipped
    assert len(model.weights) == count
    assert len(steps[-2].extra) == 1
    for weight, before in zip(model.weights, fresh, strict=True):
        if len(np.unique(before)) <= 2:  # constants, such as the forget gate's bias of one
            assert_array_equal(array(weight), before)
        else:
            assert_power(array(weight), np.mean(before**2))
            assert_uncorrelated(array(weight), before)


def test_nothing_of_a_training_run_is_left(rng):
    def trained(model):
        model.compile("adam", "mse")
        model.fit(x, x, epochs=2, shuffle=False, verbose=0)
        return model.get_weights()

    x = rng.normal(size=(16, 4))
    steps = layers.Dense(4), layers.BatchNormalization(), layers.GaussianNoise(1.0)
    model = sequential((4,), *steps)
    kc.reinitialize(model, scheme="reset", seed=0)
    first = trained(model)
    kc.reinitialize(model, scheme="reset", seed=0)
    assert not any(array(variable).any() for variable in model.metrics_variables)
    for a, b in zip(trained(model), first, strict=True):
        assert_array_equal(a, b)


@pytest.mark.parametrize(
    "make",
    [
        lambda: initializers.GlorotNormal(seed=1),
        lambda: initializers.GlorotNormal(seed=keras.random.SeedGenerator(1)),
        lambda: kc.ComplexRayleigh(seed=1),
    ],
)
def test_each_call_and_each_layer_gives_other_numbers(make):
    shared = make()
    model = sequential((50,), *(layers.Dense(50, kernel_initializer=shared) for _ in range(2)))
    kernels = model.get_weights()[:1]
    for seed in (None, None, 3):
        kc.reinitialize(model, scheme="reset", seed=seed)
        kernels += model.get_weights()[::2]
    assert abs(np.corrcoef([k.ravel() for k in kernels]) - np.eye(7)).max() < 0.1
    before = model.get_weights()
    kc.reinitialize(model, scheme="reset", seed=3)
    assert_same_weights(model, before)


def test_what_belongs_together_stays_together():
    class Modes(keras.Layer):
        def build(self, _):
            halves = kc.ComplexRing(0.5, 0.9).log_parts()
            self.nu, _, self.gamma = (self.add_weight(shape=(9,), initializer=w) for w in halves)

        def call(self, x):
            return x

    real, imag = (layers.Dense(6, kernel_initializer=w) for w in kc.ComplexUnitary().parts())
    model = sequential((6,), real, imag, modes := Modes())
    before = model.get_weights()
    kc.reinitialize(model, scheme="reset")
    assert not np.allclose(array(real.kernel), before[0])
    assert not np.allclose(array(modes.nu), before[-3])
    assert_allclose(np.linalg.svd(joined([real.kernel, imag.kernel]))[1], 1, rtol=1e-5)
    radius = np.exp(-np.exp(array(modes.nu)))
    assert_allclose(np.exp(array(modes.gamma)), np.sqrt(1 - radius**2), rtol=1e-4)


def test_a_value_that_build_assigns_is_the_start():
    class Assigning(keras.Layer):
        def build(self, _):
            self.w = self.add_weight(shape=(3,), initializer="zeros")
            self.w.assign([1, 2, 3])

        def call(self, x):
            return x * self.w

    model = sequential((3,), Assigning())
    spoil(model)
    kc.reinitialize(model, scheme="reset")
    assert_array_equal(model.get_weights()[0], [1, 2, 3])


def test_what_cannot_be_reset_is_named_and_left(rng):
    class FromAnArray(keras.Layer):
        def __init__(self, **kwargs):
            super().__init__(**kwargs)
            self.w = keras.Variable(np.ones(4, "float32"))

        def call(self, x):
            return x * self.w

    steps = (
        layers.Normalization(name="adapted"),
        layers.BatchNormalization(trainable=False, name="frozen"),
        FromAnArray(name="array"),
    )
    model = sequential((4,), *steps)
    spoil(model)
    before = model.get_weights()
    changes = kc.reinitialize(model, scheme="reset")
    assert (changes.changed, list(changes.skipped)) == ({}, ["adapted", "frozen", "array"])
    assert_same_weights(model, before)


def test_all_or_nothing():
    def initializer(shape, dtype=None):
        if is_armed:
            raise KeyboardInterrupt
        return np.ones(shape)

    is_armed = False
    model = sequential((4,), layers.Dense(4), layers.Dense(4, kernel_initializer=initializer))
    before, is_armed = model.get_weights(), True
    with pytest.raises(KeyboardInterrupt):
        kc.reinitialize(model, scheme="reset")
    assert_same_weights(model, before)


@pytest.mark.parametrize("mode", ["int8", "int4"])
def test_a_quantized_layer_is_kept(mode):
    model = sequential((8,), layers.Dense(8, name="dense"))
    model.layers[0].quantize(mode)
    before = model.get_weights()
    for scheme in ("reset", "pytorch", None):
        changes = kc.reinitialize(model, scheme=scheme)
        assert not changes.changed
        assert "quantized" in changes.skipped["dense"]
    assert_same_weights(model, before)


def test_only_the_factors_of_lora_are_reset():
    model = sequential((8,), dense := layers.Dense(8))
    dense.enable_lora(2)
    for weight in model.weights:
        weight.assign(np.full(weight.shape, 7.0))
    kc.reinitialize(model, scheme="reset")
    kept = {weight.name for weight in model.weights if (array(weight) == 7).all()}
    assert kept == {"kernel", "bias"}
