"""Seeing a bad initialization in a whole model."""

from typing import Any

import keras
import numpy as np

from keras_cinit.fans import CRITERIA, scaled_power
from keras_cinit.models import data
from keras_cinit.models.findings import signal_findings, weight_findings
from keras_cinit.models.kernels import Kernel, find_kernels
from keras_cinit.models.report import Report, Row
from keras_cinit.models.signals import Signal, probe

# Findings are orders of magnitude, so a small batch is enough.
EXAMPLES = 64


def audit(model: keras.Layer, x: Any = None) -> Report:
    """Report on a built model's initialization, and change nothing in it.

    Args:
        model: Made of stock layers, ours or keras-complex's.
        x: Inputs, as arrays or a dataset, of which up to 64 examples are used.
            Without them, signals and gradients are not checked.

    >>> model = keras.Sequential([keras.Input((8,)), keras.layers.Dense(4)])
    >>> audit(model, np.ones((16, 8))).findings
    []
    """
    inventory = find_kernels(model)
    findings = list(weight_findings(inventory))
    signals = []
    if x is not None:
        batch = data.sample(model, inventory, x, EXAMPLES)
        with data.blaming_shape(model, inventory, batch):
            signals = probe(model, inventory, batch)
        findings += signal_findings(inventory, signals)
    # In the order of their first calls, and then those that never ran.
    first_calls: dict[Any, Signal | None] = {}
    for signal in signals:
        first_calls.setdefault(signal.kernel, signal)
    for kernel in inventory.kernels:
        first_calls.setdefault(kernel, None)
    rows = [_row(kernel, signal) for kernel, signal in first_calls.items()]
    return Report(rows, findings, inventory.skipped, with_data=x is not None)


def _row(kernel: Kernel, signal: Signal | None) -> Row:
    fans = kernel.geometry.fans
    return Row(
        name=kernel.name,
        shape=kernel.geometry.shape,
        complex=kernel.is_complex,
        fan_in=fans[0],
        fan_out=fans[1],
        power=sum(float(np.mean(np.square(part, dtype=float))) for part in kernel.read()),
        he_power=scaled_power(*CRITERIA["he"], fans),
        glorot_power=scaled_power(*CRITERIA["glorot"], fans),
        output_power=signal.power if signal else None,
        gradient_power=signal.gradient_power if signal else None,
    )
