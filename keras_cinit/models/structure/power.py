"""The power of a tensor: the mean of |x|² over its units."""

import numpy as np

from keras_cinit.backend import Tensor
from keras_cinit.backend.weights import gather


def as_array(tensor: Tensor) -> np.ndarray:
    """Return a tensor's values, in single precision or more."""
    values = tensor if isinstance(tensor, np.ndarray) else gather(tensor)
    return values if values.itemsize >= 4 else values.astype(np.float32)


def mean_product(u: np.ndarray, v: np.ndarray) -> float:
    """The mean of u·v over all numbers. With u = v, the power of a real tensor."""
    # In rows, whose sums single precision gets right. Not `vdot`: BLAS's threads would fight
    # the backend's.
    width = u.shape[-1] if u.ndim and u.size else 1
    u, v = u.reshape(-1, width), v.reshape(-1, width)
    with np.errstate(all="ignore"):
        total = float(np.einsum("ij,ij->i", u, v).sum(dtype=float))
        if not 1e-20 < abs(total) < 1e30:
            total = float(np.einsum("ij,ij", u, v, dtype=float))  # in which no square overflows
    return total / max(u.size, 1)


def power_of(tensor: Tensor) -> float:
    values = as_array(tensor)
    return mean_product(values, values)
