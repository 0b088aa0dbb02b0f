"""Properties that the four rules give, on models that no rule names."""

import keras
import numpy as np
import pytest
from helpers import array, assert_same_weights, power, sequential
from keras import initializers, layers, ops
from numpy.testing import assert_allclose, assert_array_equal

import keras_cinit as kc
from keras_cinit.layers import ComplexConv1D, ComplexDense

both_repairs = pytest.mark.parametrize(
    "repair", [lambda model, _: kc.reinitialize(model), kc.calibrate], ids=["redraw", "calibrate"]
)

SPELLINGS_OF_RELU = {
    "where": lambda h: ops.where(h > 0, h, 0),
    "mask": lambda h: h * ops.cast(h > 0, "float32"),
    "minimum": lambda h: h - ops.minimum(h, 0),
    "abs": lambda h: (h + ops.abs(h)) / 2,
    "lambda": lambda h: layers.Lambda(lambda x: ops.where(x < 0, 0.0, x))(h),
}


@pytest.mark.parametrize("spelling", SPELLINGS_OF_RELU)
def test_two_spellings_of_one_function_get_the_same_start(spelling):
    def start(relu):
        h = inputs = keras.Input((32,))
        for _ in range(4):
            h = relu(layers.Dense(32)(h))
        kc.reinitialize(model := keras.Model(inputs, h), seed=0)
        return model.get_weights()

    for ours, plain in zip(start(SPELLINGS_OF_RELU[spelling]), start(ops.relu), strict=True):
        assert_allclose(ours, plain, rtol=1e-3)


def denoiser():
    h = x = keras.Input((16, 1))
    for _ in range(6):
        h = layers.Conv1D(16, 3, padding="same", activation="relu")(h)
    return keras.Model(x, x - layers.Conv1D(1, 3, padding="same")(h)), lambda x: x


def with_head(*head, shape=(16,)):
    hidden = (layers.Dense(32, "relu") for _ in range(3))
    return sequential(shape, *hidden, *head), np.zeros_like


def sum_over_a_set():
    body, _ = with_head(layers.Dense(4), shape=(16, 1))
    return keras.Model(body.inputs[0], ops.sum(body.outputs[0], axis=1)), np.zeros_like


def dot_product():
    x = keras.Input((16,))
    return keras.Model(x, layers.Dot(-1)([with_head()[0](x) for _ in range(2)])), np.zeros_like


ENDS = {
    "denoiser": denoiser,
    "tanh": lambda: with_head(layers.Dense(16, "tanh")),
    "regression": lambda: with_head(layers.Dense(24)),
    "tiny": lambda: with_head(layers.Dense(8, None, True, initializers.VarianceScaling(1e-10))),
    "unknown length": lambda: with_head(
        layers.GlobalMaxPooling1D(), layers.Dense(8), shape=(None, 4)
    ),
    "sum": sum_over_a_set,
    "product": dot_product,
}


@both_repairs
@pytest.mark.parametrize("name", ENDS)
def test_an_end_gives_about_what_it_gave_and_no_more(rng, repair, name):
    model, baseline = ENDS[name]()
    x = rng.normal(size=(256, *(n or 30 for n in model.inputs[0].shape[1:]))).astype("float32")

    def given():
        y = array(model(x))
        return power(y - x if baseline is not np.zeros_like else y)

    before = given()
    assert not kc.audit(model, x).findings
    assert repair(model, x).changed
    # Two ends that meet in a product each keep their power, but not the angle between them.
    assert 0.03 < given() / before < 4 if name == "product" else 0.3 < given() / before < 1.5


def test_the_size_of_the_input_has_no_say_in_the_output(rng):
    def logits(inputs):
        hidden = (layers.Dense(64, "relu", kernel_initializer="he_normal") for _ in range(3))
        kc.reinitialize(
            model := sequential(
                (inputs,),
                *hidden,
                layers.Dense(10, kernel_initializer=initializers.RandomNormal(0, 0.5)),
            )
        )
        return power(array(model(rng.normal(size=(256, inputs)))))

    assert logits(10) == pytest.approx(logits(11), rel=0.4)


