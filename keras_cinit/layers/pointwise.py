"""Layers that treat each complex feature on its own."""

import copy
import math
from typing import Any

import keras
import numpy as np
from keras import constraints, initializers, ops, regularizers

from keras_cinit import activations, backend, checks, gains
from keras_cinit import ops as complex_ops
from keras_cinit.activations import OfBothParts, PartsFunction
from keras_cinit.backend import Tensor, on_device
from keras_cinit.backend.data import as_numpy
from keras_cinit.backend.exporting import real_only_format
from keras_cinit.interleaved import is_complex, join_parts, polar, split_parts
from keras_cinit.layers.base import (
    LAST,
    ComplexLayer,
    ConstraintLike,
    InitializerLike,
    InterleavedLayer,
    RegularizerLike,
    resized,
)
from keras_cinit.layers.initialization import stated_value

_PART_DTYPES = {"complex64": "float32", "complex128": "float64"}
# How many biases of an unbuilt ModReLU stand for a random initializer's distribution.
_SAMPLED_BIASES = 1024


@keras.saving.register_keras_serializable("keras_cinit")
class ComplexActivation(InterleavedLayer):
    """Applies an activation to each complex feature.

    The input is real and interleaved along ``axis``, and the output has the same shape.

    Args:
        activation: ``"crelu"`` (ReLU on each part), ``"zrelu"`` (z in the first quadrant,
            else 0), ``"cardioid"`` (z · (1 + cos(phase)) / 2), one of Keras's elementwise
            activations, which acts on each part, or your own function from ``(real, imag)``
            to ``(real, imag)``. To save your own, register it with
            ``keras.saving.register_keras_serializable``.
        axis: The interleaved axis: 1 for channels first.
        **kwargs: What every Keras layer takes, such as ``name`` and ``dtype``.

    >>> times_i = ComplexActivation(lambda real, imag: (-imag, real))
    >>> keras.ops.convert_to_numpy(times_i(np.array([[1.0, 2.0]]))).tolist()
    [[-2.0, 1.0]]
    """

    role = "activation"

    def __init__(self, activation: str | PartsFunction, axis: int = LAST, **kwargs: Any) -> None:
        super().__init__(axis, **kwargs)
        function: Any = activation
        if isinstance(function, dict):
            function = keras.activations.get(function)
        module = getattr(function, "__module__", None) or ""
        if callable(function) and not module.startswith("keras."):
            if isinstance(function, keras.Layer) or not activations.accepts(function, 2):
                raise TypeError(
                    "`activation` must be a name, or a function from (real, imag) to (real, "
                    "imag). A layer needs no wrapper, and a function of each part alone goes "
                    f"into keras.layers.Activation. Received: activation={activation!r}"
                )
            function = OfBothParts(function, self.axis)
        self.activation = activations.get(function, self.axis)
        self.supports_masking = True

    def assume_axis(self, axis: int) -> None:
        super().assume_axis(axis)
        self.activation = activations.get(self.activation, self.axis)

    def _check_inputs(self, inputs: Tensor) -> None:
        if isinstance(self.activation, OfBothParts):
            super()._check_inputs(inputs)
        else:  # it acts on each part, so the axis makes no difference
            self._refuse_complex(inputs)

    def call(self, inputs: Tensor) -> Tensor:
        return self.activation(self._as_float(inputs))

    def output_power(self) -> float:
        """Return E|f(z)|² for a circular Gaussian z of unit power."""
        return gains.output_power(self.activation, self.axis)

    def get_config(self) -> dict[str, Any]:
        return super().get_config() | {"activation": activations.serialize(self.activation)}


@keras.saving.register_keras_serializable("keras_cinit")
class ModReLU(InterleavedLayer):
    """``relu(|z| + bias) · z / |z|``, and 0 at 0 (Arjovsky et al. 2016).

    It keeps the phase, and learns one real bias for each complex feature. With the
    default bias of zero it starts as the identity. The input is real and interleaved
    along ``axis``, and the output has the same shape.

    Args:
        bias_initializer: For example ``keras.initializers.Constant(-0.5)``.
        bias_regularizer: A penalty on the biases.
        bias_constraint: Applied to the biases after each update.
        axis: The interleaved axis: 1 for channels first. As another layer's
            ``activation``, it takes that layer's axis by default.
        **kwargs: What every Keras layer takes, such as ``name`` and ``dtype``.

    >>> layer = ModReLU(keras.initializers.Constant(-2.5))
    >>> keras.ops.convert_to_numpy(layer(np.array([[3.0, 4.0, 1.0, 0.0]]))).round(3).tolist()
    [[1.5, 2.0, 0.0, 0.0]]
    """

    role = "activation"
    _arguments = ("axis", "bias_initializer", "bias_regularizer", "bias_constraint")

    def __init__(
        self,
        bias_initializer: InitializerLike = "zeros",
        bias_regularizer: RegularizerLike = None,
        bias_constraint: ConstraintLike = None,
        axis: int = LAST,
        **kwargs: Any,
    ) -> None:
        super().__init__(axis, **kwargs)
        self.bias_initializer = initializers.get(bias_initializer)
        if is_complex(stated_value(self.bias_initializer)):
            raise TypeError(
                "ModReLU adds its bias to the modulus, so the bias must be real. Received: "
                f"a constant of {self.bias_initializer.value!r}"
            )
        self.bias_regularizer = regularizers.get(bias_regularizer)
        self.bias_constraint = constraints.get(bias_constraint)
        self.supports_masking = True

    def build(self, input_shape: Any) -> None:
        features = self._features(input_shape)
        self.input_spec = keras.InputSpec(axes={self.axis: 2 * features})
        self.bias = self.add_weight(
            name="bias",
            shape=(features,),
            initializer=self.bias_initializer,
            regularizer=self.bias_regularizer,
            constraint=self.bias_constraint,
        )

    def call(self, inputs: Tensor) -> Tensor:
        real, imag = split_parts(self._as_float(inputs), self.axis)
        modulus, cos, sin = polar(real, imag)
        bias = self._along_axis(self.bias, len(inputs.shape))
        # As z + bias · z / |z|, it has the identity's gradient at 0, and so can learn from there.
        is_cut, zero = modulus + bias < 0, ops.zeros((), real.dtype)
        parts = real + bias * cos, imag + bias * sin
        real, imag = (ops.where(is_cut, zero, part) for part in parts)
        return join_parts(real, imag, self.axis)

    def output_power(self) -> float:
        """Return E|f(z)|² for a circular Gaussian z of unit power, over all features."""
        biases = self.bias if self.built else stated_value(self.bias_initializer)
        with backend.eager():
            if biases is None:
                biases = copy.deepcopy(self.bias_initializer)((_SAMPLED_BIASES,))
            values = as_numpy(biases).astype(float).reshape(-1)
        return float(np.mean([_modrelu_power(bias) for bias in values]))


