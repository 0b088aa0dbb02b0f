"""Whether a model is being exported to a format that has no complex numbers, such as ONNX."""

import threading
from collections.abc import Callable
from typing import Any

import keras

from keras_cinit.backend.wrapping import wrap

_FORMATS_OF_REAL_NUMBERS = ("onnx", "litert", "openvino")
_export = threading.local()


def install() -> None:
    wrap(keras.Model, "export", _noting_the_format, "An exported FFT may not run.")


def real_only_format() -> str | None:
    """Return the name of that format while ``model.export`` traces for it, and otherwise None."""
    return getattr(_export, "format", None)


def _noting_the_format(export: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
    before, name = real_only_format(), args[2] if args[2:] else kwargs.get("format")
    _export.format = name if name in _FORMATS_OF_REAL_NUMBERS else before
    try:
        return export(*args, **kwargs)
    finally:
        _export.format = before
