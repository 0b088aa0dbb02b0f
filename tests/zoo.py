"""Small, sound models of the kinds that people build, each with a task that it can learn."""

from collections.abc import Callable
from typing import NamedTuple

import keras
import numpy as np
from keras import layers, ops

from keras_cinit import layers as complex_layers
from keras_cinit.layers import ComplexConv1D, ComplexConv2D, ComplexDense, Modulus

CLASSES, TOKENS, LENGTH = 10, 200, 12


def vectors(rng, count, features=32, power=1.0):
    """Noisy copies of ten patterns."""
    y = rng.integers(0, CLASSES, count)
    centres = np.random.default_rng(1).normal(size=(CLASSES, features))
    x = 0.5 * centres[y] + 0.75**0.5 * rng.normal(size=(count, features))
    return (power**0.5 * x).astype("float32"), y


def two_classes(rng, count):
    x, y = vectors(rng, count)
    return x, y % 2


def complex_vectors(rng, count):
    return vectors(rng, count, power=0.5)


def images(rng, count):
    x, y = vectors(rng, count, 8 * 8 * 2)
    return x.reshape(-1, 8, 8, 2), y


def sequences(rng, count):
    x, y = vectors(rng, count, LENGTH * 4)
    return x.reshape(-1, LENGTH, 4), y


def noisy_images(rng, count):
    clean = rng.normal(size=(count, 4, 4, 2)).repeat(2, 1).repeat(2, 2)
    return (0.8 * clean + 0.6 * rng.normal(size=clean.shape)).astype("float32"), 0.8 * clean


def flat_vectors(rng, count):
    """Unit power within a subspace, as its own target."""
    x = rng.normal(size=(count, 6)) @ np.random.default_rng(1).normal(size=(6, 32)) / 6**0.5
    return x.astype("float32"), x


def text(rng, count):
    """Each token is followed by one of three others."""
    successors = np.random.default_rng(1).integers(0, TOKENS, (TOKENS, 3))
    tokens = [rng.integers(0, TOKENS, count)]
    for _ in range(LENGTH):
        tokens.append(successors[tokens[-1], rng.integers(0, 3, count)])
    tokens = np.stack(tokens, 1).astype("int32")
    return tokens[:, :-1], tokens[:, 1:]


def ratings(rng, count):
    users, items = rng.integers(0, 40, (2, count)).astype("int32")
    tastes = np.random.default_rng(1).normal(size=(2, 40, 3))
    return [users, items], (
        np.sum(tastes[0, users] * tastes[1, items], -1, keepdims=True) > 0
    ) * 1.0


def stack(shape, body, head=lambda h: layers.Dense(CLASSES)(h)):
    x = keras.Input(shape)
    return keras.Model(x, head(body(x)))


def plain(dense=layers.Dense, activation="relu", classes=CLASSES):
    body = keras.Sequential([dense(32, activation) for _ in range(6)])
    return stack((32,), body, layers.Dense(classes))


def residual(dense=layers.Dense, norm=layers.Identity):
    def body(x):
        h = dense(32)(x)
        for _ in range(6):
            h = layers.ReLU()(h + norm()(dense(32)(layers.ReLU()(norm()(dense(32)(h))))))
        return h

    return stack((32,), body)


def convolutional():
    def body(h):
        for filters in (8, 16):
            h = layers.MaxPooling2D()(
                layers.Conv2D(filters, 3, padding="same", activation="relu")(h)
            )
        return layers.Dense(32, "relu")(layers.Dropout(0.25)(layers.Flatten()(h)))

    return stack((8, 8, 2), body)


def u_net(conv=layers.Conv2D, pool=layers.MaxPooling2D, up=layers.Conv2DTranspose, outputs=2):
    options = {"padding": "same", "activation": "relu"}

    def body(h):
        skips = []
        for filters in (8, 16):
            skips.append(conv(filters, 3, **options)(h))
            h = pool()(skips[-1])
        h = conv(16, 3, **options)(h)
        for filters in (16, 8):
            h = layers.Concatenate()([up(filters, 2, 2)(h), skips.pop()])
            h = conv(filters, 3, **options)(h)
        return h

    return stack((8, 8, 2), body, conv(outputs, 1))


def densely_connected(dense=layers.Dense):
    def body(h):
        for _ in range(5):
            h = layers.Concatenate()([h, dense(12)(ops.relu(h))])
        return h

    return stack((32,), body)


def gated():
    def body(x):
        h = layers.Dense(32)(x)
        for _ in range(3):
            h = h + layers.Dense(32)(layers.Dense(32, "tanh")(h) * layers.Dense(32, "sigmoid")(h))
        gate = layers.Dense(32, "sigmoid")(h)
        return gate * layers.Dense(32, "relu")(h) + (1 - gate) * h

    return stack((32,), body)


