"""The Fourier layer beside the usual one on an FFT, and the STFT pair beside Keras's."""

import sys
from functools import partial

import keras
import numpy as np
from keras import ops
from layers import both_passes
from measuring import BACKEND, compare, label

from keras_cinit import layers

if BACKEND == "tensorflow":
    import tensorflow as tf

    as_complex, einsum, fft = tf.complex, tf.einsum, tf.signal
    compiled, concatenate, pad = partial(tf.function, autograph=False), tf.concat, tf.pad
elif BACKEND == "torch":
    import torch

    as_complex, einsum, fft = torch.complex, torch.einsum, torch.fft
    compiled, concatenate = torch.no_grad(), torch.cat

    def pad(x, widths):
        return torch.nn.functional.pad(x, [width for pair in widths[::-1] for width in pair])
else:
    import jax
    from jax import numpy as jnp

    as_complex, einsum, fft = jax.lax.complex, jnp.einsum, jnp.fft
    compiled, concatenate, pad = jax.jit, jnp.concatenate, jnp.pad


class UsualLayer(keras.Layer):
    """Li et al.'s layer on the backend's ``rfft2``. It takes the channels first, as suits that."""

    def __init__(self, modes):
        super().__init__()
        self.modes = modes

    def build(self, input_shape):
        channels, modes = input_shape[1], self.modes
        self.kernel = self.add_weight((2, channels, channels, 2 * modes, modes), "normal")

    def call(self, x):
        m, (height, width) = self.modes, x.shape[2:]
        forward, inverse = (
            getattr(fft, name + "d" * (BACKEND == "tensorflow")) for name in ("rfft2", "irfft2")
        )
        z = forward(x)
        z = concatenate([z[:, :, :m, :m], z[:, :, -m:, :m]], 2)
        z = einsum("bixy,ioxy->boxy", z, as_complex(*ops.unstack(self.kernel.value)))
        z = concatenate(
            [pad(z[:, :, :m], [(0, 0), (0, 0), (0, height - 2 * m), (0, 0)]), z[:, :, m:]], 2
        )
        return inverse(pad(z, [(0, 0)] * 3 + [(0, width // 2 + 1 - m)]), (height, width))


def noise(*shape):
    return np.random.default_rng(0).normal(size=shape).astype("float32")


def fourier():
    # The last two keep nearly all modes.
    for shape, modes, goal in [
        ((12, 72, 72, 24), 12, 2.5),
        ((3, 211, 211, 20), 16, 2.5),
        ((12, 48, 48, 16), 23, 1),
        ((4, 240, 240, 4), 119, 1),
    ]:
        x = noise(*shape)
        ours = both_passes(layers.SpectralConv2D(shape[-1], modes), x)
        usual = both_passes(UsualLayer(modes), np.moveaxis(x, -1, 1).copy())
        compare(f"SpectralConv2D {label(shape)}, {modes} modes", ours, {"rfft2": usual}, goal)


class ThereAndBack(keras.Layer):
    def __init__(self, forward, inverse):
        super().__init__()
        self.there, self.back = forward, inverse

    def call(self, x):
        return self.back(self.there(x))


def short_time():
    for shape, size, step in [
        ((2, 8000), 256, 64),
        ((24, 24_000), 400, 160),
        ((4, 220_500), 2048, 512),
    ]:
        ours = ThereAndBack(layers.STFT(size, step), layers.InverseSTFT(size, step))
        framing = {"sequence_length": size, "sequence_stride": step, "fft_length": size}
        stock = ThereAndBack(partial(ops.stft, **framing), partial(ops.istft, **framing))
        x = ops.convert_to_tensor(noise(*shape))
        for title, timed in (
            ("forward", lambda f, x: partial(compiled(f.call), x)),
            ("both passes", both_passes),
        ):
            name = f"STFT pair {label(shape)}, {size}, {title}"
            compare(name, timed(ours, x), {"keras.ops": timed(stock, x)}, 1 / 1.5)


if __name__ == "__main__":
    for part in sys.argv[1:] or ["fourier", "short_time"]:
        globals()[part]()
