"""The fourth rule: formulas propose, and measurement decides."""

import math
from collections import defaultdict
from collections.abc import Callable, Collection
from typing import Any, Self

from keras_cinit import backend
from keras_cinit.models.changes import Edit
from keras_cinit.models.diagnosis import Diagnosis
from keras_cinit.models.diagnosis.blame import ABRUPT, log
from keras_cinit.models.diagnosis.fault import Fault
from keras_cinit.models.diagnosis.signals import Judge
from keras_cinit.models.running import rescaling
from keras_cinit.models.running.probe import Probe, Signal
from keras_cinit.models.structure.kernels import Kernel

# An end whose former power is not known gets this much of its share. That adds a quarter to the
# first loss of a regression, and keeps branches that square their input from running away.
_CAUTION = 1 / 4


class Check:
    """What a model did before a change, and the run that corrects and judges that change."""

    def __init__(self, before: Diagnosis, ends: dict[Kernel, float] | None = None) -> None:
        self.before, self.plan = before, before.plan
        # The power that each end's kernel gave, without its bias.
        self.ends = ends or {}
        self.blamed: dict[Kernel | str, list[Fault]] = defaultdict(list)
        for fault in before.faults:
            self.blamed[fault.culprit].append(fault)
        self.remaining: list[Fault] = []

    @classmethod
    def before_a_change(cls, probe: Probe) -> Self:
        before, ends = Diagnosis(probe), {}
        plan = before.plan

        def record(signal: Signal, output: Any, rerun: Callable[[], Any]) -> Any:
            if (kernel := _scalable(before, signal)) and plan.rules[kernel].is_an_end:
                ends[kernel] = rescaling.Call(signal.node, output, rerun).terms[0]
            return output

        before.add(probe.forward(record))
        return cls(before, ends)

    def keeps(self, kernel: Kernel) -> str | None:
        """Why this kernel keeps its shape and its scale."""
        is_blamed = any(fault.cause != "bias" for fault in self.blamed.get(kernel, ()))
        shape = None if is_blamed else self.plan.shape_of(kernel)
        return shape and f"{shape}, which no finding blames"

    def rescale(self, edit: Edit, kernels: Collection[Kernel], exactly: bool = False) -> None:
        """Run the model once, in which each layer sees the ones before it rescaled already.

        Ends get their power. So do hidden kernels, with ``exactly``. Otherwise those stay as
        they are drawn, up to the first whose signal is far from what it should be.
        """
        outcomes: dict[Kernel, float | str] = {}
        chosen, tolerance = set(kernels), 1 if exactly else ABRUPT

        def adjust(signal: Signal, output: Any, rerun: Callable[[], Any]) -> Any:
            nonlocal tolerance
            if (kernel := _scalable(self.before, signal)) not in chosen or kernel is None:
                return output
            rule, call = self.plan.rules[kernel], rescaling.Call(signal.node, output, rerun)
            low, high = (rule.target, rule.target) if exactly else self._range(signal)
            if rule.is_an_end and not self.keeps(kernel):
                # A few examples may leave an output small by chance, which must not inflate it.
                former = self._former_power(kernel, rounded=not exactly)
                own = self.plan.summaries[kernel].gain / rule.gain if former else 0
                largest = math.inf if exactly else 2 * math.sqrt(max(1, own))
                outcomes[kernel] = call.reach(former or _CAUTION * rule.target, False, largest)
            elif not rule.is_an_end and not low / tolerance < signal.power < high * tolerance:
                outcomes[kernel] = call.reach(min(max(signal.power, low), high), True)
                tolerance = 1
            return call.output

        probe = self.before.probe
        self.remaining = Judge(self.plan, probe.forward(adjust), probe.sample is None).faults
        where = "" if exactly else ", measured on " + ("noise" if probe.sample is None else "x")
        for kernel in kernels:
            factor = outcomes.get(kernel, "it did not run")
            if isinstance(factor, str):
                edit.skip(kernel, factor)
                continue
            with backend.without_gradients():
                for variable in kernel.variables:
                    edit.assign(variable, variable.value * factor, kernel)
            edit.note(kernel, f"multiplied by {factor:.4g}{where}")

    def undo_if_no_better(self, edit: Edit) -> None:
        """Undo everything if the change has made a fault, or has left its own about as bad."""
        changed = set(edit.redrawn())
        ours = [f for f in self.remaining if f.culprit in changed or f.culprit not in self.blamed]
        if any(f.culprit in changed and f.cause == "values" for f in self.before.faults):
            return  # Any draw is better than weights that are broken in themselves.
        if ours and _size(ours) > _size(self.before.faults) / 2:
            fault = max(ours, key=lambda fault: _size([fault]))
            what = f"{fault.kind} in {fault.name}: {fault.text.format(fault.figure)}"
            edit.undo(f"could not help, so the change was undone ({what})")

    def _range(self, signal: Signal) -> tuple[float, float]:
        """The powers that a hidden layer may have. What passed before still passes."""
        node, judge = signal.node, self.before.judge
        rule, (low, high) = self.plan.rules[node.kernels[-1]], judge.ranges[node]
        has_passed = node in judge.sound and node.kernels[-1] not in self.blamed
        former = [self.before.signals[node].power] if has_passed else []
        low, high = low * min(rule.target, rule.expected), high * max(rule.target, rule.expected)
        return min([low, *former]), max([high, *former])

    def _former_power(self, kernel: Kernel, rounded: bool) -> float | None:
        """What an end gave before, up to its share, if it and the signal before it were sound."""
        share, former = self.plan.rules[kernel].target, self.ends.get(kernel)
        is_lost = any(not fault.gain for fault in self.blamed.get(kernel, ()))
        if is_lost or not former or self.plan.nodes[kernel] not in self.before.judge.sound:
            return None
        # Rounded down to a quarter of an octave, so that one seed gives one result time and again.
        octaves = math.log2(min(former, share))
        return 2 ** (math.floor(4 * octaves + 0.01) / 4 if rounded else octaves)


def _scalable(diagnosis: Diagnosis, signal: Signal) -> Kernel | None:
    """The kernel that this call sets the scale of, if any."""
    plan, node = diagnosis.plan, signal.node
    kernel = node.kernels[-1] if node.kernels else None
    if kernel is None or plan.nodes[kernel] is not node or plan.unknown(kernel):
        return None
    return None if rescaling.obstacle(kernel, node) else kernel


def _size(faults: list[Fault]) -> float:
    """The logarithm of the worst factor by which a power strays."""
    sizes = (math.inf if f.kind == "non_finite" else abs(log(f.figure)) for f in faults)
    return max(sizes, default=0)
