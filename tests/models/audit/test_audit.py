import json

import keras
import numpy as np
import pytest
from helpers import (
    array,
    both_kinds_of_model,
    complex_normal,
    kernel_of,
    only_on,
    power,
    sequential,
)
from keras import layers
from matplotlib import pyplot

import keras_cinit as kc
from keras_cinit.layers import ComplexDense, Modulus


def kinds(report):
    return {finding.kind for finding in report.findings}


def crelu_stack(make_model, make_initializer):
    stack = [ComplexDense(32, "crelu", kernel_initializer=make_initializer()) for _ in range(20)]
    return make_model((64,), *stack, Modulus(), layers.Dense(10, "softmax"))


@both_kinds_of_model
@pytest.mark.parametrize(
    ("initializer", "expected"),
    [
        (kc.ComplexRayleigh, set()),
        (keras.initializers.HeNormal, {"exploding"}),
        (kc.ScaledUniformFanIn, {"vanishing"}),
    ],
)
def test_deep_complex_networks(rng, make_model, initializer, expected):
    model, z = crelu_stack(make_model, initializer), complex_normal(rng, 32, 32)
    report = kc.audit(model, z)
    assert kinds(report) == expected
    for finding in report.findings:
        assert model.layers[-3].name in finding.layers
        assert f"{finding.figure:.2g}" in str(finding)
        assert finding.fix == "repair(model, x)"
    assert bool(kc.repair(model, z).changed) == bool(expected)
    assert not kc.audit(model, z).findings


def transformer():
    tokens = keras.Input((50,), dtype="int32")
    x = layers.Embedding(100, 32)(tokens) + np.sin(np.arange(1600, dtype="float32")).reshape(50, 32)
    for _ in range(2):
        x = layers.LayerNormalization()(x + layers.MultiHeadAttention(4, 8, dropout=0.1)(x, x))
        x = layers.LayerNormalization()(x + layers.Dense(32)(layers.Dense(64, "gelu")(x)))
    return keras.Model(tokens, layers.Dense(3, "softmax")(layers.GlobalAveragePooling1D()(x)))


def recurrent():
    return sequential(
        (50,),
        layers.Embedding(100, 16),
        layers.Bidirectional(layers.LSTM(16, return_sequences=True)),
        layers.TimeDistributed(layers.Dense(16, "relu")),
        layers.GRU(16),
        layers.Dense(1, "sigmoid"),
    )


def pooled():
    convolutions = [layers.Conv1D(8, 3, activation="relu") for _ in range(2)]
    return sequential((30000, 1), *convolutions, layers.GlobalAveragePooling1D(), layers.Dense(3))


def branches():
    """Inputs of very different scales, a shared layer, and a branch that starts at zero."""
    a, b = keras.Input((8,)), keras.Input((8,))
    shared = layers.Dense(8, "relu")
    x = shared(shared(layers.Dense(8)(layers.Rescaling(1e-3)(a)) + layers.Dense(8)(b)))
    for _ in range(2):
        x = x + layers.Dense(8, kernel_initializer="zeros")(layers.Dense(8, "relu")(x))
    return keras.Model([a, b], x)


def damped_branch():
    x = keras.Input((8,))
    trunk = layers.LayerNormalization()(layers.Dense(8)(x))
    branch = layers.Dense(8)(layers.LayerNormalization()(layers.Dense(8)(trunk)))
    return keras.Model(x, trunk + 1e-6 * branch)


def mlp():
    return sequential(
        (20,), layers.Dense(64, "relu"), layers.Dense(64, "relu"), layers.Dense(9, "softmax")
    )


@pytest.mark.parametrize("make", [transformer, recurrent, pooled, branches, damped_branch, mlp])
def test_no_false_alarms(rng, make):
    model = make()
    x = [rng.integers(0, 100, (8, *x.shape[1:])) for x in model.inputs]
    report = kc.audit(model, x if len(x) > 1 else x[0])
    assert report.findings == []
    assert all(
        row.output_power is not None for row in report.layers if "recurrent_" not in row.name
    )


@only_on("tensorflow", "torch")  # JAX compiles each of its operations, for a minute
def test_no_false_alarm_in_resnet50(rng):
    model = keras.applications.ResNet50(weights=None, input_shape=(64, 64, 3))
    report = kc.audit(model, rng.normal(size=(4, 64, 64, 3)))
    assert len(report.layers) == 54
    assert report.findings == []


def test_the_figures_are_right(rng):
    first, second = ComplexDense(30, "crelu", name="first"), layers.Dense(500, "softmax")
    model, z = sequential((40,), first, second), complex_normal(rng, 64, 20)
    one, two = kc.audit(model, z).layers
    assert (one.name, one.shape, one.fan_in, one.fan_out) == ("first", (20, 30), 20, 30)
    assert (one.he_power, one.glorot_power) == (2 / 20, 2 / 50)
    assert one.power == pytest.approx(power(kernel_of(first)))
    assert one.output_power == pytest.approx(power(z @ kernel_of(first)), rel=1e-5)
    assert two.gradient_power == pytest.approx(1, rel=0.05)  # at the logits
    # Each part is active half of the time, and sums 500 terms.
    assert one.gradient_power == pytest.approx(500 * power(array(second.kernel)), rel=0.15)


def test_a_recurrent_layers_output_goes_with_one_of_its_kernels(rng):
    rows = kc.audit(sequential((5, 4), layers.LSTM(4)), rng.normal(size=(8, 5, 4))).layers
    assert [row.output_power is None for row in rows] == [True, False]


def test_equal_parts():
    layer = ComplexDense(4, name="bad")
    model = sequential((8,), layer, ComplexDense(4))
    layer.kernel.assign(array(layer.kernel)[[0, 0]])
    (finding,) = kc.audit(model).findings
    assert (finding.kind, finding.layers) == ("equal_parts", ("bad",))


