"""Thirty complex layers read digits from their Fourier transform, if they start right."""

import keras
import matplotlib.pyplot as plt
import numpy as np
from sklearn.datasets import load_digits
from sklearn.model_selection import train_test_split

from keras_cinit import ComplexRayleigh, ScaledUniformFanIn, reinitialize
from keras_cinit.layers import ComplexDense, interleave

# name: initializer, and the factor by which each CReLU layer should change the power
LAWS = {
    "ComplexRayleigh he": (ComplexRayleigh("he"), 1),
    "LecunNormal on each part": (keras.initializers.LecunNormal(), 1),
    "GlorotUniform on each part": (keras.initializers.GlorotUniform(), 1),
    "HeNormal on each part": (keras.initializers.HeNormal(), 2),
    "ScaledUniformFanIn": (ScaledUniformFanIn(), 1 / 3),
}
DEPTH, UNITS = 30, 64


def k_space():
    images, labels = load_digits(return_X_y=True)
    z = np.fft.fft2((images - images.mean(axis=0)).reshape(-1, 8, 8)).reshape(-1, 64)
    z /= np.sqrt(np.mean(abs(z) ** 2))
    return train_test_split(interleave(z.astype("complex64")), labels, random_state=0)


def main(names=tuple(LAWS), seeds=3, epochs=10):
    x, x_test, y, y_test = k_space()
    body = keras.Sequential([ComplexDense(UNITS, "crelu") for _ in range(DEPTH)])
    model = keras.Sequential([keras.Input((128,)), body, keras.layers.Dense(10)])
    loss = keras.losses.SparseCategoricalCrossentropy(from_logits=True)
    # At a constant rate, accuracy jumps by tens of points from one epoch to the next.
    rate = keras.optimizers.schedules.CosineDecay(0.003, epochs * len(x) / 32)
    model.compile(keras.optimizers.SGD(rate, 0.9), loss, metrics=["acc"])
    model.optimizer.build(model.trainable_variables)

    figure, ax = plt.subplots(figsize=(9, 3.8), layout="constrained")
    print(f"{'':27}{'power gain per layer':>20}  test accuracy\n{'':27}  expected  measured")
    results = {}
    for name in names:
        initializer, expected = LAWS[name]
        gains, curves = [], []
        for seed in range(seeds):
            # One compiled model serves every run: zero its state, then draw its kernels.
            keras.utils.set_random_seed(seed)
            for variable in (*model.weights, *model.optimizer.variables):
                variable.assign(np.zeros(variable.shape))
            reinitialize(model.layers[-1])
            reinitialize(body, initializer, seed)
            output = keras.ops.convert_to_numpy(body(x)).astype(float)
            gains.append((np.mean(output**2) / np.mean(x**2)) ** (1 / DEPTH))
            fit = model.fit(x, y, epochs=epochs, validation_data=(x_test, y_test), verbose=0)
            curves.append(fit.history["val_acc"])
        low, high = np.min(curves, axis=0), np.max(curves, axis=0)
        results[name] = np.mean(gains), low[-1], high[-1]
        print(f"{name:27}{expected:10.2f}{np.mean(gains):10.2f}  {low[-1]:.0%} to {high[-1]:.0%}")
        ax.plot(
            range(1, epochs + 1), np.mean(curves, axis=0), ":" if expected < 1 else "-", label=name
        )
        ax.fill_between(range(1, epochs + 1), low, high, alpha=0.15)
    ax.set(title=f"{DEPTH} complex CReLU layers on digits in k-space, {seeds} seeds", ylim=(0, 1))
    ax.set(xlabel="epoch", ylabel="test accuracy (mean and range)")
    figure.legend(loc="outside right center")
    figure.savefig("deep_kspace.png")
    print("\nLecunNormal on each part, and GlorotUniform on these square layers, have the same")
    print("power as Rayleigh He, so expect the three to tie. Wrote deep_kspace.png")
    return results


if __name__ == "__main__":
    main()
