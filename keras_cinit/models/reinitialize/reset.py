"""Drawing every weight anew from its own initializer, as if the model were built again."""

import copy
import itertools
from typing import Any

import keras

from keras_cinit import backend
from keras_cinit.initializers.base import ComplexInitializer
from keras_cinit.initializers.seeds import SeedHandle, reseeded
from keras_cinit.models.changes import NOT_CHOSEN
from keras_cinit.models.reinitialize.drawing import Redrawing
from keras_cinit.models.structure.keras_layers import kept_in_a_reset
from keras_cinit.models.structure.rebuilding import Start, starts_of
from keras_cinit.sampling.streams import Key, integer_seed
from keras_cinit.storage import STORAGES


def redraw(redrawing: Redrawing) -> None:
    inventory, changes = redrawing.inventory, redrawing.changes
    reseed = _Reseeder(redrawing.key)
    # By a weight's id: None once it is reset, or why it is not. Tied layers share a weight.
    outcomes: dict[int, str | None] = {}
    for layer in inventory.names:
        weights = backend.own_weights(layer)
        starts: dict[int, Start] = {}
        problem = (
            NOT_CHOSEN if layer not in redrawing.layers else "" if layer.trainable else "frozen"
        )
        kept = {id(weight): problem or kept_in_a_reset(layer, weight) for weight in weights}
        if not all(kept.values()):
            starts, problem = starts_of(layer, reseed)
        for weight in weights:
            if outcomes.get(id(weight), "") is None:
                continue
            start = starts.get(id(weight))
            if kept[id(weight)] or start is None or (start.is_trainable and not weight.trainable):
                outcomes[id(weight)] = kept[id(weight)] or ("frozen" if start else problem)
                continue
            value = start.assigned
            if value is None:
                value = reseed(start.initializer)(weight.shape, dtype=weight.dtype)
            redrawing.assign(weight, value)
            outcomes[id(weight)] = None
        for generator in backend.seed_generators(layer) if layer in redrawing.layers else ():
            redrawing.assign(generator.state, keras.ops.convert_to_numpy(generator.state) * [1, 0])

    changes.skipped.clear()
    for layer, name in inventory.names.items():
        weights = backend.own_weights(layer)
        if reset := [weight.name for weight in weights if not outcomes[id(weight)]]:
            changes.changed[name] = f"reset {', '.join(reset)}"
        if left := [weight for weight in weights if outcomes[id(weight)]]:
            which = f"{name}/{'+'.join(w.name for w in left)}" if reset else name
            changes.skipped[which] = str(outcomes[id(left[0])])
    # The other tools name a layer's further kernels apart, so those names are here too.
    for kernel in inventory.kernels:
        reason = outcomes[id(kernel.variables[0])]
        (changes.skipped if reason else changes.changed).setdefault(kernel.name, reason or "reset")
    for metric in inventory.model.metrics if inventory.model in redrawing.layers else ():
        metric.reset_state()


class _Reseeder:
    """Gives initializers new seeds, and keeps together those that belong together."""

    def __init__(self, key: Key) -> None:
        self.key, self.counter = key, itertools.count()
        # Layers that shared one sequence of draws still share one.
        self.handles: dict[SeedHandle, SeedHandle] = {}
        # `parts()` and `log_parts()` tie their initializers by an equal integer seed.
        self.siblings: dict[int, int] = {}

    def __call__(self, initializer: Any) -> Any:
        key = (*self.key, next(self.counter))
        if not isinstance(initializer, ComplexInitializer):
            if isinstance(getattr(initializer, "seed", None), keras.random.SeedGenerator):
                initializer = copy.copy(initializer)
                initializer.seed = 0
            return reseeded(initializer, key)
        old, storage = initializer.seed, initializer.storage
        if old not in self.handles:
            seed = integer_seed(key)
            is_a_sibling = storage in ("real", "imag") or storage not in (None, *STORAGES)
            if is_a_sibling and isinstance(old.given, int):
                seed = self.siblings.setdefault(old.given, seed)
            new = SeedHandle(seed)
            self.handles |= {old: new, new: new}
        return initializer.replace(seed=self.handles[old])
