"""Losses of complex errors. Targets and predictions are interleaved: re, im, re, im."""

from typing import Any, Literal

import keras
from keras import ops

from keras_cinit import axes, guard
from keras_cinit import ops as complex_ops
from keras_cinit.backend import Tensor
from keras_cinit.backend.private import get_keras_mask, set_keras_mask
from keras_cinit.interleaved import checked_axis
from keras_cinit.targets import aligned, as_tensors, complex_error, positions

__all__ = ["ComplexMeanAbsoluteError", "ComplexMeanSquaredError", "NormalizedMeanSquaredError"]

#: How the losses of a batch become one number, as in ``keras.losses.Loss``.
type Reduction = (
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
    is_for_complex_data = True
    # Whether its mean depends on which two numbers make a complex one.
    _pairs_parts = False

    def __init__(
        self,
        reduction: Reduction = "sum_over_batch_size",
        name: str | None = None,
        dtype: Any = None,
        axis: int = axes.LAST,
    ) -> None:
        super().__init__(name=name, reduction=reduction, dtype=dtype)
        self.axis = checked_axis(axis)
        self._axis_is_assumed = axis is axes.LAST
        guard.install()

    def __call__(self, y_true: Tensor, y_pred: Tensor, sample_weight: Tensor = None) -> Tensor:
        name, mask = type(self).__name__, get_keras_mask(y_pred)
        has_positions = mask is not None or len(getattr(sample_weight, "shape", ())) > 1
        is_a_mean = self.reduction in ("sum_over_batch_size", "mean") and not has_positions
        if self._axis_is_assumed and (self._pairs_parts or not is_a_mean):
            axes.check(name, y_pred)
        # Before Keras, which would cast complex values to real.
        y_true, y_pred = as_tensors(name, y_true, y_pred, self.dtype)
        if mask is not None or sample_weight is not None:
            self._error(y_true, y_pred)  # checks the shapes, before anything broadcasts them
            shape = positions(name, y_pred, self.axis)
            mask = None if mask is None else aligned(mask, shape, "bool")
            weight = None if sample_weight is None else aligned(sample_weight, shape, self.dtype)
            y_true, y_pred, sample_weight = self._weighted(y_true, y_pred, mask, weight)
        return super().__call__(y_true, y_pred, sample_weight)

    def _weighted(self, y_true: Tensor, y_pred: Tensor, mask: Tensor, weight: Tensor) -> Any:
        """Return the arguments for Keras, given a mask and weights of the positions' rank."""
        ones = ops.ones_like(ops.take(y_pred, 0, self.axis))
        if mask is not None:
            y_pred = y_pred * 1  # a new tensor, so that the caller's keeps its own mask
            set_keras_mask(y_pred, ops.logical_and(mask, ones > 0))
        return y_true, y_pred, None if weight is None else weight * ones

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

    _pairs_parts = True

    def call(self, y_true: Tensor, y_pred: Tensor) -> Tensor:
        return ops.mean(complex_ops.abs(self._error(y_true, y_pred), self.axis), self.axis)


@keras.saving.register_keras_serializable("keras_cinit")
class NormalizedMeanSquaredError(_ComplexLoss):
    __doc__ = _DOCSTRING.format(
        summary="``Σ|prediction - target|² / Σ|target|²`` for each example, whatever its scale.",
        details="""The sums leave out masked positions. Weights of shape ``(batch,)`` apply to
    each example's ratio, and weights of positions, such as ``(batch, time)``, to the terms of both
    sums. An example whose target is all zero has no scale: its loss is ``Σ|prediction|²``.""",
        example="""
    >>> float(NormalizedMeanSquaredError()([[2.0, 0.0]], [[2.0, 1.0]]))
    0.25
    """,
    )

    def _weighted(self, y_true: Tensor, y_pred: Tensor, mask: Tensor, weight: Tensor) -> Any:
        # Keras would apply both to the result, which has no positions left.
        if mask is not None:
            mask = ops.expand_dims(mask, self.axis)
            y_true, y_pred = (ops.where(mask, y, ops.zeros_like(y)) for y in (y_true, y_pred))
        if weight is None or all(size == 1 for size in weight.shape[1:]):
            return y_true, y_pred, None if weight is None else ops.reshape(weight, (-1,))
        factor = ops.expand_dims(ops.sqrt(weight), self.axis)
        return y_true * factor, y_pred * factor, None

    def call(self, y_true: Tensor, y_pred: Tensor) -> Tensor:
        error = self._error(y_true, y_pred)
        summed = tuple(range(1, len(error.shape))) or (0,)
        # Scaled to 1 first, so that the squares fit however small or large the data is.
        size = ops.stop_gradient(ops.max(ops.abs(y_true), summed, keepdims=True))
        size = size + ops.cast(ops.equal(size, 0), size.dtype)
        energy = ops.sum(ops.square(y_true / size), summed)
        return ops.sum(ops.square(error / size), summed) / ops.maximum(energy, 1)
