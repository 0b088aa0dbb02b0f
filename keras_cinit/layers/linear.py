"""The weights, bias and activation that dense and convolution layers share."""

import contextlib
import math
from typing import Any, ClassVar

import keras
from keras import constraints, regularizers

from keras_cinit import activations, gains
from keras_cinit.activations import Activation, ActivationLike
from keras_cinit.backend import Tensor
from keras_cinit.checks import Shape
from keras_cinit.fans import true_fans
from keras_cinit.initializers.variance_scaling import ComplexRayleigh
from keras_cinit.layers import initialization, penalties, spectral_normalization
from keras_cinit.layers.base import (
    ComplexLayer,
    ConstraintLike,
    InitializerLike,
    InterleavedLayer,
    RegularizerLike,
)
from keras_cinit.specs import KernelSpec, LayerSpec

# The end of the "Args" in the docstring of each linear layer.
SHARED_ARGUMENTS = """\
        activation: ``"crelu"``, ``"zrelu"``, ``"cardioid"``, a ``ModReLU`` or
            ``ComplexActivation`` layer, or an elementwise Keras activation or function,
            which acts on each part separately.
        use_bias: Whether to add a complex bias.
        kernel_initializer: By default ``ComplexRayleigh`` with the activation's gain,
            which is ``"he"`` for CReLU, or ``"glorot"`` if there is no activation. Ours
            work whatever their ``storage``. A constant and ``"identity"`` give their
            values, and ``"orthogonal"`` a unitary matrix. Any other fills each part
            independently, which gives twice its variance as the power.
        bias_initializer: Read like ``kernel_initializer``, with the kernel's fans.
        kernel_regularizer: Sees both parts, so ``L2`` penalizes the sum of \\|w\\|².
            ``OrthogonalRegularizer`` penalizes the moduli of the complex inner products.
        bias_regularizer: Sees both parts of the bias.
        activity_regularizer: Sees the interleaved output.
        kernel_constraint: For a norm constraint, ``axis`` indexes the complex kernel and
            the norm is the complex one. Any other constraint sees both parts.
        bias_constraint: Sees both parts of the bias.
        **kwargs: What every Keras layer takes, such as ``name`` and ``dtype``."""


class ComplexLinear(InterleavedLayer):
    """The base of the dense and convolution layers. A subclass gives the product."""

    role = "linear"
    has_a_stacked_kernel = True
    _arguments: ClassVar[tuple[str, ...]] = (
        "use_bias",
        "kernel_initializer",
        "bias_initializer",
        "kernel_regularizer",
        "bias_regularizer",
        "kernel_constraint",
        "bias_constraint",
    )
    groups = 1
    strides: Shape = ()
    transposed = False

    def __init__(
        self,
        axis: int,
        activation: ActivationLike,
        use_bias: bool,
        kernel_initializer: InitializerLike | None,
        bias_initializer: InitializerLike,
        kernel_regularizer: RegularizerLike,
        bias_regularizer: RegularizerLike,
        activity_regularizer: RegularizerLike,
        kernel_constraint: ConstraintLike,
        bias_constraint: ConstraintLike,
        **kwargs: Any,
    ) -> None:
        super().__init__(axis, activity_regularizer=activity_regularizer, **kwargs)
        spectral_normalization.install()
        # A saved layer's activation comes as a config, and stays as it was saved.
        self._activation_is_saved = isinstance(activation, dict)
        if isinstance(activation, ComplexLayer):
            activation.assume_axis(self.axis)
        self.activation = activations.get(activation, self.axis)
        self.use_bias = use_bias
        if kernel_initializer is None:
            kernel_initializer = _default_initializer(self.activation, self.axis)
        self.kernel_initializer = initialization.get(kernel_initializer)
        self.bias_initializer = initialization.get(bias_initializer)
        self.kernel_regularizer = regularizers.get(kernel_regularizer)
        self.bias_regularizer = regularizers.get(bias_regularizer)
        self.kernel_constraint = constraints.get(kernel_constraint)
        self.bias_constraint = constraints.get(bias_constraint)

    def _product(self, inputs: Tensor) -> Tensor:
        raise NotImplementedError

    def _build(self, input_shape: Any, window: Shape, outputs: int) -> None:
        inputs = self._features(input_shape)
        if inputs % self.groups:
            raise ValueError(
                f"`groups` must divide the {inputs} complex input channels. Received: "
                f"groups={self.groups}, shape={tuple(input_shape)}"
            )
        self._build_activation(self.compute_output_shape(input_shape))
        self.input_spec.axes = {self.axis: 2 * inputs}
        shape = (*window, inputs // self.groups, outputs)
        fans = true_fans(shape, self.groups, self.strides, self.transposed)
        shape_misleads = self.transposed or self.groups > 1
        self.kernel = self.add_weight(
            name="kernel",
            shape=(2, *shape),
            initializer=initialization.for_kernel(
                self.kernel_initializer, shape, self.groups, fans if shape_misleads else None
            ),
            regularizer=penalties.regularizer_for_kernel(self.kernel_regularizer),
            constraint=penalties.constraint_for_kernel(self.kernel_constraint),
        )
        self.bias = None
        if self.use_bias:
            self.bias = self.add_weight(
                name="bias",
                shape=(2 * outputs,),
                initializer=initialization.for_bias(self.bias_initializer, outputs, fans),
                regularizer=self.bias_regularizer,
                constraint=self.bias_constraint,
            )

    def _build_activation(self, shape: Any) -> None:
        activation: Any = self.activation
        is_checked = isinstance(activation, ComplexLayer) and not self._activation_is_saved
        if is_checked and (activation.axis - self.axis) % len(shape):
            raise ValueError(
                f"{type(self).__name__} interleaves axis {self.axis}, so its activation needs "
                f"the same axis. Received: {activation!r} with axis={activation.axis}"
            )
        if isinstance(activation, keras.Layer) and not activation.built:
            activation.build(shape)

    def call(self, inputs: Tensor) -> Tensor:
        outputs = self._product(self._as_float(inputs))
        if self.bias is not None:
            outputs = outputs + self._along_axis(self.bias, len(outputs.shape))
        return self.activation(outputs)

    def layer_spec(self) -> LayerSpec:
        """Describe this layer to ``audit``, ``reinitialize`` and ``calibrate``."""
        kernel = KernelSpec(
            self.kernel,
            storage="stacked",
            groups=self.groups,
            strides=self.strides,
            transposed=self.transposed,
            bias=self.bias,
            initializer=self.kernel_initializer,
        )
        return LayerSpec(self.role, [kernel], axis=self.axis)

    def get_config(self) -> dict[str, Any]:
        return super().get_config() | {"activation": activations.serialize(self.activation)}


def _default_initializer(activation: Activation, axis: int) -> ComplexRayleigh:
    """Keep the power through the activation. If there is none, or it has no gain, use Glorot."""
    if activation is not keras.activations.linear:
        with contextlib.suppress(ValueError):
            power = gains.output_power(activation, axis)
            if math.isclose(power, 1 / 2, rel_tol=1e-6):
                return ComplexRayleigh("he")
            return ComplexRayleigh("lecun", gain=power**-0.5)
    return ComplexRayleigh("glorot")
