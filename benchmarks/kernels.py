"""ComplexRayleigh through each interface."""

import keras
import numpy as np
import peers
from measuring import BACKEND, compare, label

from keras_cinit import ComplexRayleigh

SMALL = [(7, 13), (100, 50), (3, 3, 48, 96)]
MILLION = (1031, 977)
LARGE = [(3, 3, 640, 704), (4096, 4096)]
HUGE = (12000, 14000)
# The largest kernels are timed in these forms only. The others share their code.
MAIN_FORMS = ["part", "stacked()", "concatenated", "complex64", "float16", "bfloat16"]

if BACKEND == "jax":
    import jax

    jax.config.update("jax_enable_x64", True)


def forms(shape):
    """name: our call, its dtype, and how many parts it gives"""

    def call(storage, variable_shape, dtype="float32"):
        initializer = ComplexRayleigh(storage=storage)
        return lambda: initializer(variable_shape, dtype)

    ours = ComplexRayleigh()
    return {
        "part": (call("part", shape), "float32", 1),
        "imag": (call("imag", shape), "float32", 1),
        "stacked storage": (call("stacked", (2, *shape)), "float32", 2),
        "stacked_last": (call("stacked_last", (*shape, 2)), "float32", 2),
        "concatenated": (call("concatenated", (*shape[:-1], 2 * shape[-1])), "float32", 2),
        "pair()": (lambda: ours.pair(shape), "float32", 2),
        "stacked()": (lambda: ours.stacked(shape), "float32", 2),
        "parts()": (lambda: [half(shape) for half in ours.parts()], "float32", 2),
        **{d: (call("part", shape, d), d, 2) for d in ("complex64", "complex128")},
        **{d: (call("part", shape, d), d, 1) for d in ("float16", "bfloat16", "float64")},
    }


def he_normal(shape, dtype, parts):
    initializer = keras.initializers.HeNormal()
    dtype = {"complex64": "float32", "complex128": "float64"}.get(dtype, dtype)
    return {"HeNormal": lambda: [initializer(shape, dtype) for _ in range(parts)]}


def numpy_recipe(shape):
    rng = np.random.default_rng(0)
    modulus, phase = rng.rayleigh(0.1, shape), rng.uniform(-np.pi, np.pi, shape)
    parts = modulus * np.cos(phase), modulus * np.sin(phase)
    return [keras.ops.convert_to_tensor(part, "float32") for part in parts]


for shape in SMALL:
    for name, (ours, *kind) in forms(shape).items():
        compare(f"{label(shape)} {name}", ours, he_normal(shape, *kind), 1.5, seconds=0.1)
for shape in [MILLION, *LARGE]:
    for name, (ours, *kind) in forms(shape).items():
        if shape == MILLION or name in MAIN_FORMS:
            compare(f"{label(shape)} {name}", ours, peers.normal(shape, *kind), 2)
for shape in (MILLION, LARGE[0]):
    ours = forms(shape)["pair()"][0]
    compare(f"{label(shape)} pair(), HeNormal", ours, he_normal(shape, "float32", 2), 2)
    recipe = {"NumPy recipe": lambda shape=shape: numpy_recipe(shape)}
    compare(f"{label(shape)} pair(), NumPy", ours, recipe, 8)
compare(f"{label(HUGE)} part", forms(HUGE)["part"][0], peers.normal(HUGE, parts=1), 2, rounds=1)
