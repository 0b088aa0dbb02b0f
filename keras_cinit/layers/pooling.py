"""Complex max pooling."""

import math
from typing import Any, ClassVar, Literal

import keras
from keras import ops

from keras_cinit import checks
from keras_cinit.backend import Tensor, kernels, maxima
from keras_cinit.layers import windows
from keras_cinit.layers.base import DataFormat, InterleavedLayer
from keras_cinit.layers.windows import Sizes
from keras_cinit.specs import max_pooling_gain

_DOCSTRING = """Keeps the complex value of the largest modulus in each window, over {axes}.

    The value keeps its phase, and it alone gets the gradient. Of equal moduli the first wins,
    and a NaN wins over any number.

    The input has shape ``(batch, {sizes}, 2 * channels)``, and the output has the same
    channels. They are real and interleaved: re, im, re, im.

    Args:
        pool_size: The window's size: an integer, or one for each spatial axis.
        strides: The window's step, given like ``pool_size``. By default, ``pool_size``.
        padding: With ``"valid"``, each window lies inside the input. With ``"same"`` it may
            reach over the edges, and a length is the input's over the stride, rounded up.
        data_format: ``"channels_last"``, or ``"channels_first"`` for channels on axis 1.
            By default, Keras's setting.
        name: The layer's name.
        **kwargs: What every Keras layer takes, such as ``dtype``.
    {example}"""


class ComplexMaxPooling(InterleavedLayer):
    """The base of the three max poolings."""

    role = "passthrough"
    rank: ClassVar[int]
    _arguments = ("pool_size", "strides", "padding", "data_format")

    def __init__(
        self,
        pool_size: Sizes = 2,
        strides: Sizes | None = None,
        padding: Literal["valid", "same"] = "valid",
        data_format: DataFormat | None = None,
        name: str | None = None,
        **kwargs: Any,
    ) -> None:
        super().__init__(windows.channel_axis(data_format), name=name, **kwargs)
        self.data_format = windows.data_format_of(data_format)
        self.pool_size = windows.per_axis("pool_size", pool_size, self.rank)
        strides = self.pool_size if strides is None else strides
        self.strides = windows.per_axis("strides", strides, self.rank)
        self.padding = checks.choice("padding", padding, ["valid", "same"])
        self.input_spec = keras.InputSpec(ndim=self.rank + 2)

    def build(self, input_shape: Any) -> None:
        self._features(input_shape)
        self.compute_output_shape(input_shape)

    def _power_gain(self) -> float:
        return max_pooling_gain(math.prod(self.pool_size))

    def call(self, inputs: Tensor) -> Tensor:
        return windows.with_channels_last(self._pool, self._as_float(inputs), self.axis)

    def _pool(self, x: Tensor) -> Tensor:
        scores = self._padded(maxima.moduli(x), -1)
        return maxima.at_maxima(self._padded(x, 0), scores, self.pool_size, self.strides)

    def _padded(self, x: Tensor, value: float) -> Tensor:
        if self.padding == "valid":
            return x
        widths = []
        lengths = ops.shape(x)[1:-1]
        for length, size, stride in zip(lengths, self.pool_size, self.strides, strict=True):
            missing = size - 1 - (length - 1) % stride
            missing = (missing + abs(missing)) // 2  # max(missing, 0), for unknown lengths too
            widths.append((missing // 2, missing - missing // 2))
        return kernels.pad(x, widths, value)

    def compute_output_shape(self, input_shape: Any) -> Any:
        def length_of(index: int, length: int) -> int:
            return windows.positions(
                length, self.pool_size[index], self.strides[index], self.padding
            )

        return windows.with_lengths(input_shape, self.axis, length_of)


@keras.saving.register_keras_serializable("keras_cinit")
class ComplexMaxPooling1D(ComplexMaxPooling):
    __doc__ = _DOCSTRING.format(
        axes="one axis",
        sizes="length",
        example="""
    >>> y = ComplexMaxPooling1D(2)(np.array([[[3.0, 3.0], [0.0, -5.0]]]))
    >>> keras.ops.convert_to_numpy(y).tolist()
    [[[0.0, -5.0]]]
    """,
    )
    rank = 1


@keras.saving.register_keras_serializable("keras_cinit")
class ComplexMaxPooling2D(ComplexMaxPooling):
    __doc__ = _DOCSTRING.format(
        axes="two axes",
        sizes="height, width",
        example="""
    >>> ComplexMaxPooling2D(3, strides=2, padding="same")(keras.Input((32, 32, 16))).shape
    (None, 16, 16, 16)
    """,
    )
    rank = 2


@keras.saving.register_keras_serializable("keras_cinit")
class ComplexMaxPooling3D(ComplexMaxPooling):
    __doc__ = _DOCSTRING.format(
        axes="three axes",
        sizes="depth, height, width",
        example="""
    >>> ComplexMaxPooling3D((1, 2, 2))(keras.Input((5, 8, 8, 4))).shape
    (None, 5, 4, 4, 4)
    """,
    )
    rank = 3
