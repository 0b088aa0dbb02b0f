"""What all operations share: input checks, one float dtype, and a node that can be saved."""

import dataclasses
from collections.abc import Callable, Sequence
from typing import Any

import keras
import numpy as np
from keras import ops

from keras_cinit import axes, guard
from keras_cinit.backend import Tensor
from keras_cinit.backend.private import get_keras_mask, set_keras_mask
from keras_cinit.interleaved import ComplexDataError, checked_axis, complex_features, is_complex
from keras_cinit.ops import masks
from keras_cinit.specs import LayerSpec, Role

type Function = Callable[..., Tensor]


@dataclasses.dataclass(frozen=True)
class _Definition:
    compute: Function
    role: Role
    takes_real: bool
    route: masks.Route | None
    has_an_axis: bool
    only_moves: bool


_DEFINITIONS: dict[str, _Definition] = {}


def defines(
    name: str,
    role: Role = "passthrough",
    takes_real: bool = False,
    keeps_mask: bool | masks.Route = True,
    has_an_axis: bool = True,
    only_moves: bool = False,
) -> Callable[[Function], Function]:
    """Register the computation behind ``apply(name, ...)``. Saved models hold the name.

    Args:
        name: The public function's name.
        role: What the model tools take it for. A "passthrough" only moves or sums values.
        takes_real: Whether its operands are real, and not interleaved.
        keeps_mask: Whether each position of the result stands for that of the operands, or else
            a function that tells where their positions go.
        has_an_axis: Whether the public function takes ``axis``.
        only_moves: Whether it only reorders the positions of one operand, and so of its mask.
    """

    def register(compute: Function) -> Function:
        route = keeps_mask if callable(keeps_mask) else masks.in_place if keeps_mask else None
        _DEFINITIONS[name] = _Definition(compute, role, takes_real, route, has_an_axis, only_moves)
        return compute

    return register


@keras.saving.register_keras_serializable("keras_cinit")
class ComplexOperation(keras.Operation):
    """One of the package's operations, as a node of a Functional model that can be saved."""

    is_for_complex_data = True

    def __init__(self, function: str, options: dict[str, Any], name: str | None = None) -> None:
        function = function.removeprefix("ops.")
        super().__init__(name=name or f"complex_{function}_{keras.backend.get_uid(function)}")
        self.function, self.options = function, options
        self.chosen_axis = options["axis"]
        guard.install()

    def call(self, *tensors: Tensor) -> Tensor:
        return _compute(self.function, tensors, self.options)

    def layer_spec(self) -> LayerSpec:
        """Describe this node to ``audit``, ``reinitialize`` and ``calibrate``."""
        return LayerSpec(_DEFINITIONS[self.function].role, axis=self.options["axis"])

    def get_config(self) -> dict[str, Any]:
        # From an .h5 file, Keras would read a bare "multiply" as its own function of that name.
        return {"name": self.name, "function": f"ops.{self.function}", "options": self.options}


def apply(function: str, tensors: Sequence[Any], **options: Any) -> Tensor:
    """Check the operands, then compute at once or add a node to the model's graph."""
    guard.install()
    user, definition = f"`ops.{function}`", _DEFINITIONS[function]
    is_assumed = options["axis"] is axes.LAST
    axis = options["axis"] = checked_axis(options["axis"])
    tensors = list(map(as_array, tensors))
    for x in tensors:
        if is_complex(x):
            raise ComplexDataError.about(user, "numbers", x)
        if is_assumed:
            advice = axes.GIVE_AN_AXIS if definition.has_an_axis else axes.MOVE_THE_AXIS
            axes.check(user, x, advice, by_setting=definition.has_an_axis)
        if not definition.takes_real:
            complex_features(x.shape, axis, user)
    if not any(isinstance(x, keras.KerasTensor) for x in tensors):
        return _compute(function, tensors, options)
    return _with_mask(ComplexOperation(function, options)(*tensors), function, tensors, options)


def _compute(function: str, tensors: Sequence[Any], options: dict[str, Any]) -> Tensor:
    y = _DEFINITIONS[function].compute(*_as_floats(tensors), **options)
    if len(y.shape) > 2 and options["axis"] not in (-1, len(y.shape) - 1):
        axes.remember(y, f"ops.{function}")
    return _with_mask(y, function, tensors, options)


def _with_mask(y: Tensor, function: str, tensors: Sequence[Any], options: dict[str, Any]) -> Tensor:
    """Give the result the positions that are masked in any operand."""
    route, result = _DEFINITIONS[function].route, None
    for index, x in enumerate(tensors):
        if route is not None and (mask := get_keras_mask(x)) is not None:
            ranks = [len(as_array(each).shape) for each in (*tensors, y)]
            mask = masks.moved(mask, route(index, ranks, **options), y, options["axis"])
            result = masks.both(result, mask)
    if result is not None and _DEFINITIONS[function].only_moves:
        result = masks.reordered(
            result, y, lambda x: apply(function, [x], **options), options["axis"]
        )
    if result is not None:
        set_keras_mask(y, result)
    return y


def as_array(x: Any) -> Tensor:
    return x if hasattr(x, "shape") and not isinstance(x, np.generic) else np.asarray(x)


def _as_floats(operands: Sequence[Any]) -> list[Tensor]:
    """Return tensors of one float dtype. As in Keras, constants take the dtype of a tensor."""
    values = list(map(as_array, operands))
    tensors = [x for x in values if not isinstance(x, np.ndarray)]
    tensors = tensors or list(map(ops.convert_to_tensor, values))
    dtypes = {keras.backend.standardize_dtype(x.dtype) for x in tensors}
    floats = {dtype for dtype in dtypes if "float" in dtype} or {keras.config.floatx()}
    if len(floats) > 1:
        floats = {"float64" if "float64" in floats else "float32"}
    (dtype,) = floats
    converted = [ops.convert_to_tensor(x, dtype) for x in values]
    for x, y in zip(values, converted, strict=True):
        if y is not x and (mask := get_keras_mask(x)) is not None:
            set_keras_mask(y, mask)
    return converted
