"""Diagonal state-space layers. The two differ only in how their weights give λ and γ."""

import math
from typing import Any, ClassVar, Literal

import keras
from keras import ops

from keras_cinit import checks
from keras_cinit.backend import Tensor, on_device
from keras_cinit.initializers.state_spaces import ComplexRing, LogUniformStep, S4DEigenvalues
from keras_cinit.initializers.variance_scaling import ComplexRayleigh
from keras_cinit.interleaved import join_parts
from keras_cinit.layers.base import LAST, ComplexLayer
from keras_cinit.layers.sequences import Recurrent, wide_dtype
from keras_cinit.ops import scan
from keras_cinit.specs import KernelSpec, LayerSpec, Role

# Whatever is trained as a logarithm stays between this and its inverse. So nothing overflows,
# and |λ| = exp(-decay) stays below 1 after rounding to float32.
_LEAST = 1e-6

_SHARED = """\
        return_state: Whether to return ``(outputs, last state)``.
        stateful: Whether each call starts from the last one's state, until ``reset_state()``.
        **kwargs: What every Keras layer takes, such as ``name`` and ``dtype``.

    Input and output are real, of shape ``(batch, steps, features)``. The call takes an
    ``initial_state`` and a ``mask``. The state is interleaved, of shape ``(batch, 2 * units)``,
    and float32 under mixed precision. A masked step keeps the state, and repeats the output.

    Attributes:
        input_kernel: B, of shape ``(2, features, units)``: the real part, then the imaginary part.
        output_kernel: C, of shape ``(2, units, features)``.
        skip: D, a real factor for each feature."""


def _bounded_exp(logarithm: keras.Variable) -> Tensor:
    return ops.exp(ops.clip(logarithm.value, math.log(_LEAST), -math.log(_LEAST)))


class _StateSpace(Recurrent, ComplexLayer):
    """h ← λ·h + γ·Bx and y = Re(Ch) + Dx. A subclass gives λ and γ."""

    role: ClassVar[Role] = "recurrent"
    return_sequences = True
    _arguments: ClassVar[tuple[str, ...]] = ("units", "return_state", "stateful")
    # The first value of D, which brings the power of the output to that of a white input.
    _first_skip: ClassVar[float]

    def __init__(self, units: int, return_state: bool, stateful: bool, **kwargs: Any) -> None:
        super().__init__(LAST, **kwargs)
        self.units = checks.positive_integer("units", units)
        self.return_state, self.stateful = bool(return_state), bool(stateful)
        self.supports_masking, self.autocast = True, False

    def _build_dynamics(self) -> None:
        raise NotImplementedError

    def _dynamics(self) -> tuple[tuple[Tensor, Tensor], tuple[Tensor, Tensor]]:
        """Return the two parts of λ, and those of γ."""
        raise NotImplementedError

    def _weight(self, name: str, initializer: Any, *shape: int) -> keras.Variable:
        options = {"dtype": wide_dtype(self), "autocast": False, "name": name}
        return self.add_weight(shape=shape or (self.units,), initializer=initializer, **options)

    def _output_width(self, features: int) -> int:
        return features

    def build(self, sequences_shape: Any, initial_state_shape: Any = None) -> None:
        self._build_states(sequences_shape)
        features, keeping_power = sequences_shape[-1], ComplexRayleigh("lecun", storage="stacked")
        self.input_kernel = self._weight("input_kernel", keeping_power, 2, features, self.units)
        self.output_kernel = self._weight("output_kernel", keeping_power, 2, self.units, features)
        self.skip = self._weight("skip", keras.initializers.Constant(self._first_skip), features)
        self._build_dynamics()

    def call(
        self,
        sequences: Tensor,
        initial_state: Any = None,
        mask: Tensor = None,
        sequences_mask: Tensor = None,  # Keras's name for the mask, if there is a state too
    ) -> Any:
        (first,) = self._first_states(sequences, initial_state) or [None]
        x = ops.cast(on_device(sequences), self.compute_dtype)
        mask = sequences_mask if mask is None else mask
        if mask is None:
            y, h = self._run(x, first)
            return self._results(y, [h[:, -1]])
        packing = scan.Packing(mask)
        y, h = self._run(packing.pack(x), first)
        return self._results(packing.unpack(y), [packing.unpack(h, first, only_last=True)[:, 0]])

    def _run(self, x: Tensor, first: Tensor | None) -> tuple[Tensor, Tensor]:
        """Return the outputs and the states of all steps."""
        eigenvalues, (real, imag) = self._dynamics()
        (b_real, b_imag), (c_real, c_imag) = map(
            ops.unstack, (self.input_kernel.value, self.output_kernel.value)
        )
        into = join_parts(real * b_real - imag * b_imag, real * b_imag + imag * b_real, 1)
        out_of = join_parts(c_real, -c_imag, 0)
        into, out_of, skip = (ops.cast(w, x.dtype) for w in (into, out_of, self.skip.value))
        driven = ops.cast(ops.matmul(x, into), wide_dtype(self))
        h = scan.states(driven, join_parts(*eigenvalues, 0), first)
        return ops.matmul(ops.cast(h, x.dtype), out_of) + skip * x, h

    def layer_spec(self) -> LayerSpec:
        """Describe this layer to ``audit``, ``reinitialize`` and ``calibrate``."""
        kernels = self.input_kernel, self.output_kernel
        return LayerSpec(self.role, [KernelSpec(kernel, "stacked") for kernel in kernels])


