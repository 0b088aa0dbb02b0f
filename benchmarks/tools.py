"""The model tools, against what one would write by hand."""

import contextlib
import io
from functools import partial

import keras
import numpy as np
from measuring import compare

import keras_cinit as kc


def quietly(tool, *arguments):
    with contextlib.redirect_stdout(io.StringIO()):  # the progress bar
        return tool(*arguments)


def forward(model, x, passes):
    for _ in range(passes):
        keras.ops.convert_to_numpy(model(x))


def redraw(model):
    for layer in model.layers:
        layer.kernel.assign(keras.initializers.HeNormal()(layer.kernel.shape))
    return [layer.kernel.value for layer in model.layers]


for depth, units, batch in [(30, 24, 64), (30, 200, 256), (300, 200, 256)]:
    stack = [kc.layers.ComplexDense(units, "crelu") for _ in range(depth)]
    model = keras.Sequential(stack)
    x = np.random.default_rng(0).normal(size=(batch, 2 * units)).astype("float32")
    model(x)
    name = f"{depth} layers of {units}"
    ours = partial(quietly, kc.reinitialize, model)
    compare(f"reinitialize {name}", ours, {"a loop of HeNormal": partial(redraw, model)}, 1)
    kc.reinitialize(model, seed=0)
    one_pass = {"one forward pass": partial(forward, model, x, 1)}
    compare(f"audit {name}", partial(kc.audit, model, x), one_pass, None, rounds=3)
    ours = partial(quietly, kc.calibrate, model, x)
    if depth == 30:
        compare(
            f"calibrate {name}",
            ours,
            {"a pass for each layer": partial(forward, model, x, depth)},
            5,
        )
    else:
        compare(f"calibrate {name}", ours, one_pass, None, rounds=3)
