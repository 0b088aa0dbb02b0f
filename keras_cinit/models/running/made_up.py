"""Running a model when its user gave no data."""

from collections.abc import Callable, Collection, Iterator
from typing import Any

import keras
import numpy as np
from keras import tree

from keras_cinit.interleaved import is_complex
from keras_cinit.models.running.data import has_a_table, sample_size
from keras_cinit.models.running.inputs import Result, built_for, graph_inputs, shapes, with_batch
from keras_cinit.models.structure.inventory import Inventory

# Stand-ins for an unknown size. The first suits most models, the second a short table of
# positions, and the third a model that halves its input many times.
_UNKNOWN_SIZES = (96, 8, 256)


def with_made_up(
    inventory: Inventory, limit: int, function: Callable[[Any], Result], masks: Collection[int] = ()
) -> Result:
    """Call a function that runs the model, on the first made-up batch that the model takes.

    The batch is noise, except that the inputs at the positions in ``masks`` are ones.
    """
    errors = []
    for batch in _guesses(inventory, limit):
        for position in masks:
            tree.flatten(batch)[position].fill(1)
        try:
            return with_batch(inventory, batch, function)
        except Exception as error:
            errors.append(error)
    errors[0].add_note(
        "The model was called on made-up input. If it cannot take that, pass an initializer to "
        "`reinitialize`, or use `calibrate(model, x)`."
    )
    raise errors[0]


def _guesses(inventory: Inventory, limit: int) -> Iterator[Any]:
    is_known = all(None not in shape[1:] for shape in shapes(built_for(inventory)))
    for size in _UNKNOWN_SIZES[:1] if is_known else _UNKNOWN_SIZES:
        yield (batch := _noise(inventory, limit, size))
        # A model that takes the logarithm or the root of its input gives NaN on signed noise.
        if not has_a_table(inventory):
            yield tree.map_structure(_between_zero_and_one, batch)
        # Keras remembers no dtype for a subclassed model, which may refuse floats.
        if graph_inputs(inventory.model) is None:
            yield tree.map_structure(lambda x: np.ones(x.shape, "int32"), batch)


def _between_zero_and_one(noise: np.ndarray) -> np.ndarray:
    return 1 / (1 + np.exp(-noise)) if noise.dtype.kind == "f" else noise


def _noise(inventory: Inventory, limit: int, unknown_size: int) -> Any:
    specs = built_for(inventory)
    rng = np.random.default_rng(0)

    def ones(spec: keras.KerasTensor, count: int = 1) -> np.ndarray:
        shape = (count, *(size or unknown_size for size in spec.shape[1:]))
        if spec.dtype == "string":
            return np.full(shape, "a", object)
        return np.ones(shape, spec.dtype if "int" in spec.dtype or is_complex(spec) else "float32")

    def noise(spec: keras.KerasTensor) -> np.ndarray:
        array = ones(
            spec, min(limit, sample_size(inventory, tree.map_structure(ones, specs), limit))
        )
        # Keras may hold indices as floats, so with a table in the model any input could be one.
        if array.dtype.kind in "iuO" or spec.dtype == "bool" or has_a_table(inventory):
            return array
        parts = array.view(array.real.dtype)
        rng.standard_normal(dtype=parts.dtype, out=parts)
        return array

    return tree.map_structure(noise, specs)
