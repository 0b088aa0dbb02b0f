"""A training step of the state-space, gated and attention layers, beside their peers.

The PyTorch peer is optional: ``pip install --no-deps complextorch``.
"""

import importlib.util
import sys
import time
from functools import partial

import keras
import numpy as np
from keras import ops
from measuring import BACKEND, label, medians, peak_megabytes, report

from keras_cinit import layers

HAS_PEER = BACKEND == "torch" and importlib.util.find_spec("complextorch")


def training_step(shape, *steps):
    inputs = y = keras.Input(shape[1:])
    for step in steps:
        y = step(y)
    model, rng = keras.Model(inputs, y), np.random.default_rng(0)
    model.compile("adam", "mse")
    data = (rng.normal(size=size).astype("float32") for size in (shape, (shape[0], *y.shape[1:])))
    return partial(model.train_on_batch, *map(ops.convert_to_tensor, data))


def complextorch_step(shape, name, *arguments, **options):
    """The peer takes as many real numbers, as half as many complex features."""
    import complextorch
    import torch

    module = getattr(complextorch.nn, name)(shape[-1] // 2, *arguments, **options)
    optimizer = torch.optim.Adam(module.parameters())
    z = torch.randn(*shape[:-1], shape[-1] // 2, dtype=torch.complex64)

    def step():
        optimizer.zero_grad()
        torch.view_as_real(keras.tree.flatten(module(z))[0]).square().mean().backward()
        optimizer.step()

    return step


class AssociativeScan(keras.Layer):
    """The recurrence as the papers' code has it on JAX, with the real parts first."""

    def build(self, input_shape):
        self.logarithms = self.add_weight((2, input_shape[-1] // 2), "normal")

    def call(self, x):
        import jax

        z = jax.lax.complex(*ops.split(x, 2, -1))
        eigenvalues = jax.numpy.exp(-jax.numpy.exp(self.logarithms[0]) + 1j * self.logarithms[1])
        _, h = jax.lax.associative_scan(
            lambda a, b: (a[0] * b[0], b[0] * a[1] + b[1]),
            (jax.numpy.broadcast_to(eigenvalues, (1, *z.shape[1:])), z),
            axis=1,
        )
        return ops.concatenate([h.real, h.imag], -1)

    def compute_output_shape(self, input_shape):
        return input_shape


def table(title, ours, peers):
    """Time all side by side. ``peers`` maps a name to its step and to the goal."""
    times = medians(ours | {name: step for name, (step, _) in peers.items()}, rounds=5)
    for name in ours:
        for peer, (_, goal) in peers.items():
            report(f"{name} {title}", 1e3 * times[name], peer, 1e3 * times[peer], goal)


def state_spaces():
    for shape, units in [((24, 750, 96), 80), ((3, 6000, 48), 48)]:
        step = partial(training_step, shape)
        into, out_of = (
            partial(keras.layers.Dense, n, use_bias=False) for n in (2 * units, shape[-1])
        )
        peers = {
            "two projections": (step(into(), out_of()), 1 / 1.5),
            "Keras's LSTM": (step(keras.layers.LSTM(shape[-1], return_sequences=True)), 2),
        }
        if BACKEND == "jax":
            peers["associative_scan"] = step(into(), AssociativeScan(), out_of()), 2
        if HAS_PEER:
            peers["complextorch S4D"] = complextorch_step(shape, "S4D", units), 2
        ours = {name: step(getattr(layers, name)(units)) for name in ("LRU", "S5")}
        table(f"{label(shape)}, {units} units", ours, peers)


def lengths():
    for steps in (100, 1000, 10_000, 100_000):  # the first one warms up
        step, start = training_step((4, steps, 32), layers.LRU(32)), time.perf_counter()
        memory = peak_megabytes(step)
        first, later = time.perf_counter() - start, medians({"": step})[""]
        print(
            f"LRU, {steps:7,} steps: first step {first:5.2f} s, later ones {1e3 * later:6.1f} ms, "
            f"{memory:5.0f} MB"
        )


def gated():
    for shape, units in [((32, 120, 24), 20), ((48, 60, 160), 112)]:
        for name in ("GRU", "LSTM"):
            cell = getattr(keras.layers, f"{name}Cell")(2 * units)
            peers = {
                "RNN, stock cell": (training_step(shape, keras.layers.RNN(cell, True)), 1 / 1.5)
            }
            if HAS_PEER:
                peers["complextorch"] = complextorch_step(shape, name, units, batch_first=True), 2
            layer = getattr(layers, f"Complex{name}")(units, return_sequences=True)
            ours = {f"Complex{name}": training_step(shape, layer)}
            table(f"{label(shape)}, {units} units", ours, peers)


def attention():
    for shape, heads, size in [((24, 80, 96), 3, 16), ((6, 400, 192), 4, 24)]:
        pair = (
            layers.ComplexMultiHeadAttention(heads, size),
            keras.layers.MultiHeadAttention(heads, 2 * size),
        )
        ours, stock = (training_step(shape, lambda x, a=layer: a(x, x)) for layer in pair)
        table(label(shape), {"attention": ours}, {"Keras's": (stock, 1 / 1.15)})


if __name__ == "__main__":
    for part in sys.argv[1:] or ["state_spaces", "lengths", "gated", "attention"]:
        globals()[part]()
