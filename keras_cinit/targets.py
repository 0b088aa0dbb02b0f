"""What the losses and the metrics check before they compare predictions with targets."""

from typing import Any

import keras

from keras_cinit.backend import Tensor
from keras_cinit.backend.data import assert_same_shape
from keras_cinit.interleaved import ComplexDataError, complex_features, is_complex


def refuse_complex(user: str, y_true: Any, y_pred: Any) -> None:
    for values in keras.tree.flatten((y_true, y_pred)):
        if is_complex(values) or isinstance(values, complex):
            raise ComplexDataError.about(user, "targets and predictions", values)


def complex_error(user: str, y_true: Tensor, y_pred: Tensor, axis: int) -> Tensor:
    """Return ``y_pred - y_true``. Broadcasting would compare the wrong parts, so it is refused."""
    problem = (
        f"{user} needs targets of the predictions' shape, with both interleaved. Convert "
        "complex targets with `interleave(z)`."
    )
    assert_same_shape(y_true, y_pred, problem)
    complex_features(y_pred.shape, axis, user)
    return y_pred - y_true
