"""What a kernel's values are like, whatever the model around it."""

from typing import NamedTuple

import numpy as np

from keras_cinit.models.structure.kernels import Kernel
from keras_cinit.models.structure.power import power_of

# Kernels that agree in this many evenly spread weights are copies.
_COMPARED = 256


class Summary(NamedTuple):
    """All that the tools need of a kernel's values, so that each is read once."""

    power: float
    # The factor by which it multiplies the power of noise: E|w|² times the fan-in.
    gain: float
    bias_power: float
    # Some weights of each part.
    samples: list[np.ndarray]
    # How many of its units differ from each other.
    distinct_units: int
    is_identity: bool


def summarize(kernel: Kernel) -> Summary:
    parts, geometry = kernel.read(), kernel.geometry
    power = sum(map(power_of, parts))
    bias_power = 0 if kernel.spec.bias is None else len(parts) * power_of(kernel.spec.bias)
    places = np.linspace(0, parts[0].size - 1, min(parts[0].size, _COMPARED), dtype=int)
    samples = [part.flat[places].astype(float) for part in parts]
    columns, units = geometry.columns(parts[0]), geometry.block[-1]
    is_identity = False
    # A random kernel shows in its first row, so that only the others are read in full.
    if power > 0 and len(np.unique(columns[0])) <= max(units // 2, 2):
        units = len({c.tobytes() for c in np.vstack([*map(geometry.columns, parts)]).T})
        is_identity = np.array_equal(
            columns, columns[0, 0] * np.eye(len(columns), columns.shape[1])
        )
    is_identity = is_identity and min(columns.shape) > 1
    return Summary(power, power * geometry.fans[0], bias_power, samples, units, is_identity)
