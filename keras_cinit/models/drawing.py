"""Drawing one kernel of a model from any initializer, with its true fans."""

import copy
import math
from typing import Any

import keras
import numpy as np

from keras_cinit.fans import MODES, compute_fans
from keras_cinit.initializers.base import ComplexInitializer
from keras_cinit.initializers.seeds import reseeded
from keras_cinit.initializers.unitary import ComplexDeltaUnitary, ComplexUnitary
from keras_cinit.models.kernels import Kernel
from keras_cinit.sampling.streams import Key, integer_seed
from keras_cinit.sampling.unitary import haar_matrix

UNITARY = (ComplexUnitary, ComplexDeltaUnitary)


def draw(key: Key, kernel: Kernel, dtype: str, initializer: Any) -> np.ndarray:
    """Return the kernel's parts. The initializer sees only ordinary kernels."""
    geometry = kernel.geometry
    shape, draws = geometry.block, geometry.blocks
    scales_variance = isinstance(initializer, keras.initializers.VarianceScaling)
    if scales_variance and not isinstance(initializer, UNITARY):
        shape, draws = (draws, *shape), 1  # independent weights: all blocks at once
    drawn = [
        _draw_once((*key, n), shape, dtype, initializer, kernel.is_complex) for n in range(draws)
    ]
    blocks = drawn[0] if draws == 1 else np.stack(drawn, axis=1)
    if scales_variance and (mode := MODES.get(getattr(initializer, "mode", ""))):
        blocks *= math.sqrt(mode(*compute_fans(shape)) / mode(*geometry.fans))
    return geometry.assemble(blocks.reshape(-1, geometry.blocks, *geometry.block))


def _draw_once(key: Key, shape: Any, dtype: str, initializer: Any, is_complex: bool) -> np.ndarray:
    if isinstance(initializer, ComplexInitializer):
        ours = initializer.replace(
            seed=integer_seed(key), storage="real", input_axes=None, output_axes=None
        )
        drawn = ours.stacked(shape, dtype) if is_complex else ours(shape, dtype)
        return keras.ops.convert_to_numpy(drawn).reshape(-1, *shape)
    if isinstance(initializer, keras.initializers.VarianceScaling):
        initializer = copy.copy(initializer)
        initializer.input_axes = initializer.output_axes = None
    parts = (
        reseeded(initializer, (*key, part))(shape, dtype=dtype) for part in range(1 + is_complex)
    )
    return np.stack([keras.ops.convert_to_numpy(part) for part in parts])


def draw_orthogonal(key: Key, kernel: Kernel, dtype: str) -> np.ndarray:
    *rows, columns = kernel.geometry.shape
    matrix = haar_matrix(key, math.prod(rows), columns, np.dtype(dtype))
    return matrix.reshape(1, *rows, columns)
