"""The layer of a Fourier operator.

With few modes, the truncated transform along an axis is a small matrix. Multiplying by it from
the left leaves the features last, so no large tensor is ever transposed.
"""

import math
from typing import Any, ClassVar

import keras
from keras import constraints, ops, regularizers

from keras_cinit import backend, checks
from keras_cinit.backend import Tensor, arrays, on_device
from keras_cinit.backend.data import as_numpy
from keras_cinit.backend.signals import can_be_complex, filter_by_fft, from_the_left, if_at_least
from keras_cinit.initializers.fan_scaled import FanScaledInitializer
from keras_cinit.initializers.variance_scaling import ComplexRayleigh
from keras_cinit.layers import initialization, penalties, windows
from keras_cinit.layers.base import (
    ComplexLayer,
    ConstraintLike,
    DataFormat,
    InitializerLike,
    RegularizerLike,
    resized,
)
from keras_cinit.layers.sequences import refuse_complex, wide_dtype
from keras_cinit.layers.windows import Sizes
from keras_cinit.specs import KernelSpec, LayerSpec

# With more modes than this along an axis, an FFT is faster than the matrix.
_MOST_BY_A_MATRIX = 96

_DOCSTRING = """A Fourier operator's layer (Li et al. 2021) over {axes}.

    It keeps the frequencies below ``modes`` in magnitude along each axis, multiplies each by a
    complex matrix of its own, and transforms back. The signal counts as periodic. The same weights
    serve at any resolution of at least ``2 * modes - 1`` points.

    The input is real, of shape ``(batch, {sizes}, inputs)``, and the output has ``filters`` real
    channels. By default it starts with the power that the input has in the kept frequencies.

    Args:
        filters: The number of real output channels.
        modes: An integer, or one for each spatial axis. With 1, only the mean is kept.
        data_format: ``"channels_last"``, or ``"channels_first"`` for channels on axis 1.
            By default, Keras's setting.
        kernel_initializer: Read as by ``ComplexDense``, for each frequency's matrix. By default
            ``ComplexRayleigh("lecun")``.
        kernel_regularizer: Sees both parts of the kernel.
        kernel_constraint: As for ``ComplexDense``.
        **kwargs: What every Keras layer takes, such as ``name`` and ``dtype``.

    Attributes:
        kernel: Shape ``(2, *frequencies, inputs, filters)``: the real part, then the imaginary
            part. The first spatial axis has the frequencies 0 to ``modes - 1``, whose negatives
            get the conjugates. Any other has ``1 - modes`` to ``modes - 1``.

    >>> SpectralConv{rank}D(8, modes=4)(keras.Input({shape})).shape
    {result}
    """


class _OfARealFilter(keras.Initializer):
    """Gives opposite frequencies conjugate matrices, where the kernel holds both.

    A real output averages the two, which would halve the power of independent ones.
    """

    def __init__(self, source: Any) -> None:
        self.source = source

    def __call__(self, shape: Any, dtype: Any = None) -> Tensor:
        kernel = backend.allocate(shape, keras.backend.standardize_dtype(dtype))
        with backend.eager():
            kernel[...] = as_numpy(self.source(shape, dtype=dtype))
        real, imag = (part[0].reshape(-1, *shape[-2:]) for part in kernel)
        zero = len(real) // 2
        real[:zero], imag[:zero] = real[:zero:-1], -imag[:zero:-1]
        real[zero], imag[zero] = real[zero] + imag[zero], 0  # real, and of the same mean power
        return backend.adopt(kernel)


