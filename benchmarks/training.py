"""A training step of three complex layers, against real ones of twice the width."""

from functools import partial

import keras
import numpy as np
from measuring import BACKEND, compare, label

from keras_cinit import layers

# class without its "Complex", complex units, kernel size, batch shape without the features
CASES = [
    *(
        ("Dense", units, (), (batch,))
        for units, batch in [(32, 32), (100, 50), (300, 32), (300, 500), (1024, 32)]
    ),
    ("Conv1D", 24, (5,), (16, 500)),
    ("Conv2D", 16, (3,), (32, 20, 20)),
    ("Conv2D", 72, (3,), (8, 14, 14)),
    ("Conv3D", 12, (3,), (4, 10, 10, 10)),
]


def step(x, make_layer):
    model = keras.Sequential([keras.Input(x.shape[1:]), *(make_layer() for _ in range(3))])
    model.compile("adam", "mse")
    return partial(model.train_on_batch, x, x)


for kind, units, size, batch in CASES:
    x = np.random.default_rng(0).normal(size=(*batch, 2 * units)).astype("float32")
    options = {"activation": "relu"} | ({"padding": "same"} if size else {})
    name = f"{kind} {units} on {label(batch)}"
    ours = step(x, partial(getattr(layers, f"Complex{kind}"), units, *size, **options))
    real = step(x, partial(getattr(keras.layers, kind), 2 * units, *size, **options))
    compare(name, ours, {"stock, twice as wide": real}, 1 / (1.15 if size else 1.25), seconds=3)
    if BACKEND == "tensorflow":
        import complexnn

        theirs = step(x, partial(getattr(complexnn, f"Complex{kind}"), units, *size, **options))
        compare(f"{name}, keras-complex", ours, {"keras-complex": theirs}, 1, seconds=3)

# What the activations of both parts cost. They have no peer.
x = np.random.default_rng(0).normal(size=(128, 400)).astype("float32")
crelu = {"ours with CReLU": step(x, partial(layers.ComplexDense, 200, "crelu"))}
for name, make in {
    "zrelu": lambda: "zrelu",
    "cardioid": lambda: "cardioid",
    "ModReLU": layers.ModReLU,
}.items():
    ours = step(x, lambda make=make: layers.ComplexDense(200, make()))
    compare(f"Dense 200 on 128, {name}", ours, crelu, None)
