"""Independent weights with a power that is scaled by fan."""

import math
from typing import ClassVar

import keras

from keras_cinit import checks
from keras_cinit.checks import Shape
from keras_cinit.fans import CRITERIA, MODES, Axes, Fans, scaled_power
from keras_cinit.initializers.fan_scaled import FanScaledInitializer
from keras_cinit.initializers.seeds import Seed
from keras_cinit.sampling.chunks import fill
from keras_cinit.sampling.laws import LAWS
from keras_cinit.sampling.streams import Key
from keras_cinit.storage import Parts, StorageName


@keras.saving.register_keras_serializable("keras_cinit")
class ComplexVarianceScaling(FanScaledInitializer):
    """Independent, centred complex weights with E|w|² = scale / n exactly.

    Args:
        scale: Multiplies the power.
        mode: What n is: ``"fan_in"``, ``"fan_out"`` or ``"fan_avg"``.
        distribution: ``"rayleigh"``, ``"truncated_rayleigh"``, ``"uniform_disk"`` or
            ``"uniform_square"``.

    >>> init = ComplexVarianceScaling(2.0, "fan_out", "uniform_disk")
    >>> tuple(init.stacked((100, 50)).shape)
    (2, 100, 50)
    """

    _arguments: ClassVar[tuple[str, ...]] = ("scale", "mode", "distribution")

    def __init__(
        self,
        scale: float = 1.0,
        mode: str = "fan_in",
        distribution: str = "rayleigh",
        *,
        seed: Seed = None,
        storage: StorageName = "part",
        input_axes: Axes = None,
        output_axes: Axes = None,
    ) -> None:
        self.scale = checks.positive_number("scale", scale)
        self.mode = checks.choice("mode", mode, MODES)
        self.distribution = checks.choice("distribution", distribution, LAWS)
        super().__init__(seed, storage, input_axes, output_axes)

    def _rms(self, shape: Shape, fans: Fans) -> float:
        return math.sqrt(scaled_power(self.scale, self.mode, fans))

    def _fill(self, shape: Shape, rms: float, key: Key, parts: Parts) -> None:
        fill(LAWS[self.distribution], key, rms, parts)


@keras.saving.register_keras_serializable("keras_cinit")
class ComplexRayleigh(ComplexVarianceScaling):
    """A Rayleigh modulus, and an independent phase that is uniform on (−π, π).

    A lone real layer holds one part, and so half of the power.

    Args:
        criterion: ``"he"`` for E|w|² = 2 / fan_in, ``"glorot"`` for
            2 / (fan_in + fan_out), or ``"lecun"`` for 1 / fan_in.
        gain: Multiplies the weights.

    >>> real, imag = ComplexRayleigh("he").pair((100, 50))
    """

    _arguments = ("criterion", "gain")

    def __init__(
        self,
        criterion: str = "he",
        gain: float = 1.0,
        *,
        seed: Seed = None,
        storage: StorageName = "part",
        input_axes: Axes = None,
        output_axes: Axes = None,
    ) -> None:
        self.criterion = checks.choice("criterion", criterion, CRITERIA)
        self.gain = checks.gain(gain)
        scale, mode = CRITERIA[self.criterion]
        super().__init__(
            scale * self.gain**2,
            mode,
            seed=seed,
            storage=storage,
            input_axes=input_axes,
            output_axes=output_axes,
        )


class _RealFanIn(FanScaledInitializer):
    """A real law for each part, with a variance of ``_variance`` · gain² / fan_in."""

    _arguments = ("gain",)
    _variance: float
    _distribution: str
    _complex_distribution: str

    def __init__(
        self,
        gain: float = 1.0,
        *,
        seed: Seed = None,
        storage: StorageName = "part",
        input_axes: Axes = None,
        output_axes: Axes = None,
    ) -> None:
        self.gain = checks.gain(gain)
        # These describe one part, in the terms of Keras's `VarianceScaling`.
        self.scale, self.mode = self._variance * self.gain**2, "fan_in"
        self.distribution = self._distribution
        super().__init__(seed, storage, input_axes, output_axes)

    def _rms(self, shape: Shape, fans: Fans) -> float:
        return math.sqrt(scaled_power(2 * self.scale, self.mode, fans))

    def _fill(self, shape: Shape, rms: float, key: Key, parts: Parts) -> None:
        fill(LAWS[self._complex_distribution], key, rms, parts)


@keras.saving.register_keras_serializable("keras_cinit")
class ScaledUniformFanIn(_RealFanIn):
    """Real weights from U(±gain / √fan_in). In a complex form, each part is.

    The variance is gain² / (3 fan_in): a sixth of ``HeUniform``'s.

    >>> layer = keras.layers.Dense(50, kernel_initializer=ScaledUniformFanIn())
    """

    _variance, _distribution, _complex_distribution = 1 / 3, "uniform", "uniform_square"


@keras.saving.register_keras_serializable("keras_cinit")
class ScaledNormalFanIn(_RealFanIn):
    """Real weights from N(0, gain² / fan_in), not truncated. In a complex form, each part is.

    >>> layer = keras.layers.Dense(50, kernel_initializer=ScaledNormalFanIn(2**0.5))
    """

    _variance, _distribution, _complex_distribution = 1.0, "untruncated_normal", "rayleigh"
