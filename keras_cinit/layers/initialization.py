"""What an initializer means for a complex weight that one real variable holds.

- One of ours draws the complex weight, whatever its ``storage``.
- One that states values (a constant, "ones", "identity") gives exactly those values.
- "orthogonal" gives a unitary matrix.
- Any other fills the real and the imaginary part independently.
"""

import copy
from typing import Any, Self

import keras
import numpy as np
from keras import initializers, ops

from keras_cinit import backend, checks
from keras_cinit.backend import Tensor
from keras_cinit.backend.data import as_numpy
from keras_cinit.checks import Shape
from keras_cinit.fans import Fans, compute_fans, power_correction, times_the_power
from keras_cinit.initializers.base import ComplexInitializer
from keras_cinit.initializers.seeds import reseeded
from keras_cinit.initializers.unitary import ComplexDeltaUnitary, ComplexUnitary
from keras_cinit.interleaved import is_complex


@keras.saving.register_keras_serializable("keras_cinit")
class ComplexConstant(initializers.Constant):
    """Stands in for a ``Constant`` with a complex value, which Keras cannot save."""

    def get_config(self) -> dict[str, Any]:
        value = as_numpy(self.value)
        return {"real": value.real.tolist(), "imag": value.imag.tolist()}

    @classmethod
    def from_config(cls, config: dict[str, Any]) -> Self:
        return cls(np.asarray(config["real"]) + 1j * np.asarray(config["imag"]))


def get(identifier: Any) -> Any:
    """Like ``keras.initializers.get``, for a complex weight."""
    if isinstance(identifier, np.ndarray | np.generic) or ops.is_tensor(identifier):
        identifier = initializers.Constant(as_numpy(identifier))
    initializer = initializers.get("zeros" if identifier is None else identifier)
    if type(initializer) is initializers.Constant and is_complex(as_numpy(initializer.value)):
        return ComplexConstant(initializer.value)
    return initializer


