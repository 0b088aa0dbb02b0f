"""Redrawing a model's weights in place. Each file beside this one is one way to choose them."""

from collections.abc import Callable
from typing import Any, Literal

import keras

from keras_cinit import checks
from keras_cinit.initializers.base import ComplexInitializer
from keras_cinit.initializers.seeds import Seed, as_handle
from keras_cinit.layers import initialization
from keras_cinit.models.changes import Changes, all_or_nothing
from keras_cinit.models.reinitialize import default, given, mirrored, pytorch, reset
from keras_cinit.models.reinitialize.drawing import Redrawing
from keras_cinit.models.structure.inventory import Inventory

Scheme = Literal["mirrored", "pytorch", "reset"]

_SCHEMES = {"mirrored": mirrored.redraw, "pytorch": pytorch.redraw, "reset": reset.redraw}


def reinitialize(
    model: keras.Layer, initializer: Any = None, seed: Seed = None, *, scheme: Scheme | None = None
) -> Changes:
    """Redraw a built model's kernels in place: all of them, or on an error none.

    By default a kernel gets E|w|² = g² / fan_in, where g is the gain of the activation that
    follows it, and less where the model calls for it: at the end of a residual branch, after
    dropout, or in a table that is also the output layer. A kernel that was given a structure,
    such as an identity, keeps it. One whose place cannot be explained is left alone, and so
    are frozen layers, normalization layers and sound biases.

    Args:
        model: A built model or layer.
        initializer: Ours or Keras's, to use for every kernel instead. It keeps its meaning,
            with each layer's true fans and storage.
        seed: ``None``, an integer or a ``SeedGenerator``. By default, that of ``initializer``.
        scheme: Another way to choose the weights, which excludes ``initializer``.

            - ``"mirrored"`` pairs units as opposites, so that a deep network of ReLU-like
              activations starts as a linear isometry, and learns at any depth.
            - ``"pytorch"`` draws each kernel and bias as the matching ``torch.nn`` module does.
            - ``"reset"`` draws every weight anew from its own initializer, moving statistics
              included. Call ``compile`` again afterwards, for a new optimizer.

    Returns:
        What was done to each kernel, and why the others were left alone.

    Raises:
        ValueError: If the model is not built, the scheme is unknown or comes with an
            initializer, or ``"mirrored"`` finds nothing to mirror.

    >>> dense = keras.layers.Dense(4, activation="relu", name="hidden")
    >>> model = keras.Sequential([keras.Input((8,)), dense])
    >>> reinitialize(model).changed
    {'hidden': 'ScaledNormalFanIn, gain 1.414 for relu, fans 8 -> 4'}
    >>> reinitialize(model, scheme="mirrored").changed
    {'hidden': 'mirrored outputs for relu, fans 8 -> 4'}
    """
    if scheme is not None and initializer is not None:
        raise ValueError(
            "A scheme chooses each kernel's initializer itself, so give only one of the two. "
            f"Received: initializer={initializer!r}, scheme={scheme!r}"
        )
    redraw: Callable[[Redrawing], None] = (
        default.redraw if scheme is None else _SCHEMES[checks.choice("scheme", scheme, _SCHEMES)]
    )
    if isinstance(initializer, str) and initializer.lower() in _SCHEMES:
        raise ValueError(f"That is a scheme, and not an initializer. Pass scheme={initializer!r}.")
    if initializer is not None:
        initializer = initialization.get(initializer)
        redraw = given.redrawer(initializer)
        seed = _seed_of(initializer) if seed is None else seed
    stream = as_handle(seed).main
    inventory = Inventory(model)
    with stream.draw() as (key, _), all_or_nothing() as assign:
        redrawing = Redrawing(inventory, key, assign)
        redraw(redrawing)
    redrawing.mend_initializers()
    return redrawing.changes


def _seed_of(initializer: Any) -> Seed:
    if isinstance(initializer, ComplexInitializer):
        return initializer.seed
    return initializer.get_config().get("seed") if hasattr(initializer, "seed") else None
