"""The power of a tensor: the mean of |x|² over its units."""

import keras
import numpy as np

from keras_cinit.backend import Tensor
from keras_cinit.models.structure.graph import Node


def as_array(tensor: Tensor) -> np.ndarray:
    """Return a tensor's values, in single precision or more."""
    values = tensor if isinstance(tensor, np.ndarray) else keras.ops.convert_to_numpy(tensor)
    return values if values.itemsize >= 4 else values.astype(np.float32)


def total_product(u: np.ndarray, v: np.ndarray) -> float:
    # In rows, whose sums single precision gets right. Not `vdot`: BLAS's threads would fight
    # the backend's.
    width = u.shape[-1] if u.ndim and u.size else 1
    u, v = u.reshape(-1, width), v.reshape(-1, width)
    with np.errstate(all="ignore"):
        total = float(np.einsum("ij,ij->i", u, v).sum(dtype=float))
        if 1e-20 < abs(total) < 1e30:
            return total
        return float(np.einsum("ij,ij", u, v, dtype=float))  # in which no square overflows


def mean_product(node: Node, u: np.ndarray, v: np.ndarray) -> float:
    """The mean over a layer's units, two numbers each if complex. With u = v, the power."""
    parts = 2 if node.kernels and node.kernels[-1].is_complex else 1
    return parts * total_product(u, v) / max(u.size, 1)
