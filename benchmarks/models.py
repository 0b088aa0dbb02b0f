"""Importing, and building and loading whole models in a process that has done so before."""

import compileall
import subprocess
import sys
import tempfile
from functools import partial
from pathlib import Path

import keras
from measuring import compare, report

import keras_cinit
from keras_cinit import ComplexRayleigh

IMPORT = """
import time, keras
start = time.perf_counter()
import keras_cinit
print(1e3 * (time.perf_counter() - start))
"""


def build(template, initializer):
    def clone(layer):
        config = layer.get_config()
        if "kernel_initializer" in config:
            config["kernel_initializer"] = initializer()
        return layer.from_config(config)

    return keras.models.clone_model(template, clone_function=clone)


def tiny_layers():
    inputs = x = keras.Input((8,))
    for _ in range(500):
        x = keras.layers.Dense(8)(x)
    return keras.Model(inputs, x)


compileall.compile_dir(keras_cinit.__path__[0], quiet=1)  # as pip does on installing
milliseconds = float(subprocess.check_output([sys.executable, "-c", IMPORT]))
report("import keras_cinit after Keras", milliseconds, "the limit", 50, 1)

sys.setrecursionlimit(10_000)  # Keras walks a graph by recursion
for name, template in {
    "ResNet50": keras.applications.ResNet50(weights=None),
    "500 tiny layers": tiny_layers(),
}.items():
    classes = ComplexRayleigh, keras.initializers.GlorotUniform
    builders = {cls.__name__: partial(build, template, cls) for cls in classes}
    with tempfile.TemporaryDirectory() as folder:
        loaders = {}
        for law, builder in builders.items():
            builder().save(path := Path(folder, f"{law}.keras"))
            loaders[law] = partial(keras.saving.load_model, path)
        for action, calls in {"build": builders, "load": loaders}.items():
            compare(f"{action} {name}", calls.pop("ComplexRayleigh"), calls, 1, seconds=3)
