"""Overriding a layer's attributes for a while."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any


@contextmanager
def shadowed(layer: Any, /, **values: Any) -> Iterator[None]:
    """Set attributes on one instance, without Keras or PyTorch tracking the change."""
    attributes = vars(layer)
    before = {name: attributes[name] for name in values if name in attributes}
    try:
        attributes.update(values)
        yield
    finally:
        for name in values:
            attributes.pop(name, None)
        attributes.update(before)
