"""The call that all initializers share: shape, storage, fans, sampler, tensor."""

import contextlib
import math
from collections.abc import Iterable
from typing import Any, ClassVar, Self

import keras
import numpy as np

from keras_cinit import backend, checks
from keras_cinit.backend import Tensor
from keras_cinit.checks import Shape
from keras_cinit.fans import Axes, Fans, check_axes, compute_fans
from keras_cinit.initializers.seeds import Seed, as_handle
from keras_cinit.sampling.streams import Key, Stream
from keras_cinit.storage import STORAGES, Parts, kernel_shape, parts_of

# dtype: its least and its greatest positive number
_REAL_RANGES = {
    "float16": (6e-8, 65504.0),
    "bfloat16": (1.2e-38, 3.3e38),
    "float32": (1.2e-38, 3.4e38),
    "float64": (2.3e-308, 1.7e308),
}
_RANGES = _REAL_RANGES | {
    "complex64": _REAL_RANGES["float32"],
    "complex128": _REAL_RANGES["float64"],
}


# Attention layers tell their true axes only to subclasses of `VarianceScaling`.
# Its constructor refuses our laws and seeds, so it is never called.
class ComplexInitializer(keras.initializers.VarianceScaling):
    """The base of every initializer here. All take these keywords.

    Args:
        seed: ``None``, an integer in [0, 2⁶⁴) or a ``keras.random.SeedGenerator``.
            Seeded or not, an instance never repeats a draw.
        storage: What a real variable holds: ``"part"``, ``"real"``, ``"imag"``,
            ``"stacked"``, ``"stacked_last"`` or ``"concatenated"``.
        input_axes: The kernel's axes whose sizes multiply to the fan-in.
        output_axes: Likewise for the fan-out. Give both or neither.
    """

    # The constructor's other arguments, which are also attributes and config keys.
    _arguments: ClassVar[tuple[str, ...]]
    _storage_is_optional: ClassVar[bool] = False

    def __init__(
        self, seed: Seed, storage: str | None, input_axes: Axes, output_axes: Axes
    ) -> None:
        if storage is not None or not self._storage_is_optional:
            storage = checks.choice("storage", storage, STORAGES)
        self.storage = storage
        self.input_axes, self.output_axes = check_axes(input_axes, output_axes)
        self.seed = as_handle(seed)

    def _rms(self, shape: Shape, fans: Fans) -> float:
        """Return √E|w|² for this kernel, or refuse its shape."""
        raise NotImplementedError

    def _fill(self, key: Key, shape: Shape, rms: float, parts: Parts) -> None:
        raise NotImplementedError

    def __call__(self, shape: Iterable[int], dtype: Any = None, layout: Any = None) -> Tensor:
        """Return one tensor of exactly this shape and dtype.

        With a complex dtype it is the complex kernel. With a real one it holds what
        ``storage`` says. Keras passes ``layout`` to shard the result.
        """
        stream = self.seed.side if backend.in_stateless_scope() else self.seed.main
        dtype = _check_dtype(dtype, _RANGES)
        storage = self.storage if dtype in _REAL_RANGES else "complex"
        if storage is None:
            raise ValueError(
                f"One part of a {type(self).__name__} kernel is not unitary, so say "
                "what the real variable holds: use `parts()` for a pair of layers, or "
                f"set `storage` to one of {list(STORAGES)}. For a real layer, use "
                f"keras.initializers.Orthogonal. Received: storage=None, dtype={dtype}"
            )
        array = self._draw(stream, checks.shape(shape), dtype, storage)
        return backend.adopt(array, layout)

    def pair(self, kernel_shape: Iterable[int], dtype: Any = None) -> tuple[Tensor, Tensor]:
        """Return a new kernel as ``(real, imag)``, whatever ``storage`` is."""
        shape, dtype = checks.shape(kernel_shape), _check_dtype(dtype, _REAL_RANGES)
        rms = self._checked_rms(shape, dtype)
        real, imag = backend.allocate(shape, dtype), backend.allocate(shape, dtype)
        with self.seed.main.draw() as (key, _):
            if real.size:
                self._fill(key, shape, rms, (real, imag))
        return backend.adopt(real), backend.adopt(imag)

    def stacked(self, kernel_shape: Iterable[int], dtype: Any = None) -> Tensor:
        """Return a new kernel of shape ``(2, *kernel_shape)``, whatever ``storage`` is."""
        shape, dtype = checks.shape(kernel_shape), _check_dtype(dtype, _REAL_RANGES)
        return backend.adopt(self._draw(self.seed.main, (2, *shape), dtype, "stacked"))

    def parts(self) -> tuple[Self, Self]:
        """Return initializers for the real and the imaginary half of one new kernel.

        They belong together in whichever order they are called, and after cloning.
        Call this once for each complex layer.
        """
        seed = self.seed.main.new_seed()
        return self.replace(storage="real", seed=seed), self.replace(storage="imag", seed=seed)

    def replace(self, **changes: Any) -> Self:
        """Return a copy with other arguments. It shares this stream, unless given a seed."""
        return self.from_config({**self.get_config(), "seed": self.seed, **changes})

    def _draw(self, stream: Stream, shape: Shape, dtype: str, storage: str) -> np.ndarray:
        kernel = kernel_shape(storage, shape)
        rms = self._checked_rms(kernel, dtype)
        array = backend.allocate(shape, dtype)
        with stream.draw(kernel if storage == "part" else None) as (key, second):
            if array.size:
                self._fill(key, kernel, rms, parts_of(array, "imag" if second else storage))
        return array

    def _checked_rms(self, shape: Shape, dtype: str) -> float:
        rms = self._rms(shape, compute_fans(shape, self.input_axes, self.output_axes))
        least, greatest = _RANGES[dtype]
        if math.prod(shape) and not least < rms < greatest / 8:  # room for the tail
            raise ValueError(
                f"{self!r} gives weights of about {rms:.3g} for shape {shape}, which "
                f"{dtype} cannot hold. Use a gain or scale nearer to 1, or a wider dtype."
            )
        return rms

    def get_config(self) -> dict[str, Any]:
        names = (*self._arguments, "storage", "input_axes", "output_axes")
        config = {name: getattr(self, name) for name in names}
        return config | {"seed": keras.saving.serialize_keras_object(self.seed.given)}

    def __reduce__(self) -> tuple[Any, ...]:
        # Pickles and copies go through the config, so all copies behave alike.
        return self.from_config, (self.get_config(),)

    def __repr__(self) -> str:
        given = (f"{k}={v!r}" for k, v in self.get_config().items() if v is not None)
        return f"{type(self).__name__}({', '.join(given)})"


def _check_dtype(dtype: Any, allowed: Iterable[str]) -> str:
    with contextlib.suppress(ValueError):
        if (name := keras.backend.standardize_dtype(dtype)) in allowed:
            return name
    raise ValueError(f"`dtype` must be one of {list(allowed)}. Received: dtype={dtype!r}")
