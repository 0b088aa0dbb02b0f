"""The complex dense layer."""

import math
from typing import Any

import keras

from keras_cinit import checks
from keras_cinit.activations import ActivationLike
from keras_cinit.backend import Tensor
from keras_cinit.layers.base import LAST, ConstraintLike, InitializerLike, RegularizerLike, resized
from keras_cinit.layers.linear import SHARED_ARGUMENTS, ComplexLinear
from keras_cinit.layers.product import SMALL_KERNEL, by_block_kernel, by_split_inputs

# What an unknown size counts as when choosing the cheaper product.
_TYPICAL_SIZE = 64


@keras.saving.register_keras_serializable("keras_cinit")
class ComplexDense(ComplexLinear):
    __doc__ = f"""A complex dense layer: ``activation(x @ kernel + bias)``, with no conjugate.

    The input has shape ``(..., 2 * inputs)`` and the output ``(..., 2 * units)``. Both are
    real and interleaved along the last axis: re, im, re, im.

    Args:
        units: The number of complex outputs.
{SHARED_ARGUMENTS}

    Attributes:
        kernel: Shape ``(2, inputs, units)``: the real part, then the imaginary part.
        bias: Shape ``(2 * units,)``, interleaved like the output.

    >>> ComplexDense(3, activation="crelu")(keras.Input((10, 8))).shape
    (None, 10, 6)
    """

    _arguments = (*ComplexLinear._arguments, "units")

    def __init__(
        self,
        units: int,
        activation: ActivationLike = None,
        use_bias: bool = True,
        kernel_initializer: InitializerLike | None = None,
        bias_initializer: InitializerLike = "zeros",
        kernel_regularizer: RegularizerLike = None,
        bias_regularizer: RegularizerLike = None,
        activity_regularizer: RegularizerLike = None,
        kernel_constraint: ConstraintLike = None,
        bias_constraint: ConstraintLike = None,
        **kwargs: Any,
    ) -> None:
        super().__init__(
            LAST,
            activation,
            use_bias,
            kernel_initializer,
            bias_initializer,
            kernel_regularizer,
            bias_regularizer,
            activity_regularizer,
            kernel_constraint,
            bias_constraint,
            **kwargs,
        )
        self.units = checks.positive_integer("units", units)
        self.input_spec = keras.InputSpec(min_ndim=1)
        self.supports_masking = True

    def build(self, input_shape: Any) -> None:
        self._build(input_shape, (), self.units)

    def _product(self, inputs: Tensor) -> Tensor:
        _, features, units = self.kernel.shape
        batch = [n if isinstance(n, int) else _TYPICAL_SIZE for n in inputs.shape[:-1]]
        activity = math.prod(batch) * (features + units)
        split = batch and max(activity, SMALL_KERNEL) <= features * units
        multiply = by_split_inputs if split else by_block_kernel
        return multiply(keras.ops.matmul, inputs, self.kernel.value)

    def compute_output_shape(self, input_shape: Any) -> Any:
        return resized(input_shape, -1, 2 * self.units)
