"""Deep complex networks read digits from their Fourier transform, if they start right."""

import itertools

import keras
import matplotlib.pyplot as plt
import numpy as np
from sklearn.datasets import load_digits
from sklearn.model_selection import train_test_split

from keras_cinit import ComplexRayleigh, ComplexUnitary, reinitialize
from keras_cinit.layers import ComplexDense, interleave

# name: the arguments of `reinitialize`
STARTS = {
    "mirrored": {"scheme": "mirrored"},
    "unitary, gain 1.41": {"initializer": ComplexUnitary(gain=2**0.5)},
    "ComplexRayleigh he": {"initializer": ComplexRayleigh("he")},
    "Keras's GlorotUniform on each part": {"initializer": "glorot_uniform"},
    "Keras's HeNormal on each part": {"initializer": "he_normal"},
}
BATCH = 32


def k_space():
    images, labels = load_digits(return_X_y=True)
    z = np.fft.fft2((images - images.mean(axis=0)).reshape(-1, 8, 8)).reshape(-1, 64)
    z /= np.sqrt(np.mean(abs(z) ** 2))
    return train_test_split(interleave(z.astype("complex64")), labels, random_state=0)


def classifier(body, shape=(128,)):
    """Return a compiled model: these layers, and then a real one that gives ten logits."""
    model = keras.Sequential([keras.Input(shape), body, keras.layers.Dense(10)])
    loss = keras.losses.SparseCategoricalCrossentropy(from_logits=True)
    model.compile(keras.optimizers.SGD(momentum=0.9), loss)
    model.optimizer.build(model.trainable_variables)
    return model


def network(depth):
    return classifier(keras.Sequential([ComplexDense(64, "crelu") for _ in range(depth)]))


def restart(model, rate, seed, **arguments):
    """Start a run on a model that is compiled already, which saves compiling it again."""
    for variable in model.optimizer.variables:
        variable.assign(np.zeros(variable.shape))
    model.optimizer.learning_rate = rate
    body, head = model.layers
    reinitialize(model, scheme="reset", seed=seed)
    reinitialize(head, "lecun_normal", seed=1000 + seed)
    if arguments:
        reinitialize(body, seed=seed, **arguments)


def accuracies(model, data, seed, every):
    """Train without end, and yield the test accuracy after every so many steps."""
    x, x_test, y, y_test = data
    rng = np.random.default_rng(seed)
    epochs = (rng.permutation(len(x))[: len(x) // BATCH * BATCH] for _ in itertools.count())
    batches = (rows for epoch in epochs for rows in epoch.reshape(-1, BATCH))
    while True:
        for rows in itertools.islice(batches, every):
            model.train_on_batch(x[rows], y[rows])
        yield np.mean(model.predict_on_batch(x_test).argmax(-1) == y_test)


def curves_at_the_best_rate(model, data, arguments, rates, seeds, steps, every):
    def curve(rate, seed):
        restart(model, rate, seed, **arguments)
        return list(itertools.islice(accuracies(model, data, seed, every), steps // every))

    trials = {rate: curve(rate, 0) for rate in rates}
    best = max(trials, key=lambda rate: np.mean(trials[rate][-3:]))
    return np.array([trials[best], *(curve(best, seed) for seed in range(1, seeds))])


def main(names=tuple(STARTS), depths=(3, 10, 30, 100), seeds=3, steps=200, every=10):
    data, results = k_space(), {}
    print(
        f"Test accuracy after {steps} steps: the mean of {seeds} seeds, at the best of three rates"
    )
    print(f"{'layers':36}" + "".join(f"{depth:6}" for depth in depths))
    models = {depth: network(depth) for depth in depths}
    for name in names:
        print(f"{name:36}", end="")
        for depth, model in models.items():
            rates = np.array([0.01, 0.03, 0.1]) / depth  # Each layer adds to a step's effect.
            curves = curves_at_the_best_rate(model, data, STARTS[name], rates, seeds, steps, every)
            results[name, depth] = curves
            print(f"{curves[:, -1].mean():6.0%}", end="", flush=True)
        print()
    plot(results, names, depths, every)
    return results


def plot(results, names, depths, every):
    figure, (left, right) = plt.subplots(1, 2, figsize=(10, 4), sharey=True, layout="constrained")
    shown = min(depths, key=lambda depth: abs(depth - 30))
    for name in names:
        style = {
            "linestyle": "--" if "Keras" in name else "-",
            "linewidth": 3 if name == "mirrored" else 1.5,
        }
        curves = results[name, shown]
        steps = every * np.arange(1, curves.shape[1] + 1)
        finals = np.array([results[name, depth][:, -1] for depth in depths]).T
        for ax, x, y in ((left, steps, curves), (right, depths, finals)):
            ax.plot(x, y.mean(axis=0), marker="o" if ax is right else "", label=name, **style)
            ax.fill_between(x, y.min(axis=0), y.max(axis=0), alpha=0.15)
    left.set(
        title=f"{shown} complex layers",
        xlabel="training steps",
        ylabel="test accuracy",
        ylim=(0, 1),
    )
    right.set(title=f"After {steps[-1]} steps", xlabel="complex layers", xscale="log")
    right.set_xticks(depths, map(str, depths), minor=False)
    right.minorticks_off()
    left.yaxis.set_major_formatter("{x:.0%}")
    figure.legend(
        *left.get_legend_handles_labels(), loc="outside lower center", ncols=3, frameon=False
    )
    figure.savefig("deep_kspace.png")
    print("Wrote deep_kspace.png")


if __name__ == "__main__":
    main()
