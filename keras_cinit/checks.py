"""Argument checks. Each error names the argument, its value and what would work."""

import math
import numbers
import operator
from collections.abc import Collection
from typing import Any

type Shape = tuple[int, ...]


class DataError(ValueError):
    """Our refusal of the data that a model was given. The model can go on after it."""

    is_a_refusal_of_data = True


def is_a_refusal(error: BaseException | None) -> bool:
    """Whether a `DataError` led to this error. Keras and the backends raise theirs in its place."""
    while error is not None and not hasattr(error, "is_a_refusal_of_data"):
        error = error.__context__
    return error is not None


def is_integer(value: object) -> bool:
    return isinstance(value, (int, numbers.Integral)) and not isinstance(value, bool)


def _is_real(value: object) -> bool:
    return isinstance(value, (float, numbers.Real)) and not isinstance(value, bool)


def choice(name: str, value: object, options: Collection[str]) -> str:
    """Return the option that ``value`` names, in any letter case."""
    if isinstance(value, str) and value.lower() in options:
        return value.lower()
    error = ValueError if isinstance(value, str) else TypeError
    raise error(f"`{name}` must be one of {list(options)}. Received: {name}={value!r}")


def number(name: str, value: Any) -> float:
    if not _is_real(value):
        raise TypeError(f"`{name}` must be a real number. Received: {name}={value!r}")
    return float(value)


def positive_number(name: str, value: Any) -> float:
    if _is_real(value) and 0 < value < math.inf:
        return float(value)
    error = ValueError if _is_real(value) else TypeError
    raise error(f"`{name}` must be a positive, finite number. Received: {name}={value!r}")


def gain(value: Any) -> float:
    """Check a gain. Its square scales a variance, and so must fit in a float as well."""
    if 1e-150 < positive_number("gain", value) < 1e150:
        return float(value)
    raise ValueError(f"`gain` must lie within 1e-150 to 1e150. Received: gain={value!r}")


def positive_integer(name: str, value: Any) -> int:
    if is_integer(value) and value > 0:
        return int(value)
    error = ValueError if is_integer(value) else TypeError
    raise error(f"`{name}` must be a positive integer. Received: {name}={value!r}")


def shape(value: Any) -> Shape:
    """Return a tuple, list or ``TensorShape`` of known sizes as a tuple of ints."""
    try:
        sizes = tuple(map(operator.index, value))
        if min(sizes, default=0) >= 0:
            return sizes
    except TypeError:
        pass
    raise ValueError(
        "`shape` must be a sequence of known, non-negative integers, such as "
        f"(100, 50). Received: shape={value!r}"
    )
