"""Batch normalization's arithmetic: a 2×2 covariance and a 2×2 matrix for each feature.

Matrices have shape (n, 2, 2), and multiply the row (re, im) from the right. Data has shape
(rows, 2n) and is never split into parts, which would be slow. Instead it comes with ``swapped``:
the same data with each feature's parts exchanged. A matrix then acts through two products with
vectors, ``x * same + swapped * other``.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

from keras import ops

from keras_cinit.backend import Tensor, arrays
from keras_cinit.backend.kernels import (
    call_with_backward,
    computed_once,
    product_of_2x2,
    sum_of_products,
    swap_parts,
)


class _Root(NamedTuple):
    """What is needed of R = √(covariance + epsilon · I). The numbers have shape (n, 1, 1)."""

    inverse: Tensor
    determinant: Tensor
    trace: Tensor


def _root(covariance: Tensor, epsilon: float) -> _Root:
    """For a 2×2 matrix V, R has the determinant s = √det V and the trace t = √(trace V + 2s).

    Its inverse is (adj V + s·I) / (s·t).
    """
    rr, ri, _, ii = ops.unstack(arrays().reshape(covariance, (-1, 4, 1, 1)), axis=1)
    # Scaled to a trace of 1, so that the determinant cannot overflow.
    size = ops.stop_gradient(rr + ii) + 2 * epsilon
    rr, ri, ii, added = rr / size, ri / size, ii / size, epsilon / size
    trace = rr + ii + added
    # If the parts are proportional, rounding can make the determinant negative.
    s = (ops.relu(rr * ii - ri * ri) + added * trace) ** 0.5
    t = ((trace + added + 2 * s) * size) ** 0.5
    entries = arrays().stack([ii + added + s, -ri, -ri, rr + added + s], 1)
    inverse = arrays().reshape(entries, (-1, 2, 2)) / (s * t)
    return _Root(computed_once(inverse), s * size, t)


def _identity(like: Tensor) -> Tensor:
    return ops.convert_to_tensor([[1.0, 0.0], [0.0, 1.0]], like.dtype)


def _transposed(matrices: Tensor) -> Tensor:
    return ops.swapaxes(matrices, 1, 2)


def _vectors(matrices: Tensor) -> tuple[Tensor, Tensor]:
    """Return ``same`` and ``other``: what a part of the result takes from each part."""
    stack, reshape = arrays().stack, arrays().reshape
    rr, ri, ir, ii = ops.unstack(reshape(matrices, (-1, 4)), axis=1)
    return reshape(stack([rr, ii], 1), (-1,)), reshape(stack([ir, ri], 1), (-1,))


def _matrices(same: Tensor, other: Tensor) -> Tensor:
    """Undo `_vectors`."""
    same, other = (arrays().reshape(vector, (-1, 1, 2)) for vector in (same, other))
    identity = _identity(same)
    return same * identity + other * (1 - identity)


def _times(vector: Tensor, matrices: Tensor) -> Tensor:
    return arrays().reshape(product_of_2x2(arrays().reshape(vector, (-1, 1, 2)), matrices), (-1,))


def _outer(left: Tensor, right: Tensor) -> Tensor:
    return arrays().reshape(left, (-1, 2, 1)) * arrays().reshape(right, (-1, 1, 2))


def _sums(swapped_x: Tensor, y: Tensor, swapped_y: Tensor) -> Tensor:
    """Return shape (3, 2n): xᵀy as ``same`` and ``other``, and the sum of y.

    It does without ``x`` itself, which JAX then need not keep for the backward pass.
    """
    same = swap_parts(ops.sum(swapped_x * swapped_y, 0))
    return arrays().stack([same, ops.sum(swapped_x * y, 0), ops.sum(y, 0)])


def _terms(x: Tensor, swapped: Tensor, matrices: Tensor) -> list[tuple[Tensor, Tensor]]:
    """Return the two products whose sum is x times the matrices."""
    return list(zip((x, swapped), _vectors(matrices), strict=True))


def _scaled_whitener(root: _Root, gamma: Tensor) -> Tensor:
    """The √2 gives each part a variance of 1/2, and so the feature a power of 1."""
    return computed_once(product_of_2x2(root.inverse, gamma) * 0.5**0.5)


def normalize(
    centred: Tensor, covariance: Tensor, gamma: Tensor, beta: Tensor, epsilon: float
) -> Tensor:
    """Whiten by a given covariance, multiply by ``gamma`` and add ``beta``."""
    matrices = _scaled_whitener(_root(covariance, epsilon), gamma)
    return sum_of_products(_terms(centred, swap_parts(centred), matrices), beta)


def normalize_by_the_batch(
    rows: Tensor,
    counted: Tensor | None,
    gamma: Tensor,
    beta: Tensor,
    epsilon: float,
    pooled: Callable[[Tensor], Tensor],
) -> tuple[Tensor, Tensor, Tensor]:
    """Return the normalized rows, and the mean and covariance of those that are ``counted``.

    ``counted`` has shape (rows, 1), and ``pooled`` takes a sum's mean over the replicas.
    """
    marks = [] if counted is None else [ops.cast(counted, rows.dtype)]

    def only_counted(x: Tensor, marks: Any) -> Tensor:
        return ops.where(marks[0] > 0, x, ops.zeros((), x.dtype)) if marks else x

    count = ops.shape(rows)[0] if counted is None else ops.sum(ops.cast(counted, "int32"))
    count = ops.maximum(pooled(ops.cast(count, rows.dtype)), 1e-9)
    # Centred first, since squares around a large mean would lose their digits. The mean of
    # what is left, `rest`, is nearly 0.
    offset = pooled(ops.sum(only_counted(ops.stop_gradient(rows), marks), 0)) / count
    x = rows - offset
    swapped = swap_parts(x)
    kept, kept_swapped = only_counted(x, marks), only_counted(swapped, marks)
    *moments, rest = ops.unstack(pooled(_sums(kept_swapped, kept, kept_swapped)) / count)
    covariance = computed_once(_matrices(*moments) - _outer(rest, rest))
    root = _root(covariance, epsilon)
    matrices = _scaled_whitener(root, gamma)

    def forward(
        x: Tensor,
        _: Tensor,
        beta: Tensor,
        swapped: Tensor,
        matrices: Tensor,
        rest: Tensor,
        *__: Tensor,
    ) -> Tensor:
        return sum_of_products(_terms(x, swapped, matrices), beta - _times(rest, matrices))

    def backward(x: Tensor, gamma: Tensor, _: Tensor, *others: Tensor) -> Any:
        """It reads the data less often than the automatic one, and compiles sooner.

        The first three inputs get the whole gradient, since the others are made from them.
        """
        swapped, matrices, rest, count, inverse, determinant, trace, *marks, upstream = others

        def by_the_matrices(sums: Tensor) -> tuple[Tensor, Tensor]:
            same, other, total = ops.unstack(sums)
            products = _matrices(same, other) - _outer(rest, total)
            return computed_once(product_of_2x2(inverse, products) * 0.5**0.5), total

        turned = swap_parts(upstream)
        sums = _sums(swapped, upstream, turned)
        to_gamma, to_beta = local = by_the_matrices(sums)
        shared, total = local if (of_all := pooled(sums)) is sums else by_the_matrices(of_all)
        # A change of R changes its inverse by -R⁻¹·δR·R⁻¹. The sign comes in below.
        to_root = computed_once(product_of_2x2(shared, _transposed(gamma)))
        to_root = computed_once(product_of_2x2(to_root, inverse))
        to_root = to_root + _transposed(to_root)
        # Since R² is the covariance, its gradient X solves R·X + X·R = Q, for that of R as Q:
        # X = (Q + det R · R⁻¹·Q·R⁻¹) / (2 trace R).
        around = product_of_2x2(product_of_2x2(inverse * determinant, to_root), inverse)
        to_moments = computed_once((to_root + around) / (-2 * trace * count))
        shift = -_times(total / count, _transposed(matrices)) - _times(rest, to_moments)
        direct = _terms(upstream, turned, _transposed(matrices))
        through_statistics = _terms(x, swapped, to_moments)
        if marks:
            to_x = only_counted(sum_of_products(through_statistics, shift), marks)
            to_x = to_x + sum_of_products(direct, None)
        else:
            to_x = sum_of_products(direct + through_statistics, shift)
        return to_x, to_gamma, to_beta, *[None] * (len(others) - 1)

    made = swapped, matrices, rest, count, *root, *marks
    y = call_with_backward(forward, backward, x, gamma, beta, *made)
    return y, offset, ops.stop_gradient(covariance)
