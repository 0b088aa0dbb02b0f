"""How a real variable holds a complex kernel."""

import numpy as np

from keras_cinit.checks import Shape

# Views of a kernel's real and imaginary part; None for a part that is not held.
Parts = tuple[np.ndarray | None, np.ndarray | None]

STORAGES = ("part", "real", "imag", "stacked", "stacked_last", "concatenated")


def kernel_shape(storage: str, shape: Shape) -> Shape:
    """Return the shape of the kernel that a variable of ``shape`` holds."""
    if storage == "stacked":
        if shape[:1] == (2,):
            return shape[1:]
        needed = "(2, *kernel), with a first size of 2"
    elif storage == "stacked_last":
        if shape[-1:] == (2,):
            return shape[:-1]
        needed = "(*kernel, 2), with a last size of 2"
    elif storage == "concatenated":
        if shape and shape[-1] % 2 == 0:
            return (*shape[:-1], shape[-1] // 2)
        needed = "(..., 2 * outputs), with an even last size, not an odd one"
    else:
        return shape
    raise ValueError(
        f"storage={storage!r} packs both parts of a kernel, so it needs a shape "
        f"{needed}. For one part, use storage='part'. Received: shape={shape}"
    )


def parts_of(array: np.ndarray, storage: str) -> Parts:
    """Return views of the parts in ``array``. A complex array needs no storage."""
    if array.dtype.kind == "c":
        return array.real, array.imag
    if storage == "stacked":
        return array[0, ...], array[1, ...]
    if storage == "stacked_last":
        return array[..., 0], array[..., 1]
    if storage == "concatenated":
        outputs = array.shape[-1] // 2
        return array[..., :outputs], array[..., outputs:]
    return (None, array) if storage == "imag" else (array, None)
