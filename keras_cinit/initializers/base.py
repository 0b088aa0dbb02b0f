"""What all initializers share: the seed, the storage, and the way from a shape to a tensor."""

import contextlib
from collections.abc import Callable, Iterable
from typing import Any, ClassVar, Self, TypeAlias

import keras
import numpy as np

from keras_cinit import backend, checks
from keras_cinit.backend import Tensor
from keras_cinit.checks import Shape
from keras_cinit.initializers.seeds import Seed, as_handle
from keras_cinit.sampling.streams import Key, Stream
from keras_cinit.storage import STORAGES, Parts, StorageName

#: Fills the parts that it is given with the kernel that the key names.
Sampler: TypeAlias = Callable[[Key, Parts], None]

# dtype: its least and its greatest positive number
_REAL_RANGES = {
    "float16": (6e-8, 65504.0),
    "bfloat16": (1.2e-38, 3.3e38),
    "float32": (1.2e-38, 3.4e38),
    "float64": (2.3e-308, 1.7e308),
}
RANGES = _REAL_RANGES | {
    "complex64": _REAL_RANGES["float32"],
    "complex128": _REAL_RANGES["float64"],
}


class ComplexInitializer(keras.Initializer):
    """The base of every initializer here.

    Assigning to an argument's attribute, as in ``init.gain = 2``, checks the value as
    the constructor does, and holds for later calls and copies.

    Args:
        seed: ``None``, an integer in [0, 2⁶⁴) or a ``keras.random.SeedGenerator``.
            Seeded or not, an instance never repeats a draw.
        storage: What a real variable holds: ``"part"``, ``"real"``, ``"imag"``,
            ``"stacked"``, ``"stacked_last"`` or ``"concatenated"``.
    """

    # The constructor's arguments before `seed`, which are also attributes and config keys.
    _arguments: ClassVar[tuple[str, ...]]
    # Set where one part alone is of no use. `storage` may then be None, and a call with
    # a real dtype is refused with this advice.
    _advice_for_a_real_call: ClassVar[str | None] = None

    def __init__(self, seed: Seed, storage: StorageName | None) -> None:
        may_be_none = storage is None and self._advice_for_a_real_call is not None
        self.storage = None if may_be_none else checks.choice("storage", storage, STORAGES)
        self.seed = as_handle(seed)

    def _sampler(self, shape: Shape, dtype: str) -> Sampler:
        """Return what fills a kernel of this shape and dtype, or refuse them."""
        raise NotImplementedError

    def __call__(self, shape: Iterable[int], dtype: Any = None, layout: Any = None) -> Tensor:
        """Return one tensor of exactly this shape and dtype.

        With a complex dtype it is the complex kernel. With a real one it holds what
        ``storage`` says. Keras passes ``layout`` to shard the result.
        """
        stream = self.seed.side if backend.in_stateless_scope() else self.seed.main
        dtype = _check_dtype(dtype, RANGES)
        storage = self.storage if dtype in _REAL_RANGES else "complex"
        if storage is None:
            raise ValueError(
                f"A real variable holds only part of what {type(self).__name__} draws, so "
                "say which: use `parts()` for a pair of variables, or set `storage` to one "
                f"of {list(STORAGES)}. {self._advice_for_a_real_call} "
                f"Received: storage=None, dtype={dtype}"
            )
        array = self._draw(stream, checks.shape(shape), dtype, storage)
        return backend.adopt(array, layout)

    def pair(self, kernel_shape: Iterable[int], dtype: Any = None) -> tuple[Tensor, Tensor]:
        """Return a new kernel as ``(real, imag)``, whatever ``storage`` is."""
        shape, dtype = checks.shape(kernel_shape), _check_dtype(dtype, _REAL_RANGES)
        sample = self._sampler(shape, dtype)
        real, imag = backend.allocate(shape, dtype), backend.allocate(shape, dtype)
        with self.seed.main.draw() as (key, _):
            if real.size:
                sample(key, (real, imag))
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
        is_complex = storage == "complex"
        kernel = shape if is_complex else STORAGES[storage].kernel_shape(shape)
        sample = self._sampler(kernel, dtype)
        array = backend.allocate(shape, dtype)
        with stream.draw(kernel if storage == "part" else None) as (key, second):
            if array.size and is_complex:
                sample(key, (array.real, array.imag))
            elif array.size:
                sample(key, STORAGES["imag" if second else storage].parts(array))
        return array

    def get_config(self) -> dict[str, Any]:
        config = {name: getattr(self, name) for name in (*self._arguments, "storage")}
        return config | {"seed": self.seed.serialize()}

    def __setattr__(self, name: str, value: Any) -> None:
        if name in self.__dict__ and name in self.get_config():
            # Through the constructor, which checks it and updates what follows from it.
            self.__dict__.update(self.replace(**{name: value}).__dict__)
        else:
            super().__setattr__(name, value)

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
