"""Finding what is wrong with a model, and which layer causes it. All the tools share this."""

import functools

from keras_cinit.models.diagnosis.examples import example_faults
from keras_cinit.models.diagnosis.gradients import gradient_faults
from keras_cinit.models.diagnosis.signals import Judge
from keras_cinit.models.diagnosis.weights import weight_faults
from keras_cinit.models.planning.rules import Plan
from keras_cinit.models.running.probe import Probe, Signal
from keras_cinit.models.structure.graph import Node
from keras_cinit.models.structure.summary import summarize


class Diagnosis:
    """The faults of a model as it is now: those of its weights, and of any run that it is shown."""

    def __init__(self, probe: Probe) -> None:
        self.probe, self.inventory = probe, probe.inventory
        self.summaries = {kernel: summarize(kernel) for kernel in self.inventory.kernels}
        self.faults = list(weight_faults(self.inventory, self.summaries, lambda: self.plan))
        self.signals: dict[Node, Signal] = {}

    @functools.cached_property
    def plan(self) -> Plan:
        return Plan(self.inventory, self.probe.graph, self.summaries)

    def add(self, signals: dict[Node, Signal]) -> None:
        self.signals, self.judge = signals, Judge(self.plan, signals, self.probe.sample is None)
        # Whatever spoils the signal spoils the gradient too, and the signal shows better where.
        self.faults += self.judge.faults
        self.faults += [] if self.faults else gradient_faults(self.plan, signals)


def audited(probe: Probe) -> Diagnosis:
    """All that `audit` finds: with data, the model runs forward and backward."""
    diagnosis = Diagnosis(probe)
    if probe.sample is not None:
        diagnosis.add(probe.forward_and_back())
        diagnosis.faults = diagnosis.faults or [*example_faults(diagnosis.plan, diagnosis.signals)]
    return diagnosis
