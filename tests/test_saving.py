import copy
import functools
import json
import pickle
from pathlib import Path

import keras
import numpy as np
import pytest
from helpers import (
    BACKEND,
    OTHER_BACKEND,
    Chain,
    array,
    assert_same_weights,
    complex_normal,
    run_python,
)
from keras.layers import Reshape
from numpy.testing import assert_allclose

import keras_cinit as kc
from keras_cinit import layers

FIXTURES = Path(__file__).parent / "fixtures"


def added(*steps):
    """A residual branch. In one long chain, the first layers would hardly show in the output."""
    return lambda x: keras.layers.Add()([x, functools.reduce(lambda h, f: f(h), steps, x)])


def everything(with_constants=True):
    """A model with every registered class in it, as in the newest fixture.

    An .h5 file holds no constant operands.
    """
    chain = [
        layers.ToInterleaved(),
        layers.ComplexConv3D(2, 2, kernel_initializer=kc.ComplexDeltaUnitary(2.0, seed=1)),
        layers.ComplexConv3DTranspose(2, 2, bias_initializer=keras.initializers.Constant(0.5j)),
        layers.ComplexMaxPooling3D(2, 1),
        layers.ModReLU(keras.initializers.Constant(-0.1)),
        keras.layers.Reshape((4, 2, 4)),
        layers.ComplexConv2D(2, 2, padding="same", groups=2, activation="cardioid"),
        layers.ComplexConv2DTranspose(2, 3, 2, "same", output_padding=1),
        layers.ComplexBatchNormalization(momentum=0.5),
        layers.ComplexMaxPooling2D(),
        lambda x: kc.ops.multiply(x, kc.ops.fftn(x, [1, 2], "ortho")),
        keras.layers.Reshape((8, 4)),
        layers.ComplexConv1D(
            3, 2, 2, "causal", kernel_initializer=kc.ComplexUnitary("he"), activation="crelu"
        ),
        layers.ComplexConv1DTranspose(3, 2, 2),
        layers.ComplexLayerNormalization(),
        layers.ComplexActivation("zrelu"),
        layers.ComplexMaxPooling1D(),
        added(lambda x: kc.ops.recurrence(x, [-0.25, 0.5]) if with_constants else x),
        added(layers.LRU(3, 0.5, 0.9, 3.0), layers.S5(2, "inv", 0.1, 1.0)),
        layers.ComplexLayerNormalization(),
        added(keras.layers.Bidirectional(layers.ComplexGRU(3, return_sequences=True), "sum")),
        added(layers.ComplexLSTM(3, return_sequences=True, go_backwards=True, dropout=0.1)),
        added(keras.layers.RNN([layers.ComplexGRUCell(2), layers.ComplexLSTMCell(3)], True)),
        added(lambda x: layers.ComplexMultiHeadAttention(2, 2, 3)(x, x, use_causal_mask=True)),
        added(layers.SpectralConv1D(6, 2)),
        added(Reshape((4, 3, 2)), layers.SpectralConv2D(2, (1, 2)), Reshape((4, 6))),
        added(Reshape((2, 4, 3, 1)), layers.SpectralConv3D(1, (1, 2, 2)), Reshape((4, 6))),
        added(
            keras.layers.Flatten(),
            layers.STFT(4, 2, [0.25, 0.5, 1, 0.5]),
            lambda x: kc.ops.fftshift(kc.ops.polar(kc.ops.real(x), kc.ops.imag(x)), [1]),
            layers.InverseSTFT(4, 2),
            Reshape((4, 6)),
        ),
        added(lambda x: kc.ops.irfftn(kc.ops.ifftshift(kc.ops.rfftn(x, [1]), [1]), [4], [1])),
        lambda x: kc.ops.einsum("bti,bsi->bti", x, x),
        layers.ComplexLayerNormalization(),
        layers.ComplexDropout(0.1),
        layers.ComplexDense(
            3,
            kernel_initializer=kc.ComplexVarianceScaling(2.0, "fan_avg", "uniform_disk"),
            bias_initializer=kc.ScaledNormalFanIn(),
            kernel_regularizer="l2",
            kernel_constraint="max_norm",
        ),
        layers.ComplexDense(
            3, kernel_initializer=kc.ComplexRing(), bias_initializer=kc.S4DEigenvalues()
        ),
        layers.Modulus(),
        keras.layers.Dense(3, bias_initializer=kc.LogUniformStep(0.5, 2.0)),
        keras.layers.Dense(3, kernel_initializer=kc.ComplexRayleigh("he", seed=2**64 - 1)),
        keras.layers.Dense(
            2,
            kernel_initializer=kc.ScaledUniformFanIn(
                seed=keras.random.SeedGenerator(3), input_axes=[0], output_axes=[1]
            ),
        ),
    ]
    z = y = keras.Input((3, 3, 3, 1), dtype="complex64")
    for step in chain:
        y = step(y)
    model = keras.Model(z, y)
    others = [kc.losses.ComplexMeanSquaredError(), kc.losses.ComplexMeanAbsoluteError()]
    metrics = [kc.metrics.NMSEDecibels(), *others]
    model.compile("sgd", kc.losses.NormalizedMeanSquaredError(), metrics=metrics)
    return model


