"""Models in which the next activation alone does not tell the right power."""

import math

import keras
import numpy as np
import pytest
from helpers import (
    BACKEND,
    Chain,
    array,
    assert_power,
    assert_same_weights,
    both_kinds_of_model,
    complex_normal,
    power,
    sequential,
    subclassed,
)
from keras import initializers, layers, ops
from numpy.testing import assert_allclose
from zoo import swiglu

import keras_cinit as kc
from keras_cinit.layers import ComplexDense, ModReLU, deinterleave, interleave

both_repairs = pytest.mark.parametrize(
    "repair", [lambda model, _: kc.reinitialize(model), kc.calibrate], ids=["redraw", "calibrate"]
)


class Block(keras.Layer):
    def __init__(self, add, last="glorot_uniform"):
        super().__init__()
        self.add = add
        self.first, self.last = layers.Dense(64, "relu"), layers.Dense(64, kernel_initializer=last)

    def call(self, h):
        return ops.relu(self.add([h, self.last(self.first(h))]))


@both_repairs
@pytest.mark.parametrize("add", [layers.Add, lambda: lambda pair: pair[0] + pair[1]])
@pytest.mark.parametrize("kind", ["functional", "subclassed"])
def test_residual_branches_share_the_power(rng, repair, add, kind):
    blocks, x = [Block(add()) for _ in range(16)], rng.normal(size=(256, 64))
    h = inputs = keras.Input((64,))
    for block in blocks if kind == "functional" else ():
        h = block.call(h)
    model = keras.Model(inputs, h) if kind == "functional" else subclassed((64,), *blocks)
    repair(model, x)
    assert 0.2 < power(array(model(x))) < 3
    assert not kc.audit(model, x).findings


def test_branches_that_end_in_a_rectifier_add_up_in_step(rng):
    h = inputs = keras.Input((64,))
    for _ in range(30):
        h = h + layers.Dense(64, "relu")(h)
    kc.reinitialize(model := keras.Model(inputs, h))
    assert 1.2 < power(array(model(rng.normal(size=(64, 64))))) < 10


def test_branches_that_square_their_input_do_not_run_away(rng):
    kc.reinitialize(model := swiglu(blocks=20), seed=0)
    # The examples that overflow first are the rare strong ones.
    assert 0.1 < power(array(model(1.2 * rng.normal(size=(256, 32))))) < 10


@both_repairs
def test_zeros_that_training_will_move_stay(rng, repair):
    blocks = [Block(layers.Add(), "zeros") for _ in range(4)]
    head = layers.Dense(10, "softmax", kernel_initializer="zeros")
    model, x = sequential((64,), *blocks, head), rng.normal(size=(32, 64))
    assert not kc.audit(model, x).findings
    assert "zeros" in repair(model, x).skipped[head.name]
    assert not any(array(layer.kernel).any() for layer in (head, *(b.last for b in blocks)))
    assert not kc.audit(model, x).findings


def test_zeros_behind_a_rectifier_are_redrawn():
    model = sequential((8,), layers.Dense(8, "relu", kernel_initializer="zeros"), layers.Dense(2))
    kc.reinitialize(model)
    assert model.get_weights()[0].all()


class TiedByHand(keras.Model):
    def __init__(self):
        super().__init__()
        self.table, self.norm = layers.Embedding(1000, 128), layers.LayerNormalization()

    def call(self, tokens):
        return ops.matmul(self.norm(self.table(tokens)), ops.transpose(self.table.embeddings))


def tied_by_keras():
    tokens, table = keras.Input((8,), dtype="int32"), layers.ReversibleEmbedding(1000, 128)
    return keras.Model(tokens, table(layers.LayerNormalization()(table(tokens)), reverse=True))


@both_repairs
@pytest.mark.parametrize("make", [tied_by_keras, TiedByHand])
def test_a_tied_table_keeps_the_first_loss_near_chance(rng, repair, make):
    model, (x, y) = make(), rng.integers(0, 1000, (2, 16, 8))
    model(x)
    model.weights[0].assign(rng.normal(size=(1000, 128)))
    (finding,) = kc.audit(model, x).findings
    assert (finding.kind, finding.fix) == ("exploding", "repair(model, x)")
    repair(model, x)
    loss = keras.losses.sparse_categorical_crossentropy(y, model(x), from_logits=True)
    assert array(loss).mean() < 1.05 * math.log(1000)
    assert not kc.audit(model, x).findings


@both_kinds_of_model
@pytest.mark.parametrize(
    ("function", "squared_gain"),
    [
        (lambda x: ops.leaky_relu(x, 1 / 3), 1.8),
        (lambda x: ops.sin(30 * x), 2 / 900),
        (lambda x: x * ops.sigmoid(x), 2.811),
        (lambda x: 0.5 * ops.relu(x), 8),
    ],
)
def test_bare_operations_are_activations(make_model, function, squared_gain):
    class Bare(keras.Layer):
        def __init__(self):
            super().__init__()
            self.dense = layers.Dense(200)

        def call(self, x):
            return function(self.dense(x))

    model = make_model((200,), layers.Dense(200), Bare(), layers.Dense(1))
    kc.reinitialize(model)
    assert_power(model.get_weights()[2], squared_gain / 200)


