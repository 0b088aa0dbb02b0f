"""Drawing each kernel and bias as the matching `torch.nn` module does when it is made."""

import math
from collections.abc import Callable

import keras
import numpy as np

from keras_cinit.checks import Shape
from keras_cinit.models.planning.rules import standing_obstacle
from keras_cinit.models.reinitialize.drawing import Redrawing, independent, normal
from keras_cinit.models.structure import keras_layers
from keras_cinit.models.structure.inventory import Inventory
from keras_cinit.models.structure.kernels import Kernel
from keras_cinit.sampling.streams import Key


def redraw(redrawing: Redrawing) -> None:
    inventory = redrawing.inventory
    in_attention = _attention_bounds(inventory)
    numbers = {kernel: number for number, kernel in enumerate(inventory.kernels)}
    for kernel in redrawing.kernels:
        cell = inventory.recurrence_beside(kernel)
        if reason := standing_obstacle(kernel) or _unmatched(inventory, kernel, cell):
            redrawing.skip(kernel, reason)
            continue
        if kernel.is_table:
            redrawing.redraw(kernel, normal(kernel, 1), "as nn.Embedding: standard normal")
            continue
        fan_in, fan_out = kernel.geometry.fans
        module, fan = ("nn.Conv" if kernel.spec.strides else "nn.Linear"), fan_in
        if cell:
            module, fan = "nn.RNN, GRU and LSTM", cell.geometry.fans[0]
        elif kernel.spec.transposed:
            module, fan = "nn.ConvTranspose", fan_out  # It reads its fan-in from the wrong axis.
        bound = 1 / math.sqrt(fan or 1)
        if kernel in in_attention:
            module, bound = "nn.MultiheadAttention", in_attention[kernel]
        shape = (1 + kernel.is_complex, *kernel.geometry.shape)
        redrawing.redraw(kernel, _uniform(shape, kernel, bound), f"as {module}: within {bound:.4g}")

        if (bias := kernel.spec.bias) is None or not bias.trainable:
            continue
        if kernel in in_attention:
            redrawing.set_bias(kernel, 0, "bias zero")
            continue
        # PyTorch's cells add two biases, where Keras's keep one, but for a GRU's two rows.
        terms = 2 if cell and len(bias.shape) == 1 else 1
        key = (*redrawing.key, "bias", numbers[kernel])
        values = _uniform((terms, *bias.shape), kernel, bound)(key)
        note = "bias likewise" if terms == 1 else "bias the sum of two such"
        redrawing.set_bias(kernel, values.sum(axis=0), note)


def _unmatched(inventory: Inventory, kernel: Kernel, cell: Kernel | None) -> str | None:
    spec = inventory.specs[kernel.layers[0]]
    if (cell and len(kernel.geometry.block) > 2) or spec is None or spec.role != "linear":
        return "no torch.nn module matches its layer"
    return None


def _uniform(shape: Shape, kernel: Kernel, bound: float) -> Callable[[Key], np.ndarray]:
    return lambda key: independent("uniform_square", key, shape, kernel.dtype, bound / math.sqrt(3))


def _attention_bounds(inventory: Inventory) -> dict[Kernel, float]:
    """Queries, keys and values are Xavier's: as one matrix, if their inputs are equally wide."""
    bounds = {}
    for layer in inventory.names:
        parts: dict[str, keras.Layer] = keras_layers.attention_parts(layer)
        kernels = {name: k for name, part in parts.items() for k in inventory.kernels_of(part)}
        projections = [kernels[name] for name in ("query", "key", "value") if name in kernels]
        is_one_matrix = len({kernel.geometry.fans[0] for kernel in projections}) == 1
        for kernel in projections:
            fan_out = sum(k.geometry.fans[1] for k in (projections if is_one_matrix else [kernel]))
            bounds[kernel] = math.sqrt(6 / (kernel.geometry.fans[0] + fan_out))
        if output := kernels.get("attention_output"):
            bounds[output] = 1 / math.sqrt(output.geometry.fans[0])
    return bounds
