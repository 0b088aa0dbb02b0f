"""The faults that show in the weights alone."""

import math
from collections import defaultdict
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

from keras_cinit import backend
from keras_cinit.models.diagnosis.fault import EXPLODING, VANISHING, Fault
from keras_cinit.models.diagnosis.misuse import misuses
from keras_cinit.models.planning.rules import Plan
from keras_cinit.models.structure.graph import upstream
from keras_cinit.models.structure.inventory import Inventory, is_ours_without_a_fan
from keras_cinit.models.structure.kernels import Kernel
from keras_cinit.models.structure.power import as_array
from keras_cinit.models.structure.summary import Summary

# Logits of more power than this make the first loss several times that of chance.
_LARGEST_LOGITS = 10.0


def weight_faults(
    inventory: Inventory, summaries: dict[Kernel, Summary], get_plan: Callable[[], Plan]
) -> Iterator[Fault]:
    """``get_plan`` traces the model, so it is called only where the weights give a reason."""
    yield from _non_finite(inventory, summaries)
    # A state-space model's weights may repeat by design.
    drawn = {k: s for k, s in summaries.items() if not is_ours_without_a_fan(k.initializer)}
    yield from _duplicates(drawn)
    for kernel, summary in drawn.items():
        yield from (misuse.fault for misuse in misuses(kernel, summary.gain))
        if len(summary.samples) == 2 and (correlation := _correlation_of_copies(*summary.samples)):
            text = "real and imaginary parts are equal (correlation {:.3f})"
            yield Fault("equal_parts", text, correlation, kernel, gain=summary.gain)
        # Only training needs units to differ, and a gradient to reach them.
        is_alike = summary.power == 0 or summary.distinct_units == 1 < kernel.geometry.block[-1]
        if is_alike and not kernel.is_frozen and 0 not in kernel.geometry.shape:
            yield from _alike(get_plan(), kernel)
        if EXPLODING < summary.gain < math.inf and _is_recurrent(inventory, kernel):
            # A cell squashes its products, so no signal shows that they are too large.
            yield Fault(
                "exploding", "it multiplies a state's power by {:.2g}", summary.gain, kernel
            )
        logits = summary.power * kernel.geometry.block[-1]
        if kernel.is_table and _LARGEST_LOGITS < logits < math.inf:
            logits *= _logit_gain(get_plan(), kernel)
            text = "the table is also the output layer, and gives logits of power {:.3g}"
            yield from [Fault("exploding", text, logits, kernel)] * (logits > _LARGEST_LOGITS)


def _is_recurrent(inventory: Inventory, kernel: Kernel) -> bool:
    spec = inventory.specs[kernel.layers[0]]
    return bool(inventory.recurrence_beside(kernel) or (spec and spec.role == "recurrent"))


def _alike(plan: Plan, kernel: Kernel) -> Iterator[Fault]:
    route = plan.routes.get(plan.nodes.get(kernel))  # type: ignore[arg-type]
    if route and route.is_only_an_end and not kernel.is_table:
        return  # Each unit of an end gets a gradient of its own.
    if plan.summaries[kernel].power:
        yield Fault("symmetric", "all {:g} units start alike", kernel.geometry.block[-1], kernel)
    elif route and not route.moves_zeros and kernel.spec.use != "recurrence":
        yield Fault("vanishing", "the kernel is all zeros, and no gradient reaches it", 0, kernel)


def _logit_gain(plan: Plan, table: Kernel) -> float:
    """By how much constants scale the logits of a tied table, or 0 if it gives none here."""
    calls = [node for node in plan.graph.nodes if table in node.kernels and not node.looks_up]
    if not calls and table not in plan.graph.borrowed:
        return 0.0
    last = upstream(
        plan.graph.nodes[-1].outputs,
        lambda node: node.role != "normalization" and (node in calls or not node.kernels),
    )
    return math.prod(node.power_gain for node in last if node.role == "scale")


def _duplicates(summaries: dict[Kernel, Summary]) -> Iterator[Fault]:
    """Find the kernels that are one draw, up to a gain."""
    # Copies have the same signs, so only kernels with the same signs are compared.
    alike: dict[Any, list[Kernel]] = defaultdict(list)
    for kernel, summary in summaries.items():
        values = summary.samples[0]
        # Constants and identities repeat by design, and so do zeros, or next to zeros.
        if _distinct_sizes(values) > 1 and summary.gain > VANISHING:
            alike[kernel.geometry.shape, (values > 0).tobytes()].append(kernel)
    for group in alike.values():
        while len(group) > 1:
            first, values = group[0], summaries[group[0]].samples[0]
            found = {k: _correlation_of_copies(values, summaries[k].samples[0]) for k in group}
            copies = {kernel: correlation for kernel, correlation in found.items() if correlation}
            group = [kernel for kernel in group[1:] if kernel not in copies]
            name = first.name.replace("{", "{{").replace("}", "}}")
            text = f"the kernels are copies of that of {name} (correlation {{:.3f}})"
            for kernel, correlation in copies.items() if len(copies) > 1 else ():
                yield Fault("duplicate", text, correlation, kernel, gain=summaries[kernel].gain)


def _distinct_sizes(values: np.ndarray) -> int:
    return len(np.unique(abs(values[values != 0])))


def _correlation_of_copies(a: np.ndarray, b: np.ndarray) -> float | None:
    if not (np.isfinite([a, b]).all() and a.any() and b.any()):
        return None
    correlation = float(a @ b / (np.linalg.norm(a) * np.linalg.norm(b)))
    # A few numbers can be proportional by chance, but not equal.
    is_a_copy = np.array_equal(a, b) or (correlation > 0.9999 and _distinct_sizes(a) > 8)
    return correlation if is_a_copy else None


def _non_finite(inventory: Inventory, summaries: dict[Kernel, Summary]) -> Iterator[Fault]:
    biases = {id(kernel.spec.bias): kernel for kernel in inventory.kernels}
    for layer, name in inventory.names.items():
        for weight in backend.own_weights(layer):
            kernel = inventory.kernel_in(weight)
            if "float" not in weight.dtype or (kernel and math.isfinite(summaries[kernel].power)):
                continue
            if count := np.count_nonzero(~np.isfinite(as_array(weight))):
                culprit = kernel or biases.get(id(weight)) or name
                text = "up to {:g} numbers of a weight are NaN or infinite"
                yield Fault("non_finite", text, int(count), culprit, "values" if kernel else "bias")
