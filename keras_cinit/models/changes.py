"""Changing a model's weights, all or nothing, and saying what changed."""

import dataclasses
import time
from collections.abc import Callable, Iterable
from typing import Any

import keras

_QUIET_SECONDS = 2.0


@dataclasses.dataclass(frozen=True, repr=False)
class Changes:
    """What :func:`reinitialize` or :func:`calibrate` did, by kernel name."""

    #: What was done to each kernel that changed.
    changed: dict[str, str]
    #: Why each other kernel, or other layer with weights, was left alone.
    skipped: dict[str, str]

    def __repr__(self) -> str:
        lines = []
        for title, entries in vars(self).items():
            lines.append(f"{title} {len(entries)}")
            lines += [f"  {name}: {text}" for name, text in entries.items()]
        return "\n".join(lines)


def assign_all(values: Iterable[tuple[keras.Variable, Any]]) -> None:
    """Assign each value as it is made. On any error, put back the old ones."""
    before = []
    try:
        for variable, value in values:
            before.append((variable, keras.ops.convert_to_numpy(variable)))
            variable.assign(value)
    except BaseException:
        for variable, value in reversed(before):
            variable.assign(value)
        raise


def progress(total: int) -> Callable[[int], None]:
    """Return the update of a progress bar that shows only once a run proves long."""
    bar = keras.utils.Progbar(total, unit_name="kernel")
    start = time.monotonic()

    def update(done: int) -> None:
        if time.monotonic() - start > _QUIET_SECONDS:
            bar.update(done)

    return update
