"""A Fourier operator learns Burgers' equation on 64 points, and solves it as well on 256.

The equation is u_t + u·u_x = ν·u_xx on a circle. The model maps the start to the state at a
later time, when the waves have steepened into fronts (Li et al. 2021).
"""

import keras
import matplotlib.pyplot as plt
import numpy as np

from keras_cinit.layers import SpectralConv1D

VISCOSITY, DURATION, FINE, COARSE = 0.1, 1.0, 256, 64


def solutions(rng, count, steps=200):
    """Return random smooth starts and their ends. Diffusion is exact; advection is by midpoints."""
    k, dt = np.arange(FINE // 2 + 1), DURATION / steps
    z = (rng.normal(size=(count, len(k), 2)) @ [1, 1j]) * FINE * (k > 0) * 0.3 * np.exp(-k * k / 8)
    start, half_decay = np.fft.irfft(z), np.exp(-VISCOSITY * k * k * dt / 2)

    def advection(z):
        return -0.5j * k * np.fft.rfft(np.fft.irfft(z) ** 2)

    for _ in range(steps):
        middle = half_decay * (z + dt / 2 * advection(z))
        z = half_decay * (half_decay * z + dt * advection(middle))
    return start[..., None], np.fft.irfft(z)[..., None]


def make_model(width=24, modes=12):
    start = keras.Input((None, 1))
    h = keras.layers.Dense(width)(start)
    for _ in range(3):
        h = keras.ops.gelu(SpectralConv1D(width, modes)(h) + keras.layers.Dense(width)(h))
    return keras.Model(start, keras.layers.Dense(1)(h))


def main(epochs=40):
    keras.utils.set_random_seed(0)
    rng = np.random.default_rng(0)
    training, (start, end) = solutions(rng, 800), solutions(rng, 200)
    model = make_model()
    rate = keras.optimizers.schedules.CosineDecay(0.005, epochs * len(training[0]) // 16)
    model.compile(keras.optimizers.Adam(rate), "mse")
    model.fit(*(u[:, :: FINE // COARSE] for u in training), batch_size=16, epochs=epochs, verbose=0)

    figure, axes = plt.subplots(1, 2, figsize=(11, 3.8), layout="constrained", sharey=True)
    print(f"{'points':8}{'relative error':>16}")
    results = {}
    for axis, points in zip(axes, (COARSE, FINE), strict=True):
        x, y = start[:, :: FINE // points], end[:, :: FINE // points]
        predicted = model.predict(x, verbose=0)
        results[points] = np.linalg.norm(predicted - y) / np.linalg.norm(y)
        print(f"{points:<8}{results[points]:16.2%}")
        places = 2 * np.pi * np.arange(points) / points
        axis.plot(places, x[0], ":", color="grey", label="start")
        axis.plot(places, y[0], label="end")
        axis.plot(places, predicted[0], ".", markersize=3, label="predicted")
        seen = "as in training" if points == COARSE else "never seen"
        axis.set(title=f"{points} points, {seen}: {results[points]:.1%} error", xlabel="x")
    axes[0].set(ylabel="u")
    axes[0].legend()
    figure.savefig("fourier_operator.png")
    print("Wrote fourier_operator.png")
    return results


if __name__ == "__main__":
    main()
