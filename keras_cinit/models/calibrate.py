"""Rescaling a model's kernels on data: LSUV (Mishkin and Matas 2016), in one pass."""

import functools
import math
from collections.abc import Callable
from typing import Any

import keras
import numpy as np

from keras_cinit import backend
from keras_cinit.backend import Tensor
from keras_cinit.models import data, hooks
from keras_cinit.models.changes import Changes, assign_all, progress
from keras_cinit.models.kernels import Kernel, find_kernels

EXAMPLES = 512


def calibrate(model: keras.Layer, x: Any) -> Changes:
    """Rescale kernels so that each layer's output, before its activation, has unit power.

    Both parts of a kernel get one real factor, so phases are kept. The model runs
    once, in inference mode. On an error, no weight changes.

    Args:
        model: Built, and made of stock layers, ours or keras-complex's.
        x: Inputs, as arrays or a dataset, of which up to 512 examples are used.

    >>> dense = keras.layers.Dense(1, kernel_initializer="ones", name="sum")
    >>> calibrate(keras.Sequential([keras.Input((8,)), dense]), np.ones((4, 8))).changed
    {'sum': 'multiplied by 0.125'}
    """
    inventory = find_kernels(model)
    batch = data.sample(model, inventory, x, EXAMPLES)
    skipped = inventory.skipped | {
        kernel.name: reason for kernel in inventory.kernels if (reason := _obstacle(kernel))
    }
    waiting = {kernel for kernel in inventory.kernels if kernel.name not in skipped}
    factors: dict[Kernel, float] = {}
    total = len(waiting)
    update = progress(total)

    def rescale(kernel: Kernel, _: Any, run: Callable[[], Tensor]) -> Tensor:
        if kernel not in waiting:  # a shared layer is set by its first call
            return run()
        waiting.remove(kernel)
        layer = kernel.layers[0]
        outcome, output = _solve(kernel, lambda: hooks.without_activation(layer, run))
        if isinstance(outcome, str):
            skipped[kernel.name] = outcome
        else:
            factors[kernel] = outcome
        update(total - len(waiting))
        activation = hooks.own_activation(kernel)
        return output if activation is None else activation(output)

    watched = [(kernel.hosts[0], functools.partial(rescale, kernel)) for kernel in waiting]
    with (
        data.blaming_shape(model, inventory, batch),
        hooks.hooked(inventory, watched),
        backend.without_gradients(),
    ):
        model(batch, training=False)
    if waiting:
        update(total)
    skipped |= {kernel.name: "did not run" for kernel in inventory.kernels if kernel in waiting}
    with backend.without_gradients():
        assign_all((v, v.value * f) for kernel, f in factors.items() for v in kernel.variables)
    return Changes({k.name: f"multiplied by {f:.4g}" for k, f in factors.items()}, skipped)


def _obstacle(kernel: Kernel) -> str | None:
    if kernel.is_frozen:
        return "frozen"
    if kernel.is_in_recurrence:
        return "recurrent, so its output is not proportional to its kernel"
    if not kernel.is_last:
        return "the layer is scaled by its pointwise kernel"
    if len(kernel.layers) > 1:
        return "a pair of real layers, neither of which gives the complex output"
    return None


def _solve(kernel: Kernel, run: Callable[[], Tensor]) -> tuple[float | str, Tensor]:
    """Return the kernel's factor, or why it has none, and the output that follows.

    Assignments here are the stateless scope's: later calls of the layer see them.
    """
    originals = [variable.value for variable in kernel.variables]

    def run_scaled(factor: float) -> Tensor:
        for variable, original in zip(kernel.variables, originals, strict=True):
            variable.assign(original * factor)
        return run()

    mean_product = functools.partial(hooks.mean_product, kernel)
    product = hooks.on_host(run())
    if not np.isfinite(product).all():
        raise ValueError(
            f"The output of {kernel.name!r} is NaN or infinite, so it cannot be "
            "scaled. `audit(model, x)` shows why, and `reinitialize(model)` redraws kernels."
        )
    # The power is a·factor² + 2b·factor + c, where b and c come from the bias.
    b = c = 0.0
    bias = getattr(kernel.layers[0], "bias", None)
    if bias is not None and keras.ops.convert_to_numpy(bias).any():
        offset = hooks.on_host(run_scaled(0.0))
        product -= offset
        b, c = mean_product(product, offset), mean_product(offset, offset)
    a = mean_product(product, product)
    if a == 0:
        return "its kernel or its input is all zeros", run_scaled(1.0)
    if c >= 1:
        return "its bias alone has unit power or more", run_scaled(1.0)

    factor = (math.sqrt(b * b + a * (1 - c)) - b) / a
    scaled = hooks.on_host(output := run_scaled(factor))
    if not math.isclose(mean_product(scaled, scaled), 1, rel_tol=0.05):
        return "its output is not proportional to its kernel", run_scaled(1.0)
    return factor, output
