"""Normalization, pooling, dropout, the FFT and the newer convolutions, beside their peers.

The PyTorch peers are optional: ``pip install --no-deps complextorch torchcvnn``.
"""

import importlib
import importlib.util
import os
import subprocess
import sys
from functools import partial

import keras
import numpy as np
from measuring import BACKEND, compare, peak_megabytes, report

import keras_cinit
from keras_cinit import layers

WIDTHS = [12, 28, 56]  # complex channels
BATCH = (16, 32, 32)
PEERS = {
    name: importlib.import_module(f"{name}.nn")
    for name in ("complextorch", "torchcvnn")
    if BACKEND == "torch" and importlib.util.find_spec(name)
}
if BACKEND == "tensorflow":
    import complexnn
    import tensorflow as tf
elif BACKEND == "torch":
    import torch
else:
    import jax


def images(width, batch=BATCH):
    return np.random.default_rng(0).normal(size=(*batch, 2 * width)).astype("float32")


def training_step(x, steps):
    model = keras.Sequential([keras.Input(x.shape[1:]), *steps])
    model.compile("adam", "mse")
    y = np.zeros((len(x), *model.output_shape[1:]), "float32")
    return partial(model.train_on_batch, x, y)


def block(x, convolution, normalization, filters):
    """Three times a 3×3 convolution, batch normalization and ReLU on each part."""
    makers = [partial(convolution, filters, 3, padding="same"), normalization, keras.layers.ReLU]
    return training_step(x, [make() for make in makers * 3])


def as_complex(x):
    """The same data as the PyTorch peers take it."""
    return torch.tensor(layers.deinterleave(x)).permute(0, 3, 1, 2).contiguous()


def peer_block(x, nn):
    width, z = x.shape[-1] // 2, as_complex(x)
    convolution = partial(torch.nn.Conv2d, width, width, 3, padding=1, dtype=z.dtype)
    stages = [torch.nn.Sequential(convolution(), nn.BatchNorm2d(width)) for _ in range(3)]
    optimizer = torch.optim.Adam(torch.nn.ModuleList(stages).parameters())

    def step():
        optimizer.zero_grad()
        y = z
        for stage in stages:  # with a CReLU that is faster than the peers' own
            y = torch.view_as_complex(torch.view_as_real(stage(y)).relu())
        torch.view_as_real(y).square().mean().backward()
        optimizer.step()

    return step


def both_passes(layer, x):
    """One forward pass in training, and the gradients of the input and of any weights."""
    x = keras.ops.convert_to_tensor(x) if isinstance(x, np.ndarray) else x
    forward = partial(layer, training=True) if isinstance(layer, keras.Layer) else layer
    upstream = forward(x)
    if BACKEND == "torch":
        upstream, x = upstream.detach().clone(), x.requires_grad_()
        return lambda: torch.autograd.grad(forward(x), [x, *trainable(layer)], upstream)
    if BACKEND == "jax":
        weights = [weight.value for weight in layer.trainable_variables]
        state = [weight.value for weight in layer.non_trainable_variables]

        @jax.jit
        def passes(weights, x, upstream):
            call = partial(layer.stateless_call, training=True)
            y, backward, _ = jax.vjp(lambda w, x: call(w, state, x), weights, x, has_aux=True)
            return y, backward(upstream)

        return partial(passes, weights, x, upstream)

    @tf.function(autograph=False)
    def passes(x, upstream):
        with tf.GradientTape() as tape:
            tape.watch(x)
            y = forward(x)
        return y, tape.gradient(y, [x, *layer.trainable_variables], upstream)

    return partial(passes, x, upstream)


def trainable(layer):
    return [p for p in getattr(layer, "parameters", list)() if p.requires_grad]


def blocks(width):
    x, name = images(width), f"Block, {width} channels"
    ours = block(x, layers.ComplexConv2D, layers.ComplexBatchNormalization, width)
    stock = block(x, layers.ComplexConv2D, keras.layers.BatchNormalization, width)
    compare(name, ours, {"stock normalization": stock}, 1 / 1.15, seconds=2)
    peers = {peer: peer_block(x, nn) for peer, nn in PEERS.items()}
    if BACKEND == "tensorflow":
        theirs = complexnn.ComplexConv2D, complexnn.ComplexBN
        peers["keras-complex"] = block(x, *theirs, width)
    if peers:
        compare(name, ours, peers, 1, rounds=3)


