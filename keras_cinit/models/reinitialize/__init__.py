"""Redrawing a model's weights in place. Each file beside this one is one way to choose them."""

import functools
from collections.abc import Callable, Sequence
from typing import Any, Literal

import keras

from keras_cinit import checks
from keras_cinit.initializers.base import ComplexInitializer
from keras_cinit.initializers.seeds import Seed, as_handle
from keras_cinit.layers import initialization
from keras_cinit.models.changes import Changes
from keras_cinit.models.reinitialize import default, given, local, mirrored, pytorch, reset
from keras_cinit.models.reinitialize.drawing import Redrawing
from keras_cinit.models.structure.inventory import Inventory

type Scheme = Literal["local", "mirrored", "pytorch", "reset"]

_SCHEMES = {"local": local, "mirrored": mirrored, "pytorch": pytorch, "reset": reset}


def reinitialize(
    model: keras.Layer,
    initializer: Any = None,
    seed: Seed = None,
    *,
    scheme: Scheme | None = None,
    layers: Any = None,
    grid: Sequence[int] | None = None,
) -> Changes:
    """Redraw a built model's kernels in place, trained or not: all of them, or on an error none.

    By default a hidden kernel gets E|w|² = g² / fan_in, where g is the gain of the activation
    that follows it. An output layer, or the end of a residual branch, gives no more power than it
    gave before. Tables, zeros and other kernels with a shape of their own keep it, and so do
    biases and frozen layers. The result is checked on noise. To mend only what is broken, and
    keep what is trained, use :func:`repair`.

    Args:
        model: A built model or layer.
        initializer: Ours or Keras's, to use for every kernel instead. It keeps its meaning,
            with each layer's true fans and storage.
        seed: ``None``, an integer or a ``SeedGenerator``. By default, that of ``initializer``.
        scheme: Another way to choose the weights, which excludes ``initializer``.

            - ``"local"`` starts each head of a transformer at one neighbour of its token.
            - ``"mirrored"`` pairs units as opposites, so that a deep network of ReLU-like
              activations starts as a linear isometry, and learns at any depth.
            - ``"pytorch"`` draws each kernel and bias as the matching ``torch.nn`` module does.
            - ``"reset"`` draws every weight anew from its own initializer, moving statistics
              included. Call ``compile`` again afterwards, for a new optimizer.
        layers: The layers that may change, or their names. A container stands for all in it.
            Each is judged in its place in the whole model.
        grid: For ``"local"``, the ``(rows, columns)`` of the tokens. By default it is that of the
            feature map which was flattened into them, if there is one.

    Returns:
        What was done to each kernel, and why the others were left alone.

    Raises:
        ValueError: If the model is not built, the scheme is unknown or comes with an
            initializer, ``layers`` is empty or names no layer of the model, or the scheme finds
            nothing that it applies to.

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
    module = default if scheme is None else _SCHEMES[checks.choice("scheme", scheme, _SCHEMES)]
    redraw: Callable[[Redrawing], None] = module.redraw
    if grid is not None:
        if module is not local:
            raise ValueError(f'`grid` goes with scheme="local" alone. Received: scheme={scheme!r}')
        if not isinstance(grid, Sequence) or not grid:
            raise TypeError(f"`grid` must be (rows, columns). Received: grid={grid!r}")
        sizes = tuple(checks.positive_integer("grid", size) for size in grid)
        redraw = functools.partial(local.redraw, grid=sizes)
    if isinstance(initializer, str) and initializer.lower() in _SCHEMES:
        raise ValueError(f"That is a scheme, and not an initializer. Pass scheme={initializer!r}.")
    if initializer is not None:
        initializer = initialization.get(initializer)
        redraw = given.redrawer(initializer)
        seed = _seed_of(initializer) if seed is None else seed
    stream = as_handle(seed).main
    with stream.draw() as (key, _), Redrawing(Inventory(model), key, layers) as redrawing:
        redraw(redrawing)
    return redrawing.changes


def _seed_of(initializer: Any) -> Seed:
    if isinstance(initializer, ComplexInitializer):
        return initializer.seed
    return initializer.get_config().get("seed") if hasattr(initializer, "seed") else None