def for_kernel(initializer: Any, shape: Shape, groups: int, fans: Fans | None) -> Any:
    """Return the initializer of a ``(2, *shape)`` variable, given ``fans`` if shape misleads."""
    if type(initializer) is initializers.Orthogonal:
        seed = initializer.seed % 2**64 if checks.is_integer(initializer.seed) else initializer.seed
        initializer = ComplexUnitary(gain=abs(initializer.gain), seed=seed)
    # The columns of a unitary matrix depend on each other, so each group needs its own.
    by_group = groups > 1 and isinstance(initializer, ComplexUnitary | ComplexDeltaUnitary)
    if by_group:
        shape = (*shape[:-1], shape[-1] // groups)
    if fans is not None:
        initializer = _with_fans(initializer, shape, fans)
    if not isinstance(initializer, ComplexInitializer):
        return _Stacked(initializer)
    initializer = initializer.replace(storage="stacked")
    return _ByGroup(initializer, groups) if by_group else initializer


def for_bias(initializer: Any, size: int, fans: Fans) -> Any:
    """Return the initializer of ``size`` interleaved biases, for a kernel with these fans."""
    return Interleaved(_with_fans(initializer, (size,), fans))


def _with_fans(initializer: Any, shape: Shape, fans: Fans) -> Any:
    """Return a copy that draws a weight of this shape as if it had these fans."""
    if not isinstance(initializer, initializers.VarianceScaling):
        return initializer
    factor = power_correction(initializer, compute_fans(shape), fans)
    changes = {"input_axes": None, "output_axes": None} | times_the_power(initializer, factor)
    if isinstance(initializer, ComplexInitializer):
        return initializer.replace(**changes)
    initializer = copy.copy(initializer)
    vars(initializer).update(changes)
    return initializer


class _Adapter(initializers.Initializer):
    """Adapts ``source`` to a variable's layout. Setting ``seed`` reseeds one of Keras's."""

    def __init__(self, source: Any) -> None:
        self.source = source

    @property
    def seed(self) -> int | None:
        seed = getattr(self.source, "seed", None)
        return seed if checks.is_integer(seed) else None

    @seed.setter
    def seed(self, seed: int) -> None:
        self.source = copy.copy(self.source)
        self.source.seed = seed


class _Stacked(_Adapter):
    """Gives shape (2, ...): the real part, then the imaginary part."""

    def __call__(self, shape: Shape, dtype: Any = None) -> Tensor:
        source, part_shape = self.source, tuple(shape[1:])
        if isinstance(source, ComplexInitializer):
            return source.replace(storage="stacked")(shape, dtype=dtype)
        if (value := stated_value(source)) is None:
            value = source(part_shape, dtype=dtype)
            if isinstance(source, initializers.Identity | initializers.STFT):
                return ops.stack([value, ops.zeros_like(value)])
            if not is_complex(value):
                # Keras's initializers repeat their numbers on each call.
                imag = reseeded(source, (repr(self.seed), "imag"))
                return ops.stack([value, imag(part_shape, dtype=dtype)])
        values = _broadcast(as_numpy(value), part_shape)
        return _as_tensor(np.stack([values.real, values.imag]), dtype)


class Interleaved(_Adapter):
    """Gives shape (..., 2n): re, im, re, im."""

    def __call__(self, shape: Shape, dtype: Any = None) -> Tensor:
        complex_shape = (*shape[:-1], shape[-1] // 2)
        if (value := stated_value(self.source)) is None:
            stacked = _Stacked(self.source)((2, *complex_shape), dtype)
            return ops.reshape(ops.moveaxis(stacked, 0, -1), shape)
        if value.shape == tuple(shape) and not is_complex(value):  # interleaved already
            return _as_tensor(value, dtype)
        values = _broadcast(value, complex_shape)
        return _as_tensor(np.stack([values.real, values.imag], -1).reshape(shape), dtype)


class _ByGroup(_Adapter):
    """Draws each group of the last axis as a kernel of its own."""

    def __init__(self, source: Any, groups: int) -> None:
        super().__init__(source)
        self.groups = groups

    def __call__(self, shape: Shape, dtype: Any = None) -> Tensor:
        group = (*shape[:-1], shape[-1] // self.groups)
        return ops.concatenate([self.source(group, dtype=dtype) for _ in range(self.groups)], -1)


class Factors(_Adapter):
    """Gives shape (n, 2, 2): for each of n complex numbers, the matrix that multiplies by it."""

    def __call__(self, shape: Shape, dtype: Any = None) -> Tensor:
        with backend.eager():
            values = as_numpy(Interleaved(self.source)((2 * shape[0],), dtype))
        real, imag = values[0::2], values[1::2]
        return _as_tensor(np.stack([real, imag, -imag, real], -1).reshape(shape), dtype)


class Covariances(_Adapter):
    """Gives shape (n, 2, 2): for each of n variances, the covariance of a circular variable."""

    def __call__(self, shape: Shape, dtype: Any = None) -> Tensor:
        if (variances := stated_value(self.source)) is None:
            with backend.eager():
                variances = as_numpy(self.source(shape[:1], dtype=dtype))
        return _as_tensor(_broadcast(variances, shape[:1])[:, None, None] * np.eye(2) / 2, dtype)


def stated_value(initializer: Any) -> np.ndarray | None:
    """Return the value of an initializer that is a constant, and None for any other."""
    if isinstance(initializer, initializers.Constant):
        return as_numpy(initializer.value)
    value = {initializers.Zeros: 0.0, initializers.Ones: 1.0}.get(type(initializer))
    return None if value is None else np.asarray(value)


def _broadcast(values: np.ndarray, shape: Shape) -> np.ndarray:
    try:
        return np.broadcast_to(values, shape)
    except ValueError:
        raise ValueError(
            f"An initializer's values must fit the complex weight's shape, {shape}. "
            f"Received: values of shape={values.shape}"
        ) from None


def _as_tensor(values: np.ndarray, dtype: Any) -> Tensor:
    array = backend.allocate(values.shape, keras.backend.standardize_dtype(dtype))
    array[...] = values
    return backend.adopt(array)
