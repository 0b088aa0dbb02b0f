"""The only package that knows a backend, or a private name of Keras."""

from keras_cinit.backend.gradients import (
    backpropagate,
    is_tracked,
    keeping_random_state,
    show,
    show_gradient,
    without_gradients,
)
from keras_cinit.backend.graphs import (
    origin,
    output_specs,
    run_graph,
    runs_a_graph,
    symbolic_calls_to,
)
from keras_cinit.backend.names import KerasChangedError
from keras_cinit.backend.private import (
    attributes,
    autocast,
    forgetting_new_variables,
    in_stateless_scope,
    in_symbolic_scope,
    own_weights,
    pending_initializer,
    seed_generators,
    sublayers,
    without_rematerialization,
)
from keras_cinit.backend.tensors import Tensor, adopt, allocate, arrays, eager, on_device
from keras_cinit.backend.weights import assign, snapshot

__all__ = [
    "KerasChangedError",
    "Tensor",
    "adopt",
    "allocate",
    "arrays",
    "assign",
    "attributes",
    "autocast",
    "backpropagate",
    "eager",
    "forgetting_new_variables",
    "in_stateless_scope",
    "in_symbolic_scope",
    "is_tracked",
    "keeping_random_state",
    "on_device",
    "origin",
    "output_specs",
    "own_weights",
    "pending_initializer",
    "run_graph",
    "runs_a_graph",
    "seed_generators",
    "show",
    "show_gradient",
    "snapshot",
    "sublayers",
    "symbolic_calls_to",
    "without_gradients",
    "without_rematerialization",
]
