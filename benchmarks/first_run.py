"""The first build and the first load of a model in a new process, which is what people wait for.

Nothing is warmed up, so the times include whatever the backend compiles. Importing is left out.
"""

import json
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import keras
from keras import layers
from measuring import BACKEND, finish, report

from keras_cinit import ComplexRayleigh

INITIALIZERS = {"ours": ComplexRayleigh, "GlorotUniform": keras.initializers.GlorotUniform}


def transformer(blocks=14, width=1024, heads=16, tokens=32_000):
    inputs = keras.Input((128,), dtype="int32")
    x = layers.Embedding(tokens, width)(inputs)
    for _ in range(blocks):
        h = layers.LayerNormalization()(x)
        x = layers.Add()([x, layers.MultiHeadAttention(heads, width // heads)(h, h)])
        h = layers.Dense(4 * width, "gelu")(layers.LayerNormalization()(x))
        x = layers.Add()([x, layers.Dense(width)(h)])
    return keras.Model(inputs, x)


# name: what makes the model, and the goal of its build on a backend other than JAX
MODELS = {
    "ResNet50": (lambda: keras.applications.ResNet50(weights=None), 1),
    "transformer": (transformer, 2),
}


def with_initializer(config, name):
    """Return a model's config with this initializer for every kernel and embedding."""
    config = json.loads(json.dumps(config))
    for layer in config["layers"]:
        for key in {"kernel_initializer", "embeddings_initializer"} & set(layer["config"]):
            layer["config"][key] = keras.initializers.serialize(INITIALIZERS[name]())
    return config


def in_this_process(action, folder):
    config, saved = json.loads(Path(folder, "config.json").read_text()), Path(folder, "model.keras")
    # Whatever the backend, Keras imports TensorFlow when it first reads a layer's config.
    layers.deserialize(layers.serialize(layers.ReLU()))
    start = time.perf_counter()
    model = keras.Model.from_config(config) if action == "build" else keras.saving.load_model(saved)
    finish([weight.value for weight in model.weights])
    print(time.perf_counter() - start)
    if action == "build":
        model.save(saved)


def in_new_processes(config):
    """Return the seconds that building takes, and then loading."""
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "config.json").write_text(json.dumps(config))
        return {
            action: float(subprocess.check_output([sys.executable, __file__, action, folder]))
            for action in ("build", "load")
        }


def main():
    for name, (make, goal) in MODELS.items():
        with keras.StatelessScope(initialize_variables=False):
            template = make()
        size = f"{template.count_params() / 1e6:.0f}M weights"
        ours, stock = (
            in_new_processes(with_initializer(template.get_config(), initializer))
            for initializer in INITIALIZERS
        )
        for action, wanted in {"build": 5 if BACKEND == "jax" else goal, "load": 1}.items():
            row = f"first {action}, {name}, {size}"
            report(row, 1e3 * ours[action], "GlorotUniform", 1e3 * stock[action], wanted)


if __name__ == "__main__":
    in_this_process(*sys.argv[1:]) if sys.argv[1:] else main()
