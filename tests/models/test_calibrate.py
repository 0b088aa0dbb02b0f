"""`calibrate`, and the handling of data that it shares with `audit`."""

import contextlib
import io
import itertools
import tracemalloc

import keras
import numpy as np
import pytest
from helpers import (
    BACKEND,
    Chain,
    array,
    assert_same_weights,
    both_kinds_of_model,
    complex_normal,
    kernel_of,
    only_on,
    power,
    sequential,
    subclassed,
)
from keras import layers
from numpy.testing import assert_allclose

import keras_cinit as kc
from keras_cinit.layers import ComplexDense, Modulus, ToInterleaved, interleave
from keras_cinit.models import changes


@both_kinds_of_model
def test_unit_power_before_each_activation_with_phases_kept(rng, make_model):
    stack = [ComplexDense(8, "crelu", bias_initializer="random_normal") for _ in range(6)]
    model, z = make_model((16,), *stack), 30 * complex_normal(rng, 100, 8)
    before = list(map(kernel_of, stack))
    assert list(kc.calibrate(model, z).changed) == [layer.name for layer in stack]
    for layer, old in zip(stack, before, strict=True):
        assert_allclose(np.angle(kernel_of(layer) / old), 0, atol=1e-6)
        z = z @ kernel_of(layer) + kc.layers.deinterleave(layer.bias)
        assert power(z) == pytest.approx(1, rel=1e-4)
        z = np.maximum(z.real, 0) + 1j * np.maximum(z.imag, 0)


def test_stock_layers_in_a_branching_model(rng):
    tokens, extra = (
        keras.Input((6,), dtype="int32", name="tokens"),
        keras.Input((6, 8), name="extra"),
    )
    shared = layers.Dense(8)
    seen = [layers.Embedding(20, 8, name="table")(tokens), shared(extra)]
    seen.append(layers.MultiHeadAttention(2, 4)(seen[0], shared(seen[1])))
    seen.append(layers.SeparableConv1D(4, 3, name="separable")(seen[-1]))
    seen.append(layers.TimeDistributed(layers.Dense(4))(seen[-1]))
    frozen = layers.Dense(4, trainable=False, name="frozen")
    seen.append(layers.Dense(2)(frozen(layers.LSTM(4, name="lstm")(seen[-1]))))
    inputs = {"tokens": tokens, "extra": extra}
    model, taps = keras.Model(inputs, seen[-1]), keras.Model(inputs, seen[1:-1])
    x = {"tokens": rng.integers(0, 20, (30, 6)), "extra": 5 * rng.normal(size=(30, 6, 8))}
    skipped = kc.calibrate(model, x).skipped
    assert {name.partition("/")[0] for name in skipped} == {"table", "separable", "lstm", "frozen"}
    assert [power(array(y)) for y in taps(x)] == pytest.approx([1] * 4, rel=1e-4)


@pytest.mark.parametrize(
    ("arguments", "reason"),
    [({"kernel_initializer": "zeros"}, "all zeros"), ({"bias_initializer": "ones"}, "bias alone")],
)
def test_kernels_that_no_factor_helps(rng, arguments, reason):
    model = sequential((4,), layers.Dense(4, "elu", name="dense", **arguments))
    before = model.get_weights()
    assert reason in kc.calibrate(model, rng.normal(size=(8, 4))).skipped["dense"]
    assert_same_weights(model, before)


def test_mixed_precision(rng):
    keras.config.set_dtype_policy("mixed_float16")
    model, x = sequential((8,), ComplexDense(4, "crelu"), layers.Dense(4)), rng.normal(size=(50, 8))
    kc.calibrate(model, x)
    assert kc.audit(model, x).layers[0].output_power == pytest.approx(1, rel=0.01)
    assert not kc.audit(model, x).findings


class Batches(keras.utils.PyDataset):
    def __init__(self, x):
        super().__init__()
        self.x = x

    def __len__(self):
        return 4

    def __getitem__(self, index):
        return self.x[index::4], np.zeros(10)


def native_dataset(x):
    if BACKEND == "torch":
        import torch

        return torch.utils.data.DataLoader(list(zip(x, x, strict=True)), 16)
    import tensorflow as tf

    return tf.data.Dataset.from_tensor_slices((x, x)).batch(16)


@pytest.mark.parametrize(
    "wrap",
    [
        np.asarray,
        np.ndarray.tolist,
        keras.ops.convert_to_tensor,
        Batches,
        native_dataset,
        lambda x: [x],
    ],
)
def test_kinds_of_data(rng, wrap):
    model, x = sequential((3,), layers.Dense(4)), 9 * rng.normal(size=(40, 3))
    kc.calibrate(model, wrap(x))
    assert power(array(model(x))) == pytest.approx(1, rel=1e-4)


@pytest.mark.parametrize("make_model", [keras.Sequential, Chain])
def test_a_model_with_complex_input(rng, make_model):
    model, z = make_model([ToInterleaved(), ComplexDense(4)]), 9 * complex_normal(rng, 20, 3)
    model(z)
    assert kc.reinitialize(model).changed
    kc.calibrate(model, z.astype(complex))
    assert power(kc.layers.deinterleave(model(z))) == pytest.approx(1, rel=1e-4)
    with pytest.raises(ValueError, match="`x` is real|cannot take data of shape"):
        kc.calibrate(model, interleave(z))


