"""Kernels that keep the norm of every input."""

import math

import keras
import numpy as np

from keras_cinit import checks
from keras_cinit.checks import Shape
from keras_cinit.fans import CRITERIA, Axes, Fans, resolve_axes, scaled_power
from keras_cinit.initializers.fan_scaled import FanScaledInitializer
from keras_cinit.initializers.seeds import Seed
from keras_cinit.sampling.streams import Key
from keras_cinit.sampling.unitary import haar_matrix
from keras_cinit.storage import Parts, StorageName

_NOT_UNITARY = "One part alone is not unitary: for a real layer, use keras.initializers.Orthogonal."


@keras.saving.register_keras_serializable("keras_cinit")
class ComplexUnitary(FanScaledInitializer):
    """A Haar-distributed kernel whose singular values are all ``gain``.

    The matrix's rows are the input axes: by default, all but the last. One part of it
    is not unitary, so a call with a real dtype needs a ``storage``.

    Args:
        criterion: If given, rescales the kernel to that criterion's power.
        gain: Multiplies the weights.

    >>> real_init, imag_init = ComplexUnitary().parts()
    """

    mode: str | None
    _arguments = ("criterion", "gain")
    _advice_for_a_real_call = _NOT_UNITARY

    def __init__(
        self,
        criterion: str | None = None,
        gain: float = 1.0,
        *,
        seed: Seed = None,
        storage: StorageName | None = None,
        input_axes: Axes = None,
        output_axes: Axes = None,
    ) -> None:
        if criterion is not None:
            criterion = checks.choice("criterion", criterion, CRITERIA)
        self.criterion = criterion
        self.scale, self.mode = CRITERIA[criterion] if criterion else (1.0, None)
        self.gain = checks.gain(gain)
        super().__init__(seed, storage, input_axes, output_axes)

    def _row_axes(self, shape: Shape) -> list[int]:
        if self.input_axes is None:
            return list(range(len(shape) - 1))
        return resolve_axes("input_axes", self.input_axes, shape)

    def _rms(self, shape: Shape, fans: Fans) -> float:
        if len(shape) < 2:
            raise ValueError(
                "A unitary kernel needs at least two axes. For a vector, such as a "
                f"bias, use ComplexRayleigh. Received: kernel shape={shape}"
            )
        if self.mode is not None:
            return self.gain * math.sqrt(scaled_power(self.scale, self.mode, fans))
        rows = fans[0] or 1
        return self.gain / math.sqrt(max(rows, math.prod(shape) / rows))

    def _fill(self, shape: Shape, rms: float, key: Key, parts: Parts) -> None:
        _fill_unitary(key, self._row_axes(shape), rms, parts)


@keras.saving.register_keras_serializable("keras_cinit")
class ComplexDeltaUnitary(FanScaledInitializer):
    """A convolution kernel that is zero but for one unitary tap (Xiao et al. 2018).

    The tap lies at ``(size - 1) // 2`` along each of the 1 to 3 spatial axes. As with
    :class:`ComplexUnitary`, a call with a real dtype needs a ``storage``.

    Args:
        gain: The tap's singular values.

    >>> kernel = ComplexDeltaUnitary()((3, 3, 16, 16), "complex64")
    """

    _arguments = ("gain",)
    _advice_for_a_real_call = _NOT_UNITARY

    def __init__(
        self,
        gain: float = 1.0,
        *,
        seed: Seed = None,
        storage: StorageName | None = None,
        input_axes: Axes = None,
        output_axes: Axes = None,
    ) -> None:
        self.gain = checks.gain(gain)
        super().__init__(seed, storage, input_axes, output_axes)

    def _rms(self, shape: Shape, fans: Fans) -> float:
        if not 3 <= len(shape) <= 5:
            raise ValueError(
                "A delta-unitary kernel is a 1D to 3D convolution's, with 3 to 5 axes. "
                f"For a matrix, use ComplexUnitary. Received: kernel shape={shape}"
            )
        return self.gain / math.sqrt(max(*shape[-2:], 1))  # within the tap

    def _fill(self, shape: Shape, rms: float, key: Key, parts: Parts) -> None:
        centre = tuple((size - 1) // 2 for size in shape[:-2])
        for part in parts:
            if part is not None:
                part[...] = 0
        real, imag = (None if part is None else part[centre] for part in parts)
        _fill_unitary(key, [0], rms, (real, imag))


def _fill_unitary(key: Key, row_axes: list[int], rms: float, parts: Parts) -> None:
    # A lone part is computed anew from its key: no matrix is kept between calls.
    held = {
        name: np.moveaxis(part, row_axes, range(len(row_axes)))
        for name, part in zip(("real", "imag"), parts, strict=True)
        if part is not None
    }
    first = next(iter(held.values()))
    rows = math.prod(first.shape[: len(row_axes)])
    dtype = np.dtype(np.complex128 if first.dtype == np.float64 else np.complex64)
    matrix = haar_matrix(key, rows, first.size // rows, dtype)
    factor = rms * math.sqrt(max(matrix.shape))
    for name, part in held.items():
        values = getattr(matrix.reshape(first.shape), name)
        np.multiply(values, factor, out=part, casting="unsafe")
