"""Mending what an audit finds, and nothing else."""

from collections import defaultdict
from typing import Any

import keras

from keras_cinit.initializers.seeds import Seed, as_handle
from keras_cinit.models.changes import Changes
from keras_cinit.models.checking import Check
from keras_cinit.models.diagnosis import Diagnosis, audited
from keras_cinit.models.diagnosis.advice import adviser
from keras_cinit.models.diagnosis.fault import Fault
from keras_cinit.models.reinitialize import default
from keras_cinit.models.reinitialize.drawing import Redrawing
from keras_cinit.models.running.probe import Probe
from keras_cinit.models.structure.inventory import Inventory
from keras_cinit.models.structure.kernels import Kernel

_BY_HAND = "Give the layer other weights by hand, add normalization, or scale the data"


def repair(model: keras.Layer, x: Any = None, *, seed: Seed = None) -> Changes:
    """Mend the layers that :func:`audit` blames, and leave all others as they are, bit for bit.

    A layer that is frozen or has been trained is never changed, and loaded weights count as
    trained. The model is audited again, and a change that has not cleared its finding is undone.
    On an error, no weight changes.

    Args:
        model: A built model or layer.
        x: Inputs, as for :func:`audit`. Without them, only faults that show in the weights alone
            are found, and not a signal that vanishes or explodes.
        seed: ``None``, an integer or a ``SeedGenerator``, for the kernels that are redrawn.

    Returns:
        What was done to each kernel, or why nothing was. For a fault that remains, ``skipped``
        says what to do by hand.

    Raises:
        ValueError: If the model is not built, or ``x`` does not fit it, holds NaN or is all zeros.

    >>> dead = keras.layers.Dense(4, "relu", kernel_initializer="zeros", name="dead")
    >>> repair(keras.Sequential([keras.Input((8,)), dead, keras.layers.Dense(2, name="head")]))
    changed 1
      dead: ScaledNormalFanIn, gain 1.414 for relu, fans 8 -> 4
    skipped 1
      head: no finding blames it
    """
    stream = as_handle(seed).main
    probe = Probe(inventory := Inventory(model), x)
    by_hand = adviser(inventory)
    with stream.draw() as (key, _), Redrawing(inventory, key) as edit:
        # The faults that were worked on, by the finding that they make together.
        tried: dict[Any, list[Fault]] = defaultdict(list)
        diagnosis = audited(probe)
        # One fault can hide another behind it. Each round takes new kernels, so the rounds end.
        while faults := [
            f for f in diagnosis.faults if f.name not in edit.changes.changed and not by_hand(f)
        ]:
            _mend(edit, diagnosis, faults)
            for fault in faults:
                tried[len(edit.changes.changed), fault.kind, fault.text].append(fault)
            diagnosis = audited(probe)
        remaining = {(fault.culprit, fault.cause) for fault in diagnosis.faults}
        for group in tried.values():
            if any((fault.culprit, fault.cause) in remaining for fault in group):
                reason = f"{group[0].kind}, and a new draw could not help. {_BY_HAND}"
                edit.undo(reason, _kernels(group))
    skipped = edit.changes.skipped
    for fault in diagnosis.faults:
        if fault.name not in edit.changes.changed and (advice := by_hand(fault)):
            skipped[fault.name] = f"{fault.kind}. Mend with {advice}"
    for kernel in inventory.kernels:
        edit.skip(kernel, skipped.get(kernel.name, "no finding blames it"))
    return edit.changes


def _mend(edit: Redrawing, diagnosis: Diagnosis, faults: list[Fault]) -> None:
    check = Check(diagnosis)
    for kernel in _kernels(faults):
        default.mend_kernel(edit, check, kernel)
        default.mend_bias(edit, check, kernel)
    if diagnosis.signals:
        by_rule = [fault for fault in faults if fault.cause != "bias" and not fault.gain]
        check.rescale(edit, _kernels(by_rule))


def _kernels(faults: list[Fault]) -> dict[Kernel, None]:
    return {fault.culprit: None for fault in faults if isinstance(fault.culprit, Kernel)}
