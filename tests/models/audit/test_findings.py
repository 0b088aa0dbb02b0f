"""Each kind of fault is found, in the right layer, and the recommended call clears it."""

import keras
import numpy as np
import pytest
from helpers import array, assert_power, both_kinds_of_model, recommended, sequential
from keras import initializers, layers, ops

import keras_cinit as kc


def mlp(make_model=sequential, *middle, **first):
    dense = layers.Dense(32, "relu", name="first", **first)
    rest = [layers.Dense(32, "relu", bias_initializer="ones", name=name) for name in "bc"]
    return make_model((32,), dense, *middle, *rest, layers.Dense(3, name="head"))


@both_kinds_of_model
@pytest.mark.parametrize(
    ("arguments", "kind"),
    [
        ({"kernel_initializer": initializers.RandomNormal(stddev=1e3)}, "exploding"),
        ({"kernel_initializer": initializers.RandomNormal(stddev=1e-8)}, "vanishing"),
        ({"kernel_initializer": initializers.Constant(0.02)}, "symmetric"),
        ({"kernel_initializer": "zeros"}, "vanishing"),
        ({"bias_initializer": initializers.Constant(-8)}, "vanishing"),
        ({"bias_initializer": initializers.Constant(1e3)}, "exploding"),
        ({"bias_initializer": initializers.Constant(np.nan)}, "non_finite"),
    ],
)
def test_a_fault_in_the_first_layer(rng, make_model, arguments, kind):
    model, x = mlp(make_model, **arguments), rng.normal(size=(32, 32))
    findings = kc.audit(model, x).findings
    assert {(finding.kind, finding.layers) for finding in findings} == {(kind, ("first",))}
    recommended(findings[0], model, x)
    assert not kc.audit(model, x).findings


def test_many_gates_do_not_hide_a_vanishing_signal(rng):
    h = inputs = keras.Input((16, 32))
    for _ in range(10):
        h = layers.Dense(32, "relu")(h)
        h = h * layers.Dense(32, "sigmoid")(ops.mean(h, axis=1, keepdims=True))
    model, x = keras.Model(inputs, layers.Dense(10)(h)), rng.normal(size=(16, 16, 32))
    (finding,) = kc.audit(model, x).findings
    assert finding.kind == "vanishing"
    recommended(finding, model, x)
    assert not kc.audit(model, x).findings


def test_many_products_do_not_hide_an_exploding_signal(rng):
    h = inputs = keras.Input((64,))
    for _ in range(14):  # Each doubles the power, since the gate stays near 1.
        gate = layers.Dense(64, kernel_initializer=kc.ScaledNormalFanIn(0.1), use_bias=False)
        h = h + layers.Dense(64)(layers.Dense(64)(h) * (1 + gate(h)))
    x = 1.2 * rng.normal(size=(32, 64))
    findings = kc.audit(keras.Model(inputs, layers.Dense(10)(h)), x).findings
    assert "exploding" in {finding.kind for finding in findings}


def test_a_product_of_three_default_tables_is_sound(rng):
    ids = [keras.Input((), dtype="int32") for _ in range(3)]
    a, b, c = (layers.Embedding(50, 16)(x) for x in ids)
    model = keras.Model(ids, layers.Dense(4)(a * b * c))
    assert not kc.audit(model, list(rng.integers(0, 50, (3, 32)))).findings


class Amplifier(keras.Layer):
    def __init__(self, factor, **kwargs):
        super().__init__(**kwargs)
        self.factor = factor

    def build(self, shape):
        mixing = initializers.Orthogonal(self.factor)
        self.w = self.add_weight(shape=(shape[-1], shape[-1]), initializer=mixing)

    def call(self, x):
        return x @ self.w


@both_kinds_of_model
@pytest.mark.parametrize("factor", [1e4, 10, 1e-4])
def test_an_undescribed_layer_is_measured_and_named(rng, make_model, factor):
    model = mlp(make_model, Amplifier(factor, name="one"), Amplifier(factor, name="two"))
    report = kc.audit(model, rng.normal(size=(32, 32)))
    (finding,) = report.findings
    assert finding.kind == ("exploding" if factor > 1 else "vanishing")
    assert finding.layers == ("one", "two")
    assert "layer_spec()" in finding.fix
    assert "Not checked: the weights of one" in str(report)
    assert "its output's power is" in report.skipped["two"]


@pytest.mark.parametrize("scale", [layers.Rescaling(1e-4), layers.Lambda(lambda x: x * 1e-4)])
def test_a_constant_that_takes_the_power_is_made_up_for(rng, scale):
    stack = [layers.Dense(32, "relu") for _ in range(3)]
    model, x = sequential((32,), stack[0], scale, *stack[1:]), rng.normal(size=(32, 32))
    (finding,) = kc.audit(model, x).findings
    assert finding.layers == (stack[1].name,)
    recommended(finding, model, x)
    assert not kc.audit(model, x).findings


def test_no_call_is_recommended_where_none_helps(rng):
    model = sequential((32,), *(layers.Dense(32, "sigmoid") for _ in range(12)))
    (finding,) = kc.audit(model, rng.normal(size=(32, 32))).findings
    assert "another activation" in finding.fix
    frozen = mlp(kernel_initializer=initializers.RandomNormal(stddev=1e3), trainable=False)
    (finding,) = kc.audit(frozen, rng.normal(size=(32, 32))).findings
    assert "frozen" in finding.fix


class OwnNormalization(keras.Layer):
    def build(self, shape):
        self.scale = self.add_weight(shape=shape[-1:], initializer="ones")

    def call(self, x):
        return x * ops.rsqrt(ops.mean(x * x, -1, keepdims=True) + 1e-6) * self.scale


