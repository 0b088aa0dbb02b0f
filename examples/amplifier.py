"""Regression on I/Q samples: model a power amplifier with memory.

With no biases and ModReLU, the dense network turns its output with the input's phase, as the
amplifier does. So does ComplexGRU. A real GRU with as many weights has to learn that.
"""

import keras
import matplotlib.pyplot as plt
import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from scipy import signal

from keras_cinit.layers import ComplexDense, ComplexGRU, ModReLU, deinterleave, interleave

TAPS, NOISE_DB = 4, -45


def complex_noise(rng, size):
    return (rng.normal(size=size) + 1j * rng.normal(size=size)) / np.sqrt(2)


def simulate(rng, size):
    """Return windows of input, and the output of a filter, a saturation and a filter."""
    x = signal.lfilter(signal.firwin(33, 0.5), 1, complex_noise(rng, size))
    x /= x.std()
    u = signal.lfilter([1, 0.15 - 0.1j], 1, x)
    drive = 0.2 * abs(u) ** 2
    y = signal.lfilter(
        [1, 0.1j, -0.05], 1, u / np.sqrt(1 + drive) * np.exp(0.6j * drive / (1 + drive))
    )
    y = y / y.std() + 10 ** (NOISE_DB / 20) * complex_noise(rng, size)
    return sliding_window_view(x, TAPS), y[TAPS - 1 :, None]


def error_db(predicted, y):
    return 10 * np.log10(np.mean(abs(predicted - y) ** 2) / np.mean(abs(y) ** 2))


def recurrent_models():
    """Both read one sample at a time, and have about 400 weights."""
    pairs = {
        "ComplexGRU": [ComplexGRU(9, return_sequences=True), ComplexDense(1, use_bias=False)],
        "real GRU": [keras.layers.GRU(10, return_sequences=True), keras.layers.Dense(2)],
    }
    return {name: keras.Sequential([keras.Input((None, 2)), *pair]) for name, pair in pairs.items()}


def fit_recurrent(model, x, y, x_test, epochs=60, length=30):
    """Train on pieces of the signal, and predict for the test signal as a whole."""
    pieces = [interleave(z[: len(z) // length * length, -1].reshape(-1, length, 1)) for z in (x, y)]
    # The first outputs of a piece depend on samples that it lacks.
    counted = np.tile(np.arange(length) >= TAPS, (len(pieces[0]), 1)).astype("float32")
    rate = keras.optimizers.schedules.CosineDecay(0.02, epochs * len(counted) // 16)
    model.compile(keras.optimizers.Adam(rate), "mse")
    model.fit(*pieces, sample_weight=counted, batch_size=16, epochs=epochs, verbose=0)
    whole = np.concatenate([x_test[0, :-1], x_test[:, -1]])[None, :, None]
    return deinterleave(model.predict(interleave(whole), verbose=0))[0, TAPS - 1 :]


def main(epochs=60):
    keras.utils.set_random_seed(0)
    rng = np.random.default_rng(0)
    (x, y), (x_test, y_test) = simulate(rng, 30_000), simulate(rng, 10_000)

    model = keras.Sequential([keras.Input((2 * TAPS,))])
    for _ in range(2):
        model.add(ComplexDense(24, use_bias=False))
        model.add(ModReLU())
    model.add(ComplexDense(1, use_bias=False))
    rate = keras.optimizers.schedules.CosineDecay(0.01, epochs * len(x) // 128)
    model.compile(keras.optimizers.Adam(rate), "mse")
    model.fit(interleave(x), interleave(y), batch_size=128, epochs=epochs, verbose=0)

    predictions = {
        "best linear filter": x_test @ np.linalg.lstsq(x, y)[0],
        "dense network": deinterleave(model.predict(interleave(x_test), 1024, verbose=0)),
    }
    for name, recurrent in recurrent_models().items():
        predictions[name] = fit_recurrent(recurrent, x, y, x_test, epochs)
    results = {name: error_db(predicted, y_test) for name, predicted in predictions.items()}
    print(f"{'normalized error':20}{'expected at best':>18}{'measured':>11}")
    # No filter can beat the least-squares fit to the test set itself; no model, the noise.
    limits = error_db(x_test @ np.linalg.lstsq(x_test, y_test)[0], y_test), *[NOISE_DB] * 3
    for (name, error), limit in zip(results.items(), limits, strict=True):
        print(f"{name:20}{limit:15.1f} dB{error:8.1f} dB")

    figure, axes = plt.subplots(1, 2, figsize=(11, 4.2), layout="constrained")
    for name, output in {"amplifier": y_test, **predictions}.items():
        size = 14 if output is y_test else 2
        axes[0].scatter(abs(x_test[:1500, -1]), abs(output[:1500]), s=size, label=name)
        shown = output if output is y_test else output - y_test
        label = "amplifier's output" if output is y_test else f"error of the {name}"
        axes[1].psd(shown.ravel(), Fs=1, label=label)
    axes[0].set(title="Compression", xlabel="|input|", ylabel="|output|")
    axes[1].set(title="Spectra", xlabel="frequency / sample rate", ylabel="dB")
    axes[0].legend(markerscale=2)
    axes[1].set(ylim=(-50, 20), yticks=range(-50, 20, 10))
    axes[1].legend(loc="upper center", ncols=2, fontsize=8)
    figure.savefig("amplifier.png")
    print("Wrote amplifier.png")
    return results


if __name__ == "__main__":
    main()
