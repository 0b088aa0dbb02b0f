"""The complex convolutions."""

from collections.abc import Sequence
from typing import Any, ClassVar

import keras

from keras_cinit import checks
from keras_cinit.backend import Tensor
from keras_cinit.checks import Shape
from keras_cinit.layers.base import resized
from keras_cinit.layers.linear import ComplexLinear
from keras_cinit.layers.product import by_block_kernel

Sizes = int | Sequence[int]

_CHANNEL_AXES = {"channels_last": -1, "channels_first": 1}


class ComplexConv(ComplexLinear):
    """The base of the convolutions: cross-correlation, with no conjugate.

    Args:
        filters: The number of complex outputs. The output has twice as many channels.
        kernel_size: An integer, or one for each spatial axis.
        strides: Likewise.
        padding: ``"valid"``, ``"same"``, or in 1D ``"causal"``.
        data_format: ``"channels_last"`` or ``"channels_first"``. By default, Keras's.
        dilation_rate: Like ``kernel_size``. Not together with strides.
    """

    rank: ClassVar[int]

    def __init__(
        self,
        filters: int,
        kernel_size: Sizes,
        strides: Sizes = 1,
        padding: str = "valid",
        data_format: str | None = None,
        dilation_rate: Sizes = 1,
        **kwargs: Any,
    ) -> None:
        data_format = data_format or keras.config.image_data_format()
        data_format = checks.choice("data_format", data_format, _CHANNEL_AXES)
        super().__init__(axis=_CHANNEL_AXES[data_format], **kwargs)
        self.data_format = data_format
        self.filters = checks.positive_integer("filters", filters)
        self.kernel_size = self._per_axis("kernel_size", kernel_size)
        self.strides = self._per_axis("strides", strides)
        self.dilation_rate = self._per_axis("dilation_rate", dilation_rate)
        paddings = ["valid", "same", "causal"] if self.rank == 1 else ["valid", "same"]
        self.padding = checks.choice("padding", padding, paddings)
        if max(self.strides) > 1 and max(self.dilation_rate) > 1:
            raise ValueError(
                "Either `strides` or `dilation_rate` must be 1. Received: "
                f"strides={strides}, dilation_rate={dilation_rate}"
            )
        self.input_spec = keras.InputSpec(ndim=self.rank + 2)

    def _per_axis(self, name: str, value: Sizes) -> Shape:
        sizes = value if isinstance(value, Sequence) else [value] * self.rank
        if len(sizes) != self.rank:
            raise ValueError(
                f"`{name}` must be an integer or {self.rank} of them. Received: {name}={value!r}"
            )
        return tuple(checks.positive_integer(name, size) for size in sizes)

    def build(self, input_shape: Any) -> None:
        self._build(input_shape, self.kernel_size, self.filters)

    def _convolve(self, inputs: Tensor, kernel: Tensor) -> Tensor:
        padding = self.padding
        if padding == "causal":
            past = (self.dilation_rate[0] * (self.kernel_size[0] - 1), 0)
            inputs, padding = keras.ops.pad(inputs, [(0, 0), past, (0, 0)]), "valid"
        return keras.ops.conv(
            inputs, kernel, self.strides, padding, "channels_last", self.dilation_rate
        )

    def _product(self, inputs: Tensor) -> Tensor:
        if self.data_format == "channels_last":
            return by_block_kernel(self._convolve, inputs, self.kernel.value)
        # On a CPU, TensorFlow convolves only with the channels last.
        inputs = keras.ops.transpose(inputs, (0, *range(2, self.rank + 2), 1))
        outputs = by_block_kernel(self._convolve, inputs, self.kernel.value)
        return keras.ops.transpose(outputs, (0, self.rank + 1, *range(1, self.rank + 1)))

    def compute_output_shape(self, input_shape: Any) -> Any:
        shape = list(resized(input_shape, self.axis, 2 * self.filters))
        geometry = zip(self.kernel_size, self.strides, self.dilation_rate, strict=True)
        first = 2 if self.axis == 1 else 1
        for axis, (size, stride, dilation) in enumerate(geometry, first):
            lost = dilation * (size - 1) if self.padding == "valid" else 0
            if (length := shape[axis]) is None:
                continue
            if length <= lost:
                raise ValueError(
                    f"The kernel spans {lost + 1} positions along axis {axis}, so use a "
                    f"longer input or padding='same'. Received: shape={input_shape}"
                )
            shape[axis] = (length - lost - 1) // stride + 1
        return tuple(shape)

    def get_config(self) -> dict[str, Any]:
        names = "filters kernel_size strides padding data_format dilation_rate".split()
        return super().get_config() | {name: getattr(self, name) for name in names}


@keras.saving.register_keras_serializable("keras_cinit")
class ComplexConv1D(ComplexConv):
    """A complex convolution over one axis, such as time.

    >>> ComplexConv1D(8, 5, padding="causal")(keras.Input((128, 2))).shape
    (None, 128, 16)
    """

    rank = 1


@keras.saving.register_keras_serializable("keras_cinit")
class ComplexConv2D(ComplexConv):
    """A complex convolution over two axes, such as a spectrogram's."""

    rank = 2


@keras.saving.register_keras_serializable("keras_cinit")
class ComplexConv3D(ComplexConv):
    """A complex convolution over three axes."""

    rank = 3