@pytest.fixture
def z(rng):
    return complex_normal(rng, 4, 3, 3, 3, 1)


@pytest.mark.parametrize(
    "name",
    [
        "everything",  # every class of release 0.1
        "everything_0_2",  # every class of release 0.2
        # Every class of release 0.3. JAX takes long to compile them all.
        pytest.param("everything_0_3", marks=[pytest.mark.slow] * (BACKEND == "jax")),
        "stray_cast",  # a Functional model in which `ToInterleaved` left a `Cast` node
        "old_defaults",  # activations and axes that a new layer would refuse or change
    ],
)
def test_released_files_still_open(name):
    keras.backend.clear_session(free_memory=False)  # or automatic names could hide a clash
    model = keras.saving.load_model(FIXTURES / f"{name}.keras")
    with np.load(FIXTURES / f"{name}.npz") as saved:
        assert_allclose(array(model(saved["z"])), saved["y"], atol=1e-5)


@pytest.mark.slow
@pytest.mark.skipif(OTHER_BACKEND == BACKEND, reason="needs a second backend")
def test_every_class_loads_on_another_backend(z, tmp_path):
    model = everything(with_constants=False)
    y = array(model(z))
    np.savez(tmp_path / "expected.npz", z, y, model.evaluate(z, y + 1, verbose=0))
    model.save(tmp_path / "model.keras")
    model.save(tmp_path / "model.h5")
    script = f"""
        import os, keras, numpy as np
        import keras_cinit

        os.chdir({str(tmp_path)!r})
        z, y, scores = np.load("expected.npz").values()
        for name in ("model.keras", "model.h5"):
            model = keras.saving.load_model(name, safe_mode=True)
            model.jit_compile = False  # as saved from JAX, it would start PyTorch's slow compiler
            np.testing.assert_allclose(model.evaluate(z, y + 1, verbose=0), scores, rtol=1e-3)
            print(model.layers[-2].kernel_initializer.get_config()["seed"])
    """
    assert run_python(script, OTHER_BACKEND).split() == [str(2**64 - 1)] * 2


def test_a_saved_model_keeps_its_initializers():
    dense = keras.saving.load_model(FIXTURES / "old_defaults.keras").layers[2]
    assert dense.activation is keras.activations.relu
    assert dense.kernel_initializer.criterion == "glorot"


def test_the_format_is_unchanged():
    def keys(config):
        """Our registered names, each with its config's keys."""
        if isinstance(config, dict):
            if str(config.get("registered_name")).startswith("keras_cinit>"):
                yield config["registered_name"], sorted(config["config"])
            config = list(config.values())
        for item in config if isinstance(config, list | tuple) else ():
            yield from keys(item)

    released = json.loads((FIXTURES / "format.json").read_text())
    assert dict(keys(keras.saving.serialize_keras_object(everything()))) == released
    registered = {name for name in keras.saving.get_custom_objects() if "keras_cinit>" in name}
    assert registered == set(released)


@pytest.mark.slow
def test_weights_file_clone_pickle_and_deepcopy(z, tmp_path):
    model = everything()
    model.save_weights(tmp_path / "model.weights.h5")
    clone = keras.models.clone_model(model)
    clone.load_weights(tmp_path / "model.weights.h5")
    for other in (clone, pickle.loads(pickle.dumps(model)), copy.deepcopy(model)):
        assert_same_weights(other, model.get_weights())
        assert_allclose(array(other(z)), array(model(z)), atol=1e-6)


def test_a_subclassed_model_with_complex_input_reloads(z, tmp_path):
    model = Chain([layers.ToInterleaved(), layers.ComplexConv3D(2, 2)])
    expected = array(model(z))
    for _ in range(2):
        model.save(tmp_path / "model.keras")
        model = keras.saving.load_model(tmp_path / "model.keras")
        assert_allclose(array(model(z)), expected, atol=1e-6)


def test_imports_no_other_backend_and_nothing_optional():
    script = """
        import sys, keras

        before = set(sys.modules)
        import keras_cinit

        keras_cinit.ComplexRayleigh()((3, 3))
        print(*{name.partition(".")[0] for name in set(sys.modules) - before})
    """
    unwanted = {"tensorflow", "jax", "torch", "scipy", "matplotlib", "complexnn"} - {BACKEND}
    imported = set(run_python(script).split())
    assert "keras_cinit" in imported
    assert not imported & unwanted
