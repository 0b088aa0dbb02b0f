"""The faults that show in the signals: a power that strays far from where it should be."""

import math
from collections.abc import Iterator
from typing import NamedTuple

from keras_cinit.models.diagnosis import blame
from keras_cinit.models.diagnosis.blame import ABRUPT, Step, log
from keras_cinit.models.diagnosis.fault import EXPLODING, VANISHING, Fault
from keras_cinit.models.planning.rules import Plan
from keras_cinit.models.running.probe import Signal
from keras_cinit.models.structure.graph import Node, Value, upstream

# The powers of the tables that people use: Keras's default, and a tenth of PyTorch's.
_TABLES = 1e-3, 0.1
_TEXT = "the signal's power changes by a factor of {:.2g} since the input or the last normalization"
_OTHER_DATA = "scaling the data, or mending the code before that layer: its input is not finite"


class _State(NamedTuple):
    """What is known of a signal, from the measured layers before it."""

    # The range of powers that the model's inputs, normalizations and tables set.
    low: float = 1.0
    high: float = 1.0
    # The most values that have been averaged into one, which noise loses its power to.
    averaged: float = 1.0
    # The latest measurement, and the abrupt steps that no fault has been laid to yet.
    latest: Signal | None = None
    suspects: tuple[Step, ...] = ()
    # Behind a known cause, a signal is out of range through no fault of later layers.
    # They are blamed only for a step of their own that is larger than this.
    excused: float = 0.0


