"""The tasks on which starts for transformers are compared, each with an ordinary model."""

import io
import sys
import tarfile
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

import keras
import numpy as np
from keras import layers
from PIL import Image

sys.path.append(str(Path(__file__).parent.parent / "examples"))
import spoken_digits
import transformer


class Task(NamedTuple):
    model: keras.Model
    # From a seed to endless batches.
    batches: Callable
    test: tuple
    # "loss" or "accuracy"
    measure: str = "accuracy"


def sampled(x, y, size=32):
    def batches(seed):
        rng = np.random.default_rng(seed)
        while True:
            rows = rng.integers(0, len(x), size)
            yield x[rows], y[rows]

    return batches


def classifier(inputs, tokens, classes, **options):
    h = layers.GlobalAveragePooling1D()(transformer.blocks(tokens, **options))
    return transformer.compiled(keras.Model(inputs, layers.Dense(classes)(h)))


def text(_, **options):
    train, test, alphabet = transformer.text()
    model = transformer.language_model(alphabet, **options)
    batches = lambda seed: transformer.batches_of(train, seed)  # noqa: E731
    return Task(model, batches, (test[:, :-1], test[:, 1:]), "loss")


def images(paths, width=64, **options):
    """CIFAR-10 in patches of 4×4, from an archive of train/CLASS/*.jpg and test/CLASS/*.jpg."""
    found = {"train": [], "test": []}
    with tarfile.open(paths.images) as archive:
        for member in filter(tarfile.TarInfo.isfile, archive):
            *_, part, label, _ = member.name.split("/")
            image = Image.open(io.BytesIO(archive.extractfile(member).read()))
            found[part].append((np.asarray(image, "float32") / 64 - 1.9, label))
    train, test = (
        (np.stack(x), np.unique(y, return_inverse=True)[1])
        for x, y in (zip(*pairs, strict=True) for pairs in found.values())
    )
    inputs = keras.Input((32, 32, 3))
    tokens = layers.Reshape((64, width))(layers.Conv2D(width, 4, 4)(inputs))
    return Task(classifier(inputs, tokens, 10, **options), sampled(*train), test)


def speech(paths):
    """The spoken digits, with the log-magnitudes of one frame for each token."""
    (x, y), (x_test, y_test) = spoken_digits.load(paths.digits)
    x, x_test = (np.log(1e-2 + abs(a.view("complex64")[..., 0])) for a in (x, x_test))
    x, x_test = ((a - x.mean()) / x.std() for a in (x, x_test))
    inputs = keras.Input(x.shape[1:])
    return Task(classifier(inputs, layers.Dense(64)(inputs), 10), sampled(x, y), (x_test, y_test))


def generated(model, make):
    def batches(seed):
        rng = np.random.default_rng(seed)
        while True:
            yield make(rng, 32)

    return Task(model, batches, make(np.random.default_rng(999), 1000))


def reversing(_):
    def make(rng, count):
        x = rng.integers(0, 16, (count, 24), "int32")
        return x, x[:, ::-1].copy()

    return generated(transformer.language_model(16, length=24, causal=False), make)


def recalling(_):
    """Eight tokens each hold a key and its value, in any order. The last one asks for a key."""

    def make(rng, count):
        keys = rng.permuted(np.tile(np.arange(16), (count, 1)), axis=1)[:, :8]
        values, asked = rng.integers(0, 16, (count, 8)), rng.integers(0, 8, (count, 1))
        keys = np.hstack([keys, np.take_along_axis(keys, asked, 1)])
        x = np.stack([keys, 16 + np.pad(values, [(0, 0), (0, 1)], constant_values=16)], -1)
        return x.astype("int32"), np.take_along_axis(values, asked, 1)[:, 0]

    inputs = keras.Input((9, 2), dtype="int32")
    keys, values = (layers.Embedding(33, 64)(inputs[..., n]) for n in range(2))
    last = transformer.blocks(keys + values)[:, -1]
    return generated(transformer.compiled(keras.Model(inputs, layers.Dense(16)(last))), make)


def sets(_):
    """How many different symbols does a set of 16 hold?"""

    def make(rng, count):
        x = rng.integers(0, rng.integers(1, 33, (count, 1)), (count, 16))
        x = np.take_along_axis(rng.permuted(np.tile(np.arange(32), (count, 1)), axis=1), x, 1)
        return x.astype("int32"), np.array([len(set(row)) - 1 for row in x])

    inputs = keras.Input((16,), dtype="int32")
    return generated(classifier(inputs, layers.Embedding(32, 64)(inputs), 16), make)
