"""What the losses and the metrics check before they compare predictions with targets."""

from typing import Any

import keras
import numpy as np

from keras_cinit.backend import Tensor
from keras_cinit.backend.data import get_keras_mask, set_keras_mask, with_shape_of
from keras_cinit.interleaved import ComplexDataError, complex_features, is_complex


def as_tensors(user: str, y_true: Any, y_pred: Any, dtype: str) -> tuple[Tensor, Tensor]:
    """Return both as real tensors of ``dtype``, with the predictions' mask, or refuse them."""
    mask = get_keras_mask(y_pred)
    both = [y if hasattr(y, "dtype") else np.asarray(y) for y in (y_true, y_pred)]
    for values in filter(is_complex, both):
        raise ComplexDataError.about(user, "targets and predictions", values)
    y_true, y_pred = (keras.ops.convert_to_tensor(y, dtype) for y in both)
    if mask is not None:
        set_keras_mask(y_pred, mask)
    return y_true, y_pred


def complex_error(user: str, y_true: Tensor, y_pred: Tensor, axis: int) -> Tensor:
    """Return ``y_pred - y_true``. Broadcasting would compare the wrong parts, so it is refused."""
    problem = (
        f"{user} needs targets of the same shape as the predictions, with both interleaved. "
        "Convert complex targets with `interleave(z)`."
    )
    y_true = with_shape_of(y_true, y_pred, problem)
    complex_features(y_pred.shape, axis, user)
    return y_pred - y_true
