"""`repair` changes only what is broken, and `layers=` only what is named."""

import keras
import numpy as np
import pytest
from helpers import array, assert_same_weights, both_kinds_of_model, power, recommended, sequential
from keras import initializers, layers
from zoo import residual, vectors

import keras_cinit as kc

LOGITS = keras.losses.SparseCategoricalCrossentropy(from_logits=True)


@pytest.fixture(scope="module")
def saved_backbone(tmp_path_factory):
    keras.utils.set_random_seed(0)
    steps = layers.Dense(32, use_bias=False), layers.BatchNormalization(), layers.ReLU()
    backbone = sequential((32,), *steps, layers.Dense(32, "relu"))
    model = sequential((32,), backbone, layers.Dense(10))
    model.compile("adam", LOGITS)
    model.fit(*vectors(np.random.default_rng(0), 256), verbose=0)
    backbone.save(path := tmp_path_factory.mktemp("backbone") / "backbone.keras")
    return path


@pytest.mark.parametrize(
    "bad",
    [
        {"kernel_initializer": "zeros"},
        {"kernel_initializer": "ones"},
        {"kernel_initializer": initializers.RandomNormal(stddev=100)},
        {"kernel_initializer": initializers.RandomNormal(stddev=1e-5)},
        {"bias_initializer": initializers.Constant(-20)},
    ],
)
def test_a_bad_head_on_a_trained_backbone(rng, saved_backbone, bad):
    backbone, head = keras.saving.load_model(saved_backbone), layers.Dense(5)
    model = sequential((32,), backbone, layers.Dense(32, "relu", name="bad", **bad), head)
    x, before = vectors(rng, 64)[0], (backbone.get_weights(), head.get_weights())
    findings = kc.audit(model, x).findings
    assert {(f.layers, f.fix) for f in findings} == {(("bad",), "repair(model, x)")}
    assert list(recommended(findings[0], model, x).changed) == ["bad"]
    assert not kc.audit(model, x).findings
    assert 0.01 < power(array(model(x))) < 10
    assert_same_weights(backbone, before[0])
    assert_same_weights(head, before[1])


@pytest.mark.parametrize("index", [0, -1], ids=["with no bias of its own", "with a bias"])
def test_a_loaded_layer_is_not_changed_even_if_it_is_at_fault(rng, saved_backbone, index):
    model, x = keras.saving.load_model(saved_backbone), vectors(rng, 64)[0]
    (layer := model.layers[index]).kernel.assign(1e4 * array(layer.kernel))
    before = model.get_weights()
    (finding,) = kc.audit(model, x).findings
    assert (finding.layers, "trained" in finding.fix) == ((layer.name,), True)
    assert "trained" in kc.repair(model, x).skipped[layer.name]
    assert_same_weights(model, before)


def test_with_no_other_sign_the_optimizer_tells_of_training(rng):
    model = sequential((32,), layers.Dense(10, "relu", use_bias=False))
    model.compile("sgd", LOGITS)
    model.train_on_batch(*vectors(rng, 8))
    model.weights[0].assign(np.ones((32, 10)))
    assert not kc.repair(model).changed
    model.compile("sgd", LOGITS)
    assert kc.repair(model).changed


def test_a_frozen_layer_is_not_changed():
    frozen = layers.Dense(4, "relu", trainable=False, name="frozen")
    model = sequential((4,), frozen)
    frozen.kernel.assign(np.full((4, 4), np.nan))
    assert "frozen layer" in kc.repair(model).skipped["frozen"]
    assert np.isnan(array(frozen.kernel)).all()


@both_kinds_of_model
def test_faults_that_hide_each_other(rng, make_model):
    starts = ["zeros", "he_normal", initializers.RandomNormal(stddev=1e3), "he_normal"]
    stack = [layers.Dense(16, "relu", kernel_initializer=start) for start in starts]
    model, x = make_model((16,), *stack), rng.normal(size=(32, 16))
    assert list(kc.repair(model, x).changed) == [stack[0].name, stack[2].name]
    assert 0.1 < power(array(model(x))) < 10


def test_a_drift_is_mended_in_the_layers_that_drift(rng):
    sound = [layers.Dense(64, "relu", kernel_initializer="he_normal") for _ in range(5)]
    weak = [layers.Dense(64, "relu", kernel_initializer="random_normal") for _ in range(6)]
    model, x = sequential((64,), *sound[:3], *weak, *sound[3:]), rng.normal(size=(32, 64))
    assert list(kc.repair(model, x).changed) == [layer.name for layer in weak]
    assert 0.1 < power(array(model(x))) < 10


def test_a_kernel_inside_spectral_normalization(rng):
    inner = layers.Dense(8, "relu", kernel_initializer="zeros")
    model = sequential((8,), layers.SpectralNormalization(inner), layers.Dense(2))
    (finding,) = kc.audit(model, x := rng.normal(size=(8, 8))).findings
    recommended(finding, model, x)
    assert array(inner.kernel).all()
    assert not kc.audit(model, x).findings