def test_duplicates_also_with_another_gain():
    laws = [kc.ComplexRayleigh(gain=gain, seed=seed) for gain, seed in ((1, 0), (1, 1), (3, 0))]
    stack = [
        layers.Dense(8, kernel_initializer=w, name=n) for w, n in zip(laws, "abc", strict=True)
    ]
    (finding,) = kc.audit(sequential((8,), *stack)).findings
    assert (finding.kind, finding.layers) == ("duplicate", ("a", "c"))


def test_non_finite_values(rng):
    model = mlp()
    model.layers[1].kernel.assign(np.where(np.eye(64), np.nan, 0.1))
    report = kc.audit(model, rng.normal(size=(8, 20)))
    assert kinds(report) == {"non_finite"}
    assert (report.findings[0].layers, report.findings[0].figure) == ((model.layers[1].name,), 64)
    assert json.loads(json.dumps(report.to_dict(), allow_nan=False))["layers"][1]["power"] is None


def test_a_chain_of_zeros_vanishes(rng):
    stack = [layers.Dense(4, kernel_initializer="zeros") for _ in range(3)]
    assert kinds(kc.audit(sequential((4,), *stack), rng.normal(size=(8, 4)))) == {"vanishing"}


def test_wrong_storage_in_a_stock_layer():
    model = sequential(
        (8,), layers.Dense(2, kernel_initializer=kc.ComplexRayleigh(storage="stacked_last"))
    )
    (finding,) = kc.audit(model).findings
    assert finding.kind == "wrong_storage"
    assert "storage='part'" in finding.message
    kc.repair(model)
    assert not kc.audit(model).findings


@only_on("tensorflow")
def test_keras_complex(rng):
    import complexnn

    def model(**arguments):
        stack = [complexnn.ComplexConv1D(8, 3, activation="relu", **arguments) for _ in range(8)]
        return sequential((20, 16), *stack, layers.Flatten(), complexnn.ComplexDense(4))

    z = complex_normal(rng, 8, 20, 8)
    default = model()
    assert kinds(kc.audit(default, z)) == {"vanishing", "duplicate"}
    assert len(kc.reinitialize(default).changed) == len(kc.calibrate(default, z).changed) == 9
    report = kc.audit(default, z)
    assert not report.findings
    assert [row.output_power for row in report.layers[:-1]] == pytest.approx([1] * 8, rel=1e-4)
    assert kinds(kc.audit(model(kernel_initializer=kc.ComplexRayleigh()))) == {"wrong_storage"}
    dense = complexnn.ComplexDense(4, kernel_initializer=keras.initializers.HeNormal())
    assert kinds(kc.audit(sequential((8,), dense))) == {"equal_parts"}


@both_kinds_of_model
def test_it_changes_nothing(rng, make_model):
    steps = (
        layers.Dense(8),
        layers.BatchNormalization(),
        layers.Dropout(0.5),
        layers.Dense(2, "tanh"),
    )
    model = make_model((4,), *steps)
    model.trainable = False
    steps[1].trainable = True
    state, attributes = list(map(array, model.variables)), [dict(vars(step)) for step in steps]
    x = rng.normal(size=(16, 4))
    report = kc.audit(model, x)
    assert report.layers[0].gradient_power > 0
    assert report.to_dict() == kc.audit(model, x).to_dict()
    np.testing.assert_equal(list(map(array, model.variables)), state)
    for step, before in zip(steps, attributes, strict=True):
        assert vars(step).get("call") is before.get("call")
        assert vars(step).get("activation") is before.get("activation")


def test_presentation(rng):
    model = sequential((4,), ComplexDense(3, name="a<b>[red]"), layers.Dense(2))
    report = kc.audit(model, rng.normal(size=(8, 4)))
    assert str(report).splitlines()[2].split()[:6] == [
        "a<b>[red]",
        "2x3",
        "complex",
        "2",
        "->",
        "3",
    ]
    assert "<td>a&lt;b&gt;[red]</td>" in report._repr_html_()
    assert "power: the mean of |w|^2" in str(report)
    assert "audit(model, x)" in str(kc.audit(model))
    figure = report.plot()
    assert list(figure.axes[0].lines[1].get_ydata()) == [row.output_power for row in report.layers]
    pyplot.close(figure)


def test_a_signal_that_only_a_few_examples_carry_is_found(rng):
    """SiLU halves weak signals and keeps strong ones, so the mean looks sound."""
    h = inputs = keras.Input((64,))
    for _ in range(24):
        h = keras.ops.silu(h + layers.Dense(64)(layers.Dense(64, "silu")(h)))
    model, x = keras.Model(inputs, layers.Dense(10)(h)), rng.normal(size=(64, 64))
    x[0] *= 3
    powers = np.mean(array(model(x)) ** 2, axis=1)
    assert 1e-2 < powers.mean() < 1e3
    (finding,) = kc.audit(model, x).findings
    assert finding.kind == "vanishing"
    assert finding.fix.startswith("normalization")
    assert 0.1 < finding.figure / (np.median(powers) / powers.mean()) < 10
    changes = kc.repair(model, x)
    assert not changes.changed
    assert "normalization" in changes.skipped[finding.layers[0]]


def test_uneven_or_padded_data_is_no_fault_of_the_model(rng):
    model = sequential((16,), *(layers.Dense(16, "relu") for _ in range(3)), layers.Dense(2))
    x = rng.normal(size=(64, 16))
    assert not kc.audit(model, x * np.geomspace(1e-8, 1, 64)[:, None]).findings
    assert not kc.audit(model, x * (np.arange(64) < 8)[:, None]).findings
