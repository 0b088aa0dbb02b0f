"""Metrics of complex errors. Targets and predictions are interleaved: re, im, re, im."""

import math
from typing import Any

import keras
from keras import ops

from keras_cinit import axes, guard
from keras_cinit.backend import Tensor
from keras_cinit.backend.private import get_keras_mask
from keras_cinit.interleaved import checked_axis
from keras_cinit.targets import aligned, as_tensors, complex_error, positions

__all__ = ["NMSEDecibels"]

# Each sum is kept at these scales, so that one of them holds it whatever the size of the data.
_SCALES = (2.0**80, 1.0, 2.0**-80)
_MOST_DECIBELS = 300.0


@keras.saving.register_keras_serializable("keras_cinit")
class NMSEDecibels(keras.Metric):
    """The normalized mean squared error in dB: ``10 · log10(Σ|error|² / Σ|target|²)``.

    Both sums run over all the data seen since the last reset, so the batch size makes no
    difference. Lower is better: predicting zero gives 0 dB, and a perfect fit -300 dB.
    Targets and predictions are real, interleaved along ``axis``, and of one shape. Masks
    and sample weights, for examples or for positions, apply to both sums.

    Args:
        name: The metric's name in the logs.
        dtype: The dtype of the sums, if it is wider than float32.
        axis: The interleaved axis: 1 for channels first.

    >>> round(float(NMSEDecibels()([[1.0, 0.0]], [[1.0, 0.1]])), 3)
    -20.0
    """

    is_for_complex_data = True

    def __init__(
        self, name: str = "nmse_decibels", dtype: Any = None, axis: int = axes.LAST
    ) -> None:
        super().__init__(name=name, dtype=dtype)
        self.axis = checked_axis(axis)
        self._axis_is_assumed = axis is axes.LAST
        self._wide = "float64" if self.dtype == "float64" else "float32"
        self.error_energy, self.target_energy = (
            self.add_variable((len(_SCALES),), "zeros", self._wide, name=name)
            for name in ("error_energy", "target_energy")
        )
        self._direction = "down"  # for callbacks such as EarlyStopping
        guard.install()

    def update_state(self, y_true: Tensor, y_pred: Tensor, sample_weight: Tensor = None) -> None:
        """Add a batch to both sums."""
        name = type(self).__name__
        weights = [w for w in (sample_weight, get_keras_mask(y_pred)) if w is not None]
        if self._axis_is_assumed and any(len(getattr(w, "shape", ())) > 1 for w in weights):
            axes.check(name, y_pred)  # without weights of positions, the axis makes no difference
        y_true, y_pred = as_tensors(name, y_true, y_pred, self._wide)
        error = complex_error(name, y_true, y_pred, self.axis)
        weights = [aligned(w, positions(name, error, self.axis), self._wide) for w in weights]
        for total, values in ((self.error_energy, error), (self.target_energy, y_true)):
            for weight in weights:
                values = values * ops.expand_dims(ops.sqrt(weight), self.axis)
            size = ops.max(ops.abs(values))
            energy = ops.sum(ops.square(values / ops.where(size > 0, size, ops.ones_like(size))))
            total.assign_add(energy * ops.square(size * ops.convert_to_tensor(_SCALES, self._wide)))

    def result(self) -> Tensor:
        """Return the ratio of the two sums, in dB. It is 0 before any data."""
        error, target = map(_decibels, (self.error_energy.value, self.target_energy.value))
        ratio = ops.where(ops.equal(error, target), 0.0, error - target)
        return ops.where(ops.isinf(ratio), ops.sign(ratio) * _MOST_DECIBELS, ratio)

    def get_config(self) -> dict[str, Any]:
        return super().get_config() | {"axis": self.axis}


def _decibels(energies: Tensor) -> Tensor:
    """Read a sum at the greatest of its scales that has not overflowed."""
    values = ops.unstack(energies)
    result = None
    for energy, scale in reversed(list(zip(values, _SCALES, strict=True))):
        decibels = ops.cast(10 * ops.log10(energy) - 20 * math.log10(scale), "float32")
        result = decibels if result is None else ops.where(ops.isinf(energy), result, decibels)
    return result
