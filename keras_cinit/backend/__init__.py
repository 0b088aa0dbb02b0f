"""The only package that knows a backend, or a private name of Keras."""

from keras_cinit.backend.gradients import backpropagate, is_tracked, observe, without_gradients
from keras_cinit.backend.private import (
    in_stateless_scope,
    in_symbolic_scope,
    own_weights,
    sublayers,
)
from keras_cinit.backend.tensors import Tensor, adopt, allocate, arrays, eager

__all__ = [
    "Tensor",
    "adopt",
    "allocate",
    "arrays",
    "backpropagate",
    "eager",
    "in_stateless_scope",
    "in_symbolic_scope",
    "is_tracked",
    "observe",
    "own_weights",
    "sublayers",
    "without_gradients",
]
