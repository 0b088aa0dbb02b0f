"""Biases are their user's choice, unless no kernel could work beside them."""

import keras
import numpy as np

from keras_cinit.models.planning.flaws import EXPLODING
from keras_cinit.models.planning.rules import Plan
from keras_cinit.models.running import hooks
from keras_cinit.models.structure.kernels import Kernel

# A smaller bias leaves some of any activation's slope within reach.
_SURELY_ALIVE = 2.0


def bias_fault(plan: Plan, kernel: Kernel) -> str | None:
    """Return what is wrong with the bias beside this kernel, as in "it ..."."""
    if kernel.spec.bias is None or not kernel.spec.bias.trainable:
        return None
    bias = keras.ops.convert_to_numpy(kernel.spec.bias).astype(float).reshape(-1)
    if not np.isfinite(bias).all():
        return "held NaN or infinite values"
    # An output's bias may be the mean of the targets, or the odds of a rare class.
    if not bias.any() or kernel in plan.outputs:
        return None
    if np.mean(bias**2) > EXPLODING / 10:
        return "drowned the signal"
    mildest = bias[np.argmin(abs(bias))]
    response = plan.rules[kernel].response if kernel in plan.rules else None
    if response is None or abs(mildest) < _SURELY_ALIVE:
        return None
    with hooks.harmless(plan.inventory):
        return f"shut {response.curve.name}" if response.is_dead_beyond(mildest) else None
