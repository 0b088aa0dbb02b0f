"""What all our layers share: an interleaved axis, input checks and a description."""

import numbers
from collections.abc import Callable
from typing import Any, ClassVar, Literal, TypeAlias

import keras

from keras_cinit.backend import Tensor
from keras_cinit.backend.data import sources_of_the_same_shape
from keras_cinit.interleaved import ComplexDataError, checked_axis, complex_features, is_complex
from keras_cinit.specs import LayerSpec, Role

#: A name such as ``"zeros"``, an initializer, or a function of ``(shape, dtype)``.
InitializerLike: TypeAlias = str | keras.Initializer | Callable[..., Tensor]
#: A name such as ``"l2"``, or a function from a tensor to its penalty.
RegularizerLike: TypeAlias = str | Callable[[Tensor], Tensor] | None
#: A name such as ``"max_norm"``, or a function from a weight to its allowed value.
ConstraintLike: TypeAlias = str | Callable[[Tensor], Tensor] | None
DataFormat: TypeAlias = Literal["channels_last", "channels_first"]


class _Assumed(int):
    """An integer that the user did not write."""


#: The default ``axis``. It equals -1, but a layer can tell that nobody chose it.
LAST: int = _Assumed(-1)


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
    # The constructor's arguments, which are also attributes and config keys.
    _arguments: ClassVar[tuple[str, ...]] = ("axis",)

    def __init__(self, axis: int, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.axis = checked_axis(axis)
        self._axis_is_assumed = axis is LAST

    def __call__(self, *args: Any, **kwargs: Any) -> Tensor:
        # Before `build`, which could blame the shape, and before Keras casts.
        self._check_inputs(args[0] if args else kwargs.get("inputs"))
        return super().__call__(*args, **kwargs)

    def _check_inputs(self, inputs: Tensor) -> None:
        """Refuse to assume the last axis where there are signs of channels first."""
        if not self._axis_is_assumed:
            return
        rank = len(getattr(inputs, "shape", ()))
        source = _source_with_another_axis(inputs) if rank > 2 else None
        if source is not None:
            reason = f"{source.name!r} before it does not have its features last"
        elif rank > 2 and keras.config.image_data_format() == "channels_first":
            reason = "Keras's image data format is 'channels_first'"
        else:
            self._axis_is_assumed = False  # settled, whatever Keras's setting becomes later
            return
        raise ValueError(
            f"{type(self).__name__} cannot tell which axis is interleaved: its default is the "
            f"last, but {reason}. Give it `axis=1` for channels first, or `axis=-1`. "
            f"Received: shape={tuple(inputs.shape)}"
        )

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


def _source_with_another_axis(x: Tensor) -> Any:
    """Return the nearest earlier layer that shows the features of ``x`` not to be last."""
    for source in sources_of_the_same_shape(x):
        if getattr(source, "data_format", None) == "channels_first":
            return source
        if isinstance(source, ComplexLayer) and not source._axis_is_assumed:
            return None if source.axis in (-1, len(x.shape) - 1) else source
    return None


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
        if "float" in str(inputs.dtype):
            return inputs
        return keras.ops.cast(inputs, self.compute_dtype)

    def _features(self, input_shape: Any) -> int:
        return complex_features(input_shape, self.axis, type(self).__name__)

    def _along_axis(self, vector: keras.Variable, rank: int) -> Tensor:
        """Return one value for each feature, ready to broadcast."""
        trailing = rank - 1 - self.axis % rank
        if trailing:
            return keras.ops.reshape(vector, (-1,) + (1,) * trailing)
        return vector.value
