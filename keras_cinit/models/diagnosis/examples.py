"""The fault that a mean hides: a signal that has vanished in all but a few examples."""

from collections.abc import Iterator

from keras_cinit.models.diagnosis.fault import VANISHING, Fault
from keras_cinit.models.planning.rules import Plan
from keras_cinit.models.running.probe import Signal
from keras_cinit.models.structure.graph import Node

_TEXT = (
    "a few examples carry the signal from here on, and the median one ends at {:.2g} of the mean"
)
_REMEDY = "normalization layers, or an activation such as ReLU that treats all scales alike"


def example_faults(plan: Plan, signals: dict[Node, Signal]) -> Iterator[Fault]:
    """Data may be as uneven as it likes, and so may a gated path that does not reach the end."""
    given = min((s.evenness for node, s in signals.items() if node in plan.entries), default=1)
    uneven = [s for s in signals.values() if s.evenness < VANISHING * given]
    if uneven and uneven[-1].node is next(reversed(signals)):
        name = plan.inventory.names[uneven[0].node.operation]
        yield Fault("vanishing", _TEXT, uneven[-1].evenness, name, remedy=_REMEDY)
