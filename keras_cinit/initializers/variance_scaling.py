"""Independent weights, whose power E|w|² is scaled by the layer's width."""

import math
from typing import ClassVar

import keras

from keras_cinit import checks
from keras_cinit.checks import Shape
from keras_cinit.fans import CRITERIA, MODES, Axes, Criterion, Fans, Mode, scaled_power
from keras_cinit.initializers.fan_scaled import FanScaledInitializer
from keras_cinit.initializers.seeds import Seed
from keras_cinit.sampling.chunks import fill
from keras_cinit.sampling.laws import LAWS, Distribution
from keras_cinit.sampling.streams import Key
from keras_cinit.storage import Parts, StorageName


@keras.saving.register_keras_serializable("keras_cinit")
class ComplexVarianceScaling(FanScaledInitializer):
    """Independent, centred complex weights with E|w|² = scale / n exactly.

    This is the complex counterpart of ``keras.initializers.VarianceScaling``. Each part
    holds half of E|w|², and the fans count complex units.

    Args:
        scale: Multiplies E|w|².
        mode: What n is: ``"fan_in"``, ``"fan_out"``, or ``"fan_avg"`` for their mean.
        distribution: ``"rayleigh"`` for two independent normal parts,
            ``"truncated_rayleigh"`` for the same with a bounded modulus, ``"uniform_disk"``,
            or ``"uniform_square"`` for two independent uniform parts.
        seed: ``None``, an integer or a ``SeedGenerator``. Each call is a new draw.
        storage: What a real variable holds: ``"real"``, ``"imag"``, ``"part"`` (the two in
            turn), ``"stacked"`` (2, \\*kernel), ``"stacked_last"`` (\\*kernel, 2) or
            ``"concatenated"`` (..., 2 · outputs). A complex variable holds the whole kernel.
        input_axes: The kernel's axes whose sizes multiply to the fan-in. By default the
            kernel is ``(*window, inputs, outputs)``, and both fans include the window.
        output_axes: Likewise for the fan-out. Give both lists or neither.

    >>> init = ComplexVarianceScaling(2.0, "fan_out", "uniform_disk")
    >>> tuple(init.stacked((100, 50)).shape)
    (2, 100, 50)
    """

    _arguments: ClassVar[tuple[str, ...]] = ("scale", "mode", "distribution")

    def __init__(
        self,
        scale: float = 1.0,
        mode: Mode = "fan_in",
        distribution: Distribution = "rayleigh",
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
    """Complex weights with a Rayleigh modulus and a uniform phase (Trabelsi et al. 2018).

    That is the same as two independent normal parts, each with half of E|w|². A lone real
    layer holds only one of them, so there ``"he"`` gives the variance of ``LecunNormal``.

    Args:
        criterion: Sets E|w|², with fans that count complex units: ``"he"`` (also known as
            Kaiming's) to 2 / fan_in, ``"glorot"`` (Xavier's) to 2 / (fan_in + fan_out),
            and ``"lecun"`` to 1 / fan_in.
        gain: Multiplies the weights.
        seed: ``None``, an integer or a ``SeedGenerator``. Each call is a new draw.
        storage: What a real variable holds: ``"real"``, ``"imag"``, ``"part"`` (the two in
            turn), ``"stacked"`` (2, \\*kernel), ``"stacked_last"`` (\\*kernel, 2) or
            ``"concatenated"`` (..., 2 · outputs). A complex variable holds the whole kernel.
        input_axes: The kernel's axes whose sizes multiply to the fan-in. By default the
            kernel is ``(*window, inputs, outputs)``, and both fans include the window.
        output_axes: Likewise for the fan-out. Give both lists or neither.

    >>> layer = keras.layers.Dense(50, kernel_initializer=ComplexRayleigh("he"))
    >>> w = keras.ops.convert_to_numpy(ComplexRayleigh("he", seed=0)((100, 500), "complex64"))
    >>> print(f"{np.mean(abs(w) ** 2):.3f}")  # 2 / 100
    0.020
    """

    _arguments = ("criterion", "gain")

    def __init__(
        self,
        criterion: Criterion = "he",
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
    """Real weights with a variance of ``_variance`` · gain² / fan_in."""

    is_for_complex_data = False
    _arguments = ("gain",)
    _variance: ClassVar[float]
    # Keras's name for the distribution, and ours for a pair of independent such parts.
    _distribution: ClassVar[str]
    _of_both_parts: ClassVar[Distribution]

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
        # These three describe one part, in the terms of Keras's `VarianceScaling`.
        self.scale, self.mode = self._variance * self.gain**2, "fan_in"
        self.distribution = self._distribution
        super().__init__(seed, storage, input_axes, output_axes)

    def _rms(self, shape: Shape, fans: Fans) -> float:
        return math.sqrt(scaled_power(2 * self.scale, self.mode, fans))

    def _fill(self, shape: Shape, rms: float, key: Key, parts: Parts) -> None:
        fill(LAWS[self._of_both_parts], key, rms, parts)


@keras.saving.register_keras_serializable("keras_cinit")
class ScaledUniformFanIn(_RealFanIn):
    """Real weights that are uniform on ±gain / √fan_in, as in PyTorch's ``nn.Linear``.

    The variance is gain² / (3 fan_in), a sixth of ``HeUniform``'s. In a complex kernel, the
    real and the imaginary part are each drawn that way, so E|w|² is twice the variance.

    Args:
        gain: Multiplies the weights.
        seed: ``None``, an integer or a ``SeedGenerator``. Each call is a new draw.
        storage: Leave it for a real kernel. A variable that packs a complex one needs
            ``"stacked"`` (2, \\*kernel), ``"stacked_last"`` (\\*kernel, 2) or
            ``"concatenated"`` (..., 2 · outputs), so that the fan-in is the kernel's.
        input_axes: The kernel's axes whose sizes multiply to the fan-in. By default the
            kernel is ``(*window, inputs, outputs)``, and the fan-in includes the window.
        output_axes: The axes of its outputs. Give both lists or neither.

    >>> w = keras.ops.convert_to_numpy(ScaledUniformFanIn(seed=0)((100, 50)))
    >>> print(f"{w.min():.2f} to {w.max():.2f}")
    -0.10 to 0.10
    """

    _variance, _distribution, _of_both_parts = 1 / 3, "uniform", "uniform_square"


@keras.saving.register_keras_serializable("keras_cinit")
class ScaledNormalFanIn(_RealFanIn):
    """Real weights from N(0, gain² / fan_in). Unlike Keras's, they are not truncated.

    A gain of 1 gives LeCun's variance, and √2 gives He's. In a complex kernel, the real and
    the imaginary part are each drawn that way, so E|w|² is twice the variance.

    Args:
        gain: Multiplies the weights.
        seed: ``None``, an integer or a ``SeedGenerator``. Each call is a new draw.
        storage: Leave it for a real kernel. A variable that packs a complex one needs
            ``"stacked"`` (2, \\*kernel), ``"stacked_last"`` (\\*kernel, 2) or
            ``"concatenated"`` (..., 2 · outputs), so that the fan-in is the kernel's.
        input_axes: The kernel's axes whose sizes multiply to the fan-in. By default the
            kernel is ``(*window, inputs, outputs)``, and the fan-in includes the window.
        output_axes: The axes of its outputs. Give both lists or neither.

    >>> w = keras.ops.convert_to_numpy(ScaledNormalFanIn(seed=0)((100, 50)))
    >>> print(f"{w.std():.2f}")
    0.10
    """

    _variance, _distribution, _of_both_parts = 1.0, "untruncated_normal", "rayleigh"
