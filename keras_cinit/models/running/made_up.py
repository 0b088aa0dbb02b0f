"""Running a model when its user gave no data."""

import functools
import itertools
from collections.abc import Callable
from typing import Any

import keras
import numpy as np
from keras import tree

from keras_cinit.interleaved import is_complex
from keras_cinit.models.running.inputs import built_for, graph_inputs, shapes, with_batch
from keras_cinit.models.structure.inventory import Inventory

# Stand-ins for an unknown size. The first suits most models, the second a short table of
# positions, and the third a model that halves its input many times.
_UNKNOWN_SIZES = (96, 8, 256)


# A stand-in for an unknown size, and the dtype if it is not the one that the model declares.
type Guess = tuple[int, str | None]


def guesses(inventory: Inventory) -> list[Guess]:
    # JAX raises no error beyond the end of a table of positions, so the shortest comes first.
    rows = (kernel.geometry.shape[0] for kernel in inventory.kernels if kernel.is_table)
    sizes = [min(n for n in (_UNKNOWN_SIZES[0], *rows) if n >= min(_UNKNOWN_SIZES))]
    if any(None in shape[1:] for shape in shapes(built_for(inventory))):
        sizes += _UNKNOWN_SIZES
    # Keras remembers no dtype for a subclassed model, which may refuse floats.
    dtypes = [None] if graph_inputs(inventory.model) is not None else [None, "int32"]
    return list(itertools.product(dict.fromkeys(sizes), dtypes))


def with_made_up[Result](
    inventory: Inventory, guesses: list[Guess], count: int, function: Callable[[Any], Result]
) -> Result:
    """Call a function that runs the model on made-up input, and drop the guesses that fail."""
    errors = []
    while guesses:
        make = functools.partial(_make_up, inventory, count, *guesses[0])
        try:
            batch = _varied(tree.map_structure(make, built_for(inventory)))
            return with_batch(inventory, batch, count, function)
        except Exception as error:
            errors.append(error)
            del guesses[0]
    errors[0].add_note(
        "The model was called on made-up input. If it cannot take that, pass an initializer to "
        "`reinitialize`, or give data to `repair` or `calibrate`."
    )
    raise errors[0]


def noise(shape: Any, power: float, seed: int = 0) -> np.ndarray:
    """Random signs. Unlike Gaussian noise, they keep a signal's power when they mask it."""
    signs = np.random.default_rng(seed).integers(0, 2, tuple(shape), np.int8) * 2 - 1
    return signs * np.float32(power**0.5)


def _varied(batch: Any) -> Any:
    """Make the main input Gaussian, and some examples strong: in real data, those run away."""
    main = max(tree.flatten(batch), key=np.size)
    if main.dtype.kind in "fc" and main.min() != main.max():
        main *= abs(np.random.default_rng(1).standard_normal(main.shape, np.float32))
        main.T[...] *= np.linspace(0.25, 1.75, len(main)) ** 0.5
    return batch


def _make_up(
    inventory: Inventory, count: int, unknown_size: int, dtype: str | None, spec: keras.KerasTensor
) -> np.ndarray:
    shape, dtype = (count, *(size or unknown_size for size in spec.shape[1:])), dtype or spec.dtype
    if dtype == "string":
        return np.full(shape, "a", object)
    if is_complex(spec):
        return noise(shape, 1 / 2) + 1j * noise(shape, 1 / 2, seed=1)
    # Keras may hold indices as floats, so with a table in the model any input could be one.
    if "float" not in dtype or any(kernel.is_table for kernel in inventory.kernels):
        return np.ones(shape, dtype if "int" in dtype else "float32")
    return noise(shape, 1 / 2 if inventory.kernels and inventory.kernels[0].is_complex else 1)
