"""The faults that show in the signals: a power that strays far from where it should be."""

import math
from collections import defaultdict
from collections.abc import Iterator
from typing import NamedTuple

import keras
import numpy as np

from keras_cinit.models.audit.finding import REDRAW, RESCALE, Finding, Kind, redraw_or_why_not
from keras_cinit.models.audit.probe import Signal
from keras_cinit.models.planning import flaws
from keras_cinit.models.planning.flaws import EXPLODING, VANISHING
from keras_cinit.models.planning.rules import Plan, standing_obstacle
from keras_cinit.models.structure.graph import Node, Value

# A step that changes the power by more than this factor is suspected of any fault downstream.
_ABRUPT = 20.0
# The power of Keras's default embedding, which is sound.
_SMALL_TABLE = 1e-3
# After four products in a row, one example's power is many orders of magnitude from the next one's.
_RUNAWAY_DEGREE = 16

_BY_HAND = "other weights in that layer, or a layer_spec() method and then reinitialize(model)"
_WITH_AN_INITIALIZER = "an initializer that suits what follows the layer, which is not described"
_ANOTHER_ACTIVATION = "normalization layers or another activation: no gain suits this one"
_BETWEEN_PRODUCTS = f"{REDRAW}, with normalization layers between the products of signals"


class _Suspect(NamedTuple):
    node: Node
    factor: float
    # Whether the change came before the node, from operations that no repair can see into.
    is_before: bool = False


class _State(NamedTuple):
    """What is known of a signal, from the measured layers before it."""

    # The range of powers that the model's inputs, normalizations and tables set.
    low: float
    high: float
    # The latest measurement, and the abrupt steps since the range was set.
    latest: Signal | None = None
    suspects: tuple[_Suspect, ...] = ()
    # The first kernel of a chain with no fork, all of whose gradient passes through here.
    origin: Signal | None = None
    # Whether it is zero, or next to it, for a reason that is known already.
    is_silent: bool = False
    # Whether the range is that of a product of signals.
    is_multiplied: bool = False


def signal_findings(plan: Plan, signals: dict[Node, Signal]) -> Iterator[Finding]:
    judge = _Judge(plan)
    states: dict[Value, _State | None] = {}
    for node in plan.graph.nodes:
        state = _merged(node, [states.get(value) for value in node.inputs])
        if node in signals:
            if state is None:
                state = _at_an_entry(signals[node])
                states |= dict.fromkeys(node.inputs, state)  # for a path that skips this node
            state = judge.after(signals[node], state)
        elif state is not None:
            state = _after_unmeasured(node, state)
        states |= dict.fromkeys(node.outputs, state)
    yield from judge.findings()
    yield from _non_finite(judge, signals)


def _at_an_entry(signal: Signal) -> _State:
    """Each input comes at a scale of its own, and unit power is sound after any."""
    power = signal.input_power
    if power is None:
        return _State(_SMALL_TABLE, 1)
    return _State(min(power or 1, 1), max(power, 1), is_silent=power == 0)


def _merged(node: Node, found: list[_State | None]) -> _State | None:
    states = [state for state in found if state is not None]
    if not states:
        return None
    if len(node.inputs) == 1:
        is_a_chain = len(node.inputs[0].users) == 1 and not node.inputs[0].is_output
        return states[0] if is_a_chain else states[0]._replace(origin=None)
    strongest = max(states, key=lambda state: state.latest.power if state.latest else state.high)
    lows, highs, silent = zip(*((s.low, s.high, s.is_silent) for s in states), strict=True)
    is_multiplied = any(state.is_multiplied for state in states)
    if node.role in ("product", "contraction"):
        # A product of products keeps their range, or a few in a row would leave no bounds at all.
        combine = max if all(state.is_multiplied for state in states) else math.prod
        low, high, is_silent, is_multiplied = combine(lows), combine(highs), any(silent), True
    else:
        low = strongest.low if node.role == "sum" else min(lows)
        high, is_silent = max(highs), all(silent) and len(states) == len(found)
        is_silent = is_silent or (node.role == "attention" and silent[-1])
    return strongest._replace(
        low=low, high=high, origin=None, is_silent=is_silent, is_multiplied=is_multiplied
    )


