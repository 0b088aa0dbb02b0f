"""Handing NumPy arrays over to the backend, without a copy where it can be spared."""

import importlib
import math
from contextlib import AbstractContextManager, nullcontext
from typing import Any

import keras
import numpy as np

from keras_cinit.backend.private import default_torch_device, in_symbolic_scope
from keras_cinit.checks import Shape

#: A tensor of whichever backend Keras runs on.
type Tensor = Any

# In bytes. The backends copy memory that starts at any other address.
_ALIGNMENT = 64


class _AnyBackend:
    """What Keras offers on every backend. It serves NumPy and OpenVINO."""

    arrays = "keras.ops"

    def eager(self) -> AbstractContextManager[Any]:
        return nullcontext()

    def adopt(self, array: np.ndarray, layout: Any) -> Tensor:
        return keras.ops.convert_to_tensor(array, array.dtype.name)


class _TensorFlow(_AnyBackend):
    arrays = "tensorflow"

    def eager(self) -> AbstractContextManager[Any]:
        import tensorflow as tf

        return tf.init_scope()

    def adopt(self, array: np.ndarray, layout: Any) -> Tensor:
        import tensorflow as tf

        with self.eager():
            if array.dtype == "bfloat16":  # which NumPy cannot export
                return tf.bitcast(self.adopt(array.view(np.int16), layout), tf.bfloat16)
            # `identity` moves the tensor to the current device.
            return tf.identity(tf.experimental.dlpack.from_dlpack(array.__dlpack__()))


class _Jax(_AnyBackend):
    arrays = "jax.numpy"

    def eager(self) -> AbstractContextManager[Any]:
        import jax

        return jax.ensure_compile_time_eval()

    def adopt(self, array: np.ndarray, layout: Any) -> Tensor:
        import jax

        with self.eager():
            if layout is None:
                return jax.numpy.asarray(array, array.dtype)
            layout = getattr(layout, "backend_layout", layout)
            if isinstance(getattr(layout, "mesh", None), jax.sharding.AbstractMesh):
                layout = jax.sharding.NamedSharding(jax.sharding.get_mesh(), layout.spec)
            # Each device gets its shard. Among several processes, `device_put` would first
            # gather every process's whole array on each device, to compare them.
            return jax.make_array_from_callback(array.shape, layout, array.__getitem__)


class _Torch(_AnyBackend):
    arrays = "torch"

    def eager(self) -> AbstractContextManager[Any]:
        # Keras traces on the device "meta", which holds no values.
        return default_torch_device() if in_symbolic_scope() else nullcontext()

    def adopt(self, array: np.ndarray, layout: Any) -> Tensor:
        import torch

        if array.dtype == "bfloat16":  # which NumPy cannot export
            tensor = torch.from_numpy(array.view(np.int16)).view(torch.bfloat16)
        else:
            tensor = torch.from_numpy(array)
        with self.eager():
            tensor = keras.ops.convert_to_tensor(tensor, tensor.dtype)  # onto Keras's device
        if layout is None:
            return tensor
        return keras.distribution.distribute_tensor(tensor, layout)


_SPECIALIZED = {"tensorflow": _TensorFlow, "jax": _Jax, "torch": _Torch}
_ACTIVE = _SPECIALIZED.get(keras.config.backend(), _AnyBackend)()
# Imported once, because an import inside a layer's `call` splits `torch.compile`'s graph.
_ARRAYS = importlib.import_module(_ACTIVE.arrays)


def arrays() -> Any:
    """Return the backend's own module, for ``stack`` and ``reshape``.

    Their counterparts in ``keras.ops`` are slower, and may round float64 to float32.
    """
    return _ARRAYS


def on_device(x: Tensor) -> Tensor:
    """Move an input to Keras's device. PyTorch leaves that to each of Keras's operations."""
    return keras.ops.convert_to_tensor(x, x.dtype) if _ACTIVE.arrays == "torch" else x


def eager() -> AbstractContextManager[Any]:
    """Return a scope in which operations give real values, even while Keras traces."""
    return _ACTIVE.eager()


def allocate(shape: Shape, dtype: str) -> np.ndarray:
    """Return an empty NumPy array, aligned so that `adopt` need not copy it."""
    size = math.prod(shape)
    memory = np.empty(size + _ALIGNMENT, dtype)
    skip = -memory.ctypes.data % _ALIGNMENT // memory.itemsize
    return memory[skip : skip + size].reshape(shape)


def adopt(array: np.ndarray, layout: Any = None) -> Tensor:
    """Hand an array from `allocate` to the backend, laid out over devices if asked.

    The tensor has real values even while Keras traces a ``build``. It may share the
    array's memory, so the caller must not write to the array again.
    """
    return _ACTIVE.adopt(array, layout)