def _modrelu_power(bias: float) -> float:
    """The integral of relu(r + bias)² against the modulus's density, 2r · exp(-r²)."""
    if bias >= 0:
        return 1 + bias * math.sqrt(math.pi) + bias**2
    return math.exp(-(bias**2)) + bias * math.sqrt(math.pi) * math.erfc(-bias)


@keras.saving.register_keras_serializable("keras_cinit")
class Modulus(InterleavedLayer):
    """``|z|``: turns 2n interleaved features into n real ones, for Keras's own layers.

    Args:
        axis: The interleaved axis, which the output has at half the size: 1 for
            channels first.
        **kwargs: What every Keras layer takes, such as ``name`` and ``dtype``.

    >>> keras.ops.convert_to_numpy(Modulus()(np.array([[3.0, 4.0, 0.0, -2.0]]))).tolist()
    [[5.0, 2.0]]
    """

    role = "activation"

    def __init__(self, axis: int = LAST, **kwargs: Any) -> None:
        super().__init__(axis, **kwargs)
        self.supports_masking = True

    def call(self, inputs: Tensor) -> Tensor:
        return complex_ops.abs(self._as_float(inputs), axis=self.axis)

    def compute_output_shape(self, input_shape: Any) -> Any:
        return resized(input_shape, self.axis, self._features(input_shape))


@keras.saving.register_keras_serializable("keras_cinit")
class ToInterleaved(ComplexLayer):
    """The first layer of a model that takes complex input.

    It turns n complex features into 2n real ones: re, im, re, im. The model's targets and
    predictions are still interleaved.

    Args:
        axis: The axis to interleave, which the output has at twice the size: 1 for
            channels first.
        dtype: ``"complex64"``, the default, which gives float32, or ``"complex128"``.
        **kwargs: What every Keras layer takes, such as ``name``.

    >>> ToInterleaved()(keras.Input((128, 1), dtype="complex64")).shape
    (None, 128, 2)
    """

    role = "passthrough"

    def __init__(self, axis: int = LAST, dtype: Any = None, **kwargs: Any) -> None:
        # The dtype is complex so that a Sequential gives itself a complex `Input`.
        # With autocast, Keras would turn real data into complex before we saw it.
        dtype = "complex64" if dtype is None else dtype
        super().__init__(axis, dtype=dtype, **kwargs | {"autocast": False})
        checks.choice("dtype", self.dtype_policy.name, _PART_DTYPES)
        self.supports_masking = True

    def __call__(self, inputs: Tensor, **kwargs: Any) -> Tensor:
        if isinstance(inputs, np.ndarray) and is_complex(inputs):
            # Keras's own conversion may round complex128 to complex64.
            inputs = ops.cast(on_device(inputs), self.compute_dtype)
        return super().__call__(inputs, **kwargs)

    def _refuse_real(self, inputs: Tensor) -> None:
        # On loading, a subclassed model is traced in float32 whatever it takes.
        if not is_complex(inputs) and not backend.in_symbolic_scope():
            raise TypeError(
                "ToInterleaved takes complex data. Give the `Input` dtype='complex64', "
                "or drop this layer if the data is interleaved already. Received: "
                f"dtype={inputs.dtype}"
            )

    def call(self, inputs: Tensor) -> Tensor:
        self._refuse_real(inputs)
        if name := real_only_format():
            raise ValueError(
                f"The format {name!r} has no complex inputs, so ToInterleaved cannot be exported "
                "to it. Export the layers after it, and give them `interleave(z)`."
            )
        inputs = ops.cast(on_device(inputs), self.compute_dtype)
        return join_parts(ops.real(inputs), ops.imag(inputs), self.axis)

    def compute_output_shape(self, input_shape: Any) -> Any:
        size = input_shape[self.axis]
        return resized(input_shape, self.axis, None if size is None else 2 * size)

    def compute_output_spec(self, inputs: keras.KerasTensor) -> keras.KerasTensor:
        self._refuse_real(inputs)
        shape = self.compute_output_shape(inputs.shape)
        return keras.KerasTensor(shape, _PART_DTYPES[self.compute_dtype])
