"""The eigenvalues and the step sizes of state-space layers. None of them has a fan."""

import functools
import math
from typing import Literal, Self

import keras
import numpy as np

from keras_cinit import checks
from keras_cinit.checks import Shape
from keras_cinit.initializers.base import ComplexInitializer, Sampler
from keras_cinit.initializers.seeds import Seed
from keras_cinit.sampling import ring, spectra, steps
from keras_cinit.sampling.chunks import fill
from keras_cinit.sampling.streams import Key
from keras_cinit.storage import Parts, StorageName

_USE_LOG_PARTS = "For the logarithms that such layers usually train, use `log_parts()`."


@keras.saving.register_keras_serializable("keras_cinit")
class ComplexRing(ComplexInitializer):
    """Eigenvalues λ of a linear recurrence, spread evenly by area over a ring.

    The squared modulus is uniform from r_min² to r_max², and the phase is uniform on
    (0, max_phase), as in the linear recurrent unit (Orvieto et al. 2023). A state
    h ← λ·h + x remembers about 1 / (1 − \\|λ\\|) steps. Any shape will do.

    Args:
        r_min: The inner radius, from 0 to ``r_max``.
        r_max: The outer radius, above 0 and at most 1. Two radii of 1 give phasors.
        max_phase: The greatest phase in radians, above 0 and at most 2π.
        seed: ``None``, an integer or a ``SeedGenerator``. Each call is a new draw.
        storage: What a real variable holds: ``"real"``, ``"imag"``, ``"part"`` (the two in
            turn), ``"stacked"`` (2, \\*shape), ``"stacked_last"`` (\\*shape, 2),
            ``"concatenated"`` (..., 2 · last), or one of the three logarithms of
            :meth:`log_parts`. With ``None``, a call with a real dtype is refused.

    >>> ring = ComplexRing(0.9, 0.999, seed=0)
    >>> modulus = abs(keras.ops.convert_to_numpy(ring((10_000,), "complex64")))
    >>> print(f"{modulus.min():.3f} to {modulus.max():.3f}")
    0.900 to 0.999
    >>> nu_log, theta_log, gamma_log = ring.log_parts()  # for three calls of add_weight
    """

    _arguments = ("r_min", "r_max", "max_phase")
    _log_storages = ring.LOGARITHMS
    _advice_for_a_real_call = _USE_LOG_PARTS

    def __init__(
        self,
        r_min: float = 0.0,
        r_max: float = 1.0,
        max_phase: float = 2 * math.pi,
        *,
        seed: Seed = None,
        storage: StorageName | Literal["nu_log", "theta_log", "gamma_log"] | None = None,
    ) -> None:
        self.r_min, self.r_max = checks.number("r_min", r_min), checks.number("r_max", r_max)
        if not (0 <= self.r_min <= self.r_max <= 1 and self.r_max > 0):
            raise ValueError(
                "The radii must be in order and within the unit circle, beyond which a "
                "recurrence diverges: 0 <= `r_min` <= `r_max` <= 1, with `r_max` above 0. "
                f"Received: r_min={r_min!r}, r_max={r_max!r}"
            )
        self.max_phase = checks.positive_number("max_phase", max_phase)
        if self.max_phase > 6.2832:  # 2π, rounded up as people type it
            raise ValueError(
                f"`max_phase` is in radians, and at most 2π. Received: max_phase={max_phase!r}"
            )
        super().__init__(seed, storage)
        if self.storage in self._log_storages:
            self._refuse_phasors()

    def _refuse_phasors(self) -> None:
        if self.r_min == 1:
            raise ValueError(
                "Phasors have no `log_parts()`: with |λ| = 1, nu_log and gamma_log are "
                "infinite. Use an `r_min` below 1, or `parts()`. Received: r_min=1.0"
            )

    def log_parts(self) -> tuple[Self, Self, Self]:
        """Return initializers for ``(nu_log, theta_log, gamma_log)`` of one new draw.

        λ = exp(−exp(nu_log) + i·exp(theta_log)), which stays inside the unit circle however
        it is trained. exp(gamma_log) = √(1 − \\|λ\\|²) scales the input so that the state
        keeps its power. All three are finite. They belong together in whichever order they
        are called, and after cloning. Call this once for each layer.
        """
        self._refuse_phasors()
        nu_log, theta_log, gamma_log = self._siblings(*self._log_storages)
        return nu_log, theta_log, gamma_log

    def _sampler(self, shape: Shape, dtype: str) -> Sampler:
        self._check_range(self.r_max, shape, dtype)
        law = ring.eigenvalues(self.r_min / self.r_max, self.max_phase)
        return lambda key, parts: fill(law, key, self.r_max, parts)

    def _log_sampler(self, shape: Shape, dtype: str) -> Sampler:
        law = ring.logarithm(str(self.storage), self.r_min / self.r_max, self.max_phase)
        return lambda key, parts: fill(law, key, self.r_max, parts)


