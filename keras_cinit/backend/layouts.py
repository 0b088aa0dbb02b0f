"""Lets our initializers fill a JAX variable whose layout has no mesh, such as a ``Format``.

Keras reads ``layout.mesh`` before it calls any initializer that takes a ``layout``, and so
fails on these. Its own initializers take none, and escape that. Ours must take one, or Keras
would compile each large kernel into a program as a constant. No public hook lies in between.
"""

import functools
from typing import Any

import keras


def pass_meshless_layouts_to(initializer_class: type[keras.Initializer]) -> None:
    """Change how variables start for this class alone, and only where Keras would fail."""
    if keras.config.backend() != "jax":
        return
    stock = keras.Variable._initialize_with_initializer

    @functools.wraps(stock)
    def initialize(variable: keras.Variable, initializer: Any) -> None:
        if isinstance(initializer, initializer_class):
            variable._initialize_layout()
            layout = getattr(variable._layout, "backend_layout", variable._layout)
            if layout is not None and not hasattr(layout, "mesh"):
                variable._value = initializer(variable.shape, variable.dtype, layout)
                return
        stock(variable, initializer)

    keras.Variable._initialize_with_initializer = initialize
