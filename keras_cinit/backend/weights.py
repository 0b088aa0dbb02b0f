"""Reading and writing a variable without gathering it, where it is spread over several hosts."""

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


def count_nonzero(variable: keras.Variable) -> int:
    if _IS_JAX and not variable.value.is_fully_addressable:
        return int(keras.ops.count_nonzero(variable.value))
    return int(np.count_nonzero(keras.ops.convert_to_numpy(variable.value) != 0))
