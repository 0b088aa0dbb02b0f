"""What all ways of redrawing share: the draws themselves, and putting them in place."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from keras_cinit import backend
from keras_cinit.checks import Shape
from keras_cinit.models.changes import Edit
from keras_cinit.models.diagnosis.misuse import misuses
from keras_cinit.models.structure.inventory import Inventory
from keras_cinit.models.structure.kernels import Kernel
from keras_cinit.models.structure.power import as_array, power_of
from keras_cinit.sampling.chunks import fill
from keras_cinit.sampling.laws import LAWS
from keras_cinit.sampling.streams import Key
from keras_cinit.sampling.unitary import haar_matrices

# Returns a kernel's parts, as one array of shape (parts, *kernel).
type Draw = Callable[[Key], np.ndarray]


class Redrawing(Edit):
    """An edit that draws random numbers. Each kernel has its own, whichever others are drawn."""

    def __init__(self, inventory: Inventory, key: Key, layers: Any = None) -> None:
        super().__init__(inventory, layers)
        self.key = key
        self._numbers = {kernel: number for number, kernel in enumerate(inventory.kernels, 1)}

    def redraw(self, kernel: Kernel, draw: Draw, note: str) -> None:
        for variable, value in kernel.pack(draw((*self.key, self._numbers[kernel]))):
            self.assign(variable, value, kernel)
        self.note(kernel, "{}, fans {:g} -> {:g}".format(note, *kernel.geometry.fans))
        self.mend_initializers(kernel)

    def set_bias(self, kernel: Kernel, values: np.ndarray | float, note: str) -> None:
        assert kernel.spec.bias is not None
        self.assign(kernel.spec.bias, np.full(kernel.spec.bias.shape, values, kernel.dtype), kernel)
        self.note(kernel, note)

    def mend_initializers(self, kernel: Kernel) -> None:
        """Correct any misled initializer in its layer, or clones would have the fault again."""
        for fault, attribute, arguments in list(misuses(kernel)):
            if fault.cause == "bias":
                bias = as_array(kernel.spec.bias) * fault.figure**-0.5
                self.set_bias(kernel, bias, "bias rescaled for these fans")
            for layer in kernel.layers:
                self.set(layer, attribute, getattr(layer, attribute).replace(**arguments), kernel)


def independent(law: str, key: Key, shape: Shape, dtype: str, deviation: float) -> np.ndarray:
    """Return an array of independent numbers: "rayleigh" ones are normal."""
    array = backend.allocate(shape, dtype)
    if array.size:
        fill(LAWS[law], key, math.sqrt(2) * deviation, (array, None))
    return array


def normal(kernel: Kernel, gain: float) -> Draw:
    """Independent weights with E|w|² = gain / fan_in."""
    parts = 1 + kernel.is_complex
    deviation = math.sqrt(gain / parts / (kernel.geometry.fans[0] or 1))
    shape = (parts, *kernel.geometry.shape)
    return lambda key: independent("rayleigh", key, shape, kernel.dtype, deviation)


def with_gain(kernel: Kernel, draw: Draw, gain: float) -> Draw:
    """The same draw, scaled to E|w|² = gain / fan_in."""

    def scaled(key: Key) -> np.ndarray:
        parts = draw(key)
        return parts * math.sqrt(gain / (kernel.geometry.fans[0] * len(parts) * power_of(parts)))

    return scaled


def haar(key: Key, kernel: Kernel, count: int, rows: int, columns: int) -> np.ndarray:
    """Return (parts, count, rows, columns): unitary matrices, or orthogonal ones if real."""
    if not kernel.is_complex:
        return haar_matrices(key, (count, rows, columns), np.dtype(kernel.dtype))[None]
    matrices = haar_matrices(key, (count, rows, columns), np.promote_types(kernel.dtype, "F"))
    return np.stack([matrices.real, matrices.imag])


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
