"""The weights, bias and activation that dense and convolution layers share."""

import copy
from collections.abc import Callable
from typing import Any

import keras
from keras import constraints, initializers, regularizers

from keras_cinit import activations
from keras_cinit.backend import Tensor
from keras_cinit.checks import Shape
from keras_cinit.initializers.base import ComplexInitializer
from keras_cinit.initializers.seeds import reseeded
from keras_cinit.initializers.variance_scaling import ComplexRayleigh
from keras_cinit.layers.base import InterleavedLayer
from keras_cinit.specs import KernelSpec, LayerSpec

_NORM_CONSTRAINTS = (constraints.MaxNorm, constraints.MinMaxNorm, constraints.UnitNorm)


class ComplexLinear(InterleavedLayer):
    """The base of the dense and convolution layers. All take these arguments.

    Args:
        activation: ``"crelu"``, ``"zrelu"``, ``"cardioid"``, or an elementwise Keras
            activation, which is applied to each part.
        use_bias: Whether to add a complex bias.
        kernel_initializer: By default ``ComplexRayleigh("glorot")``. Ours work
            whatever their ``storage``. One of Keras's fills each part independently.
        bias_initializer: Fills both parts of the bias.
        kernel_regularizer: Sees both parts, so ``L2`` penalizes the sum of \\|w\\|².
        bias_regularizer: Likewise.
        kernel_constraint: A norm constraint's ``axis`` indexes the complex kernel,
            and its norm is the complex one. Any other sees both parts.
        bias_constraint: Sees both parts.

    Attributes:
        kernel: One real variable of shape ``(2, *kernel)``: real, then imaginary.
        bias: One real variable, interleaved like the outputs.
    """

    def __init__(
        self,
        activation: Any = None,
        use_bias: bool = True,
        kernel_initializer: Any = None,
        bias_initializer: Any = "zeros",
        kernel_regularizer: Any = None,
        bias_regularizer: Any = None,
        kernel_constraint: Any = None,
        bias_constraint: Any = None,
        *,
        axis: int = -1,
        **kwargs: Any,
    ) -> None:
        super().__init__(**kwargs)
        if not keras.backend.is_float_dtype(self.variable_dtype):
            raise ValueError(
                f"{type(self).__name__} keeps both parts in real variables, so use a "
                f"dtype such as 'float32'. Received: dtype={self.variable_dtype!r}"
            )
        self.axis = axis
        self.activation = activations.get(activation, axis)
        self.use_bias = use_bias
        if kernel_initializer is None:
            kernel_initializer = ComplexRayleigh("glorot")
        self.kernel_initializer = initializers.get(kernel_initializer)
        self.bias_initializer = initializers.get(bias_initializer)
        self.kernel_regularizer = regularizers.get(kernel_regularizer)
        self.bias_regularizer = regularizers.get(bias_regularizer)
        self.kernel_constraint = constraints.get(kernel_constraint)
        self.bias_constraint = constraints.get(bias_constraint)

    def _product(self, inputs: Tensor) -> Tensor:
        raise NotImplementedError

    def _build(self, input_shape: Any, window: Shape, outputs: int) -> None:
        inputs = self._features(input_shape)
        output_shape = self.compute_output_shape(input_shape)
        self.input_spec.axes = {self.axis: 2 * inputs}
        self.kernel = self.add_weight(
            name="kernel",
            shape=(2, *window, inputs, outputs),
            initializer=_for_both_parts(self.kernel_initializer),
            regularizer=self.kernel_regularizer,
            constraint=_over_both_parts(self.kernel_constraint),
        )
        self.bias = None
        if self.use_bias:
            initializer = self.bias_initializer
            if isinstance(initializer, ComplexInitializer):
                # A vector's laws are all elementwise, so the order does not matter.
                initializer = initializer.replace(storage="concatenated")
            self.bias = self.add_weight(
                name="bias",
                shape=(2 * outputs,),
                initializer=initializer,
                regularizer=self.bias_regularizer,
                constraint=self.bias_constraint,
            )
        if isinstance(self.activation, keras.Layer) and not self.activation.built:
            self.activation.build(output_shape)

    def call(self, inputs: Tensor) -> Tensor:
        outputs = self._product(self._as_float(inputs))
        if self.bias is not None:
            outputs = outputs + self._along_axis(self.bias, len(outputs.shape))
        return self.activation(outputs)

    def layer_spec(self) -> LayerSpec:
        kernel = KernelSpec(
            self.kernel,
            storage="stacked",
            strides=getattr(self, "strides", ()),
            bias=self.bias,
            initializer=self.kernel_initializer,
        )
        return LayerSpec("linear", [kernel], axis=self.axis)

    def get_config(self) -> dict[str, Any]:
        return super().get_config() | {
            "activation": activations.serialize(self.activation),
            "use_bias": self.use_bias,
            "kernel_initializer": initializers.serialize(self.kernel_initializer),
            "bias_initializer": initializers.serialize(self.bias_initializer),
            "kernel_regularizer": regularizers.serialize(self.kernel_regularizer),
            "bias_regularizer": regularizers.serialize(self.bias_regularizer),
            "kernel_constraint": constraints.serialize(self.kernel_constraint),
            "bias_constraint": constraints.serialize(self.bias_constraint),
        }


def _for_both_parts(initializer: Any) -> Callable[..., Tensor]:
    if isinstance(initializer, ComplexInitializer):
        return initializer.replace(storage="stacked")
    return _EachPart(initializer)


class _EachPart(initializers.Initializer):
    def __init__(self, real: Any) -> None:
        self.parts = real, reseeded(real, (repr(getattr(real, "seed", None)), "imag"))

    def __call__(self, shape: Shape, dtype: Any = None) -> Tensor:
        return keras.ops.stack([part(shape[1:], dtype=dtype) for part in self.parts])


def _over_both_parts(constraint: Any) -> Any:
    """Make a norm over the kernel's axes run over the variable's, and over both parts."""
    if not isinstance(constraint, _NORM_CONSTRAINTS) or constraint.axis is None:
        return constraint
    constraint = copy.copy(constraint)
    axes = keras.tree.flatten(constraint.axis)
    constraint.axis = (0, *(axis + 1 if axis >= 0 else axis for axis in axes))
    return constraint
