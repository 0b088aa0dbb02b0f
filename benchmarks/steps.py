"""Each layer beside Keras's of twice the width: the first training step, and the later ones.

A model holds a learned factor, so that the input's gradient is needed, and then the layer alone.
TensorFlow runs with and without XLA, which is its default on a GPU. Arguments select rows.
"""

import sys
import time
from functools import partial

import keras
import numpy as np
from keras import layers as stock
from measuring import BACKEND, medians, report

from keras_cinit import layers

WIDTH = 19  # complex channels
SHAPES = {0: (64,), 1: (16, 1001), 2: (16, 45, 37), 3: (4, 15, 17, 19)}


class Factor(keras.Layer):
    def build(self, input_shape):
        self.factor = self.add_weight(shape=(), initializer="ones")

    def call(self, x):
        return x * self.factor


def alike(name, rank, *args, width=None, **kwargs):
    """A layer that takes the same arguments as Keras's, after its width."""
    ours, theirs = ([[width], [2 * width]]) if width else ([], [])
    return (
        rank,
        lambda: [getattr(layers, f"Complex{name}")(*ours, *args, **kwargs)],
        lambda: [getattr(stock, name)(*theirs, *args, **kwargs)],
    )


def activation(make):
    return 2, lambda: [make()], lambda: [stock.ReLU()]


def block(convolution, normalization, filters):
    makers = [partial(convolution, filters, 3, padding="same"), normalization, stock.ReLU]
    return [make() for make in makers * 3]


def spectral(dense, units):
    return [dense(units), stock.SpectralNormalization(dense(units))]


CASES = {
    "Dense": alike("Dense", 1, width=33),
    "Conv1D 31": alike("Conv1D", 1, 31, width=13, padding="causal"),
    "Conv2D 7": alike("Conv2D", 2, 7, 2, width=13),
    "Conv2D depthwise": alike("Conv2D", 2, 3, width=WIDTH, groups=WIDTH),
    "Conv3D 3": alike("Conv3D", 3, 3, width=5),
    "Conv1DTranspose 16": alike("Conv1DTranspose", 1, 16, 4, width=7),
    "Conv2DTranspose dilated": (
        2,
        lambda: [layers.ComplexConv2DTranspose(7, 3, dilation_rate=2)],
        lambda: [stock.Conv2DTranspose(14, 3)],  # dilated, it does not run on every CPU
    ),
    "Conv3DTranspose 2": alike("Conv3DTranspose", 3, 2, 2, width=3),
    "BatchNormalization": alike("BatchNormalization", 2),
    "LayerNormalization": alike("LayerNormalization", 2),
    "Dropout": alike("Dropout", 2, 0.3),
    "MaxPooling1D 100": alike("MaxPooling1D", 1, 100),
    "MaxPooling1D 33 by 1": alike("MaxPooling1D", 1, 33, 1),
    "MaxPooling2D 2": alike("MaxPooling2D", 2),
    "MaxPooling2D 3 by 2": alike("MaxPooling2D", 2, 3, 2, "same"),
    "MaxPooling2D 16": alike("MaxPooling2D", 2, 16),
    "MaxPooling2D 13 by 3": alike("MaxPooling2D", 2, 13, 3, "same"),
    "MaxPooling3D 5": alike("MaxPooling3D", 3, 5),
    "zReLU, vs ReLU": activation(partial(layers.ComplexActivation, "zrelu")),
    "Cardioid, vs ReLU": activation(partial(layers.ComplexActivation, "cardioid")),
    "ModReLU, vs PReLU": (2, lambda: [layers.ModReLU()], lambda: [stock.PReLU(shared_axes=[1, 2])]),
    "Modulus, vs ReLU": activation(layers.Modulus),
    "SpectralNormalization 128": (
        0,
        partial(spectral, layers.ComplexDense, 128),
        partial(spectral, stock.Dense, 256),
    ),
    "Block of 20": (
        (16, 36, 28, 40),
        partial(block, layers.ComplexConv2D, layers.ComplexBatchNormalization, 20),
        partial(block, layers.ComplexConv2D, stock.BatchNormalization, 20),
    ),
}


def first_step(make, x, jit_compile):
    """Return how long the first step takes, and the step."""
    model = keras.Sequential([keras.Input(x.shape[1:]), Factor(), *make()])
    model.compile("sgd", "mse", jit_compile=jit_compile)
    y = np.zeros((len(x), *model.output_shape[1:]), "float32")
    step = partial(model.train_on_batch, *map(keras.ops.convert_to_tensor, (x, y)))
    start = time.perf_counter()
    step()
    return time.perf_counter() - start, step


def measure(name, jit_compile):
    shape, *makers = CASES[name]
    shape = (*SHAPES[shape], 2 * WIDTH) if shape in SHAPES else shape
    x = np.random.default_rng(0).normal(size=shape).astype("float32")
    firsts, steps = zip(*(first_step(make, x, jit_compile) for make in makers), strict=True)
    later = medians(dict(enumerate(steps)), seconds=2 if "Block" in name else 0.4)
    name += ", XLA" * (jit_compile and BACKEND == "tensorflow")
    if BACKEND != "torch":
        report(f"{name}: first", 1e3 * firsts[0], "stock", 1e3 * firsts[1], 0.5)
    report(name, 1e3 * later[0], "stock", 1e3 * later[1], 0.87 if "Block" in name else 0.5)


if __name__ == "__main__":
    for jit_compile in {"tensorflow": [False, True], "jax": [True], "torch": [False]}[BACKEND]:
        first_step(list, np.ones((2, 2), "float32"), jit_compile)  # what a process does once
        for name in CASES:
            if not sys.argv[1:] or any(word in name for word in sys.argv[1:]):
                measure(name, jit_compile)
