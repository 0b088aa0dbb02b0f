import importlib.util
import os
import subprocess
import sys
import textwrap
from pathlib import Path

import keras
import numpy as np
import pytest

import keras_cinit

ROOT = Path(__file__).parent.parent
BACKEND = keras.config.backend()
BACKENDS = [name for name in ("tensorflow", "jax", "torch") if importlib.util.find_spec(name)]
# The next installed backend: this one, if it is the only one.
OTHER_BACKEND = BACKENDS[(BACKENDS.index(BACKEND) + 1) % len(BACKENDS)]

array = keras.ops.convert_to_numpy


def only_on(*backends):
    return pytest.mark.skipif(BACKEND not in backends, reason=f"needs the backend {backends}")


def run_python(code, backend=BACKEND, **environment):
    """Run code in a new process, and return what it printed."""
    result = subprocess.run(
        [sys.executable, "-c", textwrap.dedent(code)],
        env=os.environ | {"KERAS_BACKEND": backend} | environment,
        capture_output=True,
        text=True,
        timeout=300,
    )
    assert result.returncode == 0, result.stderr
    return result.stdout


def joined(parts):
    real, imag = (array(part).astype(float) for part in parts)
    return real + 1j * imag


def kernel_of(layer):
    return joined(array(layer.kernel))


def power(values):
    return float(np.mean(np.abs(np.asarray(values, complex)) ** 2))


def assert_power(values, expected):
    """Allow five standard errors of a real Gaussian's, the widest of the laws."""
    assert power(values) == pytest.approx(expected, rel=5 * np.sqrt(2 / np.size(values)))


def assert_uncorrelated(a, b):
    a, b = np.ravel(a), np.ravel(b)
    assert abs(np.corrcoef(a, b)[0, 1]) < 5 / np.sqrt(a.size)


def complex_normal(rng, *shape):
    """Circular Gaussian data of unit power."""
    return ((rng.normal(size=shape) + 1j * rng.normal(size=shape)) / np.sqrt(2)).astype("complex64")


@keras.saving.register_keras_serializable("tests")
class Chain(keras.Model):
    """A subclassed Sequential, which Keras builds lazily, by tracing."""

    def __init__(self, steps, **kwargs):
        super().__init__(**kwargs)
        self.steps = list(steps)

    def call(self, x):
        for step in self.steps:
            x = step(x)
        return x

    def get_config(self):
        return super().get_config() | {"steps": list(map(keras.layers.serialize, self.steps))}

    @classmethod
    def from_config(cls, config):
        return cls(**config | {"steps": map(keras.layers.deserialize, config["steps"])})


def sequential(shape, *layers):
    return keras.Sequential([keras.Input(shape), *layers])


def subclassed(shape, *layers):
    model = Chain(layers)
    model(np.zeros((1, *shape), "float32"))
    return model


both_kinds_of_model = pytest.mark.parametrize("make_model", [sequential, subclassed])


def assert_same_weights(model, weights):
    for now, before in zip(model.get_weights(), weights, strict=True):
        np.testing.assert_array_equal(now, before)


def recommended(finding, model, x):
    """Make the call that a finding recommends, as its text gives it."""
    call = finding.fix.partition(", or ")[0]
    return eval(call, vars(keras_cinit) | {"model": model, "x": x})
