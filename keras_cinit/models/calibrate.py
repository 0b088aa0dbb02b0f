"""Rescaling a model's kernels on data: LSUV (Mishkin and Matas 2016), in one pass."""

from typing import Any

import keras

from keras_cinit.models.changes import Changes, Edit
from keras_cinit.models.checking import Check
from keras_cinit.models.planning.rules import standing_obstacle
from keras_cinit.models.running import rescaling
from keras_cinit.models.running.probe import Probe
from keras_cinit.models.structure.inventory import Inventory

EXAMPLES = 512


def calibrate(model: keras.Layer, x: Any, *, layers: Any = None) -> Changes:
    """Rescale each kernel so that, on your data, its layer's output has the power that it needs.

    For a hidden layer, that power is 1 before the activation. An output layer, or the end of a
    residual branch, gives no more than it gave before. Tables and other kernels with a shape
    of their own are rescaled only if they are at fault. Both parts of a complex kernel get one
    real factor, so phases are kept. Trained layers are rescaled too: to mend only what is
    broken, use :func:`repair`. On an error, no weight changes.

    Args:
        model: A built model or layer.
        x: Inputs: an array, a list or dict of arrays, or a dataset of batches. Up to 512
            examples are used, in training mode.
        layers: The layers that may change, or their names. A container stands for all in it.

    Returns:
        Each kernel's factor, and why the others have none.

    Raises:
        ValueError: If the model is not built, or ``x`` does not fit it, holds NaN or is all zeros.

    >>> dense = keras.layers.Dense(1, kernel_initializer="ones", name="sum")
    >>> calibrate(keras.Sequential([keras.Input((8,)), dense]), np.ones((4, 8))).changed
    {'sum': 'multiplied by 0.125'}
    """
    if x is None:
        raise TypeError("`calibrate` needs data. Without any, use `reinitialize(model)`.")
    with Edit(inventory := Inventory(model), layers) as edit:
        check = Check.before_a_change(Probe(inventory, x, EXAMPLES))
        for kernel in edit.kernels:
            reason = standing_obstacle(kernel) or check.plan.unknown(kernel) or check.keeps(kernel)
            if reason := reason or rescaling.obstacle(kernel, check.plan.nodes[kernel]):
                edit.skip(kernel, reason)
        kernels = [kernel for kernel in edit.kernels if kernel.name not in edit.changes.skipped]
        check.rescale(edit, kernels, exactly=True)
        for kernel in kernels:
            if edit.changes.skipped.get(kernel.name) == rescaling.NOT_FINITE:
                raise ValueError(
                    f"The output of {kernel.name!r} is NaN or infinite, so it cannot be "
                    "scaled. `audit(model, x)` shows why, and `repair(model, x)` redraws kernels."
                )
        check.undo_if_no_better(edit)
    return edit.changes
