"""What all ways of redrawing share: the draws themselves, and the record of what changed."""

import math
from collections.abc import Callable
from typing import Any

import keras
import numpy as np

from keras_cinit import backend
from keras_cinit.checks import Shape
from keras_cinit.models.changes import Assign, Changes, progress
from keras_cinit.models.planning.misuse import Misuse, misuses
from keras_cinit.models.structure.inventory import Inventory
from keras_cinit.models.structure.kernels import Kernel
from keras_cinit.sampling.chunks import fill
from keras_cinit.sampling.laws import LAWS
from keras_cinit.sampling.streams import Key
from keras_cinit.sampling.unitary import haar_matrices

# Returns a kernel's parts, as one array of shape (parts, *kernel).
Draw = Callable[[Key], np.ndarray]


class Redrawing:
    """One call of `reinitialize`."""

    def __init__(self, inventory: Inventory, key: Key, assign: Assign) -> None:
        self.inventory, self.key, self.assign = inventory, key, assign
        self.changes = Changes({}, dict(inventory.skipped))
        self._numbers = {kernel: number for number, kernel in enumerate(inventory.kernels, 1)}
        self._update = progress(len(inventory.kernels))
        self._misuses: list[tuple[Kernel, Misuse]] = []

    def skip(self, kernel: Kernel, reason: str) -> None:
        self.changes.skipped[kernel.name] = reason
        self._update(self._numbers[kernel])

    def redraw(self, kernel: Kernel, draw: Draw, note: str) -> None:
        for variable, value in kernel.pack(draw((*self.key, self._numbers[kernel]))):
            self.assign(variable, value)
        fan_in, fan_out = kernel.geometry.fans
        self.changes.changed[kernel.name] = f"{note}, fans {fan_in:g} -> {fan_out:g}"
        for misuse in misuses(kernel):
            self._misuses.append((kernel, misuse))
            if misuse.bias_factor != 1:
                bias = keras.ops.convert_to_numpy(kernel.spec.bias) * misuse.bias_factor
                self.set_bias(kernel, bias, "bias rescaled for these fans")
        self._update(self._numbers[kernel])

    def set_bias(self, kernel: Kernel, values: np.ndarray | float, note: str) -> None:
        assert kernel.spec.bias is not None
        self.assign(kernel.spec.bias, np.full(kernel.spec.bias.shape, values, kernel.dtype))
        self.changes.changed[kernel.name] += f"; {note}"

    def mend_initializers(self) -> None:
        """Correct any misled initializer in its layer, or clones would have the fault again."""
        for kernel, misuse in self._misuses:
            for layer in kernel.layers:
                mended = getattr(layer, misuse.attribute).replace(**misuse.arguments)
                setattr(layer, misuse.attribute, mended)


def independent(law: str, key: Key, shape: Shape, dtype: str, deviation: float) -> np.ndarray:
    """Return an array of independent numbers: "rayleigh" ones are normal."""
    array = backend.allocate(shape, dtype)
    if array.size:
        fill(LAWS[law], key, math.sqrt(2) * deviation, (array, None))
    return array


def normal(kernel: Kernel, power: float) -> Draw:
    """Independent weights with E|w|² = power / fan_in."""
    parts = 1 + kernel.is_complex
    deviation = math.sqrt(power / parts / (kernel.geometry.fans[0] or 1))
    shape = (parts, *kernel.geometry.shape)
    return lambda key: independent("rayleigh", key, shape, kernel.dtype, deviation)


def haar(key: Key, kernel: Kernel, count: int, rows: int, columns: int) -> np.ndarray:
    """Return (parts, count, rows, columns): unitary matrices, or orthogonal ones if real."""
    if not kernel.is_complex:
        return haar_matrices(key, (count, rows, columns), np.dtype(kernel.dtype))[None]
    matrices = haar_matrices(key, (count, rows, columns), np.promote_types(kernel.dtype, "F"))
    return np.stack([matrices.real, matrices.imag])


def isometries(key: Key, kernel: Kernel, block: Shape, power: float, centred: bool) -> np.ndarray:
    """Return (parts, blocks, *block) of Haar matrices that multiply a signal's power by ``power``.

    A ``centred`` one lies in the window's centre tap, and any other fills the whole window.
    """
    *window, inputs, outputs = block
    rows = inputs if centred else math.prod(window) * inputs
    matrices = haar(key, kernel, kernel.geometry.blocks, rows, outputs)
    # A transposed convolution's output meets only a share of the window.
    share = kernel.geometry.fans[0] / math.prod(kernel.geometry.block[:-1])
    matrices *= math.sqrt(power * max(rows, outputs) / (rows * share))
    if not centred:
        return matrices.reshape(*matrices.shape[:2], *block)
    blocks = np.zeros((*matrices.shape[:2], *block), matrices.dtype)
    centre: Any = tuple((size - 1) // 2 for size in window)
    blocks[:, :, *centre] = matrices
    return blocks


def orthogonal_recurrence(kernel: Kernel) -> Draw:
    """One matrix for all of a cell's gates, as Keras draws it."""
    geometry = kernel.geometry
    rows, columns = math.prod(geometry.block[:-1]), geometry.block[-1]
    gates = kernel.spec.groups

    def draw(key: Key) -> np.ndarray:
        matrices = haar(key, kernel, geometry.blocks // gates, rows, gates * columns)
        blocks = matrices.reshape(*matrices.shape[:3], gates, columns).swapaxes(2, 3)
        return geometry.assemble(blocks.reshape(-1, geometry.blocks, *geometry.block))

    return draw
