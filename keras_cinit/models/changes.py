"""Changing a model's weights, all or nothing, and saying what changed."""

import dataclasses
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

import keras

from keras_cinit import backend

Assign = Callable[[keras.Variable, Any], None]

_QUIET_SECONDS = 2.0


@dataclasses.dataclass(frozen=True, repr=False)
class Changes:
    """What :func:`reinitialize` or :func:`calibrate` did. Each kernel is in one of two dicts.

    >>> dense = keras.layers.Dense(4, name="frozen", trainable=False)
    >>> from keras_cinit import reinitialize
    >>> reinitialize(keras.Sequential([keras.Input((8,)), dense]))
    changed 0
    skipped 1
      frozen: frozen
    """

    #: What was done to each kernel that changed, by its name.
    changed: dict[str, str]
    #: Why each other kernel, or other layer with weights, was left alone.
    skipped: dict[str, str]

    def __repr__(self) -> str:
        lines = []
        for title, entries in vars(self).items():
            lines.append(f"{title} {len(entries)}")
            lines += [f"  {name}: {text}" for name, text in entries.items()]
        return "\n".join(lines)


@contextmanager
def all_or_nothing() -> Iterator[Assign]:
    """Yield a function that assigns a variable. On any error, put back the old values."""
    before: dict[int, tuple[keras.Variable, Any]] = {}

    def assign(variable: keras.Variable, value: Any) -> None:
        if id(variable) not in before:
            before[id(variable)] = variable, backend.snapshot(variable)
        backend.assign(variable, value)

    try:
        yield assign
    except BaseException:
        for variable, value in before.values():
            backend.assign(variable, value)
        raise


def progress(total: int) -> Callable[[int], None]:
    """Return the update of a progress bar that shows only once a run proves long."""
    bar = keras.utils.Progbar(total, unit_name="kernel")
    start = time.monotonic()

    def update(done: int) -> None:
        if time.monotonic() - start > _QUIET_SECONDS:
            bar.update(done)

    return update
