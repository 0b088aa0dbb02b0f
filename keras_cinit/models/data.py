"""From the data that users have to one bounded batch that the model takes."""

import math
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from typing import Any

import keras
import numpy as np
from keras import tree

from keras_cinit.interleaved import interleave
from keras_cinit.layers.base import is_complex
from keras_cinit.layers.pointwise import ToInterleaved
from keras_cinit.models.kernels import Inventory

# Larger examples make for a smaller sample, down to a few.
_VALUES_PER_EXAMPLE = 1024
_FEWEST_EXAMPLES = 4
# What an index counts as, since an embedding makes a vector of it.
_VALUES_PER_INDEX = 128
# Larger arrays are checked for NaN in the sample alone.
_CHECKED_WHOLE = 2**24
# A stand-in for an unknown size: long enough, and even enough, for most models.
_UNKNOWN_SIZE = 96


def sample(model: keras.Layer, inventory: Inventory, x: Any, limit: int) -> Any:
    """Return at most ``limit`` examples of ``x``, as tensors."""
    if isinstance(x, list | tuple) and not any(map(_is_array, tree.flatten(x))):
        x = np.asarray(x)
    if isinstance(x, list | tuple) and len(x) == 1 and _is_array(_built_for(model, inventory)):
        (x,) = x
    if not all(map(_is_array, tree.flatten(x))):
        x = _leading_batches(inventory, x, limit)
    x = tree.map_structure(_indexable, x)
    lengths = {a.shape[0] if len(a.shape) else 0 for a in tree.flatten(x)}
    if len(lengths) != 1 or 0 in lengths:
        raise ValueError(
            "`x` must hold at least one example, and equally many in each array. "
            f"Received: shapes={_shapes(x)}"
        )
    (length,) = lengths
    count = min(length, _sample_size(inventory, x, limit))
    # At random, because data is often sorted by class.
    rows = np.sort(np.random.default_rng(0).choice(length, count, replace=False))
    batch = tree.map_structure(lambda array: _checked_rows(array, rows), x)
    if not any(array.any() for array in tree.flatten(batch)):
        raise ValueError("`x` is all zeros, which carries no signal. Pass real data.")
    return tree.map_structure(_as_tensor, _matching_dtype(model, inventory, batch))


def placeholder(model: keras.Layer, inventory: Inventory) -> Any:
    """Return one example of zeros that the model takes."""
    batch = _stateful_batch(inventory) or 1

    def zeros(spec: keras.KerasTensor) -> Any:
        shape = (batch, *(size or _UNKNOWN_SIZE for size in spec.shape[1:]))
        return keras.ops.zeros(shape, spec.dtype)

    return tree.map_structure(zeros, _built_for(model, inventory))


@contextmanager
def blaming_shape(model: keras.Layer, inventory: Inventory, batch: Any) -> Iterator[None]:
    """Each backend has its own errors for a wrong shape. Make them one."""
    try:
        yield
    except Exception as error:
        if _fits(model, inventory, batch):
            raise
        raise ValueError(
            f"The model cannot take data of shape {_shapes(batch)}: it was built for "
            f"{_shapes(_built_for(model, inventory))}. A dataset must yield batches."
        ) from error


def _is_array(value: Any) -> bool:
    return hasattr(value, "shape") and not isinstance(value, np.generic)


def _indexable(array: Any) -> Any:
    if keras.ops.is_tensor(array):
        return keras.ops.convert_to_numpy(array)
    return array.to_numpy() if hasattr(array, "to_numpy") else array  # pandas


def _shapes(x: Any) -> list[Any]:
    return [tuple(array.shape) for array in tree.flatten(x)]


def _leading_batches(inventory: Inventory, dataset: Any, limit: int) -> Any:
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
        shapes = _shapes(batch)
        if batches and [s[1:] for s in shapes] != [s[1:] for s in _shapes(batches[0])]:
            break  # padded to another length
        batches.append(batch)
        examples += shapes[0][0] or 1
        if examples >= _sample_size(inventory, batch, limit):
            break
    if not batches:
        raise ValueError("`x` is a dataset with no batches in it.")
    return tree.map_structure(lambda *arrays: np.concatenate(arrays), *batches)


