"""Looking up Keras's private names when they are needed, since any release may move them."""

import sys
import warnings
from typing import Any

import keras

_MISSING = object()
_reported: set[str] = set()


class KerasChangedError(RuntimeError):
    """A private name of Keras, which a check or a tool needs, is not where it used to be."""

    @classmethod
    def about(cls, name: str) -> KerasChangedError:
        return cls(
            f"Keras {keras.__version__} no longer has `{name}`, which keras-cinit needs for this. "
            "Its initializers and layers still work, and saved models load. Upgrade keras-cinit, "
            "or install an earlier Keras."
        )


def member(owner: Any, name: str) -> Any:
    """Return a private attribute of one of Keras's objects."""
    value = getattr(owner, name, _MISSING)
    if value is _MISSING:
        raise KerasChangedError.about(name)
    return value


def find(module: str, name: str) -> Any:
    """Return a name from a module of ``keras.src``, all of which Keras has imported."""
    return member(sys.modules.get(f"keras.src.{module}"), name)


def report(error: KerasChangedError, lost: str) -> None:
    """Say what is lost with a name, once, where the work can go on without it."""
    if str(error) not in _reported:
        _reported.add(str(error))
        warnings.warn(f"{lost} {error}", stacklevel=2)
