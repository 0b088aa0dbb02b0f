"""Seeing a bad initialization in a whole model."""

from collections import defaultdict
from collections.abc import Iterator
from typing import Any

import keras

from keras_cinit.fans import CRITERIA, scaled_power
from keras_cinit.models.audit.finding import Finding
from keras_cinit.models.audit.report import Report, Row
from keras_cinit.models.diagnosis import Diagnosis, audited
from keras_cinit.models.diagnosis.advice import adviser
from keras_cinit.models.running.probe import Probe, Signal
from keras_cinit.models.structure.inventory import Inventory
from keras_cinit.models.structure.kernels import Kernel


def audit(model: keras.Layer, x: Any = None) -> Report:
    """Report on a built model's initialization, and change nothing in it.

    The report gives each kernel's true fans and power, and finds weights that are copies,
    constants or NaN. With data, the model also runs forward and backward once, as it does in
    training, to find where the signal or the gradient vanishes or explodes. It needs no labels
    and no ``compile``.

    Args:
        model: A built model or layer. Your own layers are measured too, and their kernels are
            checked if they have a ``layer_spec()`` method.
        x: Inputs: an array, a list or dict of arrays, or a dataset of batches. Up to 64
            examples are used. Without them, signals and gradients are not checked.

    Returns:
        A :class:`Report`. Its ``findings`` are empty for a sound model, and each names its fix.

    Raises:
        ValueError: If the model is not built, or ``x`` does not fit it, holds NaN or is all zeros.

    >>> dense = keras.layers.Dense(4, "relu", kernel_initializer="ones")
    >>> (finding,) = audit(keras.Sequential([keras.Input((8,)), dense]), np.ones((16, 8))).findings
    >>> finding.kind, finding.fix
    ('symmetric', 'repair(model, x)')
    """
    inventory = Inventory(model)
    diagnosis = audited(Probe(inventory, x))
    # In the order of their first calls, and then those that never ran.
    first_calls: dict[Kernel, Signal | None] = {}
    skipped = dict(inventory.skipped)
    for node, signal in reversed(diagnosis.signals.items()):
        if node.has_unknown_weights:
            name = inventory.names[node.operation]
            skipped[name] = f"{inventory.skipped[name]}; its output's power is {signal.power:.3g}"
    for node, signal in diagnosis.signals.items():
        for kernel in node.kernels:  # A layer has one output, which goes with its last kernel.
            first_calls.setdefault(kernel, signal if kernel is node.kernels[-1] else None)
    first_calls |= {kernel: None for kernel in inventory.kernels if kernel not in first_calls}
    rows = [_row(k, diagnosis.summaries[k].power, signal) for k, signal in first_calls.items()]
    findings = _findings(diagnosis, "repair(model)" if x is None else "repair(model, x)")
    return Report(rows, list(findings), skipped, with_data=x is not None)


def _findings(diagnosis: Diagnosis, call: str) -> Iterator[Finding]:
    """Join the faults that have one description and one fix."""
    by_hand = adviser(diagnosis.inventory)
    fixes = [(fault, by_hand(fault) or call) for fault in diagnosis.faults]
    # A new draw of either one clears two copies.
    cleared = {fault.text for fault, fix in fixes if fault.kind == "duplicate" and fix == call}
    groups: dict[Any, dict[str, float]] = defaultdict(dict)
    for fault, fix in fixes:
        key = fault.kind, fault.text, call if fault.text in cleared else fix
        groups[key][fault.name] = fault.figure
    for (kind, text, fix), figures in groups.items():
        worst = (min if kind == "vanishing" else max)(figures.values())
        yield Finding(kind, tuple(figures), worst, text.format(worst), fix)


def _row(kernel: Kernel, power: float, signal: Signal | None) -> Row:
    fans = kernel.geometry.fans
    return Row(
        name=kernel.name,
        shape=kernel.geometry.shape,
        complex=kernel.is_complex,
        fan_in=fans[0],
        fan_out=fans[1],
        power=power,
        he_power=scaled_power(*CRITERIA["he"], fans),
        glorot_power=scaled_power(*CRITERIA["glorot"], fans),
        output_power=signal.power if signal else None,
        gradient_power=signal.gradient_power if signal else None,
    )