class SpectralConv(ComplexLayer):
    """The base of the three. A spectrum is (batch, frequencies, 2, features) in between."""

    role = "linear"
    rank: ClassVar[int]
    _arguments = (
        *("filters", "modes", "data_format"),
        *("kernel_initializer", "kernel_regularizer", "kernel_constraint"),
    )

    def __init__(
        self,
        filters: int,
        modes: Sizes,
        data_format: DataFormat | None = None,
        kernel_initializer: InitializerLike | None = None,
        kernel_regularizer: RegularizerLike = None,
        kernel_constraint: ConstraintLike = None,
        **kwargs: Any,
    ) -> None:
        layout = windows.data_format_of(data_format)
        super().__init__(windows.CHANNEL_AXES[layout], **kwargs)
        self.data_format = layout
        self.filters = checks.positive_integer("filters", filters)
        self.modes = windows.per_axis("modes", modes, self.rank)
        self._counts = (self.modes[0], *(2 * m - 1 for m in self.modes[1:]))
        if kernel_initializer is None:
            kernel_initializer = ComplexRayleigh("lecun")
        self.kernel_initializer = initialization.get(kernel_initializer)
        self.kernel_regularizer = regularizers.get(kernel_regularizer)
        self.kernel_constraint = constraints.get(kernel_constraint)
        self._roles: dict[str, Any] = {"input_axes": (self.rank,), "output_axes": (self.rank + 1,)}
        self.input_spec = keras.InputSpec(ndim=self.rank + 2)

    def _check_inputs(self, inputs: Tensor) -> None:
        refuse_complex(self, inputs)

    def build(self, input_shape: Any) -> None:
        self.compute_output_shape(input_shape)
        inputs = checks.positive_integer("the number of input channels", input_shape[self.axis])
        self.input_spec.axes = {self.axis: inputs}
        shape = (*self._counts, inputs, self.filters)
        initializer = initialization.for_kernel(self.kernel_initializer, shape, 1, None)
        if isinstance(initializer, FanScaledInitializer):
            initializer = _OfARealFilter(initializer.replace(**self._roles))
        else:
            fans = inputs, self.filters
            initializer = initialization.for_kernel(self.kernel_initializer, shape, 1, fans)
        self.kernel = self.add_weight(
            name="kernel",
            shape=(2, *shape),
            initializer=initializer,
            regularizer=penalties.regularizer_for_kernel(self.kernel_regularizer),
            constraint=penalties.constraint_for_kernel(self.kernel_constraint),
            autocast=False,
        )

    def _too_many_modes(self) -> str:
        least = tuple(2 * m - 1 for m in self.modes)
        return f"With modes={self.modes}, {type(self).__name__} needs at least {least} points."

    def compute_output_shape(self, input_shape: Any) -> Any:
        sizes = input_shape[2:] if self.axis == 1 else input_shape[1:-1]
        if any(
            isinstance(n, int) and n < 2 * m - 1 for n, m in zip(sizes, self.modes, strict=True)
        ):
            raise ValueError(
                f"{self._too_many_modes()} Use fewer `modes`, or a finer grid. "
                f"Received: shape={tuple(input_shape)}"
            )
        return resized(input_shape, self.axis, self.filters)

    def call(self, inputs: Tensor) -> Tensor:
        refuse_complex(self, inputs)
        self.compute_output_shape(inputs.shape)
        by_fft = max(self.modes) > _MOST_BY_A_MATRIX and can_be_complex()
        x = ops.cast(on_device(inputs), wide_dtype(self))
        for axis, modes in enumerate(self.modes, 2 if self.axis == 1 else 1):
            x = if_at_least(x, axis, 2 * modes - 1, self._too_many_modes())
        y = windows.with_channels_last(self._by_fft if by_fft else self._by_matrices, x, self.axis)
        return ops.cast(y, self.compute_dtype)

    def _matrix(self, axis: int, size: Any) -> Tensor:
        """Return the real matrix from (part, point) to (frequency, part), over √size.

        Its transpose goes back. Along the first axis the signal has only a real part.
        """
        dtype, points = wide_dtype(self), ops.arange(size, dtype="int32")
        frequencies = ops.arange(
            1 - self.modes[axis] if axis else 0, self.modes[axis], dtype="int32"
        )
        turns = ops.mod(frequencies[:, None] * points, size)
        length = ops.cast(size, dtype)
        angles, scale = ops.cast(turns, dtype) * (2 * math.pi / length), ops.rsqrt(length)
        cos, sin = ops.cos(angles) * scale, ops.sin(angles) * scale
        if axis == 0:  # Each frequency but 0 also stands for its negative.
            weights = ops.sqrt(ops.minimum(ops.arange(1, self.modes[0] + 1, dtype=dtype), 2))
            cos, sin = cos * weights[:, None], sin * weights[:, None]
        blocks = [cos, sin, -sin, cos] if axis else [cos, -sin]
        return arrays().reshape(arrays().stack(blocks, 1), (2 * self._counts[axis], -1))

    def _by_matrices(self, x: Tensor) -> Tensor:
        reshape, (batch, *sizes, inputs) = arrays().reshape, ops.shape(x)
        matrices = [self._matrix(axis, size) for axis, size in enumerate(sizes)]
        for axis, matrix in enumerate(matrices):
            rest = math.prod(sizes[axis + 1 :]) * inputs
            x = from_the_left(matrix, reshape(x, (-1, ops.shape(matrix)[1], rest)))
        y = self._mixed(reshape(x, (batch, math.prod(self._counts), 2, inputs)))
        for axis, matrix in reversed(list(enumerate(matrices))):
            rest = math.prod(sizes[axis + 1 :]) * self.filters
            y = from_the_left(ops.transpose(matrix), reshape(y, (-1, matrix.shape[0], rest)))
        return reshape(y, (batch, *sizes, self.filters))

    def _by_fft(self, x: Tensor) -> Tensor:
        return filter_by_fft(x, self.kernel.value, self.modes)

    def _mixed(self, spectrum: Tensor) -> Tensor:
        """Multiply each frequency by its matrix."""
        reshape, (batch, _, _, inputs) = arrays().reshape, ops.shape(spectrum)
        count = math.prod(self._counts)
        rows = reshape(ops.transpose(spectrum, (1, 2, 0, 3)), (count, 2 * batch, inputs))
        kernel = reshape(self.kernel.value, (2, count, inputs, self.filters))
        by_real, by_imag = (
            ops.unstack(reshape(ops.matmul(rows, part), (count, 2, batch, self.filters)), 2, axis=1)
            for part in ops.unstack(kernel)
        )
        parts = [by_real[0] - by_imag[1], by_real[1] + by_imag[0]]
        return ops.swapaxes(arrays().stack(parts, 2), 0, 1)

    def layer_spec(self) -> LayerSpec:
        """Describe this layer to ``audit``, ``reinitialize`` and ``calibrate``."""
        kernel = KernelSpec(
            self.kernel, "stacked", **self._roles, initializer=self.kernel_initializer
        )
        return LayerSpec(self.role, [kernel], axis=self.axis)


def _docstring(rank: int, axes: str, sizes: str) -> str:
    shapes = {"shape": (*[16] * rank, 3), "result": (None, *[16] * rank, 8)}
    return _DOCSTRING.format(rank=rank, axes=axes, sizes=sizes, **shapes)


@keras.saving.register_keras_serializable("keras_cinit")
class SpectralConv1D(SpectralConv):
    __doc__ = _docstring(1, "one axis", "length")
    rank = 1


@keras.saving.register_keras_serializable("keras_cinit")
class SpectralConv2D(SpectralConv):
    __doc__ = _docstring(2, "two axes", "height, width")
    rank = 2


@keras.saving.register_keras_serializable("keras_cinit")
class SpectralConv3D(SpectralConv):
    __doc__ = _docstring(3, "three axes", "depth, height, width")
    rank = 3
