"""A complex convolutional network on the short-time Fourier transform of spoken digits.

The data is the Free Spoken Digit Dataset, by Zohar Jackson and its contributors, under
CC BY-SA 4.0: https://github.com/Jakobovski/free-spoken-digit-dataset
"""

import argparse
import io
import re
import zipfile
from pathlib import Path

import keras
import matplotlib.pyplot as plt
import numpy as np
from scipy import signal
from scipy.io import wavfile

from keras_cinit import ComplexRayleigh, ScaledUniformFanIn, audit, calibrate, reinitialize
from keras_cinit.layers import ComplexConv1D, ComplexConv2D, interleave

RATE, SAMPLES, DEPTH = 8000, 47 * 128, 12  # 48 frames
NAME = re.compile(r"(?P<digit>\d)_[^_]+_(?P<take>\d+)\.wav", re.IGNORECASE)
MAX_BYTES = 10_000_000  # of one recording

# name: initializer, whether to calibrate, expected change of power in each layer
RUNS = {
    "ComplexRayleigh he": (ComplexRayleigh("he"), False, 1),
    "LecunNormal on each part": (keras.initializers.LecunNormal(), False, 1),
    "GlorotUniform on each part": (keras.initializers.GlorotUniform(), False, 1),
    "HeNormal on each part": (keras.initializers.HeNormal(), False, 2),
    "ScaledUniformFanIn": (ScaledUniformFanIn(), False, 1 / 3),
    "ScaledUniformFanIn, calibrated": (ScaledUniformFanIn(), True, 1),
}


def recordings(folder):
    """Yield the recordings anywhere below a folder, or the root of a zip."""
    for path in folder.iterdir():
        if path.is_dir():
            yield from recordings(path)
        elif NAME.fullmatch(path.name):
            yield path


def spectrogram(path):
    try:
        with path.open("rb") as file:
            content = file.read(MAX_BYTES + 1)
        if len(content) > MAX_BYTES:
            raise ValueError(f"it is over {MAX_BYTES:,} bytes")
        rate, sound = wavfile.read(io.BytesIO(content))
        sound = sound.reshape(len(sound), -1).mean(axis=1, dtype=float)
        sound = signal.resample_poly(sound - sound.mean(), RATE, rate)[:SAMPLES]
        if not sound.std() > 0:
            raise ValueError("it is silent")
    except Exception as error:
        raise ValueError(f"Cannot use {path} as a WAV recording: {error}") from error
    z = signal.stft(np.pad(sound, (0, SAMPLES - len(sound))), nperseg=256)[2].T[..., None]
    z = np.sign(z) * abs(z) ** 0.3  # compress the loudness, and keep the phase
    return (z / np.sqrt(np.mean(abs(z) ** 2))).astype("complex64")


def load(path):
    """Return (inputs, digits) for training and for testing. Takes 0 to 4 are the test set."""
    if not (path.is_dir() or zipfile.is_zipfile(path)):
        raise ValueError(f"{path} is neither a folder nor a zip file.")
    found = {p.name.lower(): p for p in recordings(path if path.is_dir() else zipfile.Path(path))}
    names = [NAME.fullmatch(name) for name in sorted(found)]
    tested = np.array([int(name["take"]) < 5 for name in names])
    if tested.all() or not tested.any():
        raise ValueError(
            f"{path} needs files such as 7_theo_32.wav, of takes 0-4 and of later ones."
        )
    x = interleave(np.array([spectrogram(found[name.string]) for name in names]))
    y = np.array([int(name["digit"]) for name in names])
    return (x[~tested], y[~tested]), (x[tested], y[tested])


def main(path, names=tuple(RUNS), epochs=10):
    (x, y), test = load(path)
    options = {"padding": "same", "activation": "crelu"}
    body = keras.Sequential([keras.Input(x.shape[1:])])
    body.add(ComplexConv2D(8, (3, 5), (2, 4), **options))
    body.add(ComplexConv2D(8, 3, 2, **options))
    body.add(keras.layers.Reshape((12, -1)))  # from here on along time alone
    for _ in range(DEPTH - 2):
        body.add(ComplexConv1D(32, 3, **options))
    head = [keras.layers.GlobalAveragePooling1D(), keras.layers.Dense(10)]
    model = keras.Sequential([keras.Input(x.shape[1:]), body, *head])
    loss = keras.losses.SparseCategoricalCrossentropy(from_logits=True)
    rate = keras.optimizers.schedules.CosineDecay(0.015, epochs * len(x) / 32)
    model.compile(keras.optimizers.SGD(rate, 0.9), loss, metrics=["acc"])
    model.optimizer.build(model.trainable_variables)

    figure, ax = plt.subplots(figsize=(9, 4.5), layout="constrained")
    print(f"{len(x)} recordings to train on, {len(test[0])} to test")
    print(f"{'':31}{'power gain per layer':>20}  test\n{'':31}  expected  measured  accuracy")
    results = {}
    for name in names:
        initializer, calibrated, expected = RUNS[name]
        # One compiled model serves every run: zero its state, then draw its kernels.
        keras.utils.set_random_seed(0)
        for variable in (*model.weights, *model.optimizer.variables):
            variable.assign(np.zeros(variable.shape))
        reinitialize(head[-1])
        reinitialize(body, initializer, seed=0)
        if calibrated:
            calibrate(body, x)
        first, *_, last = audit(body, x).layers
        gain = (last.output_power / first.output_power) ** (1 / (DEPTH - 1))
        curve = model.fit(x, y, epochs=epochs, validation_data=test, verbose=0).history["val_acc"]
        results[name] = gain, curve[-1]
        print(f"{name:31}{expected:10.2f}{gain:10.2f}{curve[-1]:10.1%}")
        ax.plot(range(1, epochs + 1), curve, ":" if expected < 1 else "-", label=name)
    ax.set(title=f"Spoken digits, {DEPTH} complex convolutions, one seed", ylim=(0, 1))
    ax.set(xlabel="epoch", ylabel="test accuracy")
    figure.legend(loc="outside right center")
    figure.savefig("spoken_digits.png")
    print("Wrote spoken_digits.png")
    return results


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", type=Path, required=True, help="the dataset: a folder or a zip")
    try:
        main(parser.parse_args().data)
    except ValueError as error:
        parser.error(str(error))
