"""Rescaling a model's kernels on data: LSUV (Mishkin and Matas 2016), in one pass."""

from typing import Any

import keras

from keras_cinit.models.changes import Changes, all_or_nothing
from keras_cinit.models.planning.rules import Plan
from keras_cinit.models.running import data, rescaling
from keras_cinit.models.running.inputs import with_batch
from keras_cinit.models.structure.inventory import Inventory
from keras_cinit.models.structure.kernels import Kernel
from keras_cinit.models.structure.tracing import trace

EXAMPLES = 512


def calibrate(model: keras.Layer, x: Any) -> Changes:
    """Rescale each kernel so that, on your data, its layer's output has the power that it needs.

    That power is 1 before the activation, and less where :func:`reinitialize` gives less, as
    at the end of a residual branch. Both parts of a complex kernel get one real factor, so
    phases are kept. The model runs once, as it does in training, with dropout on. Kernels
    whose place in the model cannot be explained are left alone. On an error, no weight changes.

    Args:
        model: A built model or layer.
        x: Inputs: an array, a list or dict of arrays, or a dataset of batches. Up to 512
            examples are used.

    Returns:
        Each kernel's factor, and why the others have none.

    Raises:
        ValueError: If the model is not built, or ``x`` does not fit it, holds NaN or is all zeros.

    >>> dense = keras.layers.Dense(1, kernel_initializer="ones", name="sum")
    >>> calibrate(keras.Sequential([keras.Input((8,)), dense]), np.ones((4, 8))).changed
    {'sum': 'multiplied by 0.125'}
    """
    inventory = Inventory(model)

    def measure(batch: Any) -> dict[Kernel, rescaling.Outcome]:
        plan = Plan(inventory, trace(inventory, batch))
        reasons = {
            k: rescaling.obstacle(k, node) for node in plan.graph.nodes for k in node.kernels
        }
        reasons = {k: plan.obstacle(k) or reasons.get(k) for k in inventory.kernels}
        targets = {k: plan.rules[k].target for k, reason in reasons.items() if not reason}
        outcomes = rescaling.find_factors(inventory, plan.graph, batch, targets)
        return outcomes | {k: r or "did not run" for k, r in reasons.items() if k not in outcomes}

    outcomes = with_batch(inventory, data.sample(inventory, x, EXAMPLES), measure)
    with all_or_nothing() as assign:
        rescaling.apply_factors(outcomes, assign)
    changes = Changes({}, dict(inventory.skipped))
    for kernel, outcome in outcomes.items():
        if isinstance(outcome, str):
            changes.skipped[kernel.name] = outcome
        else:
            changes.changed[kernel.name] = f"multiplied by {outcome:.4g}"
    return changes
