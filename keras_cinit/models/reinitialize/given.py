"""Redrawing every kernel from one initializer, with each kernel's true fans and storage."""

import copy
import functools
import math
from collections.abc import Callable
from typing import Any

import keras
import numpy as np
from keras import initializers

from keras_cinit import activations
from keras_cinit.checks import Shape
from keras_cinit.fans import compute_fans, power_correction
from keras_cinit.initializers.base import ComplexInitializer
from keras_cinit.initializers.fan_scaled import FanScaledInitializer
from keras_cinit.initializers.seeds import reseeded
from keras_cinit.initializers.unitary import ComplexDeltaUnitary, ComplexUnitary
from keras_cinit.layers import initialization
from keras_cinit.models.planning.rules import UNITARY, standing_obstacle
from keras_cinit.models.reinitialize.drawing import Redrawing, orthogonal_recurrence
from keras_cinit.models.structure.kernels import Kernel
from keras_cinit.sampling.streams import Key, integer_seed

_COMPLEX_UNITARY = (ComplexUnitary, ComplexDeltaUnitary)
# Only these keep a state's norm from step to step, so only they replace a recurrent kernel.
_NORM_KEEPING = (initializers.Identity, *UNITARY)


def redrawer(initializer: Any) -> Callable[[Redrawing], None]:
    def redraw(redrawing: Redrawing) -> None:
        for kernel in redrawing.kernels:
            if reason := standing_obstacle(kernel) or _misfit(kernel, initializer):
                redrawing.skip(kernel, reason)
            elif kernel.spec.use == "recurrence" and not isinstance(initializer, _NORM_KEEPING):
                redrawing.redraw(kernel, orthogonal_recurrence(kernel), "orthogonal")
            else:
                from_it = functools.partial(draw, kernel, initializer)
                redrawing.redraw(kernel, from_it, activations.name_of(initializer))

    return redraw


def _misfit(kernel: Kernel, initializer: Any) -> str | None:
    if isinstance(initializer, _COMPLEX_UNITARY) and not kernel.is_complex:
        return "a real kernel cannot be complex unitary"
    if isinstance(initializer, ComplexDeltaUnitary) and len(kernel.geometry.block) < 3:
        return "not a convolution, so it cannot be delta-unitary"
    return None


def draw(kernel: Kernel, initializer: Any, key: Key) -> np.ndarray:
    """Return the kernel's parts. The initializer sees only ordinary kernels."""
    geometry = kernel.geometry
    shape, draws = geometry.block, geometry.blocks
    scales_variance = isinstance(initializer, initializers.VarianceScaling)
    if scales_variance and not isinstance(initializer, UNITARY):
        shape, draws = (draws, *shape), 1  # independent weights: all blocks at once
    drawn = [_draw_once((*key, n), shape, kernel, initializer) for n in range(draws)]
    blocks = drawn[0] if draws == 1 else np.stack(drawn, axis=1)
    if scales_variance:
        factor = power_correction(initializer, compute_fans(shape), geometry.fans)
        blocks = blocks if factor == 1 else blocks * math.sqrt(factor)
    if not np.isfinite(blocks).all():
        raise ValueError(f"The initializer gave NaN or infinite values for {kernel.name!r}.")
    return geometry.assemble(blocks.reshape(-1, geometry.blocks, *geometry.block))


def _draw_once(key: Key, shape: Shape, kernel: Kernel, initializer: Any) -> np.ndarray:
    no_axes = {"input_axes": None, "output_axes": None}
    if isinstance(initializer, ComplexInitializer):
        changes = no_axes if isinstance(initializer, FanScaledInitializer) else {}
        initializer = initializer.replace(seed=integer_seed(key), storage="real", **changes)
    else:
        initializer = reseeded(initializer, key)
        if isinstance(initializer, initializers.VarianceScaling):
            initializer = copy.copy(initializer)
            vars(initializer).update(no_axes)
    if kernel.is_complex:  # It means what it would in one of our layers.
        initializer, shape = initialization.for_kernel(initializer, shape, 1, None), (2, *shape)
    values = keras.ops.convert_to_numpy(initializer(shape, dtype=kernel.dtype))
    return values if kernel.is_complex else values[None]