@both_kinds_of_model
@pytest.mark.parametrize("scale", [1e-2, 255])
def test_a_normalization_is_told_by_what_it_does(rng, make_model, scale):
    blocks = [(layers.Dense(100), OwnNormalization(), layers.ReLU()) for _ in range(3)]
    model = make_model((100,), *(layer for block in blocks for layer in block))
    assert not kc.audit(model, scale * rng.normal(size=(32, 100))).findings
    kc.reinitialize(model)
    assert_power(array(blocks[1][0].kernel), 2 / 100)


def uniform():
    return kc.ScaledUniformFanIn()


@pytest.mark.parametrize(
    ("make", "weight", "variance"),
    [
        (lambda: layers.Dense(400, bias_initializer=uniform()), 1, 1 / (3 * 50)),
        (lambda: layers.DepthwiseConv1D(9, depthwise_initializer=uniform()), 0, 1 / (3 * 9)),
        (lambda: layers.Conv1DTranspose(4, 3, kernel_initializer=uniform()), 0, 1 / (3 * 150)),
    ],
)
def test_wrong_fans(make, weight, variance):
    model = sequential((10, 50), make())
    (finding,) = kc.audit(model).findings
    assert (finding.kind, finding.layers) == ("wrong_fans", (model.layers[0].name,))
    recommended(finding, model, None)
    assert not kc.audit(model).findings
    # The layer's initializer is mended too, so a clone is right.
    assert_power(keras.models.clone_model(model).get_weights()[weight], variance)
    assert_power(model.get_weights()[weight], variance)


def test_fans_that_were_given_are_no_finding():
    axes = {"input_axes": [0], "output_axes": [0, 2]}
    layer = layers.DepthwiseConv1D(9, depthwise_initializer=kc.ScaledUniformFanIn(**axes))
    ours = kc.layers.ComplexDense(4, bias_initializer=uniform())
    assert not kc.audit(sequential((10, 50), layer, ours)).findings


def test_a_weight_that_is_no_kernel_calls_for_a_reset():
    model = sequential((4,), norm := layers.LayerNormalization())
    norm.gamma.assign(np.full(4, np.inf))
    (finding,) = kc.audit(model).findings
    recommended(finding, model, None)
    assert not kc.audit(model).findings


def fixed_batch():
    x = keras.Input((6,), batch_size=4)
    return keras.Model(x, layers.Dense(2)(ops.reshape(layers.Dense(8, "silu")(x), (4, 2, 4))))


def rematerialized():
    with keras.RematScope("full"):
        return sequential((6,), layers.Dense(8, "relu"), layers.Dense(8, "relu"), layers.Dense(3))


def stateful():
    rnn = layers.GRU(4, stateful=True)
    return keras.Sequential(
        [keras.Input((6,), batch_size=3), layers.Reshape((2, 3)), rnn, layers.Dense(3)]
    )


@pytest.mark.parametrize("make", [fixed_batch, rematerialized, stateful])
@pytest.mark.parametrize("examples", [2, 50])
def test_models_that_are_particular_about_their_calls(rng, make, examples):
    model, x = make(), rng.normal(size=(examples, 6))
    report = kc.audit(model, x)
    assert not report.findings
    assert report.layers[-1].output_power > 0 < report.layers[-1].gradient_power
    assert kc.reinitialize(model).changed
    assert kc.calibrate(model, x).changed
    assert 0.01 < kc.audit(model, x).layers[-1].output_power < 1.01


def test_everything_prints_in_any_encoding(rng):
    model, x = mlp(sequential, Amplifier(1e4), kernel_initializer="ones"), rng.normal(size=(8, 32))
    results = [kc.audit(model, x), kc.reinitialize(model), kc.calibrate(model, x)]
    results += [
        kc.reinitialize(model, scheme=scheme) for scheme in ("mirrored", "pytorch", "reset")
    ]
    assert all(str(result).isascii() for result in results)


@pytest.mark.parametrize(("index", "ending"), list(enumerate(["embedding", "cell", "recurrent"])))
def test_a_table_or_a_cell_that_is_a_thousand_times_too_large(rng, index, ending):
    model, x = sequential((5,), layers.Embedding(50, 8), layers.GRU(8)), rng.integers(0, 50, (8, 5))
    model.weights[index].assign(1e3 * array(model.weights[index]))
    (finding,) = kc.audit(model, x).findings
    assert finding.kind == "exploding"
    assert ending in finding.layers[0].rpartition("/")[2]
    recommended(finding, model, x)
    assert not kc.audit(model, x).findings


def test_a_gated_branch_of_small_weights_is_sound(rng):
    """As in Llama, where each of the three kernels has a deviation of 0.01."""
    x = keras.Input((64,))
    gate, values, last = (
        layers.Dense(64, kernel_initializer=initializers.RandomNormal(stddev=0.01))
        for _ in range(3)
    )
    normal = layers.LayerNormalization()(x)
    model = keras.Model(x, x + last(ops.silu(gate(normal)) * values(normal)))
    assert not kc.audit(model, rng.normal(size=(16, 64))).findings


def test_a_large_table_is_sound_if_its_logits_are_scaled(rng):
    tokens = keras.Input((4,), dtype="int32")
    table = layers.ReversibleEmbedding(
        50, 64, embeddings_initializer=initializers.RandomNormal(0, 1)
    )
    logits = table(layers.LayerNormalization()(table(tokens)) / 8, reverse=True)
    assert not kc.audit(keras.Model(tokens, logits), rng.integers(0, 50, (8, 4))).findings
