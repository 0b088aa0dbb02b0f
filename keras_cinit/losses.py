"""Losses of complex errors. Targets and predictions are interleaved: re, im, re, im."""

from __future__ import annotations

from typing import Any, Literal, TypeAlias

import keras
from keras import ops

from keras_cinit import ops as complex_ops
from keras_cinit.backend import Tensor
from keras_cinit.backend.data import get_keras_mask
from keras_cinit.interleaved import checked_axis
from keras_cinit.targets import as_tensors, complex_error

__all__ = ["ComplexMeanAbsoluteError", "ComplexMeanSquaredError", "NormalizedMeanSquaredError"]

#: How the losses of a batch become one number, as in ``keras.losses.Loss``.
Reduction: TypeAlias = (
    Literal["sum_over_batch_size", "mean", "mean_with_sample_weight", "sum", "none"] | None
)

_DOCSTRING = """{summary}

    Targets and predictions are real, interleaved along ``axis``, and of one shape.
    {details}

    Args:
        reduction: How the losses of a batch become one number: by default their mean. With
            ``"sum"`` they are added, and with ``None`` they are returned as they are.
        name: The loss's name.
        dtype: The dtype of the computation. By default, ``keras.config.floatx()``.
        axis: The interleaved axis: 1 for channels first.
    {example}"""


class _ComplexLoss(keras.losses.Loss):
    def __init__(
        self,
        reduction: Reduction = "sum_over_batch_size",
        name: str | None = None,
        dtype: Any = None,
        axis: int = -1,
    ) -> None:
        super().__init__(name=name, reduction=reduction, dtype=dtype)
        self.axis = checked_axis(axis)

    def __call__(self, y_true: Tensor, y_pred: Tensor, sample_weight: Tensor = None) -> Tensor:
        # Before Keras, which would cast complex values to real.
        y_true, y_pred = as_tensors(type(self).__name__, y_true, y_pred, self.dtype)
        return super().__call__(y_true, y_pred, sample_weight)

    def _error(self, y_true: Tensor, y_pred: Tensor) -> Tensor:
        return complex_error(type(self).__name__, y_true, y_pred, self.axis)

    def get_config(self) -> dict[str, Any]:
        return super().get_config() | {"axis": self.axis}


@keras.saving.register_keras_serializable("keras_cinit")
class ComplexMeanSquaredError(_ComplexLoss):
    __doc__ = _DOCSTRING.format(
        summary="The mean of ``|prediction - target|²`` over the complex values.",
        details='It is twice Keras\'s ``"mse"``, which takes the mean over both parts.',
        example="""
    >>> float(ComplexMeanSquaredError()([[0.0, 0.0, 1.0, 1.0]], [[3.0, 4.0, 1.0, 1.0]]))
    12.5
    """,
    )

    def call(self, y_true: Tensor, y_pred: Tensor) -> Tensor:
        return 2 * ops.mean(ops.square(self._error(y_true, y_pred)), self.axis)


@keras.saving.register_keras_serializable("keras_cinit")
class ComplexMeanAbsoluteError(_ComplexLoss):
    __doc__ = _DOCSTRING.format(
        summary="The mean of ``|prediction - target|`` over the complex values.",
        details="Unlike Keras's ``\"mae\"``, it does not depend on the error's phase.",
        example="""
    >>> float(ComplexMeanAbsoluteError()([[0.0, 0.0, 1.0, 1.0]], [[3.0, 4.0, 1.0, 1.0]]))
    2.5
    """,
    )

    def call(self, y_true: Tensor, y_pred: Tensor) -> Tensor:
        return ops.mean(complex_ops.abs(self._error(y_true, y_pred), self.axis), self.axis)


@keras.saving.register_keras_serializable("keras_cinit")
class NormalizedMeanSquaredError(_ComplexLoss):
    __doc__ = _DOCSTRING.format(
        summary="``Σ|prediction - target|² / Σ|target|²`` for each example, whatever its scale.",
        details="""The sums leave out masked positions, and a sample weight applies to a whole
    example. An example whose target is all zero has no scale: its loss is ``Σ|prediction|²``.""",
        example="""
    >>> float(NormalizedMeanSquaredError()([[2.0, 0.0]], [[2.0, 1.0]]))
    0.25
    """,
    )

    def __call__(self, y_true: Tensor, y_pred: Tensor, sample_weight: Tensor = None) -> Tensor:
        y_true, y_pred = as_tensors(type(self).__name__, y_true, y_pred, self.dtype)
        mask = get_keras_mask(y_pred)
        if mask is not None:  # Keras would apply it to the result, which has no positions left
            self._error(y_true, y_pred)  # checks the shapes, before `where` broadcasts them
            mask = ops.expand_dims(mask, self.axis)
            y_true, y_pred = (ops.where(mask, y, ops.zeros_like(y)) for y in (y_true, y_pred))
        return super().__call__(y_true, y_pred, sample_weight)

    def call(self, y_true: Tensor, y_pred: Tensor) -> Tensor:
        error = self._error(y_true, y_pred)
        axes = tuple(range(1, len(error.shape))) or (0,)
        # Scaled to 1 first, so that the squares fit however small or large the data is.
        size = ops.stop_gradient(ops.max(ops.abs(y_true), axes, keepdims=True))
        size = size + ops.cast(ops.equal(size, 0), size.dtype)
        energy = ops.sum(ops.square(y_true / size), axes)
        return ops.sum(ops.square(error / size), axes) / ops.maximum(energy, 1)
