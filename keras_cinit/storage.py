"""How a real variable holds a complex kernel, or one part of it."""

from collections.abc import Sequence
from typing import Literal, Protocol

import numpy as np

from keras_cinit.checks import Shape

#: What a real variable holds of a complex kernel.
type StorageName = Literal["part", "real", "imag", "stacked", "stacked_last", "concatenated"]
#: A kernel's real and imaginary part, with None for a part that is not held.
type Parts = tuple[np.ndarray | None, np.ndarray | None]


class Storage(Protocol):
    """One arrangement of a kernel's parts in a variable."""

    def kernel_shape(self, variable_shape: Shape) -> Shape:
        """Return the shape of the kernel that such a variable holds, or refuse it."""

    def parts(self, array: np.ndarray) -> Parts:
        """Return writable views of the parts in a variable's array."""

    def pack(self, parts: Sequence[np.ndarray | None] | np.ndarray) -> np.ndarray:
        """Undo `parts`: return the variable's array."""


class _OnePart:
    def __init__(self, index: int) -> None:
        self.index = index

    def kernel_shape(self, variable_shape: Shape) -> Shape:
        return tuple(variable_shape)

    def parts(self, array: np.ndarray) -> Parts:
        return (None, array) if self.index else (array, None)

    def pack(self, parts: Sequence[np.ndarray | None] | np.ndarray) -> np.ndarray:
        return np.asarray(parts[self.index])


class _Stacked:
    def kernel_shape(self, variable_shape: Shape) -> Shape:
        shape = tuple(variable_shape)
        if shape[:1] != (2,):
            raise _cannot_pack("stacked", "(2, *kernel), with a first size of 2", shape)
        return shape[1:]

    def parts(self, array: np.ndarray) -> Parts:
        return array[0, ...], array[1, ...]

    def pack(self, parts: Sequence[np.ndarray | None] | np.ndarray) -> np.ndarray:
        return np.asarray(parts)


class _StackedLast:
    def kernel_shape(self, variable_shape: Shape) -> Shape:
        shape = tuple(variable_shape)
        if shape[-1:] != (2,):
            raise _cannot_pack("stacked_last", "(*kernel, 2), with a last size of 2", shape)
        return shape[:-1]

    def parts(self, array: np.ndarray) -> Parts:
        return array[..., 0], array[..., 1]

    def pack(self, parts: Sequence[np.ndarray | None] | np.ndarray) -> np.ndarray:
        return np.stack([np.asarray(part) for part in parts], axis=-1)


class _Concatenated:
    def kernel_shape(self, variable_shape: Shape) -> Shape:
        shape = tuple(variable_shape)
        if not shape or shape[-1] % 2:
            needed = "(..., 2 * outputs), with an even last size, not an odd one"
            raise _cannot_pack("concatenated", needed, shape)
        return (*shape[:-1], shape[-1] // 2)

    def parts(self, array: np.ndarray) -> Parts:
        outputs = array.shape[-1] // 2
        return array[..., :outputs], array[..., outputs:]

    def pack(self, parts: Sequence[np.ndarray | None] | np.ndarray) -> np.ndarray:
        return np.concatenate([np.asarray(part) for part in parts], axis=-1)


def _cannot_pack(name: str, needed: str, shape: Shape) -> ValueError:
    return ValueError(
        f"storage={name!r} packs both parts of a kernel, so it needs a shape "
        f"{needed}. For one part, use storage='part'. Received: shape={shape}"
    )


STORAGES: dict[str, Storage] = {
    # An initializer fills a "part" with the real part and the imaginary one in turn.
    "part": _OnePart(0),
    "real": _OnePart(0),
    "imag": _OnePart(1),
    "stacked": _Stacked(),
    "stacked_last": _StackedLast(),
    "concatenated": _Concatenated(),
}
