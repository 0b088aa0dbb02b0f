"""The base of the initializers whose weights shrink as their layer widens."""

import functools
from typing import Any

import keras

from keras_cinit.checks import Shape
from keras_cinit.fans import Axes, Fans, check_axes, compute_fans
from keras_cinit.initializers.base import ComplexInitializer, Sampler
from keras_cinit.initializers.seeds import Seed
from keras_cinit.sampling.streams import Key
from keras_cinit.storage import Parts, StorageName


# Attention layers tell their true axes only to subclasses of `VarianceScaling`.
# Its constructor refuses our distributions and seeds, so it is never called.
class FanScaledInitializer(ComplexInitializer, keras.initializers.VarianceScaling):
    """The base of the initializers that scale a kernel by its numbers of inputs and outputs.

    Args:
        seed: ``None``, an integer or a ``SeedGenerator``. Each call is a new draw.
        storage: What a real variable holds: see :class:`ComplexInitializer`.
        input_axes: The kernel's axes whose sizes multiply to the fan-in. By default the
            kernel is ``(*window, inputs, outputs)``, and both fans include the window.
        output_axes: Likewise for the fan-out. Give both lists or neither.

    >>> from keras_cinit import ComplexRayleigh, ComplexRing
    >>> [isinstance(init, FanScaledInitializer) for init in (ComplexRayleigh(), ComplexRing())]
    [True, False]
    """

    _derived = ("scale", "mode", "distribution")

    def __init__(
        self, seed: Seed, storage: StorageName | None, input_axes: Axes, output_axes: Axes
    ) -> None:
        self.input_axes, self.output_axes = check_axes(input_axes, output_axes)
        super().__init__(seed, storage)

    def _rms(self, shape: Shape, fans: Fans) -> float:
        """Return the root mean square √E|w|² of this kernel's weights, or refuse its shape."""
        raise NotImplementedError

    def _fill(self, shape: Shape, rms: float, key: Key, parts: Parts) -> None:
        raise NotImplementedError

    def _sampler(self, shape: Shape, dtype: str) -> Sampler:
        rms = self._rms(shape, compute_fans(shape, self.input_axes, self.output_axes))
        self._check_range(rms, shape, dtype, headroom=8)  # for the distribution's tail
        return functools.partial(self._fill, shape, rms)

    def get_config(self) -> dict[str, Any]:
        axes = {"input_axes": self.input_axes, "output_axes": self.output_axes}
        return super().get_config() | axes
