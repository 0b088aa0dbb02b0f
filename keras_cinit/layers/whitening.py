"""Batch normalization's arithmetic: a 2×2 covariance and a 2×2 matrix for each feature.

Data has shape (rows, 2n) and is never split into parts, which would be slow. Instead each
function also takes the data with its parts swapped. Each has a backward pass of its own,
which reads the data less often than the automatic one does.

Matrices have shape (n, 2, 2), and multiply a row (re, im) from the right.
"""

from collections.abc import Callable
from typing import Any

from keras import ops

from keras_cinit.backend import Tensor, arrays
from keras_cinit.backend.kernels import sum_of_products, swap_parts


def inverse_root(covariance: Tensor, epsilon: float) -> Tensor:
    """Return (covariance + epsilon · I) to the power of -1/2.

    For a 2×2 matrix V, with s = √det V and t = √(trace V + 2s), it is (adj V + s·I) / (s·t).
    """
    entries = arrays().reshape(covariance, (-1, 4))
    # Scaled to a trace of 1, so that the determinant cannot overflow.
    size = ops.stop_gradient(entries[:, :1] + entries[:, 3:]) + 2 * epsilon
    rr, ri, _, ii = ops.unstack(entries / size, axis=1)
    epsilon = epsilon / size[:, 0]
    trace = rr + ii + epsilon
    # If the parts are proportional, rounding can make rr·ii - ri² negative.
    s = (ops.relu(rr * ii - ri * ri) + epsilon * trace) ** 0.5
    t = (trace + epsilon + 2 * s) ** 0.5
    added, ri = epsilon + s, -ri
    root = arrays().stack([ii + added, ri, ri, rr + added], 1) / ((s * t)[:, None] * size**0.5)
    return arrays().reshape(root, (-1, 2, 2))


def product(first: Tensor, second: Tensor) -> Tensor:
    """Multiply matrices, or rows of shape (n, 1, 2) by matrices.

    ``matmul`` would round to fewer digits on a GPU or TPU.
    """
    return first[:, :, :1] * second[:, :1] + first[:, :, 1:] * second[:, 1:]


def transform(x: Tensor, swapped: Tensor, matrix: Tensor, shift: Tensor) -> Tensor:
    """Return each feature times its matrix, plus ``shift``, which has shape (2n,)."""
    same, other = _as_factors(matrix)
    return sum_of_products([(x, same), (swapped, other)], shift)


def _as_factors(matrix: Tensor) -> tuple[Tensor, Tensor]:
    """Return the factors of each output's own part and of its other part, interleaved."""
    entries = arrays().reshape(matrix, (-1, 4))
    same, other = entries[:, 0::3], entries[:, 1:3]
    return arrays().reshape(same, (-1,)), swap_parts(arrays().reshape(other, (-1,)))


def _sums(x: Tensor, swapped: Tensor, y: Tensor) -> Tensor:
    """Return shape (n, 3, 2): the matrix Σ xᵀy of each feature, and below it the row Σ y."""
    totals = [ops.sum(terms, 0) for terms in (x * y, swapped * y, y)]
    rr, ii, ir, ri, real, imag = (total[i::2] for total in totals for i in (0, 1))
    return arrays().reshape(arrays().stack([rr, ri, ir, ii, real, imag], 1), (-1, 3, 2))


def _with_backward(forward: Callable[..., Tensor], backward: Callable[..., Any]) -> Any:
    @ops.custom_gradient
    def function(*inputs: Tensor) -> tuple[Tensor, Any]:
        def gradients(*given: Tensor, upstream: Tensor = None) -> Any:
            # PyTorch passes the inputs again, and the others pass only the gradient.
            return backward(*inputs, *given) if upstream is None else backward(*given, upstream)

        return forward(*inputs), gradients

    return function


# In both backward passes `x` gets the whole gradient, since `swapped` is a function of it.


def _transform_backward(x: Tensor, swapped: Tensor, matrix: Tensor, _: Tensor, g: Tensor) -> Any:
    same, other = _as_factors(ops.transpose(matrix, (0, 2, 1)))
    sums = _sums(x, swapped, g)
    to_x = sum_of_products([(g, same), (swap_parts(g), other)])
    return to_x, None, sums[:, :2], arrays().reshape(sums[:, 2], (-1,))


def _moments_backward(x: Tensor, swapped: Tensor, g: Tensor) -> Any:
    matrix = g[:, :2] + ops.transpose(g[:, :2], (0, 2, 1))
    return transform(x, swapped, matrix, arrays().reshape(g[:, 2], (-1,))), None


#: `transform`, for training.
transform_in_training = _with_backward(transform, _transform_backward)
#: From ``(x, swapped)`` to shape (n, 3, 2): each feature's Σ xᵀx, and below it its Σ x.
moment_sums = _with_backward(lambda x, swapped: _sums(x, swapped, x), _moments_backward)
