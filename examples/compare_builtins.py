"""Our initializers beside Keras's, in ordinary real layers: built, trained, saved, reloaded."""

import tempfile
from pathlib import Path

import keras
import matplotlib.pyplot as plt
import numpy as np
from keras import initializers
from keras.layers import Dense
from keras.ops import convert_to_numpy
from sklearn.datasets import load_digits
from sklearn.model_selection import train_test_split

from keras_cinit import ComplexRayleigh, ScaledUniformFanIn

# name: a new initializer, and its variance for n inputs and m outputs
LAWS = {
    "ComplexRayleigh he": (lambda: ComplexRayleigh("he"), lambda n, m: 1 / n),
    "  with gain √2": (lambda: ComplexRayleigh("he", gain=2**0.5), lambda n, m: 2 / n),
    "ScaledUniformFanIn": (ScaledUniformFanIn, lambda n, m: 1 / (3 * n)),
    "GlorotUniform": (initializers.GlorotUniform, lambda n, m: 2 / (n + m)),
    "GlorotNormal": (initializers.GlorotNormal, lambda n, m: 2 / (n + m)),
    "HeUniform": (initializers.HeUniform, lambda n, m: 2 / n),
    "HeNormal": (initializers.HeNormal, lambda n, m: 2 / n),
    "LecunUniform": (initializers.LecunUniform, lambda n, m: 1 / n),
    "LecunNormal": (initializers.LecunNormal, lambda n, m: 1 / n),
}
SHAPE, WIDTH, DEPTH = (1000, 500), 512, 20


def powers_through_relu_layers(make):
    x = np.random.default_rng(0).normal(size=(128, WIDTH))
    powers = []
    for _ in range(DEPTH):
        x = convert_to_numpy(Dense(WIDTH, "relu", kernel_initializer=make())(x))
        powers.append(np.mean(x**2))
    return powers


def train_and_reload(make, epochs):
    """Return the accuracy after each epoch, and whether the saved model predicts the same."""
    images, labels = load_digits(return_X_y=True)
    x, x_test, y, y_test = train_test_split(images / 8 - 1, labels, random_state=0)
    hidden = [Dense(64, "relu", kernel_initializer=make()) for _ in range(6)]
    model = keras.Sequential([keras.Input((64,)), *hidden, Dense(10, "softmax")])
    model.compile(
        keras.optimizers.SGD(0.01, 0.9), "sparse_categorical_crossentropy", metrics=["acc"]
    )
    history = model.fit(x, y, epochs=epochs, validation_data=(x_test, y_test), verbose=0).history
    with tempfile.TemporaryDirectory() as folder:
        model.save(Path(folder, "model.keras"))
        loaded = keras.saving.load_model(Path(folder, "model.keras"))
    same = np.array_equal(*(convert_to_numpy(each(x_test)) for each in (model, loaded)))
    return history["val_acc"], same


def main(names=tuple(LAWS), epochs=8):
    keras.utils.set_random_seed(0)
    figure, axes = plt.subplots(1, 3, figsize=(13, 4.2), layout="constrained")
    print(f"{'':19}{'variance, 1000→500':>20}{f'power, {DEPTH} ReLUs':>20}{'digits':>10}")
    print(f"{'':19}{'  expected  measured' * 2}{'accuracy':>10}{'reloads':>9}")
    results = {}
    for name in names:
        make, variance = LAWS[name]
        measured = convert_to_numpy(make()(SHAPE)).var()
        powers = powers_through_relu_layers(make)
        expected_power = (WIDTH * variance(WIDTH, WIDTH) / 2) ** DEPTH
        accuracies, same = train_and_reload(make, epochs)
        results[name] = {
            "variance": measured,
            "power": powers[-1],
            "accuracy": accuracies[-1],
            "reloads": same,
        }
        print(
            f"{name:19}{variance(*SHAPE):10.6f}{measured:10.6f}{expected_power:10.1e}"
            f"{powers[-1]:10.1e}{accuracies[-1]:10.1%}{'yes' if same else 'NO':>9}"
        )
        style = "--" if hasattr(initializers, name) else "-"
        axes[0].barh(name, measured * SHAPE[0])
        axes[0].plot(variance(*SHAPE) * SHAPE[0], name, "k|", markersize=18)
        axes[1].semilogy(range(1, DEPTH + 1), powers, style)
        axes[2].plot(range(1, epochs + 1), accuracies, style)
    axes[0].set(title="Measured (bar) and formula (tick)", xlabel="variance × fan-in")
    axes[0].invert_yaxis()
    axes[1].set(title="Real ReLU layers", xlabel="layer", ylabel="power", xticks=range(0, 21, 5))
    axes[2].set(title="Six layers on digits", xlabel="epoch", ylabel="test accuracy")
    figure.supxlabel("Lines have the colours of the bars. Keras's are dashed.", size="medium")
    figure.savefig("compare_builtins.png")

    ratio = results["HeUniform"]["variance"] / results["ScaledUniformFanIn"]["variance"]
    print(f"\nHeUniform is not U(±1/√n): it has {ratio:.2f} times the variance (expected: 6).")
    print("A real layer holds one part of a complex He kernel, so half of its power: that is")
    print("LecunNormal's variance, and gain=√2 gives HeNormal's. Wrote compare_builtins.png")
    return results


if __name__ == "__main__":
    main()
