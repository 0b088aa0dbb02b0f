"""Kernels that keep the norm of every input."""

import math
from typing import Any, Self

import keras
import numpy as np

from keras_cinit import checks
from keras_cinit.checks import Shape
from keras_cinit.fans import (
    CRITERIA,
    Axes,
    AxisRoles,
    Criterion,
    Fans,
    axis_roles,
    centre_of,
    scaled_power,
)
from keras_cinit.initializers.fan_scaled import FanScaledInitializer
from keras_cinit.initializers.seeds import Seed
from keras_cinit.sampling.streams import Key
from keras_cinit.sampling.unitary import haar_matrices
from keras_cinit.storage import Parts, StorageName


class _Unitary(FanScaledInitializer):
    """Fills a kernel with one unitary matrix for each position along its batch axes."""

    _advice_for_a_real_call = (
        "One part alone is not unitary: for a real layer, use keras.initializers.Orthogonal."
    )
    # Where one part's matrices wait for the call that wants the other part, if one will come.
    _waiting: dict[Any, np.ndarray] | None = None

    def __init__(
        self, seed: Seed, storage: StorageName | None, input_axes: Axes, output_axes: Axes
    ) -> None:
        super().__init__(seed, storage, input_axes, output_axes)
        if self.storage == "part":
            self._waiting = {}

    def parts(self) -> tuple[Self, Self]:
        real, imag = super().parts()
        real._waiting = imag._waiting = {}
        return real, imag

    def _roles(self, shape: Shape) -> AxisRoles:
        return axis_roles(shape, self.input_axes, self.output_axes)

    def _fill_matrices(self, shape: Shape, rms: float, key: Key, parts: Parts) -> None:
        """Fill parts whose axes are in the order of ``shape``: count, rows and columns."""
        held = [part for part in parts if part is not None]
        dtype = np.dtype(np.complex128 if held[0].dtype == np.float64 else np.complex64)
        request = key, shape, dtype
        matrices = self._waiting.pop(request, None) if self._waiting else None
        if matrices is None:
            matrices = haar_matrices(*request)
            if self._waiting is not None and len(held) == 1:
                self._waiting.clear()
                self._waiting[request] = matrices
        matrices = matrices.reshape(held[0].shape)
        factor = rms * math.sqrt(max(shape[1:]))
        for values, part in zip((matrices.real, matrices.imag), parts, strict=True):
            if part is not None:
                np.multiply(values, factor, out=part, casting="unsafe")


