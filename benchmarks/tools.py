"""The model tools: once in a new process, as people call them, and then warm and at scale."""

import contextlib
import io
import subprocess
import sys
import time
from functools import partial

import keras
import numpy as np
from measuring import compare, finish, peak_megabytes, report
from transformer_tasks import transformer

import keras_cinit as kc


def quietly(tool, model, *arguments, **keywords):
    with contextlib.redirect_stdout(io.StringIO()):  # the progress bar
        tool(model, *arguments, **keywords)
    return [weight.value for weight in model.weights]


def first_step(model, x):
    model.compile("sgd", "sparse_categorical_crossentropy")
    model.train_on_batch(x, np.zeros(len(x), int))


FIRST_CALLS = {
    "step": first_step,
    "audit": kc.audit,
    "repair": kc.repair,
    "reinitialize": lambda model, _: kc.reinitialize(model),
    "calibrate": kc.calibrate,
}


def seconds(function):
    start = time.perf_counter()
    finish(function())
    return time.perf_counter() - start


def first_call(name):
    model = keras.applications.ResNet50(weights=None)
    x = np.random.default_rng(0).normal(size=(4, 224, 224, 3)).astype("float32")
    finish([weight.value for weight in model.weights])
    print(seconds(partial(quietly, FIRST_CALLS[name], model, x)))


def first_peak(name):
    """Few weights and large activations. The tools get more examples than they should take."""
    convolutions = (keras.layers.Conv2D(32, 3, activation="relu") for _ in range(6))
    head = keras.layers.GlobalAveragePooling2D(), keras.layers.Dense(10, "softmax")
    model = keras.Sequential([keras.Input((160, 160, 3)), *convolutions, *head])
    x = np.random.default_rng(0).random((32 if name == "step" else 512, 160, 160, 3), "float32")
    print(peak_megabytes(partial(quietly, FIRST_CALLS[name], model, x)))


def in_new_processes():
    for measure, title, unit in (("first_call", "ResNet50", "s"), ("first_peak", "160×160", "MB")):
        command = [sys.executable, __file__, measure]
        figures = {name: float(subprocess.check_output([*command, name])) for name in FIRST_CALLS}
        step = figures.pop("step")
        for name, ours in figures.items():
            report(f"first {name}, {title}", ours, "the first step", step, 1, unit)


def stack(depth, units):
    layers = (kc.layers.ComplexDense(units, "crelu") for _ in range(depth))
    model = keras.Sequential([keras.Input((2 * units,)), *layers])
    finish([weight.value for weight in model.weights])
    return model


def redraw(model):
    for layer in model.layers:
        layer.kernel.assign(keras.initializers.HeNormal()(layer.kernel.shape))
    return [layer.kernel.value for layer in model.layers]


def warm(depth, units):
    model, name = stack(depth, units), f"{depth} layers of {units}"
    x = np.random.default_rng(0).normal(size=(256, 2 * units)).astype("float32")
    reinitialize = partial(quietly, kc.reinitialize, model)
    loop = {"a loop of HeNormal": partial(redraw, model)}
    compare(f"reinitialize, {name}", reinitialize, loop, None)
    for scheme, peer, goal in [
        ("mirrored", {"ComplexUnitary()": partial(reinitialize, kc.ComplexUnitary())}, 1),
        ("pytorch", loop, None),
        ("reset", {"building it again": partial(stack, depth, units)}, 1),
    ]:
        compare(f"{scheme}, {name}", partial(reinitialize, scheme=scheme), peer, goal)
    one_pass = {"one forward pass": lambda: keras.ops.convert_to_numpy(model(x))}
    for tool in (kc.audit, kc.calibrate):
        compare(f"{tool.__name__}, {name}", partial(quietly, tool, model, x), one_pass, None)


def local():
    ids = keras.Input((64,), dtype="int32")
    tokens = transformer.blocks(keras.layers.Embedding(1000, 256)(ids), depth=6)
    reinitialize = partial(quietly, kc.reinitialize, keras.Model(ids, tokens))
    peer = {"the default": reinitialize}
    compare("local, 6 blocks of 256", partial(reinitialize, scheme="local"), peer, 0.5)


def at_scale():
    """Ten times the layers should take ten times as long."""
    sys.setrecursionlimit(20_000)  # Keras walks a graph by recursion.
    x = np.random.default_rng(0).normal(size=(32, 16)).astype("float32")
    models = stack(300, 8), stack(3000, 8)
    for tool, arguments in {kc.reinitialize: (), kc.audit: (x,), kc.calibrate: (x,)}.items():
        calls = [partial(quietly, tool, model, *arguments) for model in models]
        _, small, large = map(seconds, [calls[0], *calls])
        report(
            f"{tool.__name__}, 3,000 layers", 1e3 * large, "10 times 300 layers", 1e4 * small, None
        )


if __name__ == "__main__":
    if sys.argv[1:]:
        globals()[sys.argv[1]](*sys.argv[2:])
    else:
        in_new_processes()
        for units in (24, 64, 200):
            warm(30, units)
        local()
        at_scale()