@both_repairs
def test_a_steep_activation_keeps_its_gradient(rng, repair):
    sound = kc.ScaledNormalFanIn((2 / 900) ** 0.5)
    stack = [
        layers.Dense(256, lambda x: ops.sin(30 * x), kernel_initializer=sound) for _ in range(5)
    ]
    model, x = sequential((256,), *stack), rng.normal(size=(64, 256))
    assert not kc.audit(model, x).findings
    repair(model, x)
    for layer in stack[1:-1]:
        assert power(array(layer.kernel)) == pytest.approx(2 / (900 * 256), rel=0.25)
    assert not kc.audit(model, x).findings


@both_repairs
def test_very_many_saturating_layers_keep_their_gradient(rng, repair):
    model = subclassed((64,), *(layers.Dense(64, "tanh") for _ in range(80)))
    x = rng.normal(size=(64, 64))
    repair(model, x)
    first, *_, last = kc.audit(model, x).layers
    assert first.gradient_power / last.gradient_power < 100  # with a gain of 1.59 it is 10⁵


@pytest.mark.parametrize("first", [layers.Identity, lambda: layers.Rescaling(1 / 255)])
def test_silu_has_no_stable_gain_and_is_measured(rng, first):
    model = sequential((128,), first(), *(layers.Dense(128, "silu") for _ in range(30)))
    assert "measured on noise" in kc.reinitialize(model).changed[model.layers[-1].name]
    x = rng.normal(size=(256, 128)) / getattr(model.layers[0], "scale", 1)
    assert 0.3 < power(array(model(x))) < 5


@pytest.mark.parametrize("activation", ["relu", "silu"])
@pytest.mark.parametrize("masks_the_input", [False, True])
def test_an_input_that_is_a_mask_is_no_second_signal(rng, activation, masks_the_input):
    inputs = {"x": keras.Input((4, 128), name="x"), "mask": keras.Input((4,), name="mask")}
    mask = ops.expand_dims(inputs["mask"], -1)
    h = inputs["x"] * mask if masks_the_input else inputs["x"]
    for _ in range(16):
        h = layers.Dense(128, activation)(h) * mask
    kc.reinitialize(model := keras.Model(inputs, h), seed=0)
    x = {"x": rng.normal(size=(64, 4, 128)), "mask": np.tile([1.0, 1.0, 1.0, 0.0], (64, 1))}
    assert 0.1 < power(array(model(x))[:, :3]) < 10
    assert not kc.audit(model, x).findings
    if activation == "relu":
        assert_power(model.get_weights()[-4], 2 / 128)


@pytest.mark.parametrize(("second", "squared_gain"), [(ops.square, 2 / 3), (ops.relu, 2)])
def test_two_activations_in_a_row_count_as_one(second, squared_gain):
    """For unit Gaussian x, the mean of relu(x)⁴ is 3/2."""
    x, dense = keras.Input((200,)), layers.Dense(200, "relu")
    kc.reinitialize(keras.Model(x, layers.Dense(1)(second(dense(x)))), seed=0)
    assert_power(array(dense.kernel), squared_gain / 200)


def test_branches_with_a_squared_activation_do_not_run_away(rng):
    h = inputs = keras.Input((64,))
    for _ in range(16):
        h = h + layers.Dense(64)(ops.square(layers.Dense(64, "relu")(h)))
    kc.reinitialize(model := keras.Model(inputs, h), seed=0)
    assert 1.5 < power(array(model(1.2 * rng.normal(size=(256, 64))))) < 10


class ShortPositions(keras.Layer):
    def call(self, x):
        return x + ops.ones((20, 1))[: x.shape[1]]

    def compute_output_shape(self, shape):
        return shape


def halved_six_times(x):
    return layers.Concatenate()([x, layers.UpSampling1D(64)(layers.AveragePooling1D(64)(x))])


@pytest.mark.parametrize(
    ("first", "length"), [(ShortPositions, 20), (lambda: halved_six_times, 64)]
)
def test_an_unknown_length_that_the_model_is_particular_about(rng, first, length):
    inputs = keras.Input((None, 16))
    stack = keras.Sequential([layers.Dense(64, "silu") for _ in range(4)])
    head = layers.Dense(64, name="head")
    model = keras.Model(inputs, head(stack(first()(inputs))))
    before = power(array(model(x := rng.normal(size=(8, length, 16)))))
    assert "measured on noise" in kc.reinitialize(model, seed=0).changed["head"]
    assert 0.5 < power(array(model(x))) / before < 2


