"""The complex transposed convolutions."""

from typing import Any, Literal

import keras

from keras_cinit.activations import ActivationLike
from keras_cinit.backend import Tensor, kernels
from keras_cinit.layers import windows
from keras_cinit.layers.base import ConstraintLike, DataFormat, InitializerLike, RegularizerLike
from keras_cinit.layers.convolution import ComplexWindowed
from keras_cinit.layers.linear import SHARED_ARGUMENTS
from keras_cinit.layers.windows import Sizes

_DOCSTRING = """A complex transposed convolution over {axes}, which upsamples by its strides.

    Each ``x[p] @ kernel[k]`` is added to ``output[strides * p + dilation_rate * k]``; then come
    the bias and the activation. As in PyTorch, the kernel is not conjugated. Initializers get
    the true fan-in, which is ``inputs`` times the window's size over the strides' product.

    The input has shape ``(batch, {sizes}, 2 * inputs)``, and the output has ``2 * filters``
    channels. Channels are real and interleaved: re, im, re, im.

    Args:
        filters: The number of complex output channels.
        kernel_size: The window's size: an integer, or one for each spatial axis.
        strides: The factor of upsampling, given like ``kernel_size``.
        padding: ``"valid"`` keeps the whole output. ``"same"`` crops it to ``strides``
            times the input's length.
        output_padding: Extra length at the end of each spatial axis, less than the stride.
            Keras's layer of the same name gives the same lengths.
        data_format: ``"channels_last"``, or ``"channels_first"`` for channels on axis 1.
            By default, Keras's setting.
        dilation_rate: The distance between the window's taps. It needs strides of 1.
{shared}

    Attributes:
        kernel: Shape ``(2, *kernel_size, inputs, filters)``: the real part, then the
            imaginary part. Inputs come before outputs, as in all our layers.
        bias: Shape ``(2 * filters,)``, interleaved like the output.
    {example}"""


class ComplexConvTranspose(ComplexWindowed):
    """The base of the three transposed convolutions."""

    _arguments = (*ComplexWindowed._arguments, "output_padding")
    transposed = True

    def __init__(
        self,
        filters: int,
        kernel_size: Sizes,
        strides: Sizes = 1,
        padding: Literal["valid", "same"] = "valid",
        output_padding: Sizes | None = None,
        data_format: DataFormat | None = None,
        dilation_rate: Sizes = 1,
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
        self.output_padding = None
        if output_padding is not None:
            self.output_padding = windows.per_axis("output_padding", output_padding, self.rank, 0)
            if any(extra >= s for extra, s in zip(self.output_padding, self.strides, strict=True)):
                raise ValueError(
                    "`output_padding` must be less than `strides` on each axis. Received: "
                    f"output_padding={output_padding}, strides={strides}"
                )

    def _convolve(self, inputs: Tensor, kernel: Tensor) -> Tensor:
        if max(self.dilation_rate) > 1:
            return self._convolve_dilated(inputs, kernel)
        return keras.ops.conv_transpose(
            inputs,
            keras.ops.swapaxes(kernel, -1, -2),  # Keras wants the outputs before the inputs
            self.strides,
            self.padding,
            self.output_padding,
            "channels_last",
        )

    def _convolve_dilated(self, inputs: Tensor, kernel: Tensor) -> Tensor:
        """With strides of 1, it is an ordinary convolution by the reversed window.

        TensorFlow has no dilated transposed convolution on a CPU, unless it runs with oneDNN.
        """
        margins = []
        for index in range(self.rank):
            span = self._span(index)
            cropped = span - self._output_length(index, 1)
            margins.append((span - 1 - cropped // 2, span - 1 - (cropped + 1) // 2))
        reversed_window = keras.ops.flip(kernel, tuple(range(self.rank)))
        padded = kernels.pad(inputs, margins)
        return kernels.convolve(padded, reversed_window, self.strides, "valid", self.dilation_rate)

    def _output_length(self, index: int, length: int) -> int:
        span, stride = self._span(index), self.strides[index]
        if self.output_padding is None:
            last = max(span, stride) if self.padding == "valid" else stride
        else:
            last = (span if self.padding == "valid" else span % 2) + self.output_padding[index]
        return (length - 1) * stride + last


@keras.saving.register_keras_serializable("keras_cinit")
class ComplexConv1DTranspose(ComplexConvTranspose):
    __doc__ = _DOCSTRING.format(
        axes="one axis",
        sizes="length",
        shared=SHARED_ARGUMENTS,
        example="""
    >>> ComplexConv1DTranspose(8, 4, strides=2, padding="same")(keras.Input((50, 2))).shape
    (None, 100, 16)
    """,
    )
    rank = 1


@keras.saving.register_keras_serializable("keras_cinit")
class ComplexConv2DTranspose(ComplexConvTranspose):
    __doc__ = _DOCSTRING.format(
        axes="two axes",
        sizes="height, width",
        shared=SHARED_ARGUMENTS,
        example="""
    >>> ComplexConv2DTranspose(8, 2, strides=2)(keras.Input((16, 16, 32))).shape
    (None, 32, 32, 16)
    """,
    )
    rank = 2


@keras.saving.register_keras_serializable("keras_cinit")
class ComplexConv3DTranspose(ComplexConvTranspose):
    __doc__ = _DOCSTRING.format(
        axes="three axes",
        sizes="depth, height, width",
        shared=SHARED_ARGUMENTS,
        example="""
    >>> ComplexConv3DTranspose(1, 2, strides=(1, 2, 2))(keras.Input((4, 4, 4, 8))).shape
    (None, 5, 8, 8, 2)
    """,
    )
    rank = 3

    # Keras's Conv3DTranspose alone has `data_format` before `output_padding`.
    def __init__(
        self,
        filters: int,
        kernel_size: Sizes,
        strides: Sizes = 1,
        padding: Literal["valid", "same"] = "valid",
        data_format: DataFormat | None = None,
        output_padding: Sizes | None = None,
        dilation_rate: Sizes = 1,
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
            *(filters, kernel_size, strides, padding, output_padding, data_format, dilation_rate),
            *(activation, use_bias, kernel_initializer, bias_initializer),
            *(kernel_regularizer, bias_regularizer, activity_regularizer),
            *(kernel_constraint, bias_constraint),
            **kwargs,
        )
