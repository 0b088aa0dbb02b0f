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

from keras_cinit import ComplexRayleigh, ScaledUniformFanIn, calibrate, reinitialize
from keras_cinit.layers import ComplexConv1D, ComplexConv2D, interleave

RATE, SAMPLES = 8000, 47 * 128  # 48 frames
NAME = re.compile(r"(?P<digit>\d)_[^_]+_(?P<take>\d+)\.wav", re.IGNORECASE)
MAX_BYTES = 10_000_000  # of one recording

# name: the arguments of `reinitialize`, and whether to calibrate afterwards
STARTS = {
    "mirrored": ({"scheme": "mirrored"}, False),
    "ComplexRayleigh he": ({"initializer": ComplexRayleigh("he")}, False),
    "HeNormal on each part": ({"initializer": "he_normal"}, False),
    "ScaledUniformFanIn": ({"initializer": ScaledUniformFanIn()}, False),
    "ScaledUniformFanIn, calibrated": ({"initializer": ScaledUniformFanIn()}, True),
}
# number of convolutions: the first learning rate
RATES = {12: 0.015, 40: 0.006}


def recordings(folder):
    """Yield the recordings anywhere below a folder, or the root of a zip."""
    for path in folder.iterdir():
        if path.is_dir():
            yield from recordings(path)
        elif NAME.fullmatch(path.name):
            yield path


def waveform(path):
    """Return the first 0.75 seconds at unit power, and then silence."""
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
    return np.pad(sound / sound.std(), (0, SAMPLES - len(sound))).astype("float32")


def spectrogram(path):
    z = signal.stft(waveform(path), nperseg=256)[2].T[..., None]
    z = np.sign(z) * abs(z) ** 0.3  # compress the loudness, and keep the phase
    return interleave((z / np.sqrt(np.mean(abs(z) ** 2))).astype("complex64"))


def load(path, read=spectrogram):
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
    x = np.array([read(found[name.string]) for name in names])
    y = np.array([int(name["digit"]) for name in names])
    return (x[~tested], y[~tested]), (x[tested], y[tested])


def convolutions(depth):
    """Return this many complex convolutions, and the mean of their output over time."""
    options = {"padding": "same", "activation": "crelu"}
    return keras.Sequential(
        [
            ComplexConv2D(8, (3, 5), (2, 4), **options),
            ComplexConv2D(8, 3, 2, **options),
            keras.layers.Reshape((12, -1)),  # from here on along time alone
            *(ComplexConv1D(32, 3, **options) for _ in range(depth - 2)),
            keras.layers.GlobalAveragePooling1D(),
        ]
    )


def main(path, names=tuple(STARTS), depths=tuple(RATES), epochs=8):
    (x, y), test = load(path)
    print(f"{len(x)} recordings to train on, {len(test[0])} to test")
    print(f"{'convolutions':14}{'start':32}test accuracy")
    figure, axes = plt.subplots(
        1, len(depths), figsize=(10, 4.2), layout="constrained", squeeze=False
    )
    results = {}
    for depth, ax in zip(depths, axes.flat, strict=True):
        body, head = convolutions(depth), keras.layers.Dense(10)
        model = keras.Sequential([keras.Input(x.shape[1:]), body, head])
        loss = keras.losses.SparseCategoricalCrossentropy(from_logits=True)
        rate = keras.optimizers.schedules.CosineDecay(RATES[depth], epochs * len(x) / 32)
        model.compile(keras.optimizers.SGD(rate, 0.9), loss, metrics=["acc"])
        model.optimizer.build(model.trainable_variables)
        for name in names:
            arguments, is_calibrated = STARTS[name]
            # One compiled model serves every run: reset it, then draw its kernels.
            keras.utils.set_random_seed(0)
            for variable in model.optimizer.variables:
                variable.assign(np.zeros(variable.shape))
            reinitialize(model, scheme="reset")
            reinitialize(head, "lecun_normal")
            reinitialize(body, seed=0, **arguments)
            if is_calibrated:
                calibrate(body, x)
            curve = model.fit(x, y, epochs=epochs, validation_data=test, verbose=0).history[
                "val_acc"
            ]
            results[name, depth] = curve[-1]
            print(f"{depth:<14}{name:32}{curve[-1]:.1%}")
            # Dotted, so that two starts which both stay at chance can be told apart.
            ax.plot(range(1, epochs + 1), curve, ":" if name.endswith("FanIn") else "-", label=name)
        ax.set(
            title=f"{depth} complex convolutions",
            xlabel="epoch",
            ylabel="test accuracy",
            ylim=(0, 1),
        )
    figure.legend(
        *ax.get_legend_handles_labels(), loc="outside lower center", ncols=3, frameon=False
    )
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
