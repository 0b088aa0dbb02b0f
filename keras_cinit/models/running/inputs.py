"""What inputs a model was built for, and giving it a batch that it may be particular about."""

from collections.abc import Callable
from typing import Any

import keras
import numpy as np
from keras import tree

from keras_cinit.models.structure import keras_layers
from keras_cinit.models.structure.inventory import Inventory


def with_batch[Result](
    inventory: Inventory, x: Any, count: int, function: Callable[[Any], Result]
) -> Result:
    """Call a function that runs the model, on up to ``count`` examples of ``x`` as tensors.

    Most models that were built for one batch size take any other too, so that size is only
    the second try. Each backend has its own errors for a wrong shape, which become one here.
    """
    length = shapes(x)[0][0]
    try:
        return function(_as_tensors(x, np.linspace(0, length - 1, min(count, length), dtype=int)))
    except Exception as error:
        built = shapes(built_for(inventory))
        if built and not fits(inventory, x):
            raise ValueError(
                f"The model cannot take data of shape {shapes(x)}: it was built for "
                f"{built}. A dataset must yield batches."
            ) from error
        size = keras_layers.fixed_batch_size(inventory.names) or (built[0][0] if built else None)
        if size is None or size == min(count, length):
            raise
    return function(_as_tensors(x, np.arange(size) % length))


def shapes(x: Any) -> list[Any]:
    return [tuple(array.shape) for array in tree.flatten(x)]


def graph_inputs(model: keras.Layer) -> Any:
    """The inputs of a Functional or Sequential model, or None."""
    if isinstance(model, keras.Sequential) and hasattr(model, "inputs"):
        return model.inputs[0]
    return model.input if isinstance(model, keras.Function) else None


def built_for(inventory: Inventory) -> Any:
    """The model's inputs as symbolic tensors, or an empty tuple if they are not known."""
    if (inputs := graph_inputs(inventory.model)) is not None:
        return inputs
    # Keras remembers no dtype for a subclassed model, but a layer that converts has a complex one.
    dtypes = (layer.compute_dtype for layer in inventory.names)
    dtype = next((dtype for dtype in dtypes if "complex" in dtype), keras.config.floatx())
    shape = (inventory.model.get_build_config() or {}).get("input_shape")
    if several := list(inventory.argument_shapes().values()):
        shape = several if len(several) > 1 else several[0]
    return _specs(shape, dtype) if shape else ()


def _specs(shapes: Any, dtype: str) -> Any:
    """Turn nested shapes into tensors, in plain containers: JAX refuses Keras's tracked ones."""
    if isinstance(shapes, dict):
        return {name: _specs(shape, dtype) for name, shape in shapes.items()}
    if all(size is None or isinstance(size, int) for size in shapes):
        return keras.KerasTensor(shapes, dtype)
    return [_specs(shape, dtype) for shape in shapes if shape is not None]


def fits(inventory: Inventory, batch: Any) -> bool:
    given, built = shapes(batch), shapes(built_for(inventory))
    return len(given) == len(built) and all(
        len(a) == len(b) and all(n in (m, None) for m, n in zip(a[1:], b[1:], strict=True))
        for a, b in zip(given, built, strict=True)
    )


def _as_tensors(batch: Any, rows: np.ndarray) -> Any:
    # Text stays an array, since only a preprocessing layer can read it. Keras then wants all so.
    has_text = any(array.dtype.kind in "OSU" for array in tree.flatten(batch))

    def convert(array: np.ndarray) -> Any:
        dtype = {"f": keras.config.floatx(), "U": object, "S": object}.get(array.dtype.kind)
        return np.asarray(array, dtype) if has_text else keras.ops.convert_to_tensor(array, dtype)

    return tree.map_structure(lambda array: convert(array[rows]), batch)
