"""The faults that show in the weights alone."""

import math
from collections import defaultdict
from collections.abc import Callable, Iterator

import keras
import numpy as np

from keras_cinit import backend
from keras_cinit.models.audit.finding import REDRAW, RESET, Finding, Kind, redraw_or_why_not
from keras_cinit.models.planning import flaws
from keras_cinit.models.planning.flaws import EXPLODING, Summary
from keras_cinit.models.planning.misuse import misuses
from keras_cinit.models.planning.rules import Plan
from keras_cinit.models.structure.inventory import Inventory, is_ours_without_a_fan
from keras_cinit.models.structure.kernels import Kernel

# Logits of more power than this make the first loss several times that of chance.
_LARGEST_LOGITS = 10.0


def weight_findings(
    inventory: Inventory, summaries: dict[Kernel, Summary], get_plan: Callable[[], Plan]
) -> Iterator[Finding]:
    """``get_plan`` traces the model, so it is called only where the weights give a reason."""
    yield from _non_finite(inventory, summaries, get_plan)
    for kernel in inventory.kernels:
        for misuse in misuses(kernel):
            arguments = ", ".join(f"{name}={value!r}" for name, value in misuse.arguments.items())
            fix = f"{redraw_or_why_not(kernel)}, or {arguments} in its {misuse.attribute}"
            yield Finding(misuse.kind, (kernel.name,), misuse.figure, misuse.message, fix)
    # A state-space model's weights may repeat by design.
    drawn = {k: s for k, s in summaries.items() if not is_ours_without_a_fan(k.initializer)}
    for group, correlation in flaws.duplicates(drawn):
        message = f"the kernels are copies of one draw (correlation {correlation:.3f})"
        fix = min(map(redraw_or_why_not, group), key=lambda fix: fix != REDRAW)
        yield Finding("duplicate", tuple(k.name for k in group), correlation, message, fix)

    def each(
        kind: Kind, message: str, figure: Callable[[Kernel, Summary], float | None]
    ) -> Iterator[Finding]:
        by_fix: dict[str, dict[str, float]] = defaultdict(dict)
        for kernel, summary in drawn.items():
            if (value := figure(kernel, summary)) is not None:
                by_fix[redraw_or_why_not(kernel)][kernel.name] = value
        for fix, figures in by_fix.items():
            worst = max(figures.values())
            yield Finding(kind, tuple(figures), worst, message.format(worst), fix)

    def equal_units(kernel: Kernel, summary: Summary) -> int | None:
        # Only training needs them to differ.
        is_a_fault = summary.has_equal_units and not kernel.is_frozen
        return kernel.geometry.block[-1] if is_a_fault else None

    def stuck_zeros(kernel: Kernel, summary: Summary) -> float | None:
        is_zero = summary.power == 0 and 0 not in kernel.geometry.shape and not kernel.is_frozen
        return 0.0 if is_zero and not get_plan().obstacle(kernel) else None

    def large_logits(kernel: Kernel, summary: Summary) -> float | None:
        power = summary.power * kernel.geometry.block[-1]
        if kernel.is_table and _LARGEST_LOGITS < power < math.inf and get_plan().is_tied(kernel):
            power *= get_plan().logit_gain(kernel)
            return power if power > _LARGEST_LOGITS else None
        return None

    def saturates_a_cell(kernel: Kernel, summary: Summary) -> float | None:
        # A cell squashes its products, so no signal shows that they are too large.
        gain = summary.power * kernel.geometry.fans[0]
        is_large = EXPLODING < gain < math.inf and inventory.recurrence_beside(kernel)
        return gain if is_large else None

    yield from each(
        "equal_parts",
        "real and imaginary parts are equal (correlation {:.3f})",
        lambda _, summary: summary.equal_parts,
    )
    yield from each("symmetric", "all {:g} units start alike", equal_units)
    yield from each("vanishing", "the kernel is all zeros, and no gradient reaches it", stuck_zeros)
    yield from each("exploding", "it multiplies a cell's power by {:.2g}", saturates_a_cell)
    yield from each(
        "exploding",
        "the table is also the output layer, and gives logits of power {:.3g}",
        large_logits,
    )


def _non_finite(
    inventory: Inventory, summaries: dict[Kernel, Summary], get_plan: Callable[[], Plan]
) -> Iterator[Finding]:
    biases = {id(kernel.spec.bias): kernel for kernel in inventory.kernels}

    def fix_of(weight: keras.Variable) -> str:
        if kernel := inventory.kernel_in(weight):
            return redraw_or_why_not(kernel)
        # The default repair mends a bias only beside a kernel that it redraws.
        kernel = biases.get(id(weight))
        is_mended = kernel and (kernel.is_frozen or not get_plan().obstacle(kernel))
        return redraw_or_why_not(kernel) if kernel and is_mended else RESET

    counts: dict[str, dict[str, int]] = defaultdict(lambda: defaultdict(int))
    for layer, name in inventory.names.items():
        for weight in backend.own_weights(layer):
            kernel = inventory.kernel_in(weight)
            if "float" not in weight.dtype or (kernel and math.isfinite(summaries[kernel].power)):
                continue
            finite = np.isfinite(keras.ops.convert_to_numpy(weight))
            if not finite.all():
                counts[fix_of(weight)][name] += int(finite.size - finite.sum())
    for fix, by_layer in counts.items():
        count = sum(by_layer.values())
        message = f"{count} weights are NaN or infinite"
        yield Finding("non_finite", tuple(by_layer), count, message, fix)
