"""Changing a model's weights, all or nothing, and saying what changed."""

import contextlib
import copy
import dataclasses
import functools
import time
from collections.abc import Callable, Collection, Iterator
from typing import Any, Self

import keras

from keras_cinit import backend
from keras_cinit.models.structure.inventory import Inventory
from keras_cinit.models.structure.kernels import Kernel

NOT_CHOSEN = "not among `layers`"
_QUIET_SECONDS = 2.0


@dataclasses.dataclass(frozen=True, repr=False)
class Changes:
    """What a tool did to a model. Each kernel is in one of two dicts.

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


class Edit:
    """One call of a tool. As a context, it puts back the old values on any error."""

    def __init__(self, inventory: Inventory, layers: Any = None) -> None:
        self.inventory, self.layers = inventory, inventory.select(layers)
        chosen = {kernel for layer in self.layers for kernel in inventory.kernels_of(layer)}
        self.kernels = [kernel for kernel in inventory.kernels if kernel in chosen]
        others = {kernel.name: NOT_CHOSEN for kernel in inventory.kernels if kernel not in chosen}
        self.changes = Changes({}, inventory.skipped | others)
        # By what was changed: the kernel that it belongs to, and the function that restores it.
        self._old: dict[Any, tuple[Kernel | None, Callable[[], None]]] = {}
        self._bar = keras.utils.Progbar(len(self.kernels), unit_name="kernel")
        self._start, self._shows_progress = time.monotonic(), False

    def __enter__(self) -> Self:
        return self

    def __exit__(self, error: Any, *_: Any) -> None:
        for _kernel, restore in self._old.values() if error else ():
            restore()
        if self._shows_progress:
            self._bar.update(len(self.kernels), finalize=True)

    def assign(self, variable: keras.Variable, value: Any, kernel: Kernel | None = None) -> None:
        if id(variable) not in self._old:
            restore = functools.partial(backend.assign, variable, backend.snapshot(variable))
            self._old[id(variable)] = kernel, restore
        backend.assign(variable, value)

    def set(self, layer: keras.Layer, name: str, value: Any, kernel: Kernel) -> None:
        restore = functools.partial(setattr, layer, name, getattr(layer, name))
        self._old.setdefault((layer, name), (kernel, restore))
        setattr(layer, name, value)

    @contextlib.contextmanager
    def attempt(self) -> Iterator[None]:
        """On an error, put back only what was first changed in here."""
        known, changes = set(self._old), copy.deepcopy(self.changes)
        try:
            yield
        except Exception:
            for key in self._old.keys() - known:
                self._old.pop(key)[1]()
            self.changes = changes
            raise

    def note(self, kernel: Kernel | str, text: str) -> None:
        """Record what was done to a kernel. A progress bar shows once a run proves long."""
        changed, name = self.changes.changed, kernel if isinstance(kernel, str) else kernel.name
        changed[name] = f"{changed[name]}; {text}" if name in changed else text
        self.changes.skipped.pop(name, None)
        if time.monotonic() - self._start > _QUIET_SECONDS:
            self._shows_progress = True
            self._bar.update(min(len(changed), len(self.kernels) - 1), finalize=False)

    def redrawn(self) -> list[Kernel]:
        return [kernel for kernel in self.kernels if kernel.name in self.changes.changed]

    def skip(self, kernel: Kernel, reason: str) -> None:
        if kernel.name not in self.changes.changed:
            self.changes.skipped[kernel.name] = reason

    def undo(self, reason: str, kernels: Collection[Kernel] | None = None) -> None:
        """Put back these kernels, or everything."""
        for kernel, restore in self._old.values():
            if kernels is None or kernel in kernels:
                restore()
        changed = self.changes.changed
        for name in list(changed) if kernels is None else [kernel.name for kernel in kernels]:
            if changed.pop(name, None):
                self.changes.skipped[name] = reason
