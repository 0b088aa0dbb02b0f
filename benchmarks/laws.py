"""The other distributions, each against its counterpart."""

from functools import partial

import keras
import peers
from measuring import BACKEND, compare, label

import keras_cinit as kc

for shape in [(1031, 977), (2001, 2203)]:
    for law, counterpart in {
        "truncated_rayleigh": "truncated_normal",
        "uniform_disk": "uniform",
        "uniform_square": "uniform",
    }.items():
        stock = keras.initializers.VarianceScaling(distribution=counterpart)
        others = {f"Keras {counterpart}": partial(stock, (2, *shape))}
        # Only JAX has a disk. Keras's square is shown instead, with no goal.
        goal = None if law == "uniform_disk" and BACKEND != "jax" else 2
        if BACKEND == "jax" and law != "uniform_square":
            arguments = shape, "complex64", 1, "fan_in", counterpart
            complex_law = {f"jax {counterpart}": peers.from_jax("variance_scaling", *arguments)}
            others = complex_law if law == "uniform_disk" else others | complex_law
        ours = partial(kc.ComplexVarianceScaling(distribution=law).stacked, shape)
        compare(f"{label(shape)} {law}", ours, others, goal)

    for ours, others in (
        (kc.ScaledUniformFanIn(), {"HeUniform": partial(keras.initializers.HeUniform(), shape)}),
        (kc.ScaledNormalFanIn(), peers.normal(shape, parts=1)),
    ):
        compare(f"{label(shape)} {type(ours).__name__}", partial(ours, shape), others, 2)
