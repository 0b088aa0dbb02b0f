"""Peak resident memory, against the stated limits."""

import contextlib
import io
import math
from functools import partial

import keras
import numpy as np
from measuring import label, peak_megabytes, report

import keras_cinit as kc

for shape in [(1031, 977), (2000, 2000), (6001, 5003)]:
    for dtype, size in {"float32": 4, "complex64": 8, "float16": 2}.items():
        draw = partial(kc.ComplexRayleigh(), shape, dtype)
        warm = draw()  # held, because a backend may free it late
        limit = 1.25 * size * math.prod(shape) / 2**20
        report(f"{label(shape)} {dtype}", peak_megabytes(draw), "1.25 × the result", limit, 1, "MB")

depth, units, batch = 300, 256, 128
model = keras.Sequential([kc.layers.ComplexDense(units, "crelu") for _ in range(depth)])
x = np.random.default_rng(0).normal(size=(batch, 2 * units)).astype("float32")
model(x)
weights, activations = 4 * model.count_params() / 2**20, depth * x.nbytes / 2**20
for tool, arguments in {kc.reinitialize: (), kc.calibrate: (x,)}.items():
    with contextlib.redirect_stdout(io.StringIO()):  # the progress bar
        peak = peak_megabytes(partial(tool, model, *arguments))
    name = f"{tool.__name__}, {depth} layers, with the model"
    report(name, weights + peak, "2 × weights + a batch", 2 * weights + activations, 1, "MB")
