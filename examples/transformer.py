"""A small language model learns in a fraction of the steps if its heads start at their neighbours.

It predicts the next character of Python's own manual, which ships with Python.
"""

import itertools
import pydoc_data.topics

import keras
import matplotlib.pyplot as plt
import numpy as np
from keras import layers, ops

import keras_cinit as kc

LENGTH, BATCH = 64, 16


def text():
    """Return training and test windows of LENGTH + 1 characters, and the size of the alphabet."""
    manual = "".join(pydoc_data.topics.topics.values())
    # Some topics repeat others, and a repeated paragraph would leak into the test set.
    paragraphs = list(dict.fromkeys(manual.split("\n\n")))
    alphabet = np.unique(list(manual))

    def windows(parts):
        characters = np.searchsorted(alphabet, list("\n\n".join(parts))).astype("int32")
        return np.lib.stride_tricks.sliding_window_view(characters, LENGTH + 1)

    train = [paragraph for n, paragraph in enumerate(paragraphs) if n % 20]
    return windows(train), windows(paragraphs[::20])[::LENGTH], len(alphabet)


class Positions(keras.Layer):
    """Adds a learned vector to each position."""

    def build(self, shape):
        self.table = layers.Embedding(*shape[1:], name="table")
        self.table.build()

    def call(self, tokens):
        return tokens + self.table(ops.arange(tokens.shape[1]))


def blocks(tokens, depth=4, causal=False, norm_first=True):
    """An ordinary transformer, with heads of 32 features."""
    width = tokens.shape[-1]

    def residual(h, branch):
        norm = layers.LayerNormalization(epsilon=1e-5)
        return h + branch(norm(h)) if norm_first else norm(h + branch(h))

    def attend(h):
        return layers.MultiHeadAttention(width // 32, 32)(h, h, use_causal_mask=causal)

    def think(h):
        return layers.Dense(width)(layers.Dense(2 * width, "gelu")(h))

    h = Positions(name="positions")(tokens)
    for _ in range(depth):
        h = residual(residual(h, attend), think)
    return layers.LayerNormalization(epsilon=1e-5)(h) if norm_first else h


def language_model(alphabet, width=64, length=LENGTH, causal=True, **options):
    characters = keras.Input((length,), dtype="int32")
    h = blocks(layers.Embedding(alphabet, width)(characters), causal=causal, **options)
    return compiled(keras.Model(characters, layers.Dense(alphabet)(h)))


def compiled(model):
    loss = keras.losses.SparseCategoricalCrossentropy(from_logits=True)
    model.compile(keras.optimizers.Adam(), loss, metrics=["accuracy"])
    return model


def train(model, batches, steps, rate):
    """Yield after each step of a new run, whose rate warms up and then falls along a cosine."""
    for variable in model.optimizer.variables:
        variable.assign(np.zeros(variable.shape, variable.dtype))
    for step, (x, y) in enumerate(itertools.islice(batches, steps), 1):
        shape = min(20 * step / steps, (1 + np.cos(np.pi * (step - 1) / steps)) / 2)
        model.optimizer.learning_rate = rate * shape
        model.train_on_batch(x, y)
        yield step


def batches_of(windows, seed):
    rng = np.random.default_rng(seed)
    while True:
        batch = windows[rng.integers(0, len(windows), BATCH)]
        yield batch[:, :-1], batch[:, 1:]


def first_attention(model, characters):
    """Return the weights that each head of the first layer gives to each pair of positions."""
    attention = next(x for x in model.layers if isinstance(x, layers.MultiHeadAttention))
    h = keras.Model(model.inputs[0], attention.input[0])(characters)
    _, scores = attention(h, h, use_causal_mask=True, return_attention_scores=True)
    return ops.convert_to_numpy(scores).mean(axis=0)


def main(steps=(900, 300), rates=(4e-3, 12e-3)):
    windows, test, alphabet = text()
    model = language_model(alphabet)
    figure, plots = plt.subplot_mosaic(
        "ABE;CDE", figsize=(10, 4.4), layout="constrained", width_ratios=[1, 1, 2.4]
    )
    losses = {}
    for name, count, rate, keys in zip(
        ("Keras's", "local"), steps, rates, ("AB", "CD"), strict=True
    ):
        kc.reinitialize(model, scheme="reset", seed=0)
        if name == "local":
            changes = kc.reinitialize(model, scheme="local", seed=0)
            print(*(f"{k}: {v}" for k, v in changes.changed.items() if "query" in k), sep="\n")
        for head, scores in enumerate(first_attention(model, test[:16, :-1])):
            plots[keys[head]].imshow(scores[:16, :16], vmin=0, vmax=1, cmap="Blues")
            plots[keys[head]].set(
                title=f"{name} start, head {head + 1}", xticks=[0, 15], yticks=[0, 15]
            )
        curve = {
            step: model.evaluate(test[:, :-1], test[:, 1:], batch_size=100, verbose=0)[0]
            for step in train(model, batches_of(windows, 0), count, rate)
            if step % 50 == 0 or step == count
        }
        losses[name] = curve[count]
        print(f"{name} start: a test loss of {curve[count]:.2f} after {count} steps")
        plots["E"].plot(curve.keys(), curve.values(), marker=".", label=f"{name} start")
    plots["C"].set(xlabel="looks at position", ylabel="position")
    plots["E"].set(xlabel="training steps", ylabel="test loss", title="Next character")
    plots["E"].grid(alpha=0.3)
    plots["E"].legend()
    figure.savefig("transformer.png")
    print("Wrote transformer.png")
    return losses


if __name__ == "__main__":
    main()
