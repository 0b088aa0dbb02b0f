"""A linear recurrent unit recalls a symbol after 1,000 steps, if it starts on the right ring.

The unit is h ← λ·h + γ·Bx (Orvieto et al. 2023). After t steps an input has shrunk by |λ|ᵗ, and
so has the gradient that would teach λ to keep it.
"""

import keras
import matplotlib.pyplot as plt
import numpy as np

from keras_cinit.layers import LRU

STEPS, SYMBOLS, UNITS, RATE = 1000, 8, 32, 0.01


def sequences(rng, count, steps=STEPS):
    """Return noise after a loud symbol at the first step, and which symbol it was."""
    labels = rng.integers(SYMBOLS, size=count)
    x = 0.1 * rng.standard_normal((count, steps, SYMBOLS), "float32")
    x[np.arange(count), 0, labels] += 10
    return x, labels


def classifier(steps, layer):
    """Read the symbol off the layer's output at the last step."""
    inputs = keras.Input((steps, SYMBOLS))
    h = layer(inputs)
    h = keras.layers.LayerNormalization()(h[:, -1] if isinstance(layer, LRU) else h)
    return keras.Model(inputs, keras.layers.Dense(SYMBOLS)(h))


def slow_unit(steps):
    """Its states remember from a third of the sequence to ten times its length."""
    return LRU(UNITS, 1 - 3 / steps, 1 - 0.1 / steps, 10 / steps)


def models(steps):
    stock = {name: getattr(keras.layers, name)(2 * UNITS) for name in ("LSTM", "GRU")}
    return {
        name: classifier(steps, layer) for name, layer in {"LRU": slow_unit(steps), **stock}.items()
    }


def main(epochs=4):
    keras.utils.set_random_seed(0)
    rng = np.random.default_rng(0)
    training, test = sequences(rng, 1600), sequences(rng, 500)
    figure, axes = plt.subplots(1, 3, figsize=(12, 3.9), layout="constrained")
    results = {}
    starts = {"from 0.997 to 0.9999": slow_unit(STEPS), "from 0 to 0.98": LRU(UNITS, 0, 0.98)}
    for name, unit in starts.items():
        model = classifier(STEPS, unit)
        first = np.exp(-np.exp(unit.nu_log.numpy()) + 1j * np.exp(unit.theta_log.numpy()))
        loss = keras.losses.SparseCategoricalCrossentropy(from_logits=True)
        model.compile(keras.optimizers.Adam(RATE), loss, metrics=["acc"])
        history = model.fit(*training, epochs=epochs, validation_data=test, verbose=0).history
        memory = abs(first).astype(float).max() ** np.arange(STEPS)
        results[name] = memory[-1], history["val_acc"][-1]
        axes[0].scatter(first.real, first.imag, s=14)
        axes[1].semilogy(memory)
        axes[2].plot(range(1, epochs + 1), history["val_acc"], label=f"|λ| {name}")

    print(f"{'first moduli':26}{f'kept after {STEPS} steps':>22}{'test accuracy':>16}")
    for name, (kept, accuracy) in results.items():
        print(f"{name:26}{kept:22.2g}{accuracy:16.1%}")
    print(f"{'guessing':48}{1 / SYMBOLS:16.1%}")

    axes[0].add_patch(plt.Circle((0, 0), 1, fill=False, color="grey", zorder=0))
    axes[0].set(title="First eigenvalues", xlabel="real", ylabel="imaginary", aspect=1)
    axes[1].set(title="What the slowest unit keeps", xlabel="steps", ylabel="share of an input")
    axes[2].set(title="Recalling the symbol", xlabel="epoch", ylabel="test accuracy")
    axes[2].set(ylim=(0, 1.03), xticks=range(1, epochs + 1))
    axes[2].legend()
    figure.savefig("long_memory.png")
    print("Wrote long_memory.png")
    return results


if __name__ == "__main__":
    main()
