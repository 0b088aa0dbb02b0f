"""A kernel as the tools see it: a checked `KernelSpec`, with its true fans."""

import dataclasses
import functools
import math
from collections.abc import Sequence
from typing import Any, NamedTuple, get_args

import keras
import numpy as np

from keras_cinit import checks
from keras_cinit.checks import Shape
from keras_cinit.fans import Fans, axis_roles, check_axes, true_fans
from keras_cinit.models.structure.power import as_array
from keras_cinit.models.structure.rebuilding import own_initializer
from keras_cinit.specs import KernelSpec, KernelUse, Packing
from keras_cinit.storage import STORAGES


class Geometry(NamedTuple):
    """A kernel as separate blocks, each an ordinary kernel (*window, inputs, outputs).

    The blocks are a convolution's groups, a depthwise kernel's channels, a recurrent
    cell's gates or a Fourier operator's modes. Most kernels are one block.
    """

    shape: Shape
    block: Shape
    blocks: int
    fans: Fans
    # The kernel's axes, ordered as window, inputs, blocks, outputs.
    order: tuple[int, ...]

    def assemble(self, blocks: np.ndarray) -> np.ndarray:
        """Turn (parts, blocks, *block) into (parts, *shape)."""
        ordered = np.moveaxis(blocks, 1, -2).reshape(-1, *(self.shape[a] for a in self.order))
        return ordered.transpose(0, *(np.argsort(self.order) + 1))

    def columns(self, part: np.ndarray) -> np.ndarray:
        """View one part of the kernel as a matrix, with a column for each unit of a block."""
        return part.transpose(self.order).reshape(-1, self.block[-1])


@dataclasses.dataclass(eq=False)
class Kernel:
    name: str
    # One layer, or the two stock ones that `parts()` initialized.
    layers: tuple[keras.Layer, ...]
    spec: KernelSpec
    variables: tuple[keras.Variable, ...]
    geometry: Geometry
    # Whether its product goes straight into the layer's activation.
    is_last: bool
    # Whether the layer's complex features are re, im, re, im.
    is_interleaved: bool
    # Whether a wrapper sets its scale in each step, as spectral normalization does.
    is_normalized: bool = False

    @property
    def is_complex(self) -> bool:
        return self.spec.storage is not None or len(self.variables) == 2

    @property
    def is_frozen(self) -> bool:
        return not all(variable.trainable for variable in self.variables)

    @property
    def is_table(self) -> bool:
        return self.spec.use in ("table", "tied_table")

    @property
    def dtype(self) -> str:
        """The dtype to draw in. Half precision is drawn in float32, and rounded."""
        return "float64" if self.variables[0].dtype == "float64" else "float32"

    @functools.cached_property
    def initializer(self) -> Any:
        """What the kernel was first drawn from, or None if that cannot be found out."""
        if self.spec.initializer is not None:
            return self.spec.initializer
        return own_initializer(self.layers[0], self.variables[0])

    def read(self) -> list[np.ndarray]:
        """Return the real and the imaginary part, or the one part of a real kernel."""
        arrays = [as_array(variable) for variable in self.variables]
        if self.spec.storage is None:
            return arrays
        return [part for part in STORAGES[self.spec.storage].parts(arrays[0]) if part is not None]

    def pack(self, parts: np.ndarray) -> list[tuple[keras.Variable, np.ndarray]]:
        """Undo `read`: return each variable with its value."""
        values = [STORAGES[self.spec.storage].pack(parts)] if self.spec.storage else list(parts)
        return list(zip(self.variables, values, strict=True))


def checked_variables(layer: keras.Layer, spec: KernelSpec) -> tuple[keras.Variable, ...]:
    """Return the variables that a description names, or say what is wrong with them."""
    variables = tuple(spec.weight) if isinstance(spec.weight, Sequence) else (spec.weight,)
    owned = {id(weight) for weight in layer.weights}
    for variable in (*variables, *([] if spec.bias is None else [spec.bias])):
        if id(variable) not in owned:
            received = getattr(variable, "path", type(variable).__name__)
            raise ValueError(f"It must name the layer's own variables. Received: {received}")
        if not keras.backend.is_float_dtype(variable.dtype):
            raise ValueError(f"A kernel's dtype must be a real float. Received: {variable.dtype}")
    shapes = [tuple(variable.shape) for variable in variables]
    is_pair = len(set(map(id, variables))) == len(shapes) == 2 and shapes[0] == shapes[1]
    if len(variables) != 1 and not (is_pair and spec.storage is None):
        raise ValueError(
            "`weight` is one variable, or two different ones of one shape and with no "
            f"`storage`. Received: shapes={shapes}, storage={spec.storage!r}"
        )
    return variables


def geometry_of(spec: KernelSpec, variable_shape: Shape) -> Geometry:
    shape = variable_shape
    if spec.storage is not None:
        check_literal("storage", spec.storage, Packing)
        shape = STORAGES[spec.storage].kernel_shape(shape)
    check_literal("use", spec.use, KernelUse)
    axes = check_axes(spec.input_axes, spec.output_axes)
    if axes[0] is None and len(shape) < 2:
        raise ValueError(
            "A kernel with fewer than two axes needs `input_axes` and `output_axes`. "
            f"Received: kernel shape={shape}"
        )
    separate, window, inputs, outputs = axis_roles(shape, *axes)

    def size(axes: list[int]) -> int:
        return math.prod(shape[axis] for axis in axes)

    if size(outputs) % checks.positive_integer("groups", spec.groups):
        raise ValueError(f"`groups` must divide {size(outputs)} outputs. Received: {spec.groups}")
    block = (*(shape[axis] for axis in window), size(inputs), size(outputs) // spec.groups)
    fan_in, fan_out = true_fans(block, 1, spec.strides, spec.transposed)
    if spec.use in ("table", "tied_table"):
        fan_in = 1  # one row is looked up
    order = (*window, *inputs, *separate, *outputs)
    return Geometry(shape, block, size(separate) * spec.groups, (fan_in, fan_out), order)


def check_literal(name: str, value: Any, alias: Any) -> None:
    if value not in (options := list(get_args(alias.__value__))):
        raise ValueError(f"`{name}` must be one of {options}. Received: {name}={value!r}")
