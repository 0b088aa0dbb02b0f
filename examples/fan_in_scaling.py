"""Why the scale of the first weights matters, and why it must follow the fan-in."""

import keras
import matplotlib.pyplot as plt
import numpy as np
from keras import initializers
from keras.ops import convert_to_numpy

from keras_cinit import ScaledNormalFanIn, ScaledUniformFanIn

INPUTS = 10_000
# a = w·x has a variance of INPUTS · var(w) · var(x), and var(x) is 1/3.
# name: initializer, standard deviation of w
DISTRIBUTIONS = {
    "U(-1, 1)": (initializers.RandomUniform(-1, 1, seed=1), 3**-0.5),
    "N(0, 1)": (initializers.RandomNormal(0, 1, seed=2), 1),
    "N(0, 1) cut at 2": (initializers.TruncatedNormal(0, 1, seed=3), 0.8796),
    "N(0, 1/n)": (ScaledNormalFanIn(seed=4), INPUTS**-0.5),
}


def one_weight(ax):
    depths = np.arange(31)
    for weight in (1.5, 0.5):
        signal = np.cumprod(np.where(depths, weight, 1))
        ax.semilogy(depths, signal, label=f"w = {weight}")
        yield f"w = {weight}, after 30 layers", weight**30, signal[-1]
    ax.set(title="One weight, many layers", xlabel="layer", ylabel="signal")
    ax.legend()


def one_neuron(ax, rng, draws):
    x = rng.uniform(-1, 1, INPUTS)
    for name, (initializer, deviation) in DISTRIBUTIONS.items():
        a = x @ convert_to_numpy(initializer((INPUTS, draws)))
        sigmoid = (1 + np.tanh(a / 2)) / 2
        ax.hist(sigmoid, 25, range=(0, 1), density=True, histtype="step", label=name)
        yield f"std of w·x, {name}", deviation * np.sqrt(INPUTS / 3), a.std()
    yield "share of |w·x| < 1, N(0, 1/n)", 0.917, np.mean(abs(a) < 1)
    ax.set(title="Only N(0, 1/n) does not saturate", xlabel="sigmoid(w·x)", ylabel="density")
    ax.legend(loc="upper center")


def linear_stack(ax, rng, width=1000, depth=8):
    """Glorot and Bengio (2010): under U(±1/√n), each layer keeps a third of the variance."""
    x = rng.normal(size=(200, width))
    variances = [x.var()]
    for _ in range(depth):
        x = convert_to_numpy(keras.layers.Dense(width, kernel_initializer=ScaledUniformFanIn())(x))
        variances.append(x.var())
    ax.semilogy(3.0 ** -np.arange(depth + 1), label="a third for each layer")
    ax.semilogy(variances, "o", label="measured")
    ax.set(title="Linear layers under U(±1/√n)", xlabel="layer", ylabel="variance")
    ax.legend()
    yield "loss per layer, U(±1/sqrt(n))", 3, (variances[0] / variances[-1]) ** (1 / depth)


def main(draws=10_000):
    keras.utils.set_random_seed(0)
    rng = np.random.default_rng(0)
    figure, axes = plt.subplots(1, 3, figsize=(13, 4), layout="constrained")
    rows = [*one_weight(axes[0]), *one_neuron(axes[1], rng, draws), *linear_stack(axes[2], rng)]
    print(f"{'':36}{'expected':>10}{'measured':>10}")
    for name, expected, measured in rows:
        print(f"{name:36}{expected:10.3g}{measured:10.3g}")
    figure.savefig("fan_in_scaling.png")
    print("Wrote fan_in_scaling.png")
    return {name: (expected, measured) for name, expected, measured in rows}


if __name__ == "__main__":
    main()