def swiglu(blocks=3, norm=layers.Identity, has_shortcuts=True):
    def body(x):
        h = layers.Dense(32)(x)
        for _ in range(blocks):
            normal = norm()(h)
            branch = layers.Dense(32)(layers.Dense(64, "silu")(normal) * layers.Dense(64)(normal))
            h = h + branch if has_shortcuts else branch
        return h

    return stack((32,), body)


class Transformer(keras.Model):
    def __init__(self, is_tied):
        super().__init__()
        self.table = layers.ReversibleEmbedding(TOKENS, 32, tie_weights=is_tied)
        self.positions = layers.Embedding(LENGTH, 32)
        self.norms = [layers.LayerNormalization() for _ in range(5)]
        self.attentions = [layers.MultiHeadAttention(2, 16) for _ in range(2)]
        self.wide = [layers.Dense(64) for _ in range(2)]
        self.narrow = [layers.Dense(32) for _ in range(2)]

    def call(self, tokens):
        h = self.table(tokens) + self.positions(ops.arange(LENGTH))
        for n in range(2):
            normal = self.norms[2 * n](h)
            h = h + self.attentions[n](normal, normal, use_causal_mask=True)
            h = h + self.narrow[n](ops.gelu(self.wide[n](self.norms[2 * n + 1](h))))
        return self.table(self.norms[-1](h), reverse=True)


def transformer(is_tied):
    model = Transformer(is_tied)
    model(np.ones((1, LENGTH), "int32"))
    return model


def two_towers():
    ids = [keras.Input((), dtype="int32") for _ in range(2)]
    towers = [layers.Dense(16)(layers.Dense(32, "relu")(layers.Embedding(40, 16)(x))) for x in ids]
    return keras.Model(ids, layers.Dot(-1)(towers))


def recurrent():
    steps = layers.Bidirectional(layers.LSTM(16, return_sequences=True)), layers.GRU(24)
    return stack((LENGTH, 4), keras.Sequential(steps))


def autoencoder(dense=layers.Dense, outputs=32):
    return stack((32,), keras.Sequential([dense(n, "relu") for n in (24, 12, 24)]), dense(outputs))


def complex_convolutional():
    steps = [ComplexConv1D(12, 3, activation="cardioid") for _ in range(3)]
    return stack((LENGTH, 4), keras.Sequential([*steps, Modulus(), layers.Flatten()]))


class Entry(NamedTuple):
    build: Callable[[], keras.Model]
    data: Callable
    loss: str | keras.Loss = keras.losses.SparseCategoricalCrossentropy(from_logits=True)


ZOO = {
    "plain": Entry(plain, vectors),
    "plain SiLU": Entry(lambda: plain(activation="silu"), vectors),
    "plain two classes": Entry(lambda: plain(classes=2), two_classes),
    "plain complex": Entry(lambda: plain(ComplexDense), complex_vectors),
    "convolutional": Entry(convolutional, images),
    "convolutional complex": Entry(complex_convolutional, sequences),
    "residual": Entry(residual, vectors),
    "residual complex": Entry(lambda: residual(ComplexDense), complex_vectors),
    "residual normalized": Entry(lambda: residual(norm=layers.BatchNormalization), vectors),
    "residual normalized complex": Entry(
        lambda: residual(ComplexDense, complex_layers.ComplexBatchNormalization), complex_vectors
    ),
    "U-Net": Entry(u_net, noisy_images, "mse"),
    "U-Net complex": Entry(
        lambda: u_net(
            ComplexConv2D,
            complex_layers.ComplexMaxPooling2D,
            complex_layers.ComplexConv2DTranspose,
            outputs=1,
        ),
        noisy_images,
        "mse",
    ),
    "densely connected": Entry(densely_connected, vectors),
    "densely connected complex": Entry(lambda: densely_connected(ComplexDense), complex_vectors),
    "gated": Entry(gated, vectors),
    "gated SwiGLU": Entry(swiglu, vectors),
    "transformer tied": Entry(lambda: transformer(True), text),
    "transformer untied": Entry(lambda: transformer(False), text),
    "two towers": Entry(two_towers, ratings, keras.losses.BinaryCrossentropy(from_logits=True)),
    "recurrent": Entry(recurrent, sequences),
    "autoencoder": Entry(autoencoder, flat_vectors, "mse"),
    "autoencoder complex": Entry(lambda: autoencoder(ComplexDense, 16), flat_vectors, "mse"),
}


def first_loss(entry, model, x, y):
    """The loss of the first training step, with moving statistics left as they are."""
    with keras.StatelessScope():
        predicted = model(keras.tree.map_structure(ops.convert_to_tensor, x), training=True)
    return float(ops.convert_to_numpy(ops.mean(keras.losses.get(entry.loss)(y, predicted))))
