import contextlib
import os

os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "2")
# Each program runs a few times on tiny data, so most of JAX's time would go into optimizing it.
os.environ.setdefault("JAX_DISABLE_MOST_OPTIMIZATIONS", "1")
# A GPU would round the factors of each product to 10 bits, far beyond the tests' tolerances.
os.environ.setdefault("NVIDIA_TF32_OVERRIDE", "0")
os.environ.setdefault("JAX_DEFAULT_MATMUL_PRECISION", "highest")
# Several processes share a GPU.
os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")
os.environ["MPLBACKEND"] = "agg"

import keras
import numpy as np
import pytest
from hypothesis import settings

from keras_cinit.models import changes

settings.register_profile("quick", derandomize=True, deadline=None, max_examples=30, database=None)
settings.load_profile("quick")


@pytest.fixture(autouse=True)
def _seeded():
    keras.utils.set_random_seed(0)
    yield
    keras.config.set_dtype_policy("float32")


@pytest.fixture(autouse=True)
def _without_a_progress_bar(monkeypatch):
    """A slow repair shows one, so what a test prints would depend on the machine's speed."""
    monkeypatch.setattr(changes, "_QUIET_SECONDS", np.inf)


@pytest.fixture
def rng():
    return np.random.default_rng(0)


@pytest.fixture
def double_precision():
    """JAX has 64-bit types only on request."""
    with contextlib.ExitStack() as stack:
        if keras.config.backend() == "jax":
            import jax

            stack.enter_context(jax.enable_x64())
        yield
