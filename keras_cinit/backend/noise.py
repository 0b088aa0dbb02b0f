"""Random numbers for a layer, which are the same when the backward pass recomputes that layer."""

from collections.abc import Sequence
from typing import Any

import keras

from keras_cinit.backend.kernels import IS_TORCH
from keras_cinit.backend.tensors import Tensor, arrays

# How many calls of one layer may lie between a call and its recomputation.
_REMEMBERED_CALLS = 2**14


class Noise:
    """Draws from a layer's seed generator, or on PyTorch without a seed from the global one.

    PyTorch's checkpointing replays only its global generator, and only that can be compiled.
    """

    def __init__(self, generator: keras.random.SeedGenerator, is_seeded: bool) -> None:
        self.generator, self.is_seeded = generator, is_seeded
        self._seeds: dict[int, int] = {}

    def uniform(self, shape: Sequence[Any], like: Tensor) -> Tensor:
        """Return float32 numbers in [0, 1), on the device of ``like``."""
        if IS_TORCH and (like.is_meta or not self.is_seeded):
            return arrays().rand(shape, dtype=arrays().float32, device=like.device)
        seed = self._replayable_seed() if IS_TORCH else self.generator
        return keras.random.uniform(shape, dtype="float32", seed=seed)

    def _replayable_seed(self) -> int:
        """File each seed under a number from the global generator, which a replay draws again."""
        from torch.utils.module_tracker import ModuleTracker

        ticket = int(arrays().randint(2**62, (), device="cpu"))
        if not (ticket in self._seeds and ModuleTracker().is_bw):
            self._seeds[ticket] = hash(tuple(self.generator.next().tolist())) % 2**30
            if len(self._seeds) > _REMEMBERED_CALLS:
                del self._seeds[next(iter(self._seeds))]
        return self._seeds[ticket]
