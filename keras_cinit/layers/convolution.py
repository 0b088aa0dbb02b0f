"""The complex convolutions."""

from typing import Any, ClassVar, Literal

import keras

from keras_cinit import checks
from keras_cinit.activations import ActivationLike
from keras_cinit.backend import Tensor, kernels
from keras_cinit.layers import windows
from keras_cinit.layers.base import (
    ConstraintLike,
    DataFormat,
    InitializerLike,
    RegularizerLike,
    resized,
)
from keras_cinit.layers.linear import SHARED_ARGUMENTS, ComplexLinear
from keras_cinit.layers.product import by_block_kernel
from keras_cinit.layers.windows import Sizes

_DOCSTRING = """A complex convolution over {axes}.

    ``output[p] = activation(sum over k of x[strides * p + dilation_rate * k] @ kernel[k] + bias)``.
    As in Keras and PyTorch, the kernel is neither flipped nor conjugated.

    The input has shape ``(batch, {sizes}, 2 * inputs)``, and the output has ``2 * filters``
    channels. Channels are real and interleaved: re, im, re, im.

    Args:
        filters: The number of complex output channels.
        kernel_size: The window's size: an integer, or one for each spatial axis.
        strides: The window's step, given like ``kernel_size``.
        padding: ``"valid"`` for none, or ``"same"`` for zeros on both sides. In 1D,
            ``"causal"`` puts them all in front, so that no output sees the future.
        data_format: ``"channels_last"``, or ``"channels_first"`` for channels on axis 1.
            By default, Keras's setting.
        dilation_rate: The distance between the window's taps. It needs strides of 1.
        groups: Into how many groups the complex channels are cut, each with filters of its
            own. It must divide both ``inputs`` and ``filters``.
{shared}

    Attributes:
        kernel: Shape ``(2, *kernel_size, inputs / groups, filters)``: the real part, then
            the imaginary part.
        bias: Shape ``(2 * filters,)``, interleaved like the output.
    {example}"""


class ComplexWindowed(ComplexLinear):
    """What plain and transposed convolutions share. A subclass gives the real convolution."""

    rank: ClassVar[int]
    _arguments: ClassVar[tuple[str, ...]] = (
        *ComplexLinear._arguments,
        *"filters kernel_size strides padding data_format dilation_rate".split(),
    )

    def __init__(
        self,
        filters: int,
        kernel_size: Sizes,
        strides: Sizes,
        padding: str,
        data_format: DataFormat | None,
        dilation_rate: Sizes,
        *linear_arguments: Any,
        **kwargs: Any,
    ) -> None:
        super().__init__(windows.channel_axis(data_format), *linear_arguments, **kwargs)
        self.data_format = windows.data_format_of(data_format)
        self.filters = checks.positive_integer("filters", filters)
        self.kernel_size = windows.per_axis("kernel_size", kernel_size, self.rank)
        self.strides = windows.per_axis("strides", strides, self.rank)
        self.dilation_rate = windows.per_axis("dilation_rate", dilation_rate, self.rank)
        causal = ["causal"] if self.rank == 1 and not self.transposed else []
        self.padding = checks.choice("padding", padding, ["valid", "same", *causal])
        if max(self.strides) > 1 and max(self.dilation_rate) > 1:
            raise ValueError(
                "Either `strides` or `dilation_rate` must be 1. Received: "
                f"strides={strides}, dilation_rate={dilation_rate}"
            )
        self.input_spec = keras.InputSpec(ndim=self.rank + 2)

    def _convolve(self, inputs: Tensor, kernel: Tensor) -> Tensor:
        """Convolve real tensors, with the channels last."""
        raise NotImplementedError

    def _output_length(self, index: int, length: int) -> int:
        raise NotImplementedError

    def _span(self, index: int) -> int:
        """Return how many positions the dilated window covers along a spatial axis."""
        return self.dilation_rate[index] * (self.kernel_size[index] - 1) + 1

    def build(self, input_shape: Any) -> None:
        self._build(input_shape, self.kernel_size, self.filters)

    def _product(self, inputs: Tensor) -> Tensor:
        def product(x: Tensor) -> Tensor:
            return by_block_kernel(self._convolve, x, self.kernel.value)

        # On a CPU, TensorFlow convolves only with the channels last.
        return windows.with_channels_last(product, inputs, self.axis)

    def compute_output_shape(self, input_shape: Any) -> Any:
        shape = resized(input_shape, self.axis, 2 * self.filters)
        return windows.with_lengths(shape, self.axis, self._output_length)


class ComplexConv(ComplexWindowed):
    """The base of the three convolutions."""

    _arguments = (*ComplexWindowed._arguments, "groups")

    def __init__(
        self,
        filters: int,
        kernel_size: Sizes,
        strides: Sizes = 1,
        padding: Literal["valid", "same", "causal"] = "valid",
        data_format: DataFormat | None = None,
        dilation_rate: Sizes = 1,
        groups: int = 1,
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
            *(filters, kernel_size, strides, padding, data_format, dilation_rate),
            *(activation, use_bias, kernel_initializer, bias_initializer),
            *(kernel_regularizer, bias_regularizer, activity_regularizer),
            *(kernel_constraint, bias_constraint),
            **kwargs,
        )
        self.groups = checks.positive_integer("groups", groups)
        if self.filters % self.groups:
            raise ValueError(
                f"`groups` must divide `filters`. Received: groups={groups}, filters={filters}"
            )

    def _convolve(self, inputs: Tensor, kernel: Tensor) -> Tensor:
        padding = self.padding
        if padding == "causal":
            inputs, padding = kernels.pad(inputs, [(self._span(0) - 1, 0)]), "valid"
        return kernels.convolve(inputs, kernel, self.strides, padding, self.dilation_rate)

    def _output_length(self, index: int, length: int) -> int:
        return windows.positions(length, self._span(index), self.strides[index], self.padding)


@keras.saving.register_keras_serializable("keras_cinit")
class ComplexConv1D(ComplexConv):
    __doc__ = _DOCSTRING.format(
        axes="one axis, such as time",
        sizes="length",
        shared=SHARED_ARGUMENTS,
        example="""
    >>> ComplexConv1D(8, 5, padding="causal")(keras.Input((128, 2))).shape
    (None, 128, 16)
    """,
    )
    rank = 1


@keras.saving.register_keras_serializable("keras_cinit")
class ComplexConv2D(ComplexConv):
    __doc__ = _DOCSTRING.format(
        axes="two axes, such as an image's or a spectrogram's",
        sizes="height, width",
        shared=SHARED_ARGUMENTS,
        example="""
    >>> ComplexConv2D(8, 3, strides=2, padding="same")(keras.Input((32, 32, 2))).shape
    (None, 16, 16, 16)
    """,
    )
    rank = 2


@keras.saving.register_keras_serializable("keras_cinit")
class ComplexConv3D(ComplexConv):
    __doc__ = _DOCSTRING.format(
        axes="three axes, such as a volume's",
        sizes="depth, height, width",
        shared=SHARED_ARGUMENTS,
        example="""
    >>> ComplexConv3D(4, 3, groups=2)(keras.Input((8, 8, 8, 4))).shape
    (None, 6, 6, 6, 8)
    """,
    )
    rank = 3
