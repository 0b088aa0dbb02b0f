"""The rules that tell a bad initialization from a good one."""

import dataclasses
import math
from collections import defaultdict
from collections.abc import Iterator
from typing import Any

import keras
import numpy as np

from keras_cinit import backend
from keras_cinit.models.kernels import Inventory, Kernel
from keras_cinit.models.signals import Signal

# A power that changes by a factor outside this range is a finding.
VANISHING, EXPLODING = 1e-4, 1e3

_REDRAW = "reinitialize(model)"
_RESCALE = "reinitialize(model), or calibrate(model, x)"
# Kernels that agree in this many evenly spread weights are copies.
_COMPARED = 256


@dataclasses.dataclass(frozen=True)
class Finding:
    """One fault in a model's initialization."""

    #: ``"equal_parts"``, ``"duplicate"``, ``"vanishing"``, ``"exploding"``,
    #: ``"non_finite"`` or ``"wrong_storage"``.
    kind: str
    #: The names of the layers.
    layers: tuple[str, ...]
    #: The worst power ratio or correlation, or the count of bad values or weights.
    figure: float
    #: The fault in words, with the figure.
    message: str
    #: The call that mends it.
    fix: str

    def __str__(self) -> str:
        names = self.layers
        if len(names) > 5:
            names = (*names[:2], f"{len(names) - 3} more", names[-1])
        return f"{self.kind} in {', '.join(names)}: {self.message}. Mend with {self.fix}."


def weight_findings(inventory: Inventory) -> Iterator[Finding]:
    yield from _non_finite_weights(inventory)
    # Copies have the same signs, whatever their gains, so only those are compared.
    alike: dict[Any, list[tuple[str, np.ndarray]]] = defaultdict(list)
    equal_parts = {}
    for kernel in inventory.kernels:
        yield from _wrong_storage(kernel)
        parts = [_spread(part) for part in kernel.read()]
        if kernel.is_complex and (correlation := _correlation_of_copies(*parts)):
            equal_parts[kernel.name] = correlation
        # Zeros, constants and identities repeat by design.
        if len(np.unique(parts[0])) > 2:
            key = kernel.geometry.shape, (parts[0] > 0).tobytes()
            alike[key].append((kernel.name, parts[0]))
    if equal_parts:
        figure = max(equal_parts.values())
        message = f"real and imaginary parts are equal (correlation {figure:.3f})"
        yield Finding("equal_parts", tuple(equal_parts), figure, message, _REDRAW)
    for group in alike.values():
        while group:
            (name, values), *group = group
            copies = {n: c for n, v in group if (c := _correlation_of_copies(values, v))}
            group = [(n, v) for n, v in group if n not in copies]
            if copies:
                figure = max(copies.values())
                message = f"the kernels are copies of one draw (correlation {figure:.3f})"
                yield Finding("duplicate", (name, *copies), figure, message, _REDRAW)


def _spread(part: np.ndarray) -> np.ndarray:
    count = min(part.size, _COMPARED)
    return part.flat[np.linspace(0, part.size - 1, count, dtype=int)].astype(np.float64)


def _correlation_of_copies(a: np.ndarray, b: np.ndarray) -> float | None:
    if not (np.isfinite([a, b]).all() and a.any() and b.any()):
        return None
    correlation = float(a @ b / (np.linalg.norm(a) * np.linalg.norm(b)))
    # A few numbers can be proportional by chance, but not equal.
    return correlation if np.array_equal(a, b) or (a.size > 8 and correlation > 0.9999) else None


def _non_finite_weights(inventory: Inventory) -> Iterator[Finding]:
    redrawn = {id(v) for k in inventory.kernels for v in k.variables if not k.is_frozen}
    counts: dict[str, dict[str, int]] = defaultdict(lambda: defaultdict(int))
    for name, path in inventory.paths.items():
        for weight in backend.own_weights(path[-1]):
            finite = np.isfinite(keras.ops.convert_to_numpy(weight))
            if not finite.all():
                fix = _REDRAW if id(weight) in redrawn else "keras.models.clone_model(model)"
                counts[fix][name] += int(finite.size - finite.sum())
    for fix, by_layer in counts.items():
        count = sum(by_layer.values())
        message = f"{count} weights are NaN or infinite"
        yield Finding("non_finite", tuple(by_layer), count, message, fix)


def _wrong_storage(kernel: Kernel) -> Iterator[Finding]:
    if storage := kernel.needed_storage:
        count = math.prod(kernel.geometry.shape)
        message = (
            f"its {count} weights were drawn with storage={kernel.initializer.storage!r}, "
            f"but the layer needs {storage!r}"
        )
        fix = f"{kernel.initializer.replace(storage=storage)!r}, or {_REDRAW}"
        yield Finding("wrong_storage", (kernel.name,), count, message, fix)


def signal_findings(inventory: Inventory, signals: list[Signal]) -> Iterator[Finding]:
    # A softmax stands between these and the output, and weakens gradients by design.
    scores = {
        path[-1]
        for path in inventory.paths.values()
        if path[-1].name in ("query", "key") and isinstance(path[-1], keras.layers.EinsumDense)
    }
    ratios: dict[tuple[str, str], dict[str, float]] = defaultdict(dict)
    broken = {}
    for signal in signals:
        kernel = signal.kernel
        assert kernel is not None
        if not math.isfinite(signal.power + signal.gradient_power):
            broken[kernel.name] = signal
            continue
        changes = {"signal": _signal_ratios(signal, kernel)}
        # A residual branch may start with a damped gradient on purpose. If its first
        # kernel is at fault instead, the signal shows that.
        if kernel.layers[0] not in scores and not signal.follows_normalization:
            changes["gradient"] = _gradient_ratios(signal)
        for subject, readings in changes.items():
            # Only a change that no reading of it excuses is a finding.
            if readings and max(readings) < VANISHING:
                ratios["vanishing", subject][kernel.name] = max(readings)
            elif readings and min(readings) > EXPLODING:
                ratios["exploding", subject][kernel.name] = min(readings)

    for (kind, subject), by_layer in ratios.items():
        worst = (min if kind == "vanishing" else max)(by_layer.values())
        where = "from the first layer or the last normalization to here"
        if subject == "gradient":
            where = "from here back to the first layer or the last normalization"
        message = f"the {subject}'s power changes by a factor of {worst:.2g} {where}"
        yield Finding(kind, tuple(by_layer), worst, message, _RESCALE)
    if broken:
        message = f"the output or gradient of {len(broken)} layers is NaN or infinite"
        yield Finding("non_finite", tuple(broken), len(broken), message, _REDRAW)


def _signal_ratios(signal: Signal, kernel: Kernel) -> list[float]:
    if signal.power == 0:
        # A branch that starts at zero on purpose still gets a gradient.
        on_purpose = signal.gradient_power and not any(part.any() for part in kernel.read())
        return [] if on_purpose else [0.0]
    powers = [reference.power for reference in signal.references]
    if any(
        r.kernel and isinstance(r.kernel.layers[0], keras.layers.Embedding)
        for r in signal.references
    ):
        powers.append(1.0)  # embeddings start small, and get position codes added
    return [signal.power / power for power in powers if 0 < power < math.inf]


def _gradient_ratios(signal: Signal) -> list[float]:
    # A gradient of exactly zero was stopped, or met a zero kernel, by design.
    return [
        there / here
        for reference in signal.references
        for there, here in zip(reference.gradient_energies, signal.gradient_energies, strict=True)
        if 0 < there < math.inf and here > 0
    ]
