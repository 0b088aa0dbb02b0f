"""Handing tensors over, on the platforms that the other tests do not run on."""

import importlib.util

import keras
import numpy as np
import pytest
from helpers import array, only_on, run_python, sequential

import keras_cinit as kc
from keras_cinit import backend


def has_backend(name):
    return all(map(importlib.util.find_spec, (name, f"keras.src.backend.{name}")))


@pytest.mark.parametrize("name", ["numpy", "openvino"])
def test_a_backend_for_inference_loads_and_predicts(name, tmp_path, rng):
    if not has_backend(name) or (name == "numpy" and not has_backend("jax")):
        pytest.skip(f"needs Keras's {name} backend")  # whose NumPy one is built on JAX
    model = sequential(
        (5, 4),
        kc.layers.ComplexConv1D(3, 2, kernel_initializer=kc.ComplexDeltaUnitary()),
        kc.layers.ModReLU(),
        kc.layers.ComplexDense(3, "crelu", kernel_initializer=kc.ComplexUnitary()),
        kc.layers.ComplexDense(3, "cardioid"),
        kc.layers.Modulus(),
        keras.layers.Dense(2, kernel_initializer=kc.ComplexRayleigh()),
    )
    x = rng.normal(size=(3, 5, 4)).astype("float32")
    model.save(tmp_path / "model.keras")
    np.savez(tmp_path / "expected.npz", x, array(model(x)), array(kc.ComplexRayleigh(seed=1)((9,))))
    script = f"""
        import os, keras, numpy as np, keras_cinit as kc

        os.chdir({str(tmp_path)!r})
        x, y, drawn = np.load("expected.npz").values()
        model = keras.saving.load_model("model.keras")
        # OpenVINO computes in bfloat16 where the CPU has it.
        tolerance = 1e-5 if keras.config.backend() == "numpy" else 0.05
        np.testing.assert_allclose(model.predict(x, verbose=0), y, atol=tolerance)
        assert (keras.ops.convert_to_numpy(kc.ComplexRayleigh(seed=1)((9,))) == drawn).all()
    """
    run_python(script, name)


@only_on("torch")
def test_tensors_are_made_on_the_device_in_use():
    """The device "meta" stands in for a GPU."""
    with keras.device("meta"):
        assert kc.ComplexRayleigh()((3, 3)).is_meta
        with backend.eager():
            assert keras.ops.ones(3).is_meta


@only_on("torch")
def test_while_keras_traces_tensors_are_made_on_the_default_device(monkeypatch):
    """A second index of the CPU stands in for a GPU, as tracing itself uses "meta"."""
    import sys

    (core,) = (m for n, m in sys.modules.items() if "keras" in n and "DEFAULT_DEVICE" in vars(m))
    monkeypatch.setattr(core, "DEFAULT_DEVICE", "cpu:1")
    seen = []

    class Own(keras.Layer):
        def call(self, x):
            with backend.eager():
                seen.append(str(core.get_device()))
            seen.append(str(core.get_device()))
            assert not kc.ComplexRayleigh()((3, 3)).is_meta
            return x

    Own()(keras.Input((3,), batch_size=1))
    assert seen == ["cpu:1", "meta"]


@only_on("torch")
@pytest.mark.filterwarnings("ignore")
def test_torch_compiles_the_array_functions_into_one_graph():
    import torch

    twice = torch.compile(lambda x: backend.arrays().stack([x, x]), backend="eager", fullgraph=True)
    assert twice(torch.ones(3)).shape == (2, 3)
