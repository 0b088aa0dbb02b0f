"""What the sequence layers learn, over three seeds: a long recall, raw audio and an amplifier."""

import argparse
import sys
import time
from pathlib import Path

import keras
import numpy as np

sys.path.insert(0, str(Path(__file__).parent.parent / "examples"))
import amplifier
import long_memory
import spoken_digits

from keras_cinit.layers import LRU

CROSSENTROPY = keras.losses.SparseCategoricalCrossentropy(from_logits=True)


def recall(seed, steps=4000, updates=400):
    """Keras's layers get as many seconds as the LRU took, compilation apart."""
    test = long_memory.sequences(np.random.default_rng(100), 256, steps)
    seconds = np.inf
    for name, model in long_memory.models(steps).items():
        model.compile(keras.optimizers.Adam(long_memory.RATE), CROSSENTROPY, metrics=["acc"])
        rng, spent, done = np.random.default_rng(seed), 0, 0
        while done < updates and spent < seconds:
            batch, start = long_memory.sequences(rng, 16, steps), time.perf_counter()
            model.train_on_batch(*batch)
            spent, done = spent + (time.perf_counter() - start) * (done > 0), done + 1
        seconds = min(seconds, spent)
        accuracy = model.evaluate(*test, verbose=0)[1]
        print(f"recall, seed {seed}: {name:6}{accuracy:7.1%} after {done} updates, {spent:.0f} s")


def digits(seed, data, epochs=8, width=24):
    """The first LRU reads one sample at each step. Two more read its loudness, every 128 steps."""
    (x, y), test = data
    inputs = keras.Input((x.shape[1], 1))
    h = LRU(width, 0.9, 0.98, np.pi)(keras.layers.Dense(width, use_bias=False)(inputs))
    h = keras.ops.mean(keras.layers.Reshape((-1, 128, width))(h * h), 2)
    h = keras.layers.BatchNormalization(momentum=0.9)(keras.ops.log(h + 1e-3))
    h = keras.layers.Dense(2 * width)(h)
    for _ in range(2):
        block = LRU(2 * width, 0.5, 0.99, 1.0)(keras.layers.LayerNormalization()(h))
        h = h + keras.layers.Dense(2 * width)(keras.ops.gelu(block))
    model = keras.Model(inputs, keras.layers.Dense(10)(keras.ops.mean(h, 1)))
    rate = keras.optimizers.schedules.CosineDecay(0.01, epochs * len(x) // 16)
    model.compile(keras.optimizers.Adam(rate), CROSSENTROPY, metrics=["acc"])
    start = time.perf_counter()
    model.fit(x, y, batch_size=16, epochs=epochs, verbose=0)
    seconds, accuracy = time.perf_counter() - start, model.evaluate(*test, verbose=0)[1]
    print(f"spoken digits, seed {seed}: {accuracy:.1%} after {epochs} epochs, {seconds:.0f} s")


def power_amplifier(seed):
    rng = np.random.default_rng(seed)
    training, (x, y) = amplifier.simulate(rng, 30_000), amplifier.simulate(rng, 10_000)
    for name, model in amplifier.recurrent_models().items():
        error = amplifier.error_db(amplifier.fit_recurrent(model, *training, x), y)
        print(f"amplifier, seed {seed}: {name:11}{error:6.1f} dB, {model.count_params()} weights")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("tasks", nargs="+", choices=["recall", "digits", "amplifier"])
    parser.add_argument("--data", type=Path, help="the Free Spoken Digit Dataset, for digits")
    parser.add_argument("--seeds", nargs="+", type=int, default=[0, 1, 2])
    arguments = parser.parse_args()
    tasks = {"recall": recall, "amplifier": power_amplifier}
    if "digits" in arguments.tasks:
        if arguments.data is None:
            parser.error("digits needs --data")
        data = spoken_digits.load(
            arguments.data, lambda path: spoken_digits.waveform(path)[:4096, None]
        )
        tasks["digits"] = lambda seed: digits(seed, data)
    for task in arguments.tasks:
        for seed in arguments.seeds:
            keras.utils.set_random_seed(seed)
            tasks[task](seed)
