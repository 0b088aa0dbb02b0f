"""What is wrong with a kernel's values, whatever the model around it."""

from collections import defaultdict
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np

from keras_cinit.models.running.power import as_array, total_product
from keras_cinit.models.structure.kernels import Kernel

# A power that changes by a factor outside this range is a fault.
VANISHING, EXPLODING = 1e-4, 1e3
# Kernels that agree in this many evenly spread weights are copies.
_COMPARED = 256


class Summary(NamedTuple):
    """All that the tools need of a kernel's values, so that each is read once."""

    power: float
    # Some weights of each part.
    samples: list[np.ndarray]
    has_equal_units: bool

    @property
    def equal_parts(self) -> float | None:
        """The correlation of the two parts, if one is a copy of the other."""
        return _correlation_of_copies(*self.samples) if len(self.samples) == 2 else None


def summarize(kernel: Kernel) -> Summary:
    parts = [as_array(part) for part in kernel.read()]
    power = sum(total_product(part, part) / max(part.size, 1) for part in parts)
    flat = [part.reshape(-1) for part in parts]
    places = np.linspace(0, flat[0].size - 1, min(flat[0].size, _COMPARED), dtype=int)
    samples = [part[places].astype(float) for part in flat]
    columns = map(kernel.geometry.columns, parts)
    is_symmetric = kernel.geometry.block[-1] > 1 and power > 0 and all(map(_are_equal, columns))
    return Summary(power, samples, is_symmetric)


def _are_equal(columns: np.ndarray) -> bool:
    return bool((columns[0] == columns[0, 0]).all() and (columns == columns[:, :1]).all())


def duplicates(summaries: dict[Kernel, Summary]) -> Iterator[tuple[list[Kernel], float]]:
    """Yield each group of kernels that are one draw up to a gain, with their correlation."""
    # Copies have the same signs, so only kernels with the same signs are compared.
    alike: dict[Any, list[tuple[Kernel, np.ndarray]]] = defaultdict(list)
    for kernel, summary in summaries.items():
        values = summary.samples[0]
        if _distinct_sizes(values) > 1:  # Zeros, constants and identities repeat by design.
            alike[kernel.geometry.shape, (values > 0).tobytes()].append((kernel, values))
    for group in alike.values():
        while group:
            (kernel, values), *group = group
            copies = {k: c for k, v in group if (c := _correlation_of_copies(values, v))}
            group = [(k, v) for k, v in group if k not in copies]
            if copies:
                yield [kernel, *copies], max(copies.values())


def _distinct_sizes(values: np.ndarray) -> int:
    return len(np.unique(abs(values[values != 0])))


def _correlation_of_copies(a: np.ndarray, b: np.ndarray) -> float | None:
    if not (np.isfinite([a, b]).all() and a.any() and b.any()):
        return None
    correlation = float(a @ b / (np.linalg.norm(a) * np.linalg.norm(b)))
    # A few numbers can be proportional by chance, but not equal.
    is_a_copy = np.array_equal(a, b) or (correlation > 0.9999 and _distinct_sizes(a) > 8)
    return correlation if is_a_copy else None


def broken(summaries: dict[Kernel, Summary]) -> dict[Kernel, float]:
    """Return the kernels that no model around them could make sound.

    Each comes with the E|w|² times fan-in to redraw it with: its own, or Glorot's if that is lost.
    """
    copies = {kernel for group, _ in duplicates(summaries) for kernel in group}
    found = {}
    for kernel, summary in summaries.items():
        fan_in, fan_out = kernel.geometry.fans
        own = summary.power * fan_in
        if summary.has_equal_units or not (own == 0 or VANISHING**1.5 < own < EXPLODING):
            found[kernel] = 2 * fan_in / (fan_in + fan_out)
        elif kernel in copies or summary.equal_parts:
            found[kernel] = own
    return found
