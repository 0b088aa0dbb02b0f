"""Keys, and the streams that hand them out.

A key is a tuple that names one sequence of random bits. Appending to a key names
an independent sequence, so any thread can draw any chunk of any part.
"""

import hashlib
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np
from numpy.random.bit_generator import ISeedSequence

from keras_cinit.checks import Shape

type Key = tuple[int | str, ...]


def _digest(key: Key, size: int) -> bytes:
    return hashlib.shake_128(repr(key).encode()).digest(size)


class _HashedKey(ISeedSequence):
    """Seeds a generator in a quarter of the time that ``SeedSequence`` takes."""

    def __init__(self, key: Key) -> None:
        self.key = key

    def generate_state(self, n_words: int, dtype: Any = np.uint32) -> np.ndarray:
        size = n_words * np.dtype(dtype).itemsize
        return np.frombuffer(_digest(self.key, size), dtype)


def generator(key: Key) -> np.random.Generator:
    return np.random.Generator(np.random.SFC64(_HashedKey(key)))  # type: ignore[arg-type]


def integer_seed(key: Key, bits: int = 63) -> int:
    return int.from_bytes(_digest(key, 8)) >> (64 - bits)


class Stream:
    """A sequence of draws that never repeats."""

    def __init__(self, root: Key) -> None:
        self._root = root
        self._draws = 0
        self._half_drawn: Shape | None = None
        self._lock = threading.Lock()

    @contextmanager
    def draw(self, one_part_of: Shape | None = None) -> Iterator[tuple[Key, bool]]:
        """Yield a key, and whether it repeats the last one for its imaginary part.

        That happens when two draws in a row ask for one part of the same shape.
        The stream moves only if the block succeeds.
        """
        with self._lock:
            second = one_part_of is not None and one_part_of == self._half_drawn
            number = self._draws if second else self._draws + 1
            yield (*self._root, number), second
            self._draws = number
            self._half_drawn = None if second else one_part_of

    def new_seed(self) -> int:
        with self.draw() as (key, _):
            return integer_seed(key)