class Judge:
    """Follows the signals through the graph once."""

    def __init__(self, plan: Plan, signals: dict[Node, Signal], is_made_up: bool) -> None:
        self.plan, self.is_made_up = plan, is_made_up
        self.faults: list[Fault] = []
        # The range that each layer's power should lie near, and the layers whose signal was sound.
        self.ranges: dict[Node, tuple[float, float]] = {}
        self.sound: set[Node] = set()
        self._drift: dict[Node, float] = {}
        states: dict[Value, _State] = {}
        for node in plan.graph.nodes:
            found = [states[value] for value in node.inputs if value in states]
            if node in signals and not found:
                found = [self._at_an_entry(signals[node])]
                states |= dict.fromkeys(node.inputs, found[0])  # for a path that skips this node
            if found:
                state = _merged(node, found + [_State()] * (len(node.inputs) - len(found)))
                state = self._after(signals[node], state) if node in signals else state
                states |= dict.fromkeys(node.outputs, _after_averaging(node, state))
        for sign in (-1, 1):
            self._blame_the_drift({n: t for n, t in self._drift.items() if t * sign > 0})

    def _at_an_entry(self, signal: Signal) -> _State:
        """Real data comes at a scale of its own, and unit power is sound after any."""
        power = signal.input_power
        if power is None or signal.node.looks_up:
            return _State(*_TABLES)
        if self.is_made_up or not 0 < power < math.inf:
            return _State(excused=0 if power else math.log(EXPLODING))
        return _State(min(power, 1), max(power, 1))

    def _after(self, signal: Signal, state: _State) -> _State:
        """Judge one measurement, and return the state that it leaves behind."""
        node, power = signal.node, signal.power
        low, high = self.ranges[node] = state.low / state.averaged, state.high
        excused = state._replace(latest=signal, suspects=(), excused=math.log(EXPLODING))
        if not math.isfinite(power) and not state.excused:
            self._not_finite(signal)
        if state.latest and state.latest.node in self._drift and not 0 < power < math.inf:
            self._drift[node] = self._drift[state.latest.node]  # It has left the range of floats.
        if not math.isfinite(power) or node in self._drift:
            return excused
        steps = list(self._steps(signal, state))
        if not state.excused:
            steps = [step for step in steps if abs(step.size) > math.log(ABRUPT)]
            state = state._replace(suspects=(*state.suspects, *steps)[-8:])
        total = self._straying(signal, state)
        if total and state.excused:
            steps = [s for s in steps if s.size * math.copysign(1, total) > state.excused]
            self.faults += [blame.as_fault(self.plan, s, total, _TEXT) for s in steps]
        elif total and (steps := blame.culprits(state.suspects, total)):
            self.faults += [blame.as_fault(self.plan, s, total, _TEXT) for s in steps]
            peers = blame.PEER * min(abs(step.size) for step in steps)
            return excused._replace(excused=min(peers, excused.excused))
        elif total:
            self._drift[node] = total
        elif not state.excused and (signal.input_power or 1) > VANISHING * low:
            self.sound.add(node)
        if node.role == "normalization":
            is_silent = power < VANISHING
            return excused if is_silent else _State(min(power, 1), max(power, 1), latest=signal)
        if not total and power < VANISHING * low * self._target(node):  # zeros, or a small end
            return excused
        if node.looks_up or (state.latest is None and not node.kernels):
            state = state._replace(low=min(power, 1), high=max(high, power, 1), suspects=())
        return state._replace(latest=signal)

    def _steps(self, signal: Signal, state: _State) -> Iterator[Step]:
        """The changes of power on the way to a layer, and in it."""
        node, before, received = signal.node, state.latest, signal.input_power
        if before and not state.excused:
            size = log(signal.power if received is None else received) - log(before.power)
            # An activation that lets nothing through is the fault of the layer that feeds it.
            is_shut = size < 0 and before.node.kernels and (not received or self._is_bias(before))
            yield Step(before.node, size, self._is_bias(before)) if is_shut else Step(node, size)
        if received or not before:
            size = log(signal.power) - log(received or 1)
            if signal.power:  # Zeros are judged by the weights.
                yield Step(node, size, size > 0 and self._is_bias(signal))

    def _is_bias(self, signal: Signal) -> bool:
        """Whether most of a layer's output is its bias."""
        kernels = signal.node.kernels
        return bool(kernels) and self.plan.summaries[kernels[-1]].bias_power > signal.power / 2

    def _target(self, node: Node) -> float:
        rule = self.plan.rules.get(node.kernels[-1]) if node.kernels and not node.looks_up else None
        return min(rule.target, 1) if rule else 1.0

    def _straying(self, signal: Signal, state: _State) -> float:
        """The logarithm of the factor by which a power is out of range, if that is a fault."""
        node, power, received = signal.node, signal.power, signal.input_power
        (low, high), route = self.ranges[node], self.plan.routes[node]
        if state.latest and state.latest.node.kernels and not state.excused:
            is_dead = received is not None and received < VANISHING**2 * min(
                low, state.latest.power
            )
            if is_dead and any(step.node is state.latest.node for step in state.suspects):
                return log(received or 0) - log(state.latest.power)
        if node.role == "normalization":
            return log(power) if power > EXPLODING else 0
        if route.is_only_an_end and "branch" not in route.stops and self._is_bias(signal):
            return 0  # An output's bias may be the mean of the targets.
        if power > EXPLODING * high:
            return log(power / high)
        # After a weak input, such as a small table's, a huge kernel has not got that far yet.
        if received and power > max(received / VANISHING, ABRUPT * high):
            return log(power / received)
        # An end may be as small as its user likes, and so may an unknown term of a sum.
        may_be_small = route.is_only_an_end and not node.looks_up
        if not power or may_be_small or (not node.kernels and route.share < 1):
            return 0
        low *= self._target(node)
        return log(power / low) if power < VANISHING * low else 0

    def _not_finite(self, signal: Signal) -> None:
        """Name the layer in which NaN arises, unless its weights tell already."""
        node, summaries = signal.node, self.plan.summaries
        if all(math.isfinite(summaries[k].power + summaries[k].bias_power) for k in node.kernels):
            fault = blame.as_fault(
                self.plan, Step(node, 0), 0, "the output is NaN or infinite here"
            )
            remedy = None if math.isfinite(signal.input_power or 0) else _OTHER_DATA
            self.faults.append(fault._replace(kind="non_finite", remedy=remedy))

    def _blame_the_drift(self, totals: dict[Node, float]) -> None:
        if totals:
            outputs = [value for node in totals for value in node.outputs]
            before = set(upstream(outputs, lambda node: node.role != "normalization"))
            nodes = [node for node in self.ranges if node in before and node.kernels]
            total = max(totals.values(), key=abs)
            steps = blame.drifting(self.plan, nodes, total) or [Step(n, total) for n in totals]
            self.faults += [blame.as_fault(self.plan, step, total, _TEXT) for step in steps]


def _merged(node: Node, states: list[_State]) -> _State:
    if len(states) == 1:
        return states[0]
    # A sum is as sound as its strongest term. Anything else needs all of its inputs.
    strongest = max(states, key=lambda s: _nan_as_inf(s.latest.power) if s.latest else s.high)
    low, high, averaged, _, _, excused = zip(*states, strict=True)
    if node.role == "sum":
        return strongest._replace(high=max(high))
    return _State(min(low), max(high), max(averaged), *strongest[3:5], max(excused))


def _nan_as_inf(power: float) -> float:
    return power if math.isfinite(power) else math.inf


def _after_averaging(node: Node, state: _State) -> _State:
    """Widen the range by what pooling, attention or a softmax does to a sound signal."""
    if node.kernels or not node.inputs:
        return state
    count = max(x.size for x in node.inputs) / max(sum(x.size for x in node.outputs), 1)
    if node.role in ("attention", "softmax"):
        shape = node.inputs[-1].shape
        count = shape[1] if node.role == "attention" else shape[-1] ** 2
    return state._replace(averaged=count) if count > state.averaged else state
