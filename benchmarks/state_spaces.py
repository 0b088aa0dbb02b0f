"""The state-space initializers against their formulas in NumPy, as the papers' code has them."""

from functools import partial

import keras
import numpy as np
from measuring import compare

import keras_cinit as kc
from keras_cinit.sampling import spectra

rng = np.random.default_rng(0)
R_MIN, R_MAX, MAX_PHASE = 0.9, 0.999, 6.0
ring = kc.ComplexRing(R_MIN, R_MAX, MAX_PHASE)


def tensors(*arrays, dtype="float32"):
    return [keras.ops.convert_to_tensor(array, dtype) for array in arrays]


def squares_and_phases(size):
    return rng.uniform(R_MIN**2, R_MAX**2, size), rng.uniform(0, MAX_PHASE, size)


def numpy_ring(size):
    square, phase = squares_and_phases(size)
    return tensors(np.sqrt(square) * np.exp(1j * phase), dtype="complex64")


def numpy_logarithms(size):
    square, phase = squares_and_phases(size)
    return tensors(np.log(-np.log(square) / 2), np.log(phase), np.log(1 - square) / 2)


def numpy_steps(size):
    return tensors(rng.uniform(np.log(1e-3), np.log(0.1), size))


def numpy_legs(modes):
    root = np.sqrt(2 * np.arange(2 * modes) + 1)
    lower = np.tril(np.outer(root, root), -1) / 2
    return tensors(
        -0.5 + 1j * np.linalg.eigvalsh(1j * (lower.T - lower))[modes:], dtype="complex64"
    )


def our_logarithms(shape):
    return [part(shape) for part in ring.log_parts()]


def our_legs(modes):
    spectra.SPECTRA["legs"].cache_clear()  # as for a model's first layer
    return kc.S4DEigenvalues("legs")((modes,), "complex64")


for size, goal in {256: None, 10**6: 2, 10**7: 2}.items():
    for name, (ours, formula, wanted) in {
        "ComplexRing": (partial(ring, dtype="complex64"), numpy_ring, goal),
        "ComplexRing.log_parts()": (our_logarithms, numpy_logarithms, goal and 1),
        "LogUniformStep": (kc.LogUniformStep(), numpy_steps, goal and 1),
    }.items():
        peer = {"NumPy formula": partial(formula, size)}
        compare(f"{size:,} {name}", partial(ours, (size,)), peer, wanted)
for modes in (32, 512):
    peer = {"NumPy eigvalsh": partial(numpy_legs, modes)}
    compare(f"{modes} modes of S4DEigenvalues legs", partial(our_legs, modes), peer, None)
