"""What all initializers share: the seed, the storage, and the way from a shape to a tensor."""

import math
from collections.abc import Callable, Iterable
from typing import Any, ClassVar, Self

import keras
import numpy as np

from keras_cinit import backend, checks, guard
from keras_cinit.backend import Tensor
from keras_cinit.checks import Shape
from keras_cinit.initializers.seeds import Seed, as_handle
from keras_cinit.sampling.streams import Key, Stream
from keras_cinit.storage import STORAGES, Parts

#: A dtype's name, or its NumPy or backend object. ``None`` means ``keras.config.floatx()``.
type DType = Any
#: How a tensor is spread over devices: a ``TensorLayout``, or the backend's own kind.
type Layout = Any
#: Fills the parts that it is given with the kernel that the key names.
type Sampler = Callable[[Key, Parts], None]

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


class ComplexInitializer(keras.Initializer):
    """The base of every initializer here: it draws a complex kernel, in any of several forms.

    Assigning to an argument's attribute, as in ``init.gain = 2``, checks the value as the
    constructor does, and holds for later calls and copies.

    Args:
        seed: ``None``, an integer in [0, 2⁶⁴) or a ``keras.random.SeedGenerator``. Unlike
            Keras's initializers, an instance never repeats a draw. A seed fixes the sequence.
        storage: What a variable with a real dtype holds of the complex kernel:

            - ``"real"`` or ``"imag"``: that part, of a new draw on each call;
            - ``"part"``: the real part. The very next call, if it has the same shape, gets
              the imaginary part of the same draw;
            - ``"stacked"`` or ``"stacked_last"``: both parts, along a first or a last axis of 2;
            - ``"concatenated"``: both parts, one after the other along the last axis.

    >>> from keras_cinit import ComplexRayleigh
    >>> tuple(ComplexRayleigh(storage="concatenated")((100, 2 * 50)).shape)
    (100, 100)
    """

    #: Whether a model that uses it refuses complex data which Keras would cast to real.
    is_for_complex_data: ClassVar[bool] = True
    # The constructor's arguments before `seed`, which are also attributes and config keys.
    _arguments: ClassVar[tuple[str, ...]]
    # Attributes that, unless they are among those, are computed from them.
    _derived: ClassVar[tuple[str, ...]] = ()
    # Further storages, in which a real variable holds a logarithm that `_log_sampler` fills in.
    _log_storages: ClassVar[tuple[str, ...]] = ()
    # Set where one part alone is of no use. `storage` may then be None, and a call with
    # a real dtype is refused with this advice.
    _advice_for_a_real_call: ClassVar[str | None] = None

    def __init__(self, seed: Seed, storage: str | None) -> None:
        if storage is not None or self._advice_for_a_real_call is None:
            storage = checks.choice("storage", storage, (*STORAGES, *self._log_storages))
        self.storage = storage
        self.seed = as_handle(seed)
        if self.is_for_complex_data:
            guard.install()

    def _sampler(self, shape: Shape, dtype: str) -> Sampler:
        """Return what fills a kernel of this shape and dtype, or refuse them."""
        raise NotImplementedError

    def _log_sampler(self, shape: Shape, dtype: str) -> Sampler:
        """Likewise for the logarithm that ``storage`` names, which takes the real part's place."""
        raise NotImplementedError

    def __call__(self, shape: Iterable[int], dtype: DType = None, layout: Layout = None) -> Tensor:
        """Return one tensor of exactly this shape and dtype.

        Args:
            shape: The variable's shape, with any axis that packs the two parts.
            dtype: With a complex dtype the result is the complex kernel. With a real one,
                the default, it holds what ``storage`` says.
            layout: How to spread the result over devices. Keras passes this.
        """
        stream = self.seed.side if backend.in_stateless_scope() else self.seed.main
        dtype = _check_dtype(dtype, _RANGES)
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

    def pair(self, kernel_shape: Iterable[int], dtype: DType = None) -> tuple[Tensor, Tensor]:
        """Return a new kernel as two tensors ``(real, imag)``, whatever ``storage`` is.

        Args:
            kernel_shape: The shape of the kernel, and so of each tensor.
            dtype: A real dtype.
        """
        shape, dtype = checks.shape(kernel_shape), _check_dtype(dtype, _REAL_RANGES)
        sample = self._sampler(shape, dtype)
        real, imag = backend.allocate(shape, dtype), backend.allocate(shape, dtype)
        with self.seed.main.draw() as (key, _):
            if real.size:
                sample(key, (real, imag))
        return backend.adopt(real), backend.adopt(imag)

    def stacked(self, kernel_shape: Iterable[int], dtype: DType = None) -> Tensor:
        """Return a new kernel as one tensor ``(2, *kernel_shape)``, whatever ``storage`` is.

        Args:
            kernel_shape: The shape of the kernel, without the axis of 2.
            dtype: A real dtype.
        """
        shape, dtype = checks.shape(kernel_shape), _check_dtype(dtype, _REAL_RANGES)
        return backend.adopt(self._draw(self.seed.main, (2, *shape), dtype, "stacked"))

    def parts(self) -> tuple[Self, Self]:
        """Return initializers for the real and the imaginary part of one new kernel.

        They belong together in whichever order they are called, and after cloning.
        Call this once for each complex layer.
        """
        real, imag = self._siblings("real", "imag")
        return real, imag

    def replace(self, **changes: Any) -> Self:
        """Return a copy in which these arguments of the constructor are changed.

        Unless it is given a ``seed``, the copy and this instance share one sequence of draws.
        """
        return self.from_config({**self.get_config(), "seed": self.seed, **changes})

    def _siblings(self, *storages: str) -> list[Self]:
        """Return a copy for each storage, all with one new seed and so with the same draws."""
        seed = self.seed.main.new_seed()
        return [self.replace(storage=storage, seed=seed) for storage in storages]

    def _draw(self, stream: Stream, shape: Shape, dtype: str, storage: str) -> np.ndarray:
        is_complex, is_log = storage == "complex", storage in self._log_storages
        packing = STORAGES["real" if is_complex or is_log else storage]
        kernel = packing.kernel_shape(shape)
        sample = (self._log_sampler if is_log else self._sampler)(kernel, dtype)
        array = backend.allocate(shape, dtype)
        with stream.draw(kernel if storage == "part" else None) as (key, is_second_part):
            if is_second_part:
                packing = STORAGES["imag"]
            if array.size:
                sample(key, (array.real, array.imag) if is_complex else packing.parts(array))
        return array

    def _check_range(self, size: float, shape: Shape, dtype: str, headroom: float = 1) -> None:
        """Refuse weights of a typical size that the dtype would turn into zero or infinity."""
        least, greatest = _RANGES[dtype]
        if math.prod(shape) and not least < size < greatest / headroom:
            raise ValueError(
                f"{self!r} gives weights of about {size:.3g} for shape {shape}, which "
                f"{dtype} cannot hold. Use a wider dtype, or arguments that bring them nearer to 1."
            )

    def get_config(self) -> dict[str, Any]:
        config = {name: getattr(self, name) for name in (*self._arguments, "storage")}
        return config | {"seed": self.seed.serialize()}

    def __setattr__(self, name: str, value: Any) -> None:
        if name in self.__dict__:  # so this is not the constructor's own assignment
            if name in self.get_config():
                # Through the constructor, which checks it and updates what follows from it.
                self.__dict__.update(self.replace(**{name: value}).__dict__)
                return
            if name in self._derived:
                raise AttributeError(
                    f"The `{name}` of {type(self).__name__} follows from its arguments, so "
                    f"assign to one of {list(self._arguments)}. Received: {name}={value!r}"
                )
        object.__setattr__(self, name, value)

    def __reduce__(self) -> tuple[Any, ...]:
        # Pickles and copies go through the config, so all copies behave alike.
        return self.from_config, (self.get_config(),)

    def __repr__(self) -> str:
        given = (f"{k}={v!r}" for k, v in self.get_config().items() if v is not None)
        return f"{type(self).__name__}({', '.join(given)})"


def _check_dtype(dtype: DType, allowed: Iterable[str]) -> str:
    try:
        if (name := keras.backend.standardize_dtype(dtype)) in allowed:
            return name
    except ValueError:
        pass
    raise ValueError(f"`dtype` must be one of {list(allowed)}. Received: dtype={dtype!r}")
