"""Seeing a bad initialization in a whole model."""

import functools
from typing import Any

import keras

from keras_cinit.fans import CRITERIA, scaled_power
from keras_cinit.models.audit.probe import Signal, probe
from keras_cinit.models.audit.report import Report, Row
from keras_cinit.models.audit.signal_findings import signal_findings
from keras_cinit.models.audit.weight_findings import weight_findings
from keras_cinit.models.planning import flaws, plan_without_data
from keras_cinit.models.planning.rules import Plan
from keras_cinit.models.running import data
from keras_cinit.models.running.inputs import with_batch
from keras_cinit.models.structure.graph import Node
from keras_cinit.models.structure.inventory import Inventory
from keras_cinit.models.structure.kernels import Kernel
from keras_cinit.models.structure.tracing import trace

# Findings are orders of magnitude, so a small batch is enough.
EXAMPLES = 64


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

    >>> dense = keras.layers.Dense(4, kernel_initializer="ones")
    >>> (finding,) = audit(keras.Sequential([keras.Input((8,)), dense]), np.ones((16, 8))).findings
    >>> finding.kind, finding.fix
    ('symmetric', 'reinitialize(model)')
    """
    inventory = Inventory(model)
    summaries = {kernel: flaws.summarize(kernel) for kernel in inventory.kernels}
    signals: dict[Node, Signal] = {}
    if x is None:
        get_plan = functools.cache(functools.partial(plan_without_data, inventory))
    else:

        def measure(batch: Any) -> tuple[Plan, dict[Node, Signal]]:
            graph = trace(inventory, batch)
            measured = probe(inventory, graph, batch)
            return Plan(inventory, graph), measured

        plan, signals = with_batch(inventory, data.sample(inventory, x, EXAMPLES), measure)
        get_plan = functools.cache(lambda: plan)
    findings = list(weight_findings(inventory, summaries, get_plan))
    if signals:
        findings += signal_findings(get_plan(), signals)

    # In the order of their first calls, and then those that never ran.
    first_calls: dict[Kernel, Signal | None] = {}
    skipped = dict(inventory.skipped)
    for node, signal in reversed(signals.items()):
        if node.has_unknown_weights:
            name = inventory.names[node.operation]
            skipped[name] = f"{inventory.skipped[name]}; its output's power is {signal.power:.3g}"
    for node, signal in signals.items():
        for kernel in node.kernels:
            first_calls.setdefault(kernel, signal if kernel.is_last or kernel.is_table else None)
    first_calls |= {kernel: None for kernel in inventory.kernels if kernel not in first_calls}
    rows = [_row(kernel, summaries[kernel].power, signal) for kernel, signal in first_calls.items()]
    return Report(rows, findings, skipped, with_data=x is not None)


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