def _after_unmeasured(node: Node, state: _State) -> _State:
    """Widen the range by what averaging or summing many values does to a sound signal."""
    before, after = max(x.size for x in node.inputs), sum(x.size for x in node.outputs)
    terms = node.inputs[-1].shape[-1] if node.inputs[-1].shape else 1
    match node.role:
        case "passthrough":
            return state._replace(low=state.low * min(after / max(before, 1), 1))
        case "activation" | "scale" | "sum" | "product":
            return state
        case "normalization":
            return _State(1, 1, is_silent=state.is_silent)
        case "attention":
            return state._replace(low=state.low / node.inputs[-1].shape[1])
        case "softmax":
            return _State(1 / terms**2, 1)
        case "contraction":
            return state._replace(high=state.high * terms)
    return state._replace(origin=None)


class _Judge:
    def __init__(self, plan: Plan) -> None:
        self.plan = plan
        # By kind, subject and fix: the worst factor in each layer.
        self.factors: dict[tuple[Kind, str, str], dict[str, float]] = defaultdict(dict)

    def after(self, signal: Signal, state: _State) -> _State:
        """Judge one measurement, and return the state that it leaves behind."""
        node, power = signal.node, signal.power
        as_new = _State(min(power or 1, 1), max(power, 1), signal, is_silent=power == 0)
        if not math.isfinite(power):
            return _State(1, 1, is_silent=True)
        if self._is_dead(signal, state):
            assert state.latest is not None
            self._blame("signal", _Suspect(state.latest.node, 0.0), 0.0)
            return as_new._replace(is_silent=True)
        if state.is_silent or (power == 0 and self._is_zero_for_a_known_reason(node)):
            return state._replace(latest=signal, origin=None, is_silent=power <= VANISHING)
        if node.role == "normalization":
            if power > EXPLODING:
                self._blame("signal", _Suspect(node, power), power)
            return as_new

        state = state._replace(suspects=(*state.suspects, *_abrupt_steps(signal, state))[-8:])
        if factor := self._straying(signal, state):
            if culprits := _culprits(state.suspects, factor):
                for suspect in culprits:
                    self._blame("signal", suspect, factor)
                return as_new  # so that the later layers are not blamed too
            self._blame("signal", _Suspect(node, factor), factor)
        if node.looks_up or (state.latest is None and not node.kernels):
            return state._replace(low=min(state.low, power), latest=signal, suspects=())
        if node.role != "linear":
            return state._replace(latest=signal, origin=None)
        if state.origin and (factor := self._gradient_change(state.origin, signal)):
            self._blame("gradient", _Suspect(node, factor), factor)
        return state._replace(latest=signal, origin=state.origin or signal)

    def findings(self) -> Iterator[Finding]:
        for (kind, subject, fix), by_layer in self.factors.items():
            worst = (min if kind == "vanishing" else max)(by_layer.values())
            where = "from the input or the last normalization to here"
            if subject == "gradient":
                where = "on its way back from here"
            message = f"the {subject}'s power changes by a factor of {worst:.2g} {where}"
            yield Finding(kind, tuple(by_layer), worst, message, fix)

    def name(self, node: Node) -> str:
        return node.kernels[-1].name if node.kernels else self.plan.inventory.names[node.operation]

    def fix(self, suspect: _Suspect, subject: str = "signal") -> str:
        node, plan = suspect.node, self.plan
        if not node.kernels:
            is_outside = node.has_unknown_weights or node.role == "normalization"
            return _BY_HAND if is_outside or plan.routes[node].ends == {"output"} else RESCALE
        kernel = node.kernels[-1]
        if standing_obstacle(kernel):
            return redraw_or_why_not(kernel)
        if plan.obstacle(kernel):
            is_broken = flaws.broken({kernel: flaws.summarize(kernel)})
            return REDRAW if is_broken else _WITH_AN_INITIALIZER
        if plan.degree >= _RUNAWAY_DEGREE:
            return _BETWEEN_PRODUCTS
        gains = (response.gradient_gain for response in plan.responses.values())
        if subject == "gradient" and suspect.factor < 1 and min(gains, default=1) < 0.5:
            return _ANOTHER_ACTIVATION
        return RESCALE if suspect.is_before and node.role == "linear" else REDRAW

    def _blame(self, subject: str, suspect: _Suspect, factor: float) -> None:
        kind: Kind = "exploding" if factor > 1 else "vanishing"
        self.factors[kind, subject, self.fix(suspect, subject)][self.name(suspect.node)] = factor

    def _is_dead(self, signal: Signal, state: _State) -> bool:
        """Whether the activation before this layer let nothing through."""
        before, received = state.latest, signal.input_power
        if before is None or received is None or state.is_silent or not before.node.kernels:
            return False
        return before.power > VANISHING * state.low and received <= VANISHING**4 * state.low

    def _is_zero_for_a_known_reason(self, node: Node) -> bool:
        """A kernel of zeros is judged by its weights, and another layer's zeros may be meant."""
        return not node.kernels or not all(self.plan.nonzeros[kernel] for kernel in node.kernels)

    def _straying(self, signal: Signal, state: _State) -> float | None:
        """Return the factor by which a power lies outside its range, if that is a fault."""
        node, low, high = signal.node, state.low, state.high
        ends = self.plan.routes[node].ends
        if not node.kernels:
            # A layer without weights may make masks or probabilities: the next kernel will tell.
            if not node.has_unknown_weights and ends != {"output"}:
                return None
            if not node.has_unknown_weights or "branch" in ends:  # which may be damped on purpose
                low = 0
        elif rule := self.plan.rules.get(node.kernels[-1]):
            low, bias = low * min(rule.target, 1), node.kernels[-1].spec.bias
            if ends == {"branch"}:  # A weak branch is harmless, as after a gate of small weights.
                low *= min(signal.input_power or 1, 1)
            if ends == {"output"} and bias is not None:  # which may be the targets' mean
                high = max(high, np.mean(keras.ops.convert_to_numpy(bias).astype(float) ** 2))
        if node.looks_up:  # No input adds to a table's power, so less of it is a fault already.
            high /= 10
        if signal.power > EXPLODING * high:
            return signal.power / high
        # After a weak input, such as a small table's, a huge kernel has not got that far yet.
        received = signal.input_power
        if received and signal.power > max(received / VANISHING, _ABRUPT * high):
            return signal.power / received
        return max(signal.power / low, math.ulp(0)) if signal.power < VANISHING * low else None

    def _gradient_change(self, origin: Signal, here: Signal) -> float | None:
        """Return the mildest reading of the change from here back to the origin, if all are bad."""
        rules = (self.plan.rules.get(signal.node.kernels[-1]) for signal in (origin, here))
        there_target, here_target = (rule.target if rule else 1 for rule in rules)
        # A gradient of exactly zero was stopped, or met a zero kernel, by design.
        readings = [
            there / near * meant
            for there, near in zip(origin.gradient_energies, here.gradient_energies, strict=True)
            for meant in (1, there_target / here_target)
            if 0 < there < math.inf and 0 < near < math.inf
        ]
        if readings and max(readings) < VANISHING:
            return max(readings)
        return min(readings) if readings and min(readings) > EXPLODING else None


