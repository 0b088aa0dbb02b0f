"""Batch normalization's arithmetic: a 2×2 covariance and a 2×2 matrix for each feature.

Data has shape (rows, 2n) and is never split into parts, which would be slow. Instead the
functions also take ``swapped``: the same data with each feature's parts exchanged. A matrix
then acts through two products, ``x * same + swapped * other``.
"""

from typing import Any, NamedTuple

from keras import ops

from keras_cinit.backend import Tensor, arrays
from keras_cinit.backend.kernels import call_with_backward, sum_of_products, swap_parts
from keras_cinit.interleaved import join_parts, split_parts


class Matrices(NamedTuple):
    """A 2×2 matrix for each of n features, as two interleaved vectors of size 2n."""

    #: The diagonals: what each part of the result takes from the same part.
    same: Tensor
    #: What each part of the result takes from the other part.
    other: Tensor

    @classmethod
    def of(cls, weight: Tensor) -> "Matrices":
        """Read shape (n, 2, 2), where a matrix multiplies the row (re, im) from the right."""
        rr, ri, ir, ii = ops.unstack(arrays().reshape(weight, (-1, 4)), axis=1)
        return cls(join_parts(rr, ii, 0), join_parts(ir, ri, 0))

    def as_weight(self) -> Tensor:
        """Undo `of`."""
        (rr, ii), (ir, ri) = split_parts(self.same, 0), split_parts(self.other, 0)
        return arrays().reshape(arrays().stack([rr, ri, ir, ii], 1), (-1, 2, 2))

    def then(self, second: "Matrices") -> "Matrices":
        """Return the matrices that apply these and then ``second``."""
        return Matrices(
            self.same * second.same + swap_parts(self.other) * second.other,
            self.other * second.same + swap_parts(self.same) * second.other,
        )


def whitener(covariance: Matrices, epsilon: float) -> Matrices:
    """Return (covariance + epsilon · I)^(-1/2) / √2, which gives each part a variance of 1/2.

    For a 2×2 matrix V, with s = √det V and t = √(trace V + 2s), the inverse square root is
    (adj V + s·I) / (s·t). Below, both entries of a feature compute the same s and t.
    """
    opposite = swap_parts(covariance.same)
    # Scaled to a trace of 1, so that the determinant cannot overflow.
    size = ops.stop_gradient(covariance.same + opposite) + 2 * epsilon
    own, opposite, cross = covariance.same / size, opposite / size, covariance.other / size
    added = epsilon / size
    trace = own + opposite + added
    # If the parts are proportional, rounding can make the determinant negative.
    s = (ops.relu(own * opposite - cross * cross) + added * trace) ** 0.5
    added = added + s
    divisor = s * ((trace + added + s) * (2 * size)) ** 0.5
    return Matrices((opposite + added) / divisor, -cross / divisor)


def transform(x: Tensor, swapped: Tensor, same: Tensor, other: Tensor, shift: Tensor) -> Tensor:
    """Multiply each feature by its matrix, and add ``shift`` unless it is None."""
    return sum_of_products([(x, same), (swapped, other)], shift)


def _sums(x: Tensor, swapped: Tensor, y: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    return ops.sum(x * y, 0), ops.sum(swapped * y, 0), ops.sum(y, 0)


# These backward passes read the data less often than the automatic ones. In both, `x` gets
# the whole gradient and `swapped` none, which is right because `swapped` is made from `x`.


def _transform_backward(
    x: Tensor, swapped: Tensor, same: Tensor, other: Tensor, _: Tensor, upstream: Tensor
) -> Any:
    to_x = transform(upstream, swap_parts(upstream), same, swap_parts(other), None)
    return to_x, None, *_sums(x, swapped, upstream)


def _moments_backward(x: Tensor, swapped: Tensor, upstream: Tensor) -> Any:
    squares, products, values = ops.unstack(upstream)
    return transform(x, swapped, 2 * squares, products + swap_parts(products), values), None


def transform_in_training(
    x: Tensor, swapped: Tensor, same: Tensor, other: Tensor, shift: Tensor
) -> Tensor:
    """`transform`, with the backward pass above."""
    return call_with_backward(transform, _transform_backward, x, swapped, same, other, shift)


def moment_sums(x: Tensor, swapped: Tensor) -> Tensor:
    """Return shape (3, 2n): the sums over the rows of x², of x · swapped and of x."""

    def forward(x: Tensor, swapped: Tensor) -> Tensor:
        return arrays().stack(_sums(x, swapped, x))

    return call_with_backward(forward, _moments_backward, x, swapped)
