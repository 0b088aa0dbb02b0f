"""Your own linear recurrent unit recalls a symbol after 300 steps, if it starts on the right ring.

The unit is h ← λ·h + γ·x, with one complex λ for each feature (Orvieto et al. 2023). After t
steps an input has shrunk by |λ|ᵗ, and so has the gradient that would teach λ to keep it.
"""

import keras
import matplotlib.pyplot as plt
import numpy as np
from keras import ops

from keras_cinit import ComplexRayleigh, ComplexRing, LayerSpec
from keras_cinit.layers import ComplexDense, interleave

STEPS, CHANNELS, SYMBOLS, UNITS = 300, 4, 8, 32


class LinearRecurrentUnit(keras.Layer):
    """Takes interleaved sequences ``(batch, steps, 2 * units)``, and returns the last state."""

    def __init__(self, initializers, **kwargs):
        super().__init__(**kwargs)
        self.initializers = initializers

    def build(self, input_shape):
        names = "nu_log", "theta_log", "gamma_log"
        self.nu_log, self.theta_log, self.gamma_log = (
            self.add_weight(shape=(input_shape[-1] // 2,), initializer=initializer, name=name)
            for name, initializer in zip(names, self.initializers, strict=True)
        )

    def call(self, x):
        # The last state is the sum of γ·λᵃᵍᵉ·x over the steps, so it needs no loop.
        age = ops.arange(x.shape[1] - 1, -1, -1, dtype=self.compute_dtype)[:, None]
        modulus = ops.exp(self.gamma_log - age * ops.exp(self.nu_log))
        phase = age * ops.exp(self.theta_log)
        a, b = modulus * ops.cos(phase), modulus * ops.sin(phase)
        real, imag = x[..., 0::2], x[..., 1::2]
        state = [ops.sum(a * real - b * imag, 1), ops.sum(a * imag + b * real, 1)]
        return ops.reshape(ops.stack(state, -1), (-1, x.shape[-1]))

    def layer_spec(self):
        # Eigenvalues are no kernel: `audit` measures this layer, and no repair rescales it.
        return LayerSpec("opaque")


def rayleigh_logarithms():
    """Draw the eigenvalues as a kernel's weights are drawn, and scale them into the unit circle."""
    values = ops.convert_to_numpy(ComplexRayleigh()((UNITS,), "complex64"))
    modulus, phase = 0.98 * abs(values) / abs(values).max(), np.angle(values) % (2 * np.pi)
    logarithms = np.log(-np.log(modulus)), np.log(phase), np.log(1 - modulus**2) / 2
    return [keras.initializers.Constant(logarithm) for logarithm in logarithms]


# name: what returns the initializers of nu_log, theta_log and gamma_log
STARTS = {
    "ring from 0.99 to 0.999": ComplexRing(0.99, 0.999).log_parts,
    "Rayleigh, at most 0.98": rayleigh_logarithms,
}


def sequences(rng, count):
    """Return noise with one of the symbols added at the first step, and which symbol it was."""
    symbols = np.exp(2j * np.pi * np.outer(range(SYMBOLS), range(1, CHANNELS + 1)) / SYMBOLS)
    labels = rng.integers(SYMBOLS, size=count)
    z = rng.normal(0, 0.5, (count, STEPS, CHANNELS, 2)) @ [1, 1j]
    z[:, 0] += 8 * symbols[labels]
    return interleave(z.astype("complex64")), labels


def make_model(initializers):
    return keras.Sequential(
        [
            keras.Input((STEPS, 2 * CHANNELS)),
            ComplexDense(UNITS, use_bias=False, kernel_initializer=ComplexRayleigh("lecun")),
            LinearRecurrentUnit(initializers, name="unit"),
            keras.layers.Dense(SYMBOLS),
        ]
    )


def eigenvalues(model):
    nu_log, theta_log, _ = model.get_layer("unit").get_weights()
    return np.exp(-np.exp(nu_log) + 1j * np.exp(theta_log))


def main(epochs=6):
    keras.utils.set_random_seed(0)
    rng = np.random.default_rng(0)
    training, test = sequences(rng, 3000), sequences(rng, 1000)
    figure, axes = plt.subplots(1, 3, figsize=(12, 3.9), layout="constrained")
    results = {}
    for name, start in STARTS.items():
        model = make_model(start())
        first = eigenvalues(model)
        loss = keras.losses.SparseCategoricalCrossentropy(from_logits=True)
        rate = keras.optimizers.schedules.CosineDecay(0.005, epochs * len(training[0]) / 32)
        model.compile(keras.optimizers.Adam(rate), loss, metrics=["acc"])
        history = model.fit(*training, epochs=epochs, validation_data=test, verbose=0).history
        memory = np.max(abs(first).astype(float)[:, None] ** np.arange(STEPS), axis=0)
        results[name] = memory[-1], history["val_acc"][-1]
        axes[0].scatter(first.real, first.imag, s=14)
        axes[1].semilogy(memory)
        axes[2].plot(range(1, epochs + 1), history["val_acc"], label=name)

    print(f"{'first eigenvalues':26}{f'kept after {STEPS} steps':>22}{'test accuracy':>16}")
    for name, (kept, accuracy) in results.items():
        print(f"{name:26}{kept:22.2g}{accuracy:16.1%}")
    print(f"{'guessing':48}{1 / SYMBOLS:16.1%}")

    axes[0].add_patch(plt.Circle((0, 0), 1, fill=False, color="grey", zorder=0))
    axes[0].set(title="First eigenvalues", xlabel="real", ylabel="imaginary", aspect=1)
    axes[1].set(title="What the slowest unit keeps", xlabel="steps", ylabel="share of an input")
    axes[2].set(title="Recalling the symbol", xlabel="epoch", ylabel="test accuracy", ylim=(0, 1))
    axes[2].legend()
    figure.savefig("long_memory.png")
    print("Wrote long_memory.png")
    return results


if __name__ == "__main__":
    main()