def _abrupt_steps(signal: Signal, state: _State) -> Iterator[_Suspect]:
    received = signal.input_power
    earlier = state.latest.power if state.latest else None
    steps = [(earlier, received, True), (1 if received is None else received, signal.power, False)]
    for before, after, is_before in steps:
        if before and after is not None and not 1 / _ABRUPT < after / before < _ABRUPT:
            yield _Suspect(signal.node, after / before, is_before)


def _culprits(suspects: tuple[_Suspect, ...], factor: float) -> list[_Suspect]:
    """The most abrupt steps, if they explain most of a factor. Otherwise it is a slow drift."""
    shares = {s: math.log(s.factor or math.ulp(0)) / math.log(factor) for s in suspects}
    largest = max(shares.values(), default=0)
    culprits = [suspect for suspect, share in shares.items() if share >= largest / 2 > 0]
    return culprits if sum(shares[suspect] for suspect in culprits) >= 1 / 2 else []


def _non_finite(judge: _Judge, signals: dict[Node, Signal]) -> Iterator[Finding]:
    """Name the layers in which NaN arises, and not the many that it then spreads to."""
    is_finite = math.isfinite
    broken = [s for s in signals.values() if not is_finite(s.power)]
    what, first = "output", [s for s in broken if is_finite(s.input_power or 0)] or broken[:1]
    if not broken:
        broken = [s for s in signals.values() if not is_finite(s.gradient_power)]
        what, first = "gradient", broken[-1:]
    if first:
        message = f"the {what} becomes NaN or infinite here, and is so in {len(broken)} layers"
        names = tuple(dict.fromkeys(judge.name(signal.node) for signal in first))
        yield Finding(
            "non_finite", names, len(broken), message, judge.fix(_Suspect(first[0].node, 1))
        )
