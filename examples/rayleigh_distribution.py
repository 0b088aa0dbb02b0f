"""What ComplexRayleigh draws: a Rayleigh modulus and a uniform phase."""

import keras
import matplotlib.pyplot as plt
import numpy as np

from keras_cinit import ComplexRayleigh

# name: shape, and He's σ = 1 / √fan_in
KERNELS = {"dense 100 to 50": ((100, 50), 1 / 10), "3×3 conv 100 to 50": ((3, 3, 100, 50), 1 / 30)}


def density(r, sigma):
    return r / sigma**2 * np.exp(-(r**2) / (2 * sigma**2))


def main():
    figure, axes = plt.subplot_mosaic(
        [["density", "plane"], list(KERNELS)],
        per_subplot_kw={"plane": {"projection": "polar"}},
        figsize=(9, 7),
        layout="constrained",
    )
    r = np.linspace(0, 7, 300)
    for sigma in (0.5, 1, 2):
        axes["density"].plot(r, density(r, sigma), label=f"σ = {sigma}")
    axes["density"].set(title="The Rayleigh density", xlabel="|w|", ylabel="density")
    axes["density"].legend()

    print(f"{'kernel':20}{'figure':12}{'expected':>10}{'measured':>10}")
    results = {}
    for name, (shape, sigma) in KERNELS.items():
        w = keras.ops.convert_to_numpy(ComplexRayleigh("he", seed=0)(shape, "complex64")).ravel()
        for label, expected, measured in (
            ("mean |w|", sigma * np.sqrt(np.pi / 2), np.mean(abs(w))),
            ("E|w|²", 2 * sigma**2, np.mean(abs(w) ** 2)),
            ("phase rms", np.pi / np.sqrt(3), np.std(np.angle(w))),
        ):
            print(f"{name:20}{label:12}{expected:10.5f}{measured:10.5f}")
            results[name, label] = expected, measured
        r = np.linspace(0, 4.5 * sigma, 300)
        axes[name].hist(abs(w), 50, density=True, alpha=0.5, label="drawn")
        axes[name].plot(r, density(r, sigma), label=f"Rayleigh, σ = {sigma:.3g}")
        axes[name].set(title=f"He, {name}", xlabel="|w|", ylabel="density")
        axes[name].legend()

    axes["plane"].scatter(np.angle(w[:500]), abs(w[:500]), s=6)
    axes["plane"].set(title="500 weights of the convolution", rticks=[0.05, 0.1])
    figure.savefig("rayleigh_distribution.png")
    print("Wrote rayleigh_distribution.png")
    return results


if __name__ == "__main__":
    main()