@pytest.mark.parametrize("is_first", [False, True])
@pytest.mark.parametrize(("transform", "factor"), [(kc.ops.fftn, 1024), (kc.ops.ifftn, 1 / 1024)])
def test_an_unknown_operation_is_made_up_for_by_measurement(rng, transform, factor, is_first):
    x = keras.Input((1024, 8))
    h = transform(x if is_first else ComplexDense(8, "crelu")(x), axes=(1,))
    h = ComplexDense(8, "crelu", kernel_initializer=kc.ComplexRayleigh(gain=factor**-0.5))(h)
    model, data = keras.Model(x, ComplexDense(4)(h)), rng.normal(size=(4, 1024, 8)) / 2**0.5
    before = kc.audit(model, data).layers
    kc.reinitialize(model)
    for old, new in zip(before, kc.audit(model, data).layers, strict=True):
        assert 0.25 < new.output_power / old.output_power < 4


class LowPass(keras.Layer):
    """Keeps a smooth field, and next to nothing of white noise."""

    def call(self, x):
        return ops.broadcast_to(ops.mean(x, 1, keepdims=True), ops.shape(x))


def test_what_passes_is_not_rescaled_on_noise():
    steps = layers.Dense(32), LowPass(), layers.Dense(32, "gelu", name="after"), layers.Dense(1)
    assert "measured" not in kc.reinitialize(sequential((512, 2), *steps)).changed["after"]


def test_what_cannot_be_helped_is_undone_and_said(rng):
    class Signs(layers.Dense):
        def call(self, x):
            return self.activation(x @ ops.sign(self.kernel))

    model = sequential((32,), *(Signs(32, "relu") for _ in range(6)))
    x, before = rng.normal(size=(16, 32)), model.get_weights()
    for changes in (kc.reinitialize(model), kc.repair(model, x)):
        assert not changes.changed
        assert "could not help" in changes.skipped[model.layers[3].name]
    assert_same_weights(model, before)


def repeated(shape, dtype):
    return ops.repeat(initializers.HeNormal()((*shape[:-1], shape[-1] // 4), dtype), 4, -1)


SHAPED = {
    "frequencies": lambda: layers.Dense(
        8, lambda x: ops.sin(30 * x), kernel_initializer=initializers.RandomUniform(-0.5, 0.5)
    ),
    "identity": lambda: layers.Dense(8, "relu", kernel_initializer=initializers.Identity(3)),
    "repeats": lambda: layers.Dense(8, "relu", kernel_initializer=repeated),
    "zeros": lambda: layers.Dense(8, "tanh", kernel_initializer="zeros"),
    "table": lambda: layers.Embedding(4, 8),
}


@both_repairs
@pytest.mark.parametrize("name", SHAPED)
def test_what_the_user_shaped_stays(rng, repair, name):
    model = sequential((2,), layer := SHAPED[name](), layers.Dense(3))
    before = layer.get_weights()
    assert "no finding blames" in repair(model, rng.integers(1, 4, (16, 2))).skipped[layer.name]
    assert_same_weights(layer, before)


def test_ends_that_are_next_to_zero_are_no_finding(rng):
    h = inputs = keras.Input((16,))
    tiny = initializers.VarianceScaling(1e-10)
    for _ in range(3):
        h = h + layers.Dense(16, kernel_initializer=tiny)(layers.Dense(16, "silu")(h))
    model = keras.Model(inputs, layers.Dense(16, kernel_initializer=tiny)(h))
    assert not kc.audit(model, rng.normal(size=(8, 16))).findings


def test_filters_that_repeat_before_a_pixel_shuffle_are_no_finding(rng):
    last = layers.Conv1D(4, 3, kernel_initializer=repeated)
    model = sequential(
        (8, 2), layers.Conv1D(8, 3, activation="relu"), last, layers.Reshape((-1, 1))
    )
    assert not kc.audit(model, rng.normal(size=(8, 8, 2))).findings


@pytest.mark.parametrize(("depth", "gain"), [(2, 1), (20, 2**0.5)])
def test_a_unitary_kernel_keeps_its_gain_unless_that_is_the_fault(depth, gain):
    options = {"activation": "crelu", "kernel_initializer": kc.ComplexDeltaUnitary()}
    stack = [ComplexConv1D(16, 3, padding="same", **options) for _ in range(depth)]
    model = sequential((4, 32), *stack)
    before = array(stack[1].kernel)
    kc.reinitialize(model)
    real, imag = array(stack[1].kernel)
    assert not np.allclose(real, gain * before[0])
    assert_array_equal(real[::2], 0)
    assert_allclose(np.linalg.svd(real[1] + 1j * imag[1], compute_uv=False), gain, rtol=1e-4)
