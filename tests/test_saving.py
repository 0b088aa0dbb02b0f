import copy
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
    only_on,
    run_python,
)
from numpy.testing import assert_allclose

import keras_cinit as kc
from keras_cinit import layers

FIXTURES = Path(__file__).parent / "fixtures"


def everything():
    """A model with every registered class in it, as in the fixture."""
    return keras.Sequential(
        [
            keras.Input((3, 3, 3, 1), dtype="complex64"),
            layers.ToInterleaved(),
            layers.ComplexConv3D(2, 2, kernel_initializer=kc.ComplexDeltaUnitary(2.0, seed=1)),
            layers.ModReLU(keras.initializers.Constant(-0.1)),
            keras.layers.Reshape((4, 2, 4)),
            layers.ComplexConv2D(2, 2, padding="same", activation="cardioid"),
            keras.layers.Reshape((8, 4)),
            layers.ComplexConv1D(
                3, 2, 2, "causal", kernel_initializer=kc.ComplexUnitary("he"), activation="crelu"
            ),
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
    )


@pytest.fixture
def z(rng):
    return complex_normal(rng, 4, 3, 3, 3, 1)


def test_loads_in_a_new_process_on_another_backend(z, tmp_path):
    model = everything()
    np.savez(tmp_path / "expected.npz", z, array(model(z)), *model.get_weights())
    model.save(tmp_path / "model.keras")
    model.save(tmp_path / "model.h5")
    script = f"""
        import os, keras, numpy as np
        import keras_cinit

        os.chdir({str(tmp_path)!r})
        z, y, *weights = np.load("expected.npz").values()
        for name in ("model.keras", "model.h5"):
            model = keras.saving.load_model(name, safe_mode=True)
            for loaded, saved in zip(model.get_weights(), weights, strict=True):
                np.testing.assert_array_equal(loaded, saved)
            np.testing.assert_allclose(model.predict(z, verbose=0), y, atol=1e-5)
            print(model.layers[-2].kernel_initializer.get_config()["seed"])
    """
    assert run_python(script, OTHER_BACKEND).split() == [str(2**64 - 1)] * 2


def test_the_released_format_still_opens():
    model = keras.saving.load_model(FIXTURES / "everything.keras")
    with np.load(FIXTURES / "everything.npz") as saved:
        assert_allclose(array(model(saved["z"])), saved["y"], atol=1e-5)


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
    assert dict(keys(everything().get_config())) == released
    registered = {name for name in keras.saving.get_custom_objects() if "keras_cinit>" in name}
    assert registered == set(released)


def test_weights_file_clone_pickle_and_deepcopy(z, tmp_path):
    model = everything()
    model.save_weights(tmp_path / "model.weights.h5")
    clone = keras.models.clone_model(model)
    clone.load_weights(tmp_path / "model.weights.h5")
    for other in (clone, pickle.loads(pickle.dumps(model)), copy.deepcopy(model)):
        assert_same_weights(other, model.get_weights())
        assert_allclose(array(other(z)), array(model(z)), atol=1e-6)


def test_a_subclassed_model_with_complex_input_reloads(z, tmp_path):
    model = Chain(everything().layers)
    expected = array(model(z))
    for _ in range(2):
        model.save(tmp_path / "model.keras")
        model = keras.saving.load_model(tmp_path / "model.keras")
        assert_allclose(array(model(z)), expected, atol=1e-6)


@only_on("tensorflow", "jax")
@pytest.mark.filterwarnings("ignore::DeprecationWarning")
def test_export_to_a_saved_model(z, tmp_path):
    import tensorflow as tf

    model = everything()
    expected = array(model(z))
    model.export(tmp_path / "exported", format="tf_saved_model", verbose=False)
    exported = tf.saved_model.load(tmp_path / "exported")
    assert_allclose(exported.serve(z), expected, atol=1e-5)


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
