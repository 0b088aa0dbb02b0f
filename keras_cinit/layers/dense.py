"""The complex dense layer."""

import math
from typing import Any

import keras

from keras_cinit import checks
from keras_cinit.backend import Tensor
from keras_cinit.layers.base import resized
from keras_cinit.layers.linear import ComplexLinear
from keras_cinit.layers.product import by_block_kernel, by_split_inputs

# What an unknown size counts as when choosing the cheaper product.
_TYPICAL_SIZE = 64
# Below this many weights, the number of operations matters more than their size.
_SMALL_KERNEL = 2**14


@keras.saving.register_keras_serializable("keras_cinit")
class ComplexDense(ComplexLinear):
    """``activation(x @ kernel + bias)`` over the last axis, with no conjugate.

    Args:
        units: The number of complex outputs. The output has twice as many features.

    >>> ComplexDense(3, activation="crelu")(keras.Input((10, 8))).shape
    (None, 10, 6)
    """

    def __init__(self, units: int, *args: Any, **kwargs: Any) -> None:
        super().__init__(*args, axis=-1, **kwargs)
        self.units = checks.positive_integer("units", units)
        self.input_spec = keras.InputSpec(min_ndim=1)
        self.supports_masking = True

    def build(self, input_shape: Any) -> None:
        self._build(input_shape, (), self.units)

    def _product(self, inputs: Tensor) -> Tensor:
        _, features, units = self.kernel.shape
        batch = [n if isinstance(n, int) else _TYPICAL_SIZE for n in inputs.shape[:-1]]
        activity = math.prod(batch) * (features + units)
        split = batch and max(activity, _SMALL_KERNEL) <= features * units
        multiply = by_split_inputs if split else by_block_kernel
        return multiply(keras.ops.matmul, inputs, self.kernel.value)

    def compute_output_shape(self, input_shape: Any) -> Any:
        return resized(input_shape, -1, 2 * self.units)

    def get_config(self) -> dict[str, Any]:
        return super().get_config() | {"units": self.units}
