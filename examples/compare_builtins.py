"""Our initializers beside Keras's: in ordinary real layers, and in a deep complex network."""

import os
import tempfile
from pathlib import Path

os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "3")  # before TensorFlow starts

import keras
import matplotlib.pyplot as plt
import numpy as np
from deep_kspace import k_space
from keras import initializers
from keras.layers import Dense
from keras.ops import convert_to_numpy
from sklearn.datasets import load_digits
from sklearn.model_selection import train_test_split

from keras_cinit import ComplexRayleigh, ScaledUniformFanIn, reinitialize
from keras_cinit.layers import ComplexDense

# name: what makes the initializer, and its variance in a real layer of n inputs and m outputs
REAL = {
    "ComplexRayleigh he": (lambda: ComplexRayleigh("he"), lambda n, m: 1 / n),
    "  with gain sqrt(2)": (lambda: ComplexRayleigh("he", gain=2**0.5), lambda n, m: 2 / n),
    "ScaledUniformFanIn": (ScaledUniformFanIn, lambda n, m: 1 / (3 * n)),
    "GlorotUniform": (initializers.GlorotUniform, lambda n, m: 2 / (n + m)),
    "GlorotNormal": (initializers.GlorotNormal, lambda n, m: 2 / (n + m)),
    "HeUniform": (initializers.HeUniform, lambda n, m: 2 / n),
    "HeNormal": (initializers.HeNormal, lambda n, m: 2 / n),
    "LecunUniform": (initializers.LecunUniform, lambda n, m: 1 / n),
    "LecunNormal": (initializers.LecunNormal, lambda n, m: 1 / n),
}
# name: the factor by which each CReLU layer should change the power. Keras's fill each part.
COMPLEX = {
    "mirrored": 1,
    "ComplexRayleigh he": 1,
    "GlorotUniform": 1,
    "HeNormal": 2,
    "LecunNormal": 1,
}
SHAPE, WIDTH, REAL_DEPTH, COMPLEX_DEPTH = (1000, 500), 512, 20, 30


def powers_after_each(layers, x):
    powers = []
    for layer in layers:
        x = convert_to_numpy(layer(x))
        powers.append(np.mean(x.astype(float) ** 2))
    return np.array(powers)


def train(model, data, rate, epochs):
    """Return the test accuracy after each epoch."""
    x, x_test, y, y_test = data
    loss = keras.losses.SparseCategoricalCrossentropy(from_logits=True)
    model.compile(keras.optimizers.SGD(rate, 0.9), loss, metrics=["acc"])
    fit = model.fit(x, y, epochs=epochs, validation_data=(x_test, y_test), verbose=0)
    return fit.history["val_acc"]


def reloads(model, x):
    with tempfile.TemporaryDirectory() as folder:
        model.save(Path(folder, "model.keras"))
        loaded = keras.saving.load_model(Path(folder, "model.keras"))
    return np.array_equal(convert_to_numpy(model(x)), convert_to_numpy(loaded(x)))


def in_real_layers(name, epochs):
    make, _ = REAL[name]
    images, labels = load_digits(return_X_y=True)
    data = train_test_split(images / 8 - 1, labels, random_state=0)
    hidden = [Dense(64, "relu", kernel_initializer=make()) for _ in range(6)]
    model = keras.Sequential([keras.Input((64,)), *hidden, Dense(10)])
    wide = [Dense(WIDTH, "relu", kernel_initializer=make()) for _ in range(REAL_DEPTH)]
    return {
        "variance": convert_to_numpy(make()(SHAPE)).var(),
        "powers": powers_after_each(wide, np.random.default_rng(0).normal(size=(128, WIDTH))),
        "accuracies": train(model, data, 0.01, epochs),
        "reloads": reloads(model, data[1]),
    }


def in_a_complex_network(name, epochs):
    data = k_space()
    make, _ = REAL["ComplexRayleigh he" if name == "mirrored" else name]
    hidden = [ComplexDense(64, "crelu", kernel_initializer=make()) for _ in range(COMPLEX_DEPTH)]
    model = keras.Sequential([keras.Input((128,)), *hidden, Dense(10)])
    if name == "mirrored":
        reinitialize(model, scheme="mirrored")
    rate = keras.optimizers.schedules.CosineDecay(0.003, epochs * len(data[0]) / 32)
    return {
        "powers": powers_after_each(hidden, data[0]) / np.mean(data[0] ** 2),
        "accuracies": train(model, data, rate, epochs),
    }


