"""What the losses and the metrics check before they compare predictions with targets."""

from typing import Any

import keras
import numpy as np

from keras_cinit.backend import Tensor
from keras_cinit.backend.data import with_shape_of
from keras_cinit.backend.private import get_keras_mask, set_keras_mask
from keras_cinit.checks import DataError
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


def aligned(weight: Any, shape: Any, dtype: str) -> Tensor:
    """Line a weight or a mask up with the first axes of ``shape``, as broadcasting would not."""
    weight = keras.ops.cast(weight if hasattr(weight, "dtype") else np.asarray(weight), dtype)
    missing = len(shape) - len(weight.shape)
    if missing == -1 and weight.shape[-1] == 1:
        weight, missing = keras.ops.squeeze(weight, -1), 0
    sizes = zip(weight.shape, shape, strict=False)
    if missing < 0 or any(a not in (1, b) for a, b in sizes if None not in (a, b)):
        raise DataError(
            "Sample weights and masks belong to examples or positions, so their shape must be "
            f"the start of {tuple(shape)}. Received: shape={tuple(weight.shape)}"
        )
    return weight[(..., *[None] * missing)]


def positions(user: str, y_pred: Tensor, axis: int) -> tuple[Any, ...]:
    """Return the shape of the predictions without their interleaved axis."""
    complex_features(y_pred.shape, axis, user)
    return tuple(size for n, size in enumerate(y_pred.shape) if n != axis % len(y_pred.shape))
