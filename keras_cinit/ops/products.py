"""Sums of complex products."""

import re
import string
from collections.abc import Sequence
from typing import Any

from keras import ops

from keras_cinit.axes import LAST
from keras_cinit.backend import Tensor
from keras_cinit.interleaved import (
    ComplexDataError,
    complex_features,
    is_complex,
    join_parts,
    split_parts,
)
from keras_cinit.ops.operation import apply, as_array, defines

_TERM = r"[a-zA-Z]*(?:\.\.\.)?[a-zA-Z]*"
_SUBSCRIPTS = re.compile(rf"({_TERM}),({_TERM})(?:->({_TERM}))?")


def einsum(subscripts: str, x: Tensor, y: Tensor) -> Tensor:
    """Return the sum of complex products, as ``numpy.einsum`` does. Nothing is conjugated.

    The last index of each operand, and of the result, counts complex features: its axis is
    interleaved, and so twice as long. A result with no index has shape ``(2,)``.

    Args:
        subscripts: For example ``"bmi,mio->bmo"``, a matrix for each of m modes. ``...``
            stands for axes that broadcast.
        x: A tensor that is interleaved along its last axis.
        y: Another.

    >>> keras.ops.convert_to_numpy(einsum("i,i->", [1.0, 2.0, 3.0, 0.0], [0, 1, 1, 0])).tolist()
    [1.0, 1.0]
    """
    for operand in filter(is_complex, map(as_array, (x, y))):  # before its shape is blamed
        raise ComplexDataError.about("`ops.einsum`", "numbers", operand)
    shapes = [tuple(as_array(operand).shape) for operand in (x, y)]
    match = _SUBSCRIPTS.fullmatch(subscripts.replace(" ", "")) if isinstance(subscripts, str) else 0
    if not match:
        raise ValueError(
            "`subscripts` must name the axes of two operands and of the result, as in "
            f"'bi,io->bo'. Received: subscripts={subscripts!r}"
        )
    first, second, result = match.groups()
    if result is None:  # NumPy's rule: the indices that occur once, in alphabetical order
        letters = (first + second).replace(".", "")
        once = sorted(letter for letter in letters if letters.count(letter) == 1)
        result = "..." * ("..." in first + second) + "".join(once)
    _check(subscripts, (first, second, result), shapes)
    return apply("einsum", [x, y], subscripts=f"{first},{second}->{result}", axis=LAST)


def _spelled_out(terms: Sequence[str], ranks: Sequence[int]) -> list[str]:
    """Give each axis within a ``...`` a digit, counted from the end, as broadcasting does."""
    counts = [
        max(rank - len(term) + 3, 0) if "..." in term else 0
        for term, rank in zip(terms[:2], ranks, strict=False)
    ]
    digits = [string.digits[:count][::-1] for count in (*counts, max(counts))]
    return [term.replace("...", each) for term, each in zip(terms, digits, strict=True)]


def _check(subscripts: str, terms: Sequence[str], shapes: Sequence[Any]) -> None:
    def refuse(problem: str) -> ValueError:
        return ValueError(f"{problem}. Received: subscripts={subscripts!r}, shapes={shapes}")

    first, second, result = _spelled_out(terms, list(map(len, shapes)))
    sizes: dict[str, int] = {}
    for term, shape in zip((first, second), shapes, strict=True):
        if len(term) != len(shape):
            raise refuse("Each axis of an operand needs one index, and its parts need none")
        features = complex_features(shape, -1, "`ops.einsum`")
        for index, size in zip(term, (*shape[:-1], features), strict=True):
            is_free = not isinstance(size, int) or (size == 1 and index.isdigit())
            if not is_free and sizes.setdefault(index, size) != size:
                name = "..." if index.isdigit() else index
                raise refuse(
                    f"The index {name!r} has the sizes {sizes[index]} and {size}. A last index "
                    "counts complex features, which are half of that axis"
                )
    broadcast = set(filter(str.isdigit, first + second))
    if len(set(result)) < len(result) or not broadcast <= set(result) <= set(first + second):
        raise refuse("The result needs distinct indices of the operands, and any `...` of theirs")


def _route(index: int, ranks: Sequence[int], subscripts: str, **_: Any) -> list[int | None]:
    terms = _spelled_out(re.split(",|->", subscripts), ranks)
    return [terms[2].index(each) if each in terms[2] else None for each in terms[index]]


@defines("einsum", role="opaque", keeps_mask=_route, has_an_axis=False)
def _einsum(x: Tensor, y: Tensor, subscripts: str, axis: int) -> Tensor:
    (a, b), (c, d) = split_parts(x, axis), split_parts(y, axis)
    real = ops.einsum(subscripts, a, c) - ops.einsum(subscripts, b, d)
    imag = ops.einsum(subscripts, a, d) + ops.einsum(subscripts, b, c)
    return join_parts(real, imag, axis) if len(real.shape) else ops.stack([real, imag])
