"""What all our layers share: an interleaved axis, input checks and a description."""

import numbers
from collections.abc import Callable
from typing import Any, ClassVar, Literal, Self

import keras

from keras_cinit import axes, guard
from keras_cinit.axes import LAST as LAST
from keras_cinit.backend import Tensor, on_device
from keras_cinit.interleaved import ComplexDataError, checked_axis, complex_features, is_complex
from keras_cinit.specs import LayerSpec, Role

#: A name such as ``"zeros"``, an initializer, or a function of ``(shape, dtype)``.
type InitializerLike = str | keras.Initializer | Callable[..., Tensor]
#: A name such as ``"l2"``, or a function from a tensor to its penalty.
type RegularizerLike = str | Callable[[Tensor], Tensor] | None
#: A name such as ``"max_norm"``, or a function from a weight to its allowed value.
type ConstraintLike = str | Callable[[Tensor], Tensor] | None
type DataFormat = Literal["channels_last", "channels_first"]


def resized(shape: Any, axis: int, size: int | None) -> tuple[int | None, ...]:
    sizes = list(shape)
    sizes[axis] = size
    return tuple(sizes)


def number_within(name: str, value: Any, least: float, end: float, closed: bool = False) -> float:
    """Return a number from ``least`` up to ``end``, which counts only if ``closed``."""
    is_number = isinstance(value, numbers.Real) and not isinstance(value, bool)
    if is_number and (least <= value < end or (closed and value == end)):
        return float(value)
    interval = f"[{least}, {end}{']' if closed else ')'}"
    error = ValueError if is_number else TypeError
    raise error(f"`{name}` must be a number in {interval}. Received: {name}={value!r}")


class ComplexLayer(keras.Layer):
    """A layer whose output is interleaved along ``axis``, or whose input is."""

    role: ClassVar[Role]
    is_for_complex_data = True
    # The constructor's arguments, which are also attributes and config keys.
    _arguments: ClassVar[tuple[str, ...]] = ("axis",)

    def __init__(self, axis: int, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.axis = checked_axis(axis)
        self._axis_is_assumed = axis is LAST
        self._has_been_checked = False
        guard.install()

    @property
    def chosen_axis(self) -> int | None:
        """The interleaved axis, or None while nobody has given it and no input has confirmed it."""
        return None if self._axis_is_assumed and not self._has_been_checked else self.axis

    def __call__(self, *args: Any, **kwargs: Any) -> Tensor:
        # Before `build`, which could blame the shape, and before Keras casts.
        self._check_inputs(args[0] if args else kwargs.get("inputs"))
        return super().__call__(*args, **kwargs)

    def _check_inputs(self, inputs: Tensor) -> None:
        """Refuse to assume the last axis where there are signs of channels first."""
        if not self._axis_is_assumed:
            return
        advice = axes.MOVE_THE_AXIS
        if "axis" in self._arguments:
            advice = axes.GIVE_AN_AXIS
        elif "data_format" in self._arguments:
            advice = "Give it `data_format='channels_first'`, or `'channels_last'`."
        # A layer that has worked goes on working, whatever Keras's setting becomes later.
        by_setting = "axis" in self._arguments and not self._has_been_checked
        axes.check(type(self).__name__, inputs, advice, by_setting)
        if not self._has_been_checked:
            self._has_been_checked = True

    def assume_axis(self, axis: int) -> None:
        """Take the axis of the layer whose activation this is, unless the user gave one."""
        if self._axis_is_assumed and not self.built:
            self.axis, self._axis_is_assumed = axis, False

    def compute_output_shape(self, input_shape: Any) -> Any:
        return input_shape

    def layer_spec(self) -> LayerSpec:
        """Describe this layer to ``audit``, ``reinitialize`` and ``calibrate``."""
        return LayerSpec(self.role, axis=self.axis, power_gain=self._power_gain())

    def _power_gain(self) -> float:
        """Return by how much a layer that passes values on raises their power in training."""
        return 1.0

    def get_config(self) -> dict[str, Any]:
        serialize = keras.saving.serialize_keras_object
        own = {name: serialize(getattr(self, name)) for name in self._arguments}
        return super().get_config() | own

    @classmethod
    def from_config(cls, config: dict[str, Any]) -> Self:
        layer = super().from_config(config)
        layer._axis_is_assumed = False  # a saved model opens as it was saved
        return layer


class InterleavedLayer(ComplexLayer):
    """A layer whose input is real, and interleaved along ``axis``."""

    def __init__(self, axis: int, **kwargs: Any) -> None:
        super().__init__(axis, **kwargs)
        if not keras.backend.is_float_dtype(self.variable_dtype):
            raise ValueError(
                f"{type(self).__name__} keeps both parts in real variables and tensors, so "
                f"use a dtype such as 'float32'. Received: dtype={self.variable_dtype!r}"
            )

    def build(self, input_shape: Any) -> None:
        self._features(input_shape)

    def _check_inputs(self, inputs: Tensor) -> None:
        self._refuse_complex(inputs)
        super()._check_inputs(inputs)

    def _refuse_complex(self, inputs: Tensor) -> None:
        if is_complex(inputs):
            raise ComplexDataError.about(type(self).__name__, "features", inputs)

    def _as_float(self, inputs: Tensor) -> Tensor:
        """Check the inputs, and cast I/Q samples that come as integers, as Keras does not."""
        self._refuse_complex(inputs)  # wrappers such as TimeDistributed skip `__call__`
        self._features(inputs.shape)
        x = on_device(inputs)
        return x if "float" in str(x.dtype) else keras.ops.cast(x, self.compute_dtype)

    def _features(self, input_shape: Any) -> int:
        return complex_features(input_shape, self.axis, type(self).__name__)

    def _along_axis(self, vector: keras.Variable, rank: int) -> Tensor:
        """Return one value for each feature, ready to broadcast."""
        trailing = rank - 1 - self.axis % rank
        if trailing:
            return keras.ops.reshape(vector, (-1,) + (1,) * trailing)
        return vector.value
