"""Reading and writing a variable, also where it is spread over several hosts."""

from typing import Any

import keras
import numpy as np

from keras_cinit.backend.tensors import adopt

_IS_JAX = keras.config.backend() == "jax"


def snapshot(variable: keras.Variable) -> Any:
    """Return what `assign` needs to put the present value back."""
    # JAX's arrays never change. Elsewhere the copy is kept off the accelerator.
    return variable.value if _IS_JAX else keras.ops.convert_to_numpy(variable)


def assign(variable: keras.Variable, value: Any) -> None:
    if _IS_JAX and isinstance(value, np.ndarray) and len(variable.value.sharding.device_set) > 1:
        # Keras would put the whole array on one device first.
        value = adopt(value.astype(variable.dtype, copy=False), variable.value.sharding)
    variable.assign(value)


def gather(tensor: Any) -> np.ndarray:
    """Return all the values of a tensor or a variable, even if other hosts hold some of them."""
    tensor = tensor.value if isinstance(tensor, keras.Variable) else tensor
    if _IS_JAX and not tensor.is_fully_addressable:
        from jax.experimental import multihost_utils

        return multihost_utils.process_allgather(tensor, tiled=True)
    return keras.ops.convert_to_numpy(tensor)
