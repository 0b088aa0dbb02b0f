"""Laws: the probability distributions of one complex weight, and how to draw from each.

Those in `LAWS` are centred, and their scale is the root mean square √E|w|², or rms.
"""

import math
from collections.abc import Callable
from typing import Literal, NamedTuple

import numpy as np

from keras_cinit.sampling.normal import fill_normal, random_integers
from keras_cinit.sampling.streams import Key, generator
from keras_cinit.storage import Parts

type Distribution = Literal["rayleigh", "truncated_rayleigh", "uniform_disk", "uniform_square"]


class Law(NamedTuple):
    """Given a key and a scale, ``fill`` fills flat, contiguous float32 or float64 parts.

    A part's numbers are the same whether or not the other part is wanted.
    """

    fill: Callable[[Key, float, Parts], None]
    parts_are_independent: bool


#: Fills one real array, given a generator and a scale.
type RealLaw = Callable[[np.random.Generator, float, np.ndarray], None]
#: Fills a modulus and a phase, given a key and a scale.
type PolarLaw = Callable[[Key, float, np.ndarray, np.ndarray], None]

# The truncated law ends at this multiple of the untruncated rms modulus.
CUT = 2.0
# |w|² is exponential, and its mean below c is 1 - c / (e^c - 1).
TRUNCATED_RMS = math.sqrt(1 - CUT**2 / math.expm1(CUT**2))


def independent_parts(fill_part: RealLaw) -> Law:
    """Give each part its own random bits, so that one alone costs half as much as both."""

    def fill(key: Key, rms: float, parts: Parts) -> None:
        for index, part in enumerate(parts):
            if part is not None:
                fill_part(generator((*key, index)), rms / math.sqrt(2), part)

    return Law(fill, parts_are_independent=True)


def from_polar(fill_polar: PolarLaw) -> Law:
    def fill(key: Key, scale: float, parts: Parts) -> None:
        # The parts hold the modulus and the phase first, to spare scratch memory.
        wanted = next(part for part in parts if part is not None)
        modulus, phase = (np.empty_like(wanted) if part is None else part for part in parts)
        fill_polar(key, scale, modulus, phase)
        cos = 1 if parts[0] is None else np.cos(phase)
        if parts[1] is not None:
            np.multiply(modulus, np.sin(phase, out=phase), out=phase)
        modulus *= cos

    return Law(fill, parts_are_independent=False)


def _uniform_phase(fill_modulus: RealLaw) -> Law:
    def fill_polar(key: Key, rms: float, modulus: np.ndarray, phase: np.ndarray) -> None:
        rng = generator(key)
        _fill_between(rng, math.pi, phase)
        fill_modulus(rng, rms, modulus)

    return from_polar(fill_polar)


def fill_unit(rng: np.random.Generator, out: np.ndarray, itemsize: int | None = None) -> None:
    """Fill from U(0, 1). No number is 0, and in a float64 array none is 1.

    A float64 array with ``itemsize=4`` gets the numbers of a float32 one, before rounding.
    """
    itemsize = itemsize or out.itemsize
    bits = 31 if itemsize == 4 else 52
    integers = random_integers(rng, out.size, f"i{itemsize}")
    integers &= 2**bits - 1
    out[:] = integers
    out += 0.5
    out *= 2.0**-bits


def _fill_between(rng: np.random.Generator, limit: float, out: np.ndarray) -> None:
    """Fill from U(-limit, limit)."""
    out[:] = random_integers(rng, out.size, f"i{out.itemsize}")
    out *= 2.0 ** (1 - 8 * out.itemsize)  # times a tiny `limit`, this would underflow
    out *= limit


def _uniform_part(rng: np.random.Generator, deviation: float, out: np.ndarray) -> None:
    _fill_between(rng, math.sqrt(3) * deviation, out)


def _disk_modulus(rng: np.random.Generator, rms: float, out: np.ndarray) -> None:
    _fill_between(rng, 2, out)  # |w|² is uniform from 0 to twice its mean
    np.sqrt(np.abs(out, out=out), out=out)
    out *= rms


def _truncated_modulus(rng: np.random.Generator, rms: float, out: np.ndarray) -> None:
    _fill_between(rng, -math.expm1(-(CUT**2)), out)  # the probability below the cut
    np.subtract(1, np.abs(out, out=out), out=out)
    np.sqrt(np.abs(np.log(out, out=out), out=out), out=out)
    out *= rms / TRUNCATED_RMS


LAWS: dict[str, Law] = {
    # A Rayleigh modulus with a uniform phase is exactly two independent normals.
    "rayleigh": independent_parts(fill_normal),
    "truncated_rayleigh": _uniform_phase(_truncated_modulus),
    "uniform_disk": _uniform_phase(_disk_modulus),
    "uniform_square": independent_parts(_uniform_part),
}
