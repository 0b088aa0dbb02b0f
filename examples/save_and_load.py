"""Train a complex network, save it, and load it in a new process."""

import subprocess
import sys
import tempfile
from pathlib import Path

import keras
import matplotlib.pyplot as plt
import numpy as np

from keras_cinit import ComplexRayleigh
from keras_cinit.layers import ComplexDense, interleave

# Importing keras_cinit is all that loading needs: no custom_objects, and safe mode.
LOADER = """
import keras, numpy as np
import keras_cinit

model = keras.saving.load_model("model.keras")
np.save("y.npy", model.predict(np.load("x.npy"), verbose=0))
print(model.layers[0].kernel_initializer)
"""


def main(epochs=30):
    keras.utils.set_random_seed(0)
    rng = np.random.default_rng(0)
    z = rng.normal(size=(2000, 2)) + 1j * rng.normal(size=(2000, 2))
    x, targets = interleave(z), interleave(z[:, :1] * z[:, 1:])

    initializer = ComplexRayleigh("he", seed=0)
    hidden = ComplexDense(32, "cardioid", kernel_initializer=initializer)
    model = keras.Sequential([keras.Input((4,)), hidden, ComplexDense(1)])
    model.compile(keras.optimizers.Adam(0.01), "mse")
    losses = model.fit(x, targets, epochs=epochs, verbose=0).history["loss"]

    with tempfile.TemporaryDirectory() as folder:
        model.save(Path(folder, "model.keras"))
        np.save(Path(folder, "x.npy"), x)
        loaded = subprocess.check_output([sys.executable, "-c", LOADER], cwd=folder, text=True)
        outputs = model.predict(x, verbose=0), np.load(Path(folder, "y.npy"))

    errors = [np.mean((y - targets) ** 2) for y in outputs]
    print(f"{'':24}{'squared error':15}initializer")
    print(f"{'expected (as saved)':24}{errors[0]:<15.8f}{initializer}")
    print(f"{'measured (new process)':24}{errors[1]:<15.8f}{loaded.strip()}")

    figure, ax = plt.subplots(layout="constrained")
    ax.semilogy(range(1, epochs + 1), losses, label="training")
    ax.plot(epochs, errors[1], "o", label="loaded in a new process")
    ax.set(
        title="Learning the product of two complex numbers", xlabel="epoch", ylabel="squared error"
    )
    ax.legend()
    figure.savefig("save_and_load.png")
    print("Wrote save_and_load.png")
    return outputs, loaded.strip()


if __name__ == "__main__":
    main()
