"""What Keras's constraints and regularizers mean for a complex kernel of shape (2, ...)."""

import copy
from typing import Any

import keras
from keras import constraints, ops, regularizers

from keras_cinit.backend import Tensor
from keras_cinit.interleaved import polar

_NORM_CONSTRAINTS = (constraints.MaxNorm, constraints.MinMaxNorm, constraints.UnitNorm)


def constraint_for_kernel(constraint: Any) -> Any:
    """Make a norm over the kernel's axes run over the variable's, and over both parts."""
    if not isinstance(constraint, _NORM_CONSTRAINTS) or constraint.axis is None:
        return constraint
    constraint = copy.copy(constraint)
    axes = keras.tree.flatten(constraint.axis)
    constraint.axis = (0, *(axis + 1 if axis >= 0 else axis for axis in axes))
    return constraint


def regularizer_for_kernel(regularizer: Any) -> Any:
    """Replace the one regularizer that reads a kernel as a matrix. Others see both parts."""
    if type(regularizer) is regularizers.OrthogonalRegularizer:
        return _ComplexOrthogonal(**regularizer.get_config())
    return regularizer


class _ComplexOrthogonal(regularizers.Regularizer):
    """The mean of |⟨a, b⟩| over pairs of rows or columns, each at a norm of 1, times ``factor``.

    A convolution's rows are the inputs at each place in its window.
    """

    def __init__(self, factor: float, mode: str) -> None:
        self.factor, self.mode = factor, mode

    def __call__(self, kernel: Tensor) -> Tensor:
        vectors = ops.reshape(kernel, (2, -1, kernel.shape[-1]))
        if self.mode == "columns":
            vectors = ops.swapaxes(vectors, 1, 2)
        real, imag = ops.unstack(vectors)
        as_real = ops.normalize(ops.concatenate([real, imag], 1), axis=1)
        real, imag = ops.split(as_real, 2, 1)
        mixed = ops.matmul(imag, ops.transpose(real))
        overlaps = polar(ops.matmul(as_real, ops.transpose(as_real)), mixed - ops.transpose(mixed))
        count = as_real.shape[0]
        between_others = overlaps[0] * (1 - ops.eye(count, dtype=overlaps[0].dtype))
        return self.factor * ops.sum(between_others) / max(count * (count - 1), 1)
