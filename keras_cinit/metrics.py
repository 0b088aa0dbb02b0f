"""Metrics of complex errors. Targets and predictions are interleaved: re, im, re, im."""

from __future__ import annotations

from typing import Any

import keras
from keras import ops

from keras_cinit.backend import Tensor
from keras_cinit.backend.data import get_keras_mask
from keras_cinit.interleaved import checked_axis
from keras_cinit.targets import as_tensors, complex_error

__all__ = ["NMSEDecibels"]

# Sums are raised to this, so that their logarithms are finite.
_SMALLEST = 1e-30


@keras.saving.register_keras_serializable("keras_cinit")
class NMSEDecibels(keras.Metric):
    """The normalized mean squared error in dB: ``10 · log10(Σ|error|² / Σ|target|²)``.

    Both sums run over all the data seen since the last reset, so the batch size makes no
    difference. Lower is better: predicting zero gives 0 dB, and a perfect fit -300 dB.
    Targets and predictions are real, interleaved along ``axis``, and of one shape. Masks
    and sample weights, for examples or for positions, apply to both sums.

    Args:
        name: The metric's name in the logs.
        dtype: The dtype of the sums. By default, ``keras.config.floatx()``.
        axis: The interleaved axis: 1 for channels first.

    >>> round(float(NMSEDecibels()([[1.0, 0.0]], [[1.0, 0.1]])), 3)
    -20.0
    """

    def __init__(self, name: str = "nmse_decibels", dtype: Any = None, axis: int = -1) -> None:
        super().__init__(name=name, dtype=dtype)
        self.axis = checked_axis(axis)
        self.error_energy = self.add_variable((), "zeros", name="error_energy")
        self.target_energy = self.add_variable((), "zeros", name="target_energy")
        self._direction = "down"  # for callbacks such as EarlyStopping

    def update_state(self, y_true: Tensor, y_pred: Tensor, sample_weight: Tensor = None) -> None:
        """Add a batch to both sums."""
        y_true, y_pred = as_tensors(type(self).__name__, y_true, y_pred, self.dtype)
        weights = [w for w in (sample_weight, get_keras_mask(y_pred)) if w is not None]
        error = complex_error(type(self).__name__, y_true, y_pred, self.axis)
        for total, values in ((self.error_energy, error), (self.target_energy, y_true)):
            energy = ops.sum(ops.square(values), self.axis)
            for weight in weights:
                energy = energy * _aligned(ops.convert_to_tensor(weight, self.dtype), energy)
            total.assign_add(ops.sum(energy))

    def result(self) -> Tensor:
        """Return the ratio of the two sums, in dB. It is 0 before any data."""
        error, target = self.error_energy.value, self.target_energy.value
        error, target = (ops.cast(total, "float32") for total in (error, target))
        target = ops.maximum(target, _SMALLEST)
        decibels = 10 * (ops.log10(ops.maximum(error, _SMALLEST)) - ops.log10(target))
        return ops.where(ops.equal(error, 0) & (target > _SMALLEST), -300.0, decibels)

    def get_config(self) -> dict[str, Any]:
        return super().get_config() | {"axis": self.axis}


def _aligned(weight: Tensor, values: Tensor) -> Tensor:
    """Line a weight up with the first axes of ``values``, where broadcasting takes the last."""
    missing = len(values.shape) - len(weight.shape)
    if missing < 0:
        return ops.squeeze(weight, -1)
    return weight[(..., *[None] * missing)]
