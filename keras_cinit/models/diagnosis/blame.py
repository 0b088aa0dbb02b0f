"""Which of the steps on a signal's way are to blame for where it ends up."""

import math
from collections.abc import Iterable
from typing import NamedTuple

from keras_cinit.models.diagnosis.fault import Fault
from keras_cinit.models.planning.rules import Plan
from keras_cinit.models.structure.graph import Node
from keras_cinit.models.structure.kernels import Kernel

# A step that changes the power by more than this factor is suspected of any fault downstream.
ABRUPT = 20.0
# A step this nearly as large as one that is blamed, in decibels, is blamed too.
PEER = 0.6


class Step(NamedTuple):
    """A change of power, as its logarithm, and the layer that would have to undo it."""

    node: Node
    size: float
    is_the_bias: bool = False


def log(power: float) -> float:
    return math.log(power or math.ulp(0))


def culprits(steps: Iterable[Step], total: float) -> list[Step]:
    """The largest steps that make up half of a total, with their peers. None if all fall short."""
    steps = list(steps)
    explained = 0.0
    for share in sorted((step.size / total for step in steps), reverse=True):
        if (explained := explained + share) >= 1 / 2:
            return [step for step in steps if step.size / total >= PEER * share]
    return []


def drifting(plan: Plan, nodes: list[Node], total: float, any_way: bool = False) -> list[Step]:
    """Blame a slow drift on the kernels whose gains stray from their rules, or else on all.

    Single measurements scatter as much as such steps do, so the weights tell them better.
    """
    steps = []
    for node in nodes:
        kernel = node.kernels[-1]
        gain, rule = plan.summaries[kernel].gain, plan.rules.get(kernel)
        # A table has the scale that its user chose, and so has an end that is small.
        if kernel.is_table or not 0 < gain < math.inf or (total < 0 and rule and rule.is_an_end):
            continue
        # No scale before a sigmoid gate gives the signal its power back.
        if not any_way and (response := plan.response(node)) and response.is_flat:
            continue
        size = log(gain / rule.gain) if rule else 0
        steps.append(Step(node, math.copysign(size, total) if any_way else size))
    return culprits(steps, total) or steps


def as_fault(plan: Plan, step: Step, total: float, text: str) -> Fault:
    node, kind = step.node, "exploding" if total > 0 else "vanishing"
    culprit: Kernel | str = plan.inventory.names[node.operation]
    if node.kernels:
        # A layer's last kernel sets its scale, unless an earlier one is far off by itself.
        sign = 0 if step.is_the_bias else math.copysign(1, total)
        gains = ((k, plan.summaries[k].gain) for k in node.kernels)
        far_off = (k for k, gain in gains if gain and sign * log(gain) > math.log(ABRUPT**2))
        culprit = next(far_off, node.kernels[-1])
    return Fault(kind, text, math.exp(total), culprit, "bias" if step.is_the_bias else "scale")  # type: ignore[arg-type]
