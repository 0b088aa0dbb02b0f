"""The faults that show only in the gradient."""

import math
from collections.abc import Iterator

from keras_cinit.models.diagnosis import blame
from keras_cinit.models.diagnosis.fault import EXPLODING, VANISHING, Fault
from keras_cinit.models.planning.rules import Plan
from keras_cinit.models.running.probe import Signal
from keras_cinit.models.structure.graph import Node

_TEXT = "the gradient's power changes by a factor of {:.2g} on its way back through them"
_ANOTHER_ACTIVATION = "normalization layers or another activation: no gain suits this one"


def gradient_faults(plan: Plan, signals: dict[Node, Signal]) -> Iterator[Fault]:
    for chain in _chains(plan, signals):
        total = max((_change(plan, chain[0], signal) for signal in chain), key=abs)
        if not math.log(VANISHING) < total < math.log(EXPLODING):
            for step in blame.drifting(plan, [x.node for x in chain], total, any_way=True):
                # Keeping the signal's power through a sigmoid, say, costs most of the gradient's.
                response = plan.response(step.node)
                is_hopeless = total < 0 and response and response.is_flat
                remedy = _ANOTHER_ACTIVATION if is_hopeless else None
                yield blame.as_fault(plan, step, total, _TEXT)._replace(remedy=remedy)
    if broken := [s.node for s in signals.values() if not math.isfinite(s.gradient_power)]:
        text = "the gradient is NaN or infinite in {:g} layers, from here back"
        yield Fault("non_finite", text, len(broken), broken[-1].kernels[-1], "scale")


def _chains(plan: Plan, signals: dict[Node, Signal]) -> list[list[Signal]]:
    """The runs of hidden layers with no fork, where all of the gradient takes one way."""
    chains: list[list[Signal]] = []
    chain_of: dict[Node | None, list[Signal]] = {}
    for node in plan.graph.nodes:
        if node.role not in ("linear", "activation", "normalization", "passthrough", "scale"):
            continue
        is_linked = [len(value.users) + value.is_output for value in node.inputs] == [1]
        chain = chain_of[node] = chain_of.get(node.inputs[0].source, []) if is_linked else []
        is_hidden = node.kernels and not (node.looks_up or plan.routes[node].is_an_end)
        if is_hidden and node in signals:
            chains += [] if chain else [chain]
            chain.append(signals[node])
    return chains


def _change(plan: Plan, first: Signal, later: Signal) -> float:
    """The logarithm of the gradient's change on its way back, by the measure that shows least."""
    # A normalization divides the gradient by the scale of the signal that it takes.
    there, here = (
        s.power if "normalization" in plan.routes[s.node].stops else 1 for s in (first, later)
    )
    changes = [
        math.log(a) + math.log(there) - math.log(b) - math.log(here)
        for a, b in zip(first.gradient_energies, later.gradient_energies, strict=True)
        if 0 < a * there < math.inf and 0 < b * here < math.inf  # Zeros were stopped by design.
    ]
    return min(changes, key=abs, default=0.0)