def print_real(results):
    print(f"{'':20}{'variance, 1000 x 500':>20}{f'power, {REAL_DEPTH} ReLUs':>20}{'digits':>10}")
    print(f"{'':20}{'  expected  measured' * 2}{'accuracy':>10}{'reloads':>9}")
    for name, row in results.items():
        _, variance = REAL[name]
        power = (WIDTH * variance(WIDTH, WIDTH) / 2) ** REAL_DEPTH
        print(
            f"{name:20}{variance(*SHAPE):10.6f}{row['variance']:10.6f}"
            f"{power:10.1e}{row['powers'][-1]:10.1e}"
            f"{row['accuracies'][-1]:10.1%}{'yes' if row['reloads'] else 'NO':>9}"
        )
    ratio = results["HeUniform"]["variance"] / results["ScaledUniformFanIn"]["variance"]
    print(f"\nHeUniform is not U(±1/sqrt(n)): it has {ratio:.2f} times the variance (expected: 6).")
    print("A real layer holds one part of a complex He kernel, so half of its power: that is")
    print("LecunNormal's variance, and a gain of sqrt(2) gives HeNormal's.")


def print_complex(results, epochs):
    print(f"{'':20}{'power gain per layer':>20}{'test accuracy':>20}")
    print(f"{'':20}  expected  measured{'epoch 1':>10}{f'epoch {epochs}':>10}")
    for name, row in results.items():
        gain, (first, *_, last) = row["powers"][-1] ** (1 / COMPLEX_DEPTH), row["accuracies"]
        print(f"{name:20}{COMPLEX[name]:10.2f}{gain:10.2f}{first:10.1%}{last:10.1%}")
    print("\nKeras's initializers fill each part of a complex kernel, so HeNormal gives twice the")
    print("power that CReLU needs. Glorot and LeCun happen to equal Rayleigh He here.")
    print('"mirrored" is reinitialize(model, scheme="mirrored"), which starts the stack linear.')


def plot(real, deep):
    figure, axes = plt.subplots(2, 2, figsize=(11, 7), layout="constrained")
    colours = {name: f"C{n}" for n, name in enumerate(REAL | COMPLEX)}
    titles = [
        (f"{REAL_DEPTH} real ReLU layers", "6 real layers on digits"),
        (f"{COMPLEX_DEPTH} complex CReLU layers", "The same on digits in k-space"),
    ]
    for (left, right), results, title in zip(axes, (real, deep), titles, strict=True):
        for name, row in results.items():
            style = {"color": colours[name], "ls": "--" if hasattr(initializers, name) else "-"}
            left.semilogy(range(1, len(row["powers"]) + 1), row["powers"], **style)
            right.plot(range(1, len(row["accuracies"]) + 1), row["accuracies"], label=name, **style)
        left.set(title=title[0], xlabel="layer", ylabel="power")
        left.xaxis.get_major_locator().set_params(integer=True)
        right.set(title=title[1], xlabel="epoch", ylabel="test accuracy", ylim=(0, 1))
        right.legend(title="Keras's are dashed", loc="center left", bbox_to_anchor=(1, 0.5))
    figure.savefig("compare_builtins.png")


def main(real_names=tuple(REAL), complex_names=tuple(COMPLEX), epochs=8):
    # Each table is printed when it is complete, so that no backend's message lands inside it.
    keras.utils.set_random_seed(0)
    print("Training ordinary real layers ...\n", flush=True)
    real = {name: in_real_layers(name, epochs) for name in real_names}
    print_real(real)
    print(f"\nTraining {COMPLEX_DEPTH} complex layers on digits in k-space ...\n", flush=True)
    deep = {name: in_a_complex_network(name, epochs) for name in complex_names}
    print_complex(deep, epochs)
    plot(real, deep)
    print("\nWrote compare_builtins.png")
    return real, deep


if __name__ == "__main__":
    main()
