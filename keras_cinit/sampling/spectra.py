"""The eigenvalues of S4D (Gu et al. 2022), one of each conjugate pair."""

import functools
from collections.abc import Callable

import numpy as np

# Up to here, the frequencies of "legs" are good to seven digits.
MAX_LEGS_MODES = 4096


def _inverse(modes: int) -> np.ndarray:
    size = 2 * modes
    return -0.5 + 1j * size / np.pi * (size / (2 * np.arange(modes) + 1) - 1)


@functools.lru_cache(maxsize=4)
def _legs(modes: int) -> np.ndarray:
    """Return HiPPO-N's eigenvalues, -1/2 + iω, without forming that matrix.

    It is -I/2 + S, with S[n, k] = ±√((2n + 1)(2k + 1)) / 2 on the two sides of the diagonal.
    One matrix of rank one, added or subtracted, makes S triangular, so S has the
    characteristic polynomial (∏(s + aₙ) + ∏(s - aₙ)) / 2 with aₙ = n + 1/2. At s = iω that
    vanishes where the phase of ∏(aₙ + iω), a ratio of gamma functions, is an odd multiple of π/2.
    """
    if modes > MAX_LEGS_MODES:
        raise ValueError(
            f"kind='legs' is limited to {MAX_LEGS_MODES} modes along the last axis. For more, "
            f"use kind='inv', which approximates it. Received: {modes} modes"
        )
    from scipy.special import loggamma

    size = 2 * modes
    phases = np.pi * (np.arange(modes)[::-1] + 0.5)
    low, high = np.zeros(modes), np.full(modes, size**2.0)
    for _ in range(80):  # bisection, as the phase grows with ω
        middle = (low + high) / 2
        phase = (loggamma(size + 0.5 + 1j * middle) - loggamma(0.5 + 1j * middle)).imag
        low, high = np.where(phase < phases, (middle, high), (low, middle))
    return -0.5 + 1j * high


# kind: the eigenvalues for a number of modes
SPECTRA: dict[str, Callable[[int], np.ndarray]] = {
    "lin": lambda modes: -0.5 + 1j * np.pi * np.arange(modes),
    "inv": _inverse,
    "legs": _legs,
    "real": lambda modes: -(np.arange(modes) + 1) + 0j,
}
