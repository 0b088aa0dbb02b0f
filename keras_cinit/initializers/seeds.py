"""From a ``seed`` argument to an initializer's streams, which are its sequences of draws."""

import copy
import itertools
import random
import weakref
from collections.abc import Iterator
from typing import Any

import keras
import numpy as np

from keras_cinit import checks
from keras_cinit.sampling.streams import Key, Stream, integer_seed

# How many initializers each generator has seeded. Its own state is a variable,
# which can be neither read nor advanced while Keras traces a `build`.
_uses: weakref.WeakKeyDictionary[Any, Iterator[int]] = weakref.WeakKeyDictionary()


class SeedHandle:
    """An initializer's ``.seed``. Another initializer that gets it shares the streams.

    ``EinsumDense`` rebuilds its initializer that way. With a plain number, layers
    that share an initializer would get equal kernels.
    """

    def __init__(self, seed: Any) -> None:
        # How many initializers the same generator had seeded before this one.
        self._earlier_uses = 0
        if isinstance(seed, dict) and seed.get("class_name") == "SeedGenerator":
            earlier = seed.get("earlier_uses", 0)
            seed = keras.random.SeedGenerator.from_config(seed["config"])
            _uses[seed] = itertools.count(earlier)
        self.given = int(seed) if checks.is_integer(seed) else seed
        if isinstance(seed, keras.random.SeedGenerator):
            self._earlier_uses = next(_uses.setdefault(seed, itertools.count()))
            start = seed.get_config()["seed"]
            root = _root_key(None if start is None else int(start) % 2**64)
            root = (*root, "generator", self._earlier_uses)
        else:
            root = _root_key(self.given)
        self.main = Stream((*root, "main"))
        # While Keras traces a `build`, it calls an initializer for values that it throws away.
        # Those come from here, so that a lazily built model gets the same weights as any other.
        self.side = Stream((*root, "side"))

    def serialize(self) -> Any:
        """Return the config's ``seed``, from which a copy repeats this handle's draws."""
        if not isinstance(self.given, keras.random.SeedGenerator):
            return self.given
        return keras.saving.serialize_keras_object(self.given) | {
            "earlier_uses": self._earlier_uses
        }

    def __repr__(self) -> str:
        return f"SeedHandle({self.given!r})"


type Seed = int | np.integer | keras.random.SeedGenerator | SeedHandle | None


def as_handle(seed: Seed) -> SeedHandle:
    return seed if isinstance(seed, SeedHandle) else SeedHandle(seed)


def _root_key(seed: Any) -> Key:
    if seed is None:
        return (random.getrandbits(64),)  # which `keras.utils.set_random_seed` seeds
    if checks.is_integer(seed) and 0 <= seed < 2**64:
        return (seed,)
    error = ValueError if checks.is_integer(seed) else TypeError
    raise error(
        "`seed` must be None, an integer from 0 to 2**64 - 1, or a "
        f"keras.random.SeedGenerator. Received: seed={seed!r}"
    )


def reseeded(initializer: Any, key: Key) -> Any:
    """Copy one of Keras's initializers, which repeat on each call, with a new seed."""
    if not checks.is_integer(getattr(initializer, "seed", None)):
        return initializer
    initializer = copy.copy(initializer)
    initializer.seed = integer_seed(key, bits=30)  # the most that every backend takes
    return initializer