@keras.saving.register_keras_serializable("keras_cinit")
class LRU(_StateSpace):
    __doc__ = f"""The linear recurrent unit (Orvieto et al. 2023): h ← λ·h + γ·Bx, y = Re(Ch) + Dx.

    λ = exp(−exp(``nu_log``) + i·exp(``theta_log``)) and γ = exp(``gamma_log``) start from
    ``ComplexRing``. A unit remembers about 1 / (1 − \\|λ\\|) steps, and at most a million. The
    output starts with the power of a white input.

    Args:
        units: The number of complex states.
        r_min: The least first \\|λ\\|, from 0 to ``r_max``, and below 1.
        r_max: The greatest, at most 1.
        max_phase: The greatest first phase of λ, in radians for each step.
{_SHARED}

    >>> y, state = LRU(16, return_state=True)(keras.Input((None, 5)))
    >>> y.shape, state.shape
    ((None, None, 5), (None, 32))
    """

    _arguments = (*_StateSpace._arguments, "r_min", "r_max", "max_phase")
    _first_skip = math.sqrt(1 / 2)  # Re(Ch) has the other half of the power

    def __init__(
        self,
        units: int,
        r_min: float = 0.9,
        r_max: float = 0.999,
        max_phase: float = 2 * math.pi,
        *,
        return_state: bool = False,
        stateful: bool = False,
        **kwargs: Any,
    ) -> None:
        super().__init__(units, return_state, stateful, **kwargs)
        ring = ComplexRing(r_min, r_max, max_phase)
        self.r_min, self.r_max, self.max_phase = ring.r_min, ring.r_max, ring.max_phase
        if self.r_min == 1:
            raise ValueError(
                f"`r_min` must be below 1, or the state would never forget. Received: r_min={r_min}"
            )

    def _build_dynamics(self) -> None:
        parts = ComplexRing(self.r_min, self.r_max, self.max_phase).log_parts()
        names = "nu_log", "theta_log", "gamma_log"
        self.nu_log, self.theta_log, self.gamma_log = map(self._weight, names, parts, strict=True)

    def _dynamics(self) -> tuple[tuple[Tensor, Tensor], tuple[Tensor, Tensor]]:
        decay, phase, gain = map(_bounded_exp, (self.nu_log, self.theta_log, self.gamma_log))
        modulus = ops.exp(-decay)
        return (modulus * ops.cos(phase), modulus * ops.sin(phase)), (gain, 0.0)


@keras.saving.register_keras_serializable("keras_cinit")
class S5(_StateSpace):
    __doc__ = f"""The S5 layer (Smith et al. 2023): h′ = A·h + Bx, sampled with a zero-order hold.

    That is h ← λ·h + γ·Bx and y = Re(Ch) + Dx, with λ = exp(Δ·A) and γ = (λ − 1) / A.
    A = −exp(``log_decay``) + i·``frequency`` starts from ``S4DEigenvalues``, and
    Δ = exp(``log_step``) from ``LogUniformStep``. The output starts with about the power of a
    white input, nearly all of it through D.

    Args:
        units: The number of complex states.
        kind: The first A: ``"legs"``, ``"lin"``, ``"inv"`` or ``"real"``.
        dt_min: The least first step Δ. A state remembers about 1 / Δ steps.
        dt_max: The greatest.
{_SHARED}

    >>> S5(16)(keras.Input((1000, 5))).shape
    (None, 1000, 5)
    """

    _arguments = (*_StateSpace._arguments, "kind", "dt_min", "dt_max")
    _first_skip = 1.0  # the state has only about Δ of the power

    def __init__(
        self,
        units: int,
        kind: Literal["lin", "inv", "legs", "real"] = "legs",
        dt_min: float = 1e-3,
        dt_max: float = 0.1,
        *,
        return_state: bool = False,
        stateful: bool = False,
        **kwargs: Any,
    ) -> None:
        super().__init__(units, return_state, stateful, **kwargs)
        steps = LogUniformStep(dt_min, dt_max)
        self.kind: Any = S4DEigenvalues(kind).kind
        self.dt_min, self.dt_max = steps.dt_min, steps.dt_max

    def _build_dynamics(self) -> None:
        parts = S4DEigenvalues(self.kind).log_parts()
        names = "log_decay", "frequency"
        self.log_decay, self.frequency = map(self._weight, names, parts, strict=True)
        self.log_step = self._weight("log_step", LogUniformStep(self.dt_min, self.dt_max))

    def _dynamics(self) -> tuple[tuple[Tensor, Tensor], tuple[Tensor, Tensor]]:
        rate, step = _bounded_exp(self.log_decay), _bounded_exp(self.log_step)
        frequency = self.frequency.value
        decay, phase = ops.maximum(step * rate, _LEAST), step * frequency
        modulus, cos = ops.exp(-decay), ops.cos(phase)
        imag = modulus * ops.sin(phase)
        # Re λ - 1, in a form that does not cancel when the step is small.
        less_one = -ops.tanh(decay / 2) * (1 + modulus) * cos - 2 * ops.square(ops.sin(phase / 2))
        norm = rate * rate + frequency * frequency
        gain = (
            (imag * frequency - less_one * rate) / norm,
            -(imag * rate + less_one * frequency) / norm,
        )
        return (modulus * cos, imag), gain
