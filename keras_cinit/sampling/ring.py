"""Points that are spread evenly over a ring, and the logarithms that describe them.

The ring's outer radius is the law's scale, and ``ratio`` is the inner radius over it.
The points and each logarithm come from the same random bits, so one key names one draw.
"""

import math

import numpy as np

from keras_cinit.sampling.laws import Law, fill_unit, from_polar
from keras_cinit.sampling.streams import Key, generator
from keras_cinit.storage import Parts

LOGARITHMS = ("nu_log", "theta_log", "gamma_log")


def eigenvalues(ratio: float, max_phase: float) -> Law:
    def fill_polar(key: Key, r_max: float, modulus: np.ndarray, phase: np.ndarray) -> None:
        fill_unit(generator((*key, "modulus")), modulus)
        modulus *= 1 - ratio**2
        modulus += ratio**2
        np.sqrt(modulus, out=modulus)
        modulus *= r_max
        fill_unit(generator((*key, "phase")), phase)
        phase *= max_phase

    return from_polar(fill_polar)


def logarithm(name: str, ratio: float, max_phase: float) -> Law:
    """Return the law of one of `LOGARITHMS`. It fills the real part alone."""

    def fill(key: Key, r_max: float, parts: Parts) -> None:
        out = parts[0]
        assert out is not None
        # In float32 a modulus could round to 1, whose logarithms are infinite.
        u = np.empty(out.size)
        source = "phase" if name == "theta_log" else "modulus"
        fill_unit(generator((*key, source)), u, out.itemsize)
        if name == "theta_log":
            out[:] = np.log(u) + math.log(max_phase)
            return
        log_modulus = np.log1p((u - 1) * ((1 - ratio) * (1 + ratio))) / 2 + math.log(r_max)
        if name == "nu_log":
            out[:] = np.log(-log_modulus)
        else:
            out[:] = np.log(-np.expm1(2 * log_modulus)) / 2

    return Law(fill, parts_are_independent=False)
