"""Redrawing a model's kernels in place, with their true fans and packing."""

import functools
from collections.abc import Callable, Iterator
from typing import Any

import keras
import numpy as np

from keras_cinit import activations
from keras_cinit.gains import interleaved_gain, real_gain
from keras_cinit.initializers.base import ComplexInitializer
from keras_cinit.initializers.seeds import Seed, as_handle
from keras_cinit.initializers.unitary import ComplexDeltaUnitary
from keras_cinit.initializers.variance_scaling import ComplexRayleigh, ScaledNormalFanIn
from keras_cinit.models import hooks
from keras_cinit.models.changes import Changes, assign_all, progress
from keras_cinit.models.drawing import UNITARY, draw, draw_orthogonal
from keras_cinit.models.following import following_activations
from keras_cinit.models.kernels import Inventory, Kernel, find_kernels
from keras_cinit.sampling.streams import Key


def reinitialize(model: keras.Layer, initializer: Any = None, seed: Seed = None) -> Changes:
    """Redraw a built model's kernels in place: all of them, or on an error none.

    Biases, frozen layers and normalization layers are left alone. Recurrent kernels
    are redrawn orthogonal, as Keras draws them.

    Args:
        model: Made of stock layers, ours or keras-complex's.
        initializer: Ours or Keras's. It keeps its meaning, with each layer's true fans
            and packing. By default a kernel gets E|w|² = g² / fan_in, for the gain g of
            its activation: Rayleigh if it is complex, and normal if it is real.
        seed: As for the initializers. By default, that of ``initializer``.

    >>> dense = keras.layers.Dense(4, activation="relu", name="hidden")
    >>> reinitialize(keras.Sequential([keras.Input((8,)), dense])).changed
    {'hidden': 'ScaledNormalFanIn, gain 1.414 for relu, fans 8 → 4'}
    """
    initializer = keras.initializers.get(initializer)
    if seed is None and isinstance(initializer, ComplexInitializer):
        seed = initializer.seed
    elif seed is None and hasattr(initializer, "seed"):
        seed = initializer.get_config().get("seed")
    stream = as_handle(seed).main
    inventory = find_kernels(model)
    changes = Changes({}, dict(inventory.skipped))
    choose = _chooser(model, inventory) if initializer is None else None

    plan = {}
    for kernel in inventory.kernels:
        if kernel.is_frozen:
            law, note = None, "frozen"
        elif kernel.variables[0].name == "recurrent_kernel":
            law, note = draw_orthogonal, "orthogonal"
        else:
            law, note = choose(kernel) if choose else _given(kernel, initializer)
        if law is None:
            changes.skipped[kernel.name] = note
        else:
            plan[kernel] = law
            changes.changed[kernel.name] = "{}, fans {:g} → {:g}".format(
                note, *kernel.geometry.fans
            )

    with stream.draw() as (key, _):
        assign_all(_new_values(plan, key))
    for kernel in plan:
        # Or the model's clones would have the fault again.
        if storage := kernel.needed_storage:
            mended = kernel.initializer.replace(storage=storage)
            setattr(kernel.layers[0], kernel.initializer_attribute, mended)
    return changes


def _given(kernel: Kernel, initializer: Any) -> tuple[Any, str]:
    if isinstance(initializer, UNITARY) and not kernel.is_complex:
        return None, "a real kernel cannot be complex unitary"
    if isinstance(initializer, ComplexDeltaUnitary) and len(kernel.geometry.block) < 3:
        return None, "not a convolution, so it cannot be delta-unitary"
    return initializer, activations.name_of(initializer)


def _chooser(model: keras.Layer, inventory: Inventory) -> Callable[[Kernel], tuple[Any, str]]:
    following = functools.cache(lambda: following_activations(model, inventory))
    gains: dict[Any, float] = {}

    def choose(kernel: Kernel) -> tuple[Any, str]:
        activation = hooks.own_activation(kernel)
        if activation is None and kernel.is_last and not kernel.is_in_recurrence:
            if kernel not in following():
                return (None, "did not run, so its activation is unknown; pass an initializer")
            activation = following()[kernel]
        if activation is None or activations.mixes_features(activation):
            activation = keras.activations.linear
        identity = _identity(activation), kernel.is_complex
        if identity not in gains:
            gains[identity] = (interleaved_gain if kernel.is_complex else real_gain)(activation)
        gain = gains[identity]
        if kernel.is_complex:
            law: Any = ComplexRayleigh("lecun", gain, seed=0)
        else:
            law = ScaledNormalFanIn(gain, seed=0)
        return (law, f"{type(law).__name__}, gain {gain:.4g} for {activations.name_of(activation)}")

    return choose


def _identity(activation: Any) -> Any:
    """Equal for activations that act alike, so that they share one quadrature."""
    if not isinstance(activation, keras.Layer):
        return activation
    weights = (w.tobytes() for w in activation.get_weights())
    return type(activation), repr(activation.get_config() | {"name": None}), *weights


def _new_values(plan: dict[Kernel, Any], key: Key) -> Iterator[tuple[keras.Variable, Any]]:
    update = progress(len(plan))
    for index, (kernel, law) in enumerate(plan.items(), 1):
        dtype = "float64" if kernel.variables[0].dtype == "float64" else "float32"
        if law is draw_orthogonal:
            parts = draw_orthogonal((*key, index), kernel, dtype)
        else:
            parts = draw((*key, index), kernel, dtype, law)
        if not np.isfinite(parts).all():
            raise ValueError(f"The initializer gave NaN or infinite values for {kernel.name!r}.")
        yield from zip(kernel.variables, kernel.pack(parts), strict=True)
        update(index)