@both_kinds_of_model
@pytest.mark.parametrize(
    ("function", "inverse"), [(ops.log, np.exp), (ops.arctanh, np.tanh), (ops.sqrt, np.square)]
)
def test_a_model_that_signed_noise_does_not_suit(rng, make_model, function, inverse):
    stack = [layers.Dense(128, "silu") for _ in range(4)]
    head = layers.Dense(128, name="head")
    model = make_model((64,), layers.Lambda(function), *stack, head)
    x = inverse(rng.normal(size=(256, 64)))  # so that the first kernel gets unit power
    before = power(array(model(x)))
    assert "measured on noise" in kc.reinitialize(model, seed=0).changed["head"]
    assert 0.5 < power(array(model(x))) / before < 1.5


def test_modrelu_with_a_negative_bias_is_measured(rng):
    stack = [ComplexDense(64, ModReLU(initializers.Constant(-0.5))) for _ in range(10)]
    kc.reinitialize(model := sequential((128,), *stack))
    assert 0.3 < power(deinterleave(model(interleave(complex_normal(rng, 256, 64))))) < 20


class OwnDropout(keras.Layer):
    def __init__(self, rate):
        super().__init__()
        self.rate, self.seed = rate, keras.random.SeedGenerator()

    def call(self, x, training=False):
        return keras.random.dropout(x, self.rate, seed=self.seed) if training else x


@both_repairs
@pytest.mark.parametrize("dropout", [layers.Dropout, OwnDropout])
def test_the_model_is_judged_with_dropout_on(rng, repair, dropout):
    steps = [step for _ in range(12) for step in (layers.Dense(256, "relu"), dropout(0.5))]
    model, x = sequential((256,), *steps), rng.normal(size=(128, 256))
    repair(model, x)
    assert 0.3 < power(array(model(x, training=True))) < 10


def singular_values(matrix):
    return np.linalg.svd(matrix, compute_uv=False)


def test_a_plain_recurrent_cell():
    model = sequential((3, 100), layers.SimpleRNN(100))
    kc.reinitialize(model)
    kernel, recurrence, _ = model.get_weights()
    assert_power(kernel, 1 / 100)
    assert_allclose(singular_values(recurrence), 1, rtol=1e-5)
    kc.reinitialize(model, "identity")
    assert_allclose(model.get_weights()[1], np.eye(100))
    kc.reinitialize(model)
    assert_allclose(model.get_weights()[1], np.eye(100))


def native_sine(x):
    """A function that Keras's symbolic tensors cannot pass."""
    module = __import__({"jax": "jax.numpy"}.get(BACKEND, BACKEND), fromlist=["sin"])
    return module.sin(30 * x)


class NativeSine(keras.Layer):
    def call(self, x):
        return native_sine(x + x[:, :1])


class Native(keras.Model):
    def __init__(self):
        super().__init__()
        self.first, self.second = layers.Dense(64, "relu", name="a"), layers.Dense(64, name="b")
        self.head = layers.Dense(4, name="c")

    def call(self, x):
        return self.head(native_sine(self.second(self.first(x))))


@both_repairs
def test_what_cannot_be_explained_is_left_alone(rng, repair):
    model, x = Native(), rng.normal(size=(16, 64)).astype("float32")
    model(x)
    before = array(model.second.kernel)
    changes = repair(model, x)
    assert list(changes.changed) == ["a", "c"]
    assert "not described" in changes.skipped["b"]
    assert_allclose(array(model.second.kernel), before)


def test_what_is_plainly_broken_is_redrawn_even_if_unexplained(rng):
    model, x = Native(), rng.normal(size=(16, 64)).astype("float32")
    model(x)
    model.second.kernel.assign(np.ones((64, 64)))
    assert kc.audit(model).findings[0].fix == "repair(model)"
    assert "broken" in kc.reinitialize(model).changed["b"]
    assert_power(array(model.second.kernel), 1 / 64)
    # With equal parts or as a copy, its scale may still be what its user meant.
    twins = [layers.Dense(64, kernel_initializer=kc.ScaledNormalFanIn(0.05, seed=1)) for _ in "ab"]
    kc.reinitialize(model := subclassed((64,), twins[0], NativeSine(), twins[1], NativeSine()))
    assert not kc.audit(model).findings
    assert_power(array(twins[1].kernel), 0.05**2 / 64)


@both_repairs
def test_state_space_weights_are_left_alone(rng, repair):
    ring = ComplexDense(4, kernel_initializer=kc.ComplexRing(0.9, 1.0), name="ring")
    model = sequential((8,), ring)
    before = model.get_weights()
    assert "ComplexRing" in repair(model, rng.normal(size=(8, 8))).skipped["ring"]
    assert_same_weights(model, before)


@pytest.mark.parametrize("tool", [kc.audit, kc.calibrate, lambda model, _: kc.reinitialize(model)])
def test_the_users_error_is_not_swallowed(rng, tool):
    class Faulty(keras.Layer):
        is_armed = False

        def call(self, x):
            if self.is_armed:
                raise ZeroDivisionError("the user's own")
            return x

    model = Chain([layers.Dense(4), faulty := Faulty(), layers.Dense(4)])
    model(x := rng.normal(size=(8, 4)))
    before, faulty.is_armed = model.get_weights(), True
    with pytest.raises(ZeroDivisionError, match="the user's own"):
        tool(model, x)
    assert_same_weights(model, before)