@keras.saving.register_keras_serializable("keras_cinit")
class S4DEigenvalues(ComplexInitializer):
    """The continuous-time eigenvalues A of a diagonal state-space layer (Gu et al. 2022).

    They lie along the last axis, and repeat along any others. With M modes there, N = 2M
    and n from 0 to M − 1, each mode stands for a conjugate pair. Nothing is random.

    Args:
        kind: One of

            - ``"lin"``: −½ + iπn;
            - ``"inv"``: −½ + i (N / π) (N / (2n + 1) − 1);
            - ``"legs"``: the eigenvalues of the N × N matrix HiPPO-N in the upper half
              plane, the highest frequency first. M is at most 4,096;
            - ``"real"``: −(n + 1).
        seed: Accepted as by the other initializers, and without effect.
        storage: What a real variable holds: ``"real"``, ``"imag"``, ``"part"`` (the two in
            turn), ``"stacked"`` (2, ..., M), ``"stacked_last"`` (..., M, 2),
            ``"concatenated"`` (..., 2M), or ``"log_decay"`` for log(−Re A). With ``None``,
            a call with a real dtype is refused.

    >>> print(keras.ops.convert_to_numpy(S4DEigenvalues("lin")((3,), "complex64")).round(2))
    [-0.5+0.j   -0.5+3.14j -0.5+6.28j]
    >>> log_decay, frequency = S4DEigenvalues("legs").log_parts()  # for add_weight
    """

    _arguments = ("kind",)
    _log_storages = ("log_decay",)
    _advice_for_a_real_call = _USE_LOG_PARTS

    def __init__(
        self,
        kind: Literal["lin", "inv", "legs", "real"] = "lin",
        *,
        seed: Seed = None,
        storage: StorageName | Literal["log_decay"] | None = None,
    ) -> None:
        self.kind = checks.choice("kind", kind, spectra.SPECTRA)
        super().__init__(seed, storage)

    def log_parts(self) -> tuple[Self, Self]:
        """Return initializers for log(−Re A) and Im A.

        A = −exp(first) + i·second keeps a negative real part however it is trained.
        """
        return self.replace(storage="log_decay"), self.replace(storage="imag")

    def _eigenvalues(self, shape: Shape) -> np.ndarray:
        if not shape:
            raise ValueError(
                "S4DEigenvalues lays its modes along the last axis, so it needs at least "
                "one. Received: shape=()"
            )
        return spectra.SPECTRA[self.kind](shape[-1])

    def _sampler(self, shape: Shape, dtype: str) -> Sampler:
        values = self._eigenvalues(shape)
        self._check_range(np.abs(values).max(initial=0), shape, dtype)
        return functools.partial(_repeat, values)

    def _log_sampler(self, shape: Shape, dtype: str) -> Sampler:
        return functools.partial(_repeat, np.log(-self._eigenvalues(shape).real))


def _repeat(values: np.ndarray, key: Key, parts: Parts) -> None:
    for source, part in zip((values.real, values.imag), parts, strict=True):
        if part is not None:
            # Half precision is rounded from float32, as in every other initializer.
            part[...] = source if part.dtype == np.float64 else source.astype(np.float32)


@keras.saving.register_keras_serializable("keras_cinit")
class LogUniformStep(ComplexInitializer):
    """A real parameter p of step sizes Δ = exp(p), or softplus(p), that are log-uniform.

    So log Δ is uniform from log dt_min to log dt_max, and each decade of time scales gets
    as many channels as any other. A mode of S4D remembers about 1 / Δ steps. Any shape will do.

    Args:
        dt_min: The least step size, above 0.
        dt_max: The greatest, no less than ``dt_min``.
        inverse_of: The function that your layer applies to the parameter: ``"exp"``, as in
            S4 and S5, or ``"softplus"``, as in Mamba.
        seed: ``None``, an integer or a ``SeedGenerator``. Each call is a new draw.
        storage: Leave it for a real variable. In ``"stacked"`` and the other complex forms,
            the two parts are independent draws.

    >>> p = keras.ops.convert_to_numpy(LogUniformStep(0.001, 0.1, seed=0)((10_000,)))
    >>> print(f"{np.exp(p.min()):.3f} {np.exp(np.median(p)):.3f} {np.exp(p.max()):.3f}")
    0.001 0.010 0.100
    """

    is_for_complex_data = False
    _arguments = ("dt_min", "dt_max", "inverse_of")

    def __init__(
        self,
        dt_min: float = 1e-3,
        dt_max: float = 0.1,
        inverse_of: Literal["exp", "softplus"] = "exp",
        *,
        seed: Seed = None,
        storage: StorageName = "part",
    ) -> None:
        self.dt_min = checks.positive_number("dt_min", dt_min)
        self.dt_max = checks.positive_number("dt_max", dt_max)
        if self.dt_min > self.dt_max:
            raise ValueError(
                f"`dt_min` must not exceed `dt_max`. Received: dt_min={dt_min!r}, dt_max={dt_max!r}"
            )
        self.inverse_of = checks.choice("inverse_of", inverse_of, ("exp", "softplus"))
        super().__init__(seed, storage)

    def _sampler(self, shape: Shape, dtype: str) -> Sampler:
        is_softplus = self.inverse_of == "softplus"
        if is_softplus:  # a large step is its own parameter
            self._check_range(max(self.dt_max, 1), shape, dtype)
        law = steps.log_uniform(self.dt_min, self.dt_max, is_softplus)
        return lambda key, parts: fill(law, key, 1.0, parts)