def _stateful_batch(inventory: Inventory) -> int | None:
    stateful = (x for x in inventory.layers if isinstance(x, keras.layers.RNN) and x.stateful)
    return next((tree.flatten(x.states)[0].shape[0] for x in stateful), None)


def _sample_size(inventory: Inventory, x: Any, limit: int) -> int:
    embeds = any(isinstance(layer, keras.layers.Embedding) for layer in inventory.layers)
    values = sum(
        math.prod(a.shape[1:]) * (_VALUES_PER_INDEX if embeds and a.dtype.kind in "iu" else 1)
        for a in tree.flatten(x)
    )
    fitting = limit * _VALUES_PER_EXAMPLE // max(values, _VALUES_PER_EXAMPLE)
    return _stateful_batch(inventory) or max(fitting, _FEWEST_EXAMPLES)


def _checked_rows(array: Any, rows: np.ndarray) -> np.ndarray:
    taken = np.asarray(array[rows])
    checked = array if math.prod(array.shape) <= _CHECKED_WHOLE else taken
    if taken.dtype.kind in "fcV" and not np.isfinite(checked).all():  # V is bfloat16
        raise ValueError("`x` holds NaN or infinite values. Remove or replace them.")
    return taken


def _as_tensor(array: np.ndarray) -> Any:
    floatx = keras.config.floatx()
    return keras.ops.convert_to_tensor(array, floatx if array.dtype.kind == "f" else None)


def _graph_inputs(model: keras.Layer) -> Any:
    """The inputs of a Functional or Sequential model, or None."""
    if isinstance(model, keras.Sequential) and hasattr(model, "inputs"):
        return model.inputs[0]
    return model.input if isinstance(model, keras.Function) else None


def _built_for(model: keras.Layer, inventory: Inventory) -> Any:
    if (inputs := _graph_inputs(model)) is not None:
        return inputs
    # Keras remembers no dtype for a subclassed model.
    converts = any(isinstance(layer, ToInterleaved) for layer in inventory.layers)
    dtype = "complex64" if converts else keras.config.floatx()
    shapes = (model.get_build_config() or {}).get("input_shape") or ()
    return tree.map_shape_structure(lambda shape: keras.KerasTensor(shape, dtype), shapes)


def _fits(model: keras.Layer, inventory: Inventory, batch: Any) -> bool:
    given, built = _shapes(batch), _shapes(_built_for(model, inventory))
    return len(given) == len(built) and all(
        len(a) == len(b) and all(n in (m, None) for m, n in zip(a[1:], b[1:], strict=True))
        for a, b in zip(given, built, strict=True)
    )


def _matching_dtype(model: keras.Layer, inventory: Inventory, batch: Any) -> Any:
    """Pack complex data for a real model, where Keras would drop its imaginary part."""
    given = any(map(is_complex, tree.flatten(batch)))
    taken = any(map(is_complex, tree.flatten(_built_for(model, inventory))))
    if taken and not given and _graph_inputs(model) is not None:
        raise ValueError("The model takes complex input, but `x` is real.")
    takes_it_itself = _graph_inputs(model) is None and _fits(model, inventory, batch)
    if taken or not given or takes_it_itself:
        return batch
    first = next((k for k in inventory.kernels if k.is_complex and len(k.layers) == 1), None)
    if first is None:
        raise ValueError(
            "`x` is complex, but the model has no complex input or layer. Pass the real "
            "data that it trains on, such as `interleave(z)`."
        )
    axis = 1 if getattr(first.layers[0], "data_format", "") == "channels_first" else -1

    def pack(z: np.ndarray) -> np.ndarray:
        if not is_complex(z):
            return z
        if first.storage == "stacked":
            return interleave(z, axis)
        return np.concatenate([z.real, z.imag], axis)  # as keras-complex does

    return tree.map_structure(pack, batch)