def normalization(width):
    x = images(width)
    peers = {peer: both_passes(nn.BatchNorm2d(width), as_complex(x)) for peer, nn in PEERS.items()}
    if BACKEND == "tensorflow":
        peers["keras-complex"] = both_passes(complexnn.ComplexBN(), x)
    goal = 2 if peers else None
    peers = peers or {"stock, no whitening": both_passes(keras.layers.BatchNormalization(), x)}
    ours = both_passes(layers.ComplexBatchNormalization(), x)
    compare(f"Batch normalization, {width} channels", ours, peers, goal, seconds=0.5)


def convolutions(width):
    x = images(width, (16, 16, 16))
    for name, kind, options in (
        ("Transposed", "Conv2DTranspose", {"kernel_size": 4, "strides": 2}),
        ("4 groups", "Conv2D", {"kernel_size": 3, "groups": 4}),
    ):
        ours = getattr(layers, f"Complex{kind}")(width, padding="same", **options)
        stock = getattr(keras.layers, kind)(2 * width, padding="same", **options)
        peers = {"stock, twice as wide": both_passes(stock, x)}
        compare(f"{name}, {width} channels", both_passes(ours, x), peers, 1 / 1.15, seconds=0.5)


def memory(width):
    """Each figure comes from a new process, in which freed memory goes back at once."""
    environment = os.environ | {"MALLOC_MMAP_THRESHOLD_": "65536"}
    ours, stock = (
        float(
            subprocess.check_output([sys.executable, __file__, name, str(width)], env=environment)
        )
        for name in ("ours", "stock")
    )
    report(f"Block's peak memory, {width} channels", ours, "stock normalization", stock, 0.8, "MB")


def print_peak(name, width):
    normalization = {
        "ours": layers.ComplexBatchNormalization,
        "stock": keras.layers.BatchNormalization,
    }
    step = block(images(width), layers.ComplexConv2D, normalization[name], width)
    # TensorFlow keeps the memory that it has used, so there the step is traced on small batches.
    for size in (1, 2) if BACKEND == "tensorflow" else (None,):
        step.func(*(data[:size] for data in step.args))
    print(peak_megabytes(step))


def weightless(width):
    x, complextorch, torchcvnn = images(width), PEERS["complextorch"], PEERS["torchcvnn"]
    cases = {
        "Max pooling": (
            layers.ComplexMaxPooling2D(),
            complextorch.MagMaxPool2d(2),
            torchcvnn.MaxPool2d(2),
        ),
        "Dropout": (layers.ComplexDropout(0.3), complextorch.Dropout(0.3), torchcvnn.Dropout(0.3)),
    }
    for name, (ours, *theirs) in cases.items():
        peers = {peer: both_passes(f, as_complex(x)) for peer, f in zip(PEERS, theirs, strict=True)}
        compare(f"{name}, {width} channels", both_passes(ours, x), peers, 1, seconds=0.5)
    ours = both_passes(partial(keras_cinit.ops.fftn, axes=(1, 2)), x)
    peers = {"torch, channels first": both_passes(torch.fft.fft2, as_complex(x))}
    compare(f"FFT, {width} channels", ours, peers, 1, seconds=0.5)
    z = torch.tensor(layers.deinterleave(x))
    peers = {
        "torch, channels last": both_passes(lambda z: torch.fft.fft2(z, dim=(1, 2)).contiguous(), z)
    }
    compare(f"FFT, {width} channels", ours, peers, 1 / 1.15, seconds=0.5)


if __name__ == "__main__" and sys.argv[1:]:
    print_peak(sys.argv[1], int(sys.argv[2]))
elif __name__ == "__main__":
    for suite in (blocks, normalization, convolutions, *[weightless] * (len(PEERS) == 2)):
        for width in WIDTHS:
            suite(width)
    memory(WIDTHS[-1])