@keras.saving.register_keras_serializable("keras_cinit")
class ComplexUnitary(_Unitary):
    """A random complex kernel that keeps norms: all its singular values are ``gain``.

    The kernel is read as a matrix W with a row for each input, the window included, and
    a column for each output. W / gain is drawn evenly from the matrices with orthonormal
    rows or columns (Haar's distribution), so E|w|² = gain² / max(rows, columns). This is
    the complex counterpart of ``keras.initializers.Orthogonal``.

    Args:
        criterion: If given, rescales the kernel to the E|w|² that ``ComplexRayleigh`` has
            for ``"he"``, ``"glorot"`` or ``"lecun"``.
        gain: Multiplies the weights.
        seed: ``None``, an integer or a ``SeedGenerator``. Each call is a new draw.
        storage: What a real variable holds: ``"real"``, ``"imag"``, ``"part"`` (the two in
            turn), ``"stacked"`` (2, \\*kernel), ``"stacked_last"`` (\\*kernel, 2) or
            ``"concatenated"`` (..., 2 · outputs). One part alone is not unitary, so with
            ``None`` a call with a real dtype is refused.
        input_axes: The axes that the layer sums over. By default the kernel is
            ``(*window, inputs, outputs)``, with at least two axes.
        output_axes: The axes of its outputs. Give both lists or neither. An axis in both is
            a window. An axis in neither is a batch axis: each slice along it is unitary.

    >>> w = keras.ops.convert_to_numpy(ComplexUnitary()((8, 8), "complex64"))
    >>> np.allclose(w.conj().T @ w, np.eye(8), atol=1e-5)
    True
    >>> real_init, imag_init = ComplexUnitary().parts()  # for two real variables
    """

    mode: str | None
    _arguments = ("criterion", "gain")

    def __init__(
        self,
        criterion: Criterion | None = None,
        gain: float = 1.0,
        *,
        seed: Seed = None,
        storage: StorageName | None = None,
        input_axes: Axes = None,
        output_axes: Axes = None,
    ) -> None:
        name = None if criterion is None else checks.choice("criterion", criterion, CRITERIA)
        self.criterion = name
        self.scale, self.mode = CRITERIA[name] if name else (1.0, None)
        self.gain = checks.gain(gain)
        super().__init__(seed, storage, input_axes, output_axes)

    def _rms(self, shape: Shape, fans: Fans) -> float:
        if len(shape) < 2:
            raise ValueError(
                "A unitary kernel needs at least two axes. For a vector, such as a "
                f"bias, use ComplexRayleigh. Received: kernel shape={shape}"
            )
        if self.mode is not None:
            return self.gain * math.sqrt(scaled_power(self.scale, self.mode, fans))
        return self.gain / math.sqrt(max(fans[0], *_sizes(shape, self._roles(shape).outputs), 1))

    def _fill(self, shape: Shape, rms: float, key: Key, parts: Parts) -> None:
        batch, window, inputs, outputs = self._roles(shape)
        order = batch + window + inputs + outputs
        real, imag = (None if part is None else part.transpose(order) for part in parts)
        self._fill_matrices(_sizes(shape, batch, window + inputs, outputs), rms, key, (real, imag))


@keras.saving.register_keras_serializable("keras_cinit")
class ComplexDeltaUnitary(_Unitary):
    """A convolution kernel that is zero but for a unitary matrix at its centre.

    The centre lies at ``(size - 1) // 2`` along each axis of the window, and holds what
    ``ComplexUnitary(gain=gain)`` would draw for ``(inputs, outputs)``. With "same" padding
    and a stride of 1, the convolution then keeps its input's norm (Xiao et al. 2018).

    Args:
        gain: The singular values of the matrix at the centre.
        seed: ``None``, an integer or a ``SeedGenerator``. Each call is a new draw.
        storage: What a real variable holds: ``"real"``, ``"imag"``, ``"part"`` (the two in
            turn), ``"stacked"`` (2, \\*kernel), ``"stacked_last"`` (\\*kernel, 2) or
            ``"concatenated"`` (..., 2 · outputs). One part alone is not unitary, so with
            ``None`` a call with a real dtype is refused.
        input_axes: The axes that the layer sums over. The kernel has 3 to 5 axes, which by
            default are ``(*window, inputs, outputs)``.
        output_axes: The axes of its outputs. Give both lists or neither. An axis in both is
            a window. An axis in neither is a batch axis: each slice has its own matrix.

    >>> w = keras.ops.convert_to_numpy(ComplexDeltaUnitary()((3, 16, 16), "complex64"))
    >>> w.any(axis=(1, 2)).tolist()
    [False, True, False]
    """

    _arguments = ("gain",)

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
        _, _, inputs, outputs = self._roles(shape)
        return self.gain / math.sqrt(max(*_sizes(shape, inputs, outputs), 1))  # at the centre

    def _fill(self, shape: Shape, rms: float, key: Key, parts: Parts) -> None:
        batch, window, inputs, outputs = self._roles(shape)
        order = window + batch + inputs + outputs
        centre: tuple[Any, ...] = (*centre_of(shape[axis] for axis in window), ...)
        for part in parts:
            if part is not None:
                part[...] = 0
        real, imag = (None if part is None else part.transpose(order)[centre] for part in parts)
        self._fill_matrices(_sizes(shape, batch, inputs, outputs), rms, key, (real, imag))


def _sizes(shape: Shape, *groups: list[int]) -> Shape:
    """Return the size that each group of axes has when it is merged into one."""
    return tuple(math.prod(shape[axis] for axis in axes) for axes in groups)