def test_one_seed_gives_one_repair_and_an_error_changes_nothing(monkeypatch):
    def broken():
        return sequential((8,), layers.Dense(8, "relu", kernel_initializer="ones"))

    first, second, third = broken(), broken(), broken()
    kc.repair(first, seed=3)
    kc.repair(second, seed=3)
    assert_same_weights(second, first.get_weights())
    monkeypatch.setattr(kc.models.changes.Edit, "note", lambda *_: 1 / 0)
    with pytest.raises(ZeroDivisionError):
        kc.repair(third)
    assert_same_weights(third, broken().get_weights())


TOOLS = {
    **{
        str(scheme): lambda model, chosen, s=scheme: kc.reinitialize(model, scheme=s, layers=chosen)
        for scheme in (None, "mirrored", "pytorch", "reset")
    },
    "given": lambda model, chosen: kc.reinitialize(model, "he_normal", layers=chosen),
    "calibrate": lambda model, chosen: kc.calibrate(model, np.eye(8), layers=chosen),
}


def nested():
    inner = keras.Sequential([layers.Dense(8, "relu", name=name) for name in "ab"], name="inner")
    return sequential(
        (8,), layers.Dense(8, "relu", name="a"), inner, layers.Dense(8, "relu", name="c")
    )


@pytest.mark.parametrize("tool", TOOLS)
def test_only_the_chosen_layers_change(tool):
    for chosen, expected in [(["inner"], [1, 2]), (["c"], [0, 3]), ("b", [2])]:
        model = nested()
        chosen = [*chosen, model.layers[0]] if 0 in expected else chosen
        before = model.get_weights()[::2]
        changes = TOOLS[tool](model, chosen)
        pairs = enumerate(zip(before, model.get_weights()[::2], strict=True))
        assert [n for n, pair in pairs if not np.array_equal(*pair)] == expected
        assert (len(changes.changed), len(changes.skipped)) == (len(expected), 4 - len(expected))


@pytest.mark.parametrize("tool", TOOLS)
def test_a_wrong_choice_is_refused(tool):
    model = nested()
    before = model.get_weights()
    for chosen, message in [
        (["c", "nobody"], "'nobody' in `layers` is no layer"),
        ([layers.Dense(8, name="c")], "'c' in `layers` is no layer"),
        (["a"], "names several layers.*inner/a"),
        ([], "empty"),
    ]:
        with pytest.raises(ValueError, match=message):
            TOOLS[tool](model, chosen)
    assert_same_weights(model, before)


def test_a_chosen_end_of_a_branch_is_still_one():
    model = residual()
    first, last = [layer for layer in model.layers if layer.weights][1:3]
    kc.reinitialize(model, layers=[first, last])
    assert power(array(first.kernel)) * 32 == pytest.approx(2, rel=0.2)
    assert 0.02 < power(array(last.kernel)) * 32 < 0.3


SEQUENCE_LAYERS = {
    "LRU": lambda h: kc.layers.LRU(8)(h),
    "S5": lambda h: kc.layers.S5(8)(h),
    "GRU": lambda h: kc.layers.ComplexGRU(8, return_sequences=True)(h),
    "LSTM": lambda h: layers.Bidirectional(kc.layers.ComplexLSTM(8, return_sequences=True))(h),
    "attention": lambda h: kc.layers.ComplexMultiHeadAttention(2, 4)(h, h),
    "Fourier": lambda h: kc.layers.SpectralConv1D(16, 2)(h),
}


@pytest.mark.parametrize(
    "name", [pytest.param(n, marks=() if n == "LRU" else pytest.mark.slow) for n in SEQUENCE_LAYERS]
)
def test_kernels_before_and_inside_a_sequence_layer(rng, name):
    inputs, x = keras.Input((6, 16)), rng.normal(size=(8, 6, 16))
    h = SEQUENCE_LAYERS[name](layers.Dense(16)(inputs))
    model = keras.Model(inputs, layers.Dense(4)(h))
    report, start = kc.audit(model, x), model.get_weights()
    assert not report.findings
    assert len(kc.reinitialize(model).changed) == len(report.layers) > 2
    kc.calibrate(model, x)
    assert not kc.audit(model, x).findings
    pairs = list(zip(model.weights, start, strict=True))
    kernels = [w for w, old in pairs if not np.array_equal(array(w), old)]
    assert len(kernels) == len(report.layers)  # and so no eigenvalue, step or bias has changed
    for kernel in kernels[:-1]:
        model.set_weights(start)
        kernel.assign(1e3 * array(kernel))
        assert len(kc.repair(model, x).changed) == 1
        assert all(w is kernel or np.array_equal(array(w), old) for w, old in pairs)
        assert not kc.audit(model, x).findings
