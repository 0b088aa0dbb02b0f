"""From the data that users have to one bounded batch of arrays."""

import math
from collections.abc import Iterable
from typing import Any

import keras
import numpy as np
from keras import tree

from keras_cinit.backend.data import as_numpy
from keras_cinit.interleaved import interleave, is_complex
from keras_cinit.models.running.inputs import built_for, fits, graph_inputs, shapes
from keras_cinit.models.structure.inventory import Inventory

# Larger examples make for a smaller sample, down to a few.
_VALUES_PER_EXAMPLE = 1024
_FEWEST_EXAMPLES = 4
# Larger arrays are checked for NaN in the sample alone.
_CHECKED_WHOLE = 2**24


def sample(inventory: Inventory, x: Any, limit: int) -> Any:
    """Return at most ``limit`` examples of ``x``."""
    if isinstance(x, list | tuple) and not any(map(_is_array, tree.flatten(x))):
        x = np.asarray(x)
    if isinstance(x, list | tuple) and len(x) == 1 and _is_array(built_for(inventory)):
        (x,) = x
    if not all(map(_is_array, tree.flatten(x))):
        x = _leading_batches(x, limit)
    x = tree.map_structure(_indexable, x)
    lengths = {a.shape[0] if len(a.shape) else 0 for a in tree.flatten(x)}
    if len(lengths) != 1 or 0 in lengths:
        raise ValueError(
            "`x` must hold at least one example, and equally many in each array. "
            f"Received: shapes={shapes(x)}"
        )
    (length,) = lengths
    count = min(length, _sample_size(x, limit))
    # At random, because data is often sorted by class.
    rows = np.sort(np.random.default_rng(0).choice(length, count, replace=False))
    batch = tree.map_structure(lambda array: _checked_rows(array, rows), x)
    if not any(array.dtype.kind in "OSU" or array.any() for array in tree.flatten(batch)):
        raise ValueError("`x` is all zeros, which carries no signal. Pass real data.")
    return _matching_dtype(inventory, batch)


def _is_array(value: Any) -> bool:
    return hasattr(value, "shape") and not isinstance(value, np.generic)


def _indexable(array: Any) -> Any:
    if keras.ops.is_tensor(array):
        return as_numpy(array)
    return array.to_numpy() if hasattr(array, "to_numpy") else array  # pandas


def _leading_batches(dataset: Any, limit: int) -> Any:
    problem = TypeError(
        "`x` must be an array, a list or dict of arrays, or a dataset of batches. "
        f"Received: {type(dataset).__name__}"
    )
    if not isinstance(dataset, Iterable):
        raise problem
    batches: list[Any] = []
    examples = 0
    for batch in dataset:
        if isinstance(batch, list | tuple):  # (inputs, targets, weights), as in `fit`
            batch = batch[0]
        if not all(_is_array(array) and len(array.shape) for array in tree.flatten(batch)):
            raise problem
        batch = tree.map_structure(_indexable, batch)
        if batches and [s[1:] for s in shapes(batch)] != [s[1:] for s in shapes(batches[0])]:
            break  # padded to another length
        batches.append(batch)
        examples += shapes(batch)[0][0] or 1
        if examples >= _sample_size(batch, limit):
            break
    if not batches:
        raise ValueError("`x` is a dataset with no batches in it.")
    return tree.map_structure(lambda *arrays: np.concatenate(arrays), *batches)


def _sample_size(x: Any, limit: int) -> int:
    values = sum(math.prod(shape[1:]) for shape in shapes(x))
    return max(limit * _VALUES_PER_EXAMPLE // max(values, _VALUES_PER_EXAMPLE), _FEWEST_EXAMPLES)


def _checked_rows(array: Any, rows: np.ndarray) -> np.ndarray:
    taken = np.asarray(array[rows])
    checked = array if math.prod(array.shape) <= _CHECKED_WHOLE else taken
    if taken.dtype.kind in "fcV" and not np.isfinite(checked).all():  # V is bfloat16
        raise ValueError("`x` holds NaN or infinite values. Remove or replace them.")
    return taken


def _matching_dtype(inventory: Inventory, batch: Any) -> Any:
    """Pack complex data for a real model, where Keras would drop its imaginary part."""
    given = any(map(is_complex, tree.flatten(batch)))
    taken = any(map(is_complex, tree.flatten(built_for(inventory))))
    knows_its_dtype = graph_inputs(inventory.model) is not None
    if taken and not given and knows_its_dtype:
        raise ValueError("The model takes complex input, but `x` is real.")
    if taken or not given or (not knows_its_dtype and fits(inventory, batch)):
        return batch
    first = next((k for k in inventory.kernels if k.is_complex and len(k.layers) == 1), None)
    if first is None:
        raise ValueError(
            "`x` is complex, but the model has no complex input or layer. Pass the real "
            "data that it trains on, such as `interleave(z)`."
        )
    axis = getattr(inventory.specs[first.layers[0]], "axis", -1)

    def pack(z: np.ndarray) -> np.ndarray:
        if not is_complex(z):
            return z
        return (
            interleave(z, axis) if first.is_interleaved else np.concatenate([z.real, z.imag], axis)
        )

    return tree.map_structure(pack, batch)
