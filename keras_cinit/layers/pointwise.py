"""Layers that treat each complex feature on its own."""

from typing import Any, ClassVar

import keras
from keras import constraints, initializers, ops, regularizers

from keras_cinit import activations, backend, checks
from keras_cinit.backend import Tensor
from keras_cinit.interleaved import join_parts, split_parts
from keras_cinit.layers.base import InterleavedLayer, is_complex, resized
from keras_cinit.specs import LayerSpec, Role

_PART_DTYPES = {"complex64": "float32", "complex128": "float64"}


class _Pointwise(keras.Layer):
    role: ClassVar[Role]

    def __init__(self, axis: int = -1, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        if not checks.is_integer(axis):
            raise TypeError(f"`axis` must be an integer. Received: axis={axis!r}")
        self.axis = int(axis)
        self.supports_masking = True

    def layer_spec(self) -> LayerSpec:
        return LayerSpec(self.role, axis=self.axis)

    def get_config(self) -> dict[str, Any]:
        return super().get_config() | {"axis": self.axis}


@keras.saving.register_keras_serializable("keras_cinit")
class ModReLU(_Pointwise, InterleavedLayer):
    """``relu(|z| + bias) · z / |z|``, and 0 at 0 (Arjovsky et al. 2016).

    It keeps the phase, and learns one real bias for each complex feature. With the
    default bias of zero it starts as the identity.

    Args:
        bias_initializer: For example ``keras.initializers.Constant(-0.5)``.
        bias_regularizer: As in the stock layers.
        bias_constraint: As in the stock layers.
        axis: The interleaved axis: 1 for channels first.
    """

    role = "activation"

    def __init__(
        self,
        bias_initializer: Any = "zeros",
        bias_regularizer: Any = None,
        bias_constraint: Any = None,
        axis: int = -1,
        **kwargs: Any,
    ) -> None:
        super().__init__(axis, **kwargs)
        self.bias_initializer = initializers.get(bias_initializer)
        self.bias_regularizer = regularizers.get(bias_regularizer)
        self.bias_constraint = constraints.get(bias_constraint)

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
        inputs = self._as_float(inputs)
        bias = self._along_axis(self.bias, len(inputs.shape))
        parts = activations.modrelu(*split_parts(inputs, self.axis), bias)
        return join_parts(*parts, self.axis)

    def compute_output_shape(self, input_shape: Any) -> Any:
        return input_shape

    def get_config(self) -> dict[str, Any]:
        return super().get_config() | {
            "bias_initializer": initializers.serialize(self.bias_initializer),
            "bias_regularizer": regularizers.serialize(self.bias_regularizer),
            "bias_constraint": constraints.serialize(self.bias_constraint),
        }


@keras.saving.register_keras_serializable("keras_cinit")
class Modulus(_Pointwise, InterleavedLayer):
    """``|z|``: from 2n interleaved features to n real ones, for stock layers.

    Args:
        axis: The interleaved axis: 1 for channels first.
    """

    role = "opaque"

    def call(self, inputs: Tensor) -> Tensor:
        inputs = self._as_float(inputs)
        self._features(inputs.shape)
        return activations.polar(*split_parts(inputs, self.axis))[0]

    def compute_output_shape(self, input_shape: Any) -> Any:
        return resized(input_shape, self.axis, self._features(input_shape))


@keras.saving.register_keras_serializable("keras_cinit")
class ToInterleaved(_Pointwise):
    """The first layer of a model that takes complex input.

    Args:
        axis: The axis to interleave: 1 for channels first.
        dtype: ``"complex64"``, which gives float32, or ``"complex128"``.

    >>> ToInterleaved()(keras.Input((128, 1), dtype="complex64")).shape
    (None, 128, 2)
    """

    role = "passthrough"

    def __init__(self, axis: int = -1, dtype: Any = None, **kwargs: Any) -> None:
        # The dtype is complex so that a Sequential gives itself a complex `Input`.
        # With autocast, Keras would turn real data into complex before we saw it.
        dtype = "complex64" if dtype is None else dtype
        super().__init__(axis, dtype=dtype, **kwargs | {"autocast": False})
        checks.choice("dtype", self.dtype_policy.name, _PART_DTYPES)

    def __call__(self, inputs: Tensor, **kwargs: Any) -> Tensor:
        if is_complex(inputs) and not ops.is_tensor(inputs):
            # Keras's own conversion may round complex128 to complex64.
            inputs = ops.cast(inputs, self.compute_dtype)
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
        inputs = ops.cast(inputs, self.compute_dtype)
        return join_parts(ops.real(inputs), ops.imag(inputs), self.axis)

    def compute_output_shape(self, input_shape: Any) -> Any:
        size = input_shape[self.axis]
        return resized(input_shape, self.axis, None if size is None else 2 * size)

    def compute_output_spec(self, inputs: keras.KerasTensor) -> keras.KerasTensor:
        self._refuse_real(inputs)
        shape = self.compute_output_shape(inputs.shape)
        return keras.KerasTensor(shape, _PART_DTYPES[self.compute_dtype])
