"""What a tensor is part of: plain data, a TensorFlow graph, or a model's computation."""

import inspect
import sys
import traceback
from typing import Any

import keras
import numpy as np

from keras_cinit.backend.gradients import is_tracked
from keras_cinit.backend.private import in_a_name_scope
from keras_cinit.backend.tensors import Tensor
from keras_cinit.checks import DataError


def as_numpy(values: Any) -> np.ndarray:
    """Return the values of an array, a variable or a tensor of any backend."""
    if hasattr(values, "resolve_conj"):  # PyTorch conjugates and negates lazily
        values = values.detach().resolve_conj().resolve_neg()
    if keras.ops.is_tensor(values) or isinstance(values, keras.Variable):
        values = keras.ops.convert_to_numpy(values)
    return np.asarray(values)


def is_in_a_model(x: Any) -> bool:
    """Whether ``x`` is a step of a model's computation, which NumPy would cut in two."""
    if isinstance(x, keras.KerasTensor):
        return True
    name = keras.config.backend()
    if name not in ("tensorflow", "jax", "torch") or not keras.ops.is_tensor(x):
        return False
    if name == "jax":
        return is_tracked(x)
    has_no_values = is_in_a_tensorflow_graph(x) or getattr(x, "is_meta", False)
    return (has_no_values or is_tracked(x)) and _in_a_layer_or_a_loss()


def _in_a_layer_or_a_loss() -> bool:
    # Layers and losses open a name scope. Regularizers and a model's own loss do not.
    callers = (frame.f_code.co_name for frame, _ in traceback.walk_stack(inspect.currentframe()))
    return in_a_name_scope() or "compute_loss" in callers


def is_in_a_tensorflow_graph(x: Any) -> bool:
    """Whether ``x`` is a placeholder of ``Dataset.map``, which any backend may use."""
    tf = sys.modules.get("tensorflow")
    return tf is not None and tf.is_symbolic_tensor(x)


def view_in_graph(x: Tensor, axis: int, dtype: np.dtype) -> Tensor:
    """Turn a graph's tensor from complex into interleaved along ``axis``, or back."""
    tf = sys.modules["tensorflow"]
    x = tf.experimental.numpy.moveaxis(x, axis, -1)
    size = x.shape[-1]
    if x.dtype.is_complex:
        pairs = tf.stack([tf.math.real(x), tf.math.imag(x)], -1)
        result = tf.reshape(pairs, tf.concat([tf.shape(x)[:-1], 2 * tf.shape(x)[-1:]], 0))
        result.set_shape([*x.shape[:-1], size and 2 * size])
    else:
        parts = tf.cast(x, tf.as_dtype(dtype).real_dtype)
        result = tf.complex(parts[..., 0::2], parts[..., 1::2])
    return tf.experimental.numpy.moveaxis(result, -1, axis)


def with_shape_of(x: Tensor, y: Tensor, problem: str) -> Tensor:
    """Return ``x`` if it has the shape of ``y``. A graph checks unknown sizes as it runs."""
    first, second = tuple(x.shape), tuple(y.shape)
    sizes = list(zip(first, second, strict=False))
    if len(first) != len(second) or any(a != b for a, b in sizes if not (a is None or b is None)):
        raise DataError(f"{problem} Received: shapes {first} and {second}")
    if is_in_a_tensorflow_graph(y) and any(a is None or b is None for a, b in sizes):
        tf = sys.modules["tensorflow"]
        with tf.control_dependencies(
            [tf.debugging.assert_equal(tf.shape(x), tf.shape(y), problem)]
        ):
            return tf.reshape(x, tf.shape(y))  # which fails under XLA too, unlike the assertion
    return x