def test_the_sample_is_bounded_and_spread(rng):
    model = sequential((3,), layers.Dense(4))
    drawn = itertools.count(1)
    kc.calibrate(model, (rng.normal(size=(32, 3)) for _ in drawn))
    assert next(drawn) == 512 // 32 + 1
    sorted_data = rng.normal(size=(10**5, 3)) * np.linspace(0, 9, 10**5)[:, None]
    kc.calibrate(model, sorted_data)
    assert power(array(model(sorted_data))) == pytest.approx(1, rel=0.3)


@pytest.mark.parametrize("tool", [kc.audit, kc.calibrate])
@both_kinds_of_model
@pytest.mark.parametrize(
    ("x", "message"),
    [
        (np.ones((8, 5)), r"shape \[\(8, 5\)\].*built for"),
        (np.ones(4), "shape"),
        (np.zeros((8, 4)), "all zeros"),
        (np.ones((0, 4)), "at least one"),
        (np.where(np.arange(40000).reshape(-1, 4) == 7, np.nan, 1), "NaN"),
        (np.ones((8, 4), complex), "complex"),
        ([np.ones((8, 4)), np.ones((7, 4))], "equally many"),
        (iter([]), "no batches"),
    ],
)
def test_bad_data(tool, make_model, x, message):
    model = make_model((4,), layers.Reshape((2, 2)), layers.Dense(4))
    before = model.get_weights()
    with pytest.raises(ValueError, match=message):
        tool(model, x)
    assert_same_weights(model, before)


@pytest.mark.parametrize("tool", [kc.audit, kc.calibrate, lambda model, _: kc.reinitialize(model)])
@pytest.mark.parametrize("make_model", [keras.Sequential, Chain])
def test_an_unbuilt_model(tool, make_model):
    model = make_model([layers.Dense(4)])
    with pytest.raises(ValueError, match="not built"):
        tool(model, np.ones((8, 4)))
    assert not model.weights


def test_probing_builds_no_weights():
    class Careless(Chain):
        def build(self, input_shape):
            self.steps[0].build(input_shape)

    harmless, partial = (Careless([layers.Dense(4), last]) for last in (Modulus(), layers.Dense(2)))
    for model in (harmless, partial):
        model.build((None, 4))
    assert len(kc.calibrate(harmless, np.ones((8, 4))).changed) == 1
    with pytest.raises(ValueError, match="not built"):
        kc.calibrate(partial, np.ones((8, 4)))
    assert len(partial.weights) == 2


def test_an_interruption_changes_nothing(rng):
    class Fuse(keras.Layer):
        armed = False

        def call(self, x):
            if self.armed:
                raise KeyboardInterrupt
            return x

    model = subclassed((4,), layers.Dense(4), fuse := Fuse(), layers.Dense(4))
    before, fuse.armed = model.get_weights(), True
    with pytest.raises(KeyboardInterrupt):
        kc.calibrate(model, rng.normal(size=(8, 4)))
    assert_same_weights(model, before)


def test_the_sample_is_sized_by_the_activations(rng):
    class Counting(keras.Layer):
        def call(self, x):
            batches.append(x.shape[0])
            return x

    batches, grow = [], layers.UpSampling1D(2**20)
    model = sequential((1, 8), Counting(), layers.Dense(8, "relu"), grow)
    kc.calibrate(model, rng.normal(size=(500, 1, 8)))
    assert 2 <= batches[-1] <= 4


def test_only_long_runs_show_progress(rng, capsys, monkeypatch):
    model, x = sequential((4,), layers.Dense(4), layers.Dense(4)), rng.normal(size=(8, 4))
    for quiet_seconds, shown in ((np.inf, False), (-1, True)):
        monkeypatch.setattr(changes, "_QUIET_SECONDS", quiet_seconds)
        kc.calibrate(model, x)
        assert ("2/2" in capsys.readouterr().out) == shown


@pytest.mark.parametrize("scheme", ["calibrate", None, "mirrored", "pytorch"])
def test_progress_ends_its_line_also_in_the_encoding_of_windows(rng, monkeypatch, scheme):
    frozen = layers.Dense(4, "relu", trainable=False)
    model = sequential((4,), layers.Dense(4, "relu"), layers.Dense(4, "relu"), frozen)
    monkeypatch.setattr(changes, "_QUIET_SECONDS", -1)
    with contextlib.redirect_stdout(io.TextIOWrapper(io.BytesIO(), "cp1252")) as output:
        if scheme == "calibrate":
            kc.calibrate(model, rng.normal(size=(8, 4)))
        else:
            kc.reinitialize(model, scheme=scheme)
    assert output.buffer.getvalue().splitlines(keepends=True)[-1].endswith(b"\n")


@only_on("torch")  # any backend would do: only NumPy's share is traced
@pytest.mark.parametrize("tool", [kc.calibrate, lambda model, _: kc.reinitialize(model)])
def test_host_memory_at_300_layers(rng, tool):
    model = subclassed((256,), *(ComplexDense(128, "crelu") for _ in range(300)))
    kc.reinitialize(model)
    tracemalloc.start()
    try:
        assert len(tool(model, rng.normal(size=(16, 256))).changed) == 300
        _, peak = tracemalloc.get_traced_memory()
    finally:
        tracemalloc.stop()
    assert peak < 2.2 * 4 * model.count_params()
