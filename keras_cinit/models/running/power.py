"""The power of a tensor: the mean of |x|² over its units."""

import keras
import numpy as np

from keras_cinit.backend import Tensor
from keras_cinit.models.structure.graph import Node


def as_array(tensor: Tensor) -> np.ndarray:
    """Return a tensor's values in float64, in which their squares cannot overflow."""
    return keras.ops.convert_to_numpy(tensor).astype(np.float64)


def total_product(u: np.ndarray, v: np.ndarray) -> float:
    # Not `vdot`: BLAS's threads would fight the backend's.
    return float(np.einsum("i,i", u.ravel(), v.ravel()))


def mean_product(node: Node, u: np.ndarray, v: np.ndarray) -> float:
    """The mean over a layer's units, two numbers each if complex. With u = v, the power."""
    parts = 2 if node.kernels and node.kernels[-1].is_complex else 1
    return parts * total_product(u, v) / max(u.size, 1)
