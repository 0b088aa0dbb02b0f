"""How many training steps each start needs to reach a test accuracy.

Each start runs with three seeds at each of several constant learning rates, with SGD, a momentum
of 0.9 and batches of 32. Its row is that of its best rate. No figure here depends on the clock.
"""

import argparse
import contextlib
import io
import itertools
import math
import statistics
import sys
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

import keras
import numpy as np
from keras import layers
from sklearn.datasets import load_digits
from sklearn.model_selection import train_test_split

import keras_cinit as kc
from keras_cinit.layers import ComplexBatchNormalization, ComplexDense, deinterleave, interleave

sys.path.append(str(Path(__file__).parent.parent / "examples"))
import deep_kspace
import spoken_digits

# name: the arguments of `reinitialize`
STARTS = {
    "mirrored": {"scheme": "mirrored"},
    "Rayleigh He": {"initializer": kc.ComplexRayleigh("he")},
    "unitary": {"initializer": kc.ComplexUnitary(gain=2**0.5)},
    "calibrate": {"initializer": kc.ComplexRayleigh("he")},
    "default repair": {"initializer": None},
    "HeNormal": {"initializer": "he_normal"},
    "Orthogonal": {"initializer": keras.initializers.Orthogonal(2**0.5)},
}
COMPLEX = ["mirrored", "Rayleigh He", "unitary", "calibrate"]


def dense(depth, between=()):
    blocks = (
        [ComplexDense(64), *(step() for step in between), layers.ReLU()] for _ in range(depth)
    )
    plain = (ComplexDense(64, "crelu") for _ in range(depth))
    return keras.Sequential([*itertools.chain(*blocks)] if between else [*plain])


def residual(blocks):
    x = keras.Input((128,))
    h = ComplexDense(64, "crelu")(x)
    for _ in range(blocks):
        h = layers.ReLU()(h + ComplexDense(64)(ComplexDense(64, "crelu")(h)))
    return keras.Model(x, h)


def real_convolutions(depth):
    stack = [layers.Conv2D(16, 3, padding="same", activation="relu") for _ in range(depth)]
    return keras.Sequential([*stack, layers.Flatten()])


def digit_images(_):
    images, labels = load_digits(return_X_y=True)
    images = (images - images.mean(axis=0)).astype("float32").reshape(-1, 8, 8, 1)
    return train_test_split(images / images.std(), labels, random_state=0)


def unknown_phase(_):
    """Each k-space example, turned by a phase of its own. No linear model can read these."""
    rng = np.random.default_rng(0)
    x, x_test, y, y_test = deep_kspace.k_space()

    def turned(x):
        phases = np.exp(2j * np.pi * rng.random((len(x), 1)))
        return interleave((deinterleave(x) * phases).astype("complex64"))

    return turned(np.tile(x, (8, 1))), turned(x_test), np.tile(y, 8), y_test


def speech(path):
    (x, y), (x_test, y_test) = spoken_digits.load(path)
    return x, x_test, y, y_test


class Case(NamedTuple):
    body: Callable[[], keras.Layer]
    target: float
    rates: list[float]
    # The most steps of a run, and how often its accuracy is tested.
    steps: int
    every: int
    starts: list[str] = COMPLEX
    data: Callable = lambda _: deep_kspace.k_space()


CASES = {
    "3": Case(lambda: dense(3), 0.9, [0.003, 0.01, 0.03, 0.1], 100, 2),
    "10": Case(lambda: dense(10), 0.9, [0.001, 0.003, 0.01, 0.03], 200, 2),
    "30": Case(lambda: dense(30), 0.9, [0.0003, 0.001, 0.003, 0.01], 500, 5),
    "30-normalized": Case(
        lambda: dense(30, [ComplexBatchNormalization]),
        0.9,
        [0.001, 0.003, 0.01],
        400,
        10,
        COMPLEX[:2],
    ),
    "15-residual": Case(
        lambda: residual(15),
        0.9,
        [0.001, 0.003, 0.01],
        200,
        5,
        ["mirrored", "Rayleigh He", "default repair"],
    ),
    "100": Case(lambda: dense(100), 0.95, [0.0001, 0.0003, 0.001], 340, 10, COMPLEX[:3]),
    "300": Case(lambda: dense(300), 0.95, [0.0001, 0.0003], 340, 10, COMPLEX[:1]),
    "1000": Case(lambda: dense(1000), 0.95, [0.00003, 0.0001], 340, 10, COMPLEX[:1]),
    **{
        f"{depth}-phase": Case(body, 0.85, rates, 1000, 20, starts, unknown_phase)
        for depth, body, rates, starts in [
            (0, lambda: ComplexDense(64), [0.003, 0.01], COMPLEX[1:2]),
            (3, lambda: dense(3), [0.003, 0.01, 0.03], ["mirrored", "unitary"]),
            (30, lambda: dense(30), [0.001, 0.003], ["mirrored", "unitary"]),
        ]
    },
    "50-real-conv": Case(
        lambda: real_convolutions(50),
        0.95,
        [0.0003, 0.001, 0.003],
        220,
        10,
        ["mirrored", "HeNormal", "Orthogonal"],
        digit_images,
    ),
    "40-speech": Case(
        lambda: spoken_digits.convolutions(40),
        0.75,
        [0.0007, 0.002, 0.005],
        840,
        28,
        COMPLEX[:2],
        speech,
    ),
}


def run(model, data, case, start, rate, seed):
    """Return the steps to the target, or infinity, and the best accuracy on the way."""
    with contextlib.redirect_stdout(io.StringIO()):  # the progress bar
        deep_kspace.restart(model, rate, seed, **STARTS[start])
        if start == "calibrate":
            kc.calibrate(model, data[0])
    best = 0.0
    curve = deep_kspace.accuracies(model, data, seed, case.every)
    for steps in range(case.every, case.steps + 1, case.every):
        if (best := max(best, next(curve))) >= case.target:
            return steps, best
    return math.inf, best


def report(name, case, data):
    model = deep_kspace.classifier(case.body(), data[0].shape[1:])
    print(f"{name}: steps to {case.target:.0%}, of at most {case.steps}", flush=True)
    for start in case.starts:
        runs = {
            rate: [run(model, data, case, start, rate, n) for n in range(3)] for rate in case.rates
        }

        def rank(rate, runs=runs):
            steps, best = zip(*runs[rate], strict=True)
            return statistics.median(steps), -statistics.mean(best)

        rate = min(runs, key=rank)
        cells = (
            f"{steps:g}" if steps < math.inf else f"never ({best:.0%})"
            for steps, best in runs[rate]
        )
        print(
            f"  {start:16} rate {rate:<8g} median {rank(rate)[0]:<5g} {', '.join(cells)}",
            flush=True,
        )


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--cases", nargs="+", choices=CASES, default=list(CASES))
    parser.add_argument("--data", type=Path, help="the spoken digits: a folder or a zip")
    arguments = parser.parse_args()
    sys.setrecursionlimit(20_000)  # Keras walks a graph by recursion.
    for name in arguments.cases:
        if CASES[name].data is speech and arguments.data is None:
            print(f"{name}: left out, since it needs --data")
        else:
            report(name, CASES[name], CASES[name].data(arguments.data))
