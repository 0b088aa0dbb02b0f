"""What all operations share: input checks, one float dtype, and a node that can be saved."""

import dataclasses
from collections.abc import Callable, Sequence
from typing import Any

import keras
import numpy as np
from keras import ops

from keras_cinit.backend import Tensor
from keras_cinit.interleaved import ComplexDataError, checked_axis, complex_features, is_complex
from keras_cinit.specs import LayerSpec, Role

Function = Callable[..., Tensor]


@dataclasses.dataclass(frozen=True)
class _Definition:
    compute: Function
    role: Role
    takes_real: bool
    keeps_mask: bool


_DEFINITIONS: dict[str, _Definition] = {}


def defines(
    name: str, role: Role = "passthrough", takes_real: bool = False, keeps_mask: bool = True
) -> Callable[[Function], Function]:
    """Register the computation behind ``apply(name, ...)``. Saved models hold the name.

    Args:
        name: The public function's name.
        role: What the model tools take it for. A "passthrough" only moves or sums values.
        takes_real: Whether its operands are real, and not interleaved.
        keeps_mask: Whether each position of the result stands for that of the operands.
    """

    def register(compute: Function) -> Function:
        _DEFINITIONS[name] = _Definition(compute, role, takes_real, keeps_mask)
        return compute

    return register


@keras.saving.register_keras_serializable("keras_cinit")
class ComplexOperation(keras.Operation):
    """One of the package's operations, as a node of a Functional model that can be saved."""

    def __init__(self, function: str, options: dict[str, Any], name: str | None = None) -> None:
        function = function.removeprefix("ops.")
        super().__init__(name=name or f"complex_{function}_{keras.backend.get_uid(function)}")
        self.function, self.options = function, options

    def call(self, *tensors: Tensor) -> Tensor:
        return _DEFINITIONS[self.function].compute(*_as_floats(tensors), **self.options)

    def layer_spec(self) -> LayerSpec:
        """Describe this node to ``audit``, ``reinitialize`` and ``calibrate``."""
        return LayerSpec(_DEFINITIONS[self.function].role, axis=self.options["axis"])

    def get_config(self) -> dict[str, Any]:
        # From an .h5 file, Keras would read a bare "multiply" as its own function of that name.
        return {"name": self.name, "function": f"ops.{self.function}", "options": self.options}


def apply(function: str, tensors: Sequence[Any], **options: Any) -> Tensor:
    """Check the operands, then compute at once or add a node to the model's graph."""
    user = f"`ops.{function}`"
    axis = options["axis"] = checked_axis(options["axis"])
    tensors = list(map(as_array, tensors))
    for x in tensors:
        if is_complex(x):
            raise ComplexDataError.about(user, "numbers", x)
        if not _DEFINITIONS[function].takes_real:
            complex_features(x.shape, axis, user)
    if any(isinstance(x, keras.KerasTensor) for x in tensors):
        return ComplexOperation(function, options)(*tensors)
    return _DEFINITIONS[function].compute(*_as_floats(tensors), **options)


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
    return [ops.convert_to_tensor(x, dtype) for x in values]
