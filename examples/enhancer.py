"""Take the noise out of generated voices, from waveform to waveform.

The STFT and its inverse are layers, so the loss is on the sound itself, and the whole model
exports. The complex layers turn with the phase of their input. The mask must not, so it is
computed from their moduli.
"""

import keras
import matplotlib.pyplot as plt
import numpy as np
from scipy import signal

from keras_cinit import ops
from keras_cinit.layers import STFT, ComplexConv2D, ComplexLSTM, InverseSTFT, ModReLU, Modulus

RATE, FRAME, STEP = 8000, 256, 128
BINS = FRAME // 2 + 1


def voices(rng, count, samples):
    """Return noisy and clean syllables: a gliding pitch, whose harmonics peak at a formant."""
    t = np.arange(samples) / RATE

    def between(low, high):
        return rng.uniform(low, high, (count, 1))

    def wave(slowest, fastest):
        return np.sin(2 * np.pi * (between(slowest, fastest) * t + between(0, 1)))

    pitch, formant = between(110, 260) * (1 + 0.1 * wave(1, 3)), between(400, 1500)
    phase = 2 * np.pi * np.cumsum(pitch, 1) / RATE
    clean = sum(np.sin(n * phase) / (1 + ((n * pitch - formant) / 300) ** 2) for n in range(1, 13))
    clean *= np.maximum(wave(2, 4) + 0.3, 0)
    noise = [
        signal.lfilter([1], [1, -pole], rng.normal(size=samples)) for pole in between(0, 0.8)[:, 0]
    ]
    clean, noise = (x / np.std(x, 1, keepdims=True) for x in (clean, np.array(noise)))
    return (clean + noise).astype("float32"), clean.astype("float32")


def make_model():
    sound = keras.Input((None,))
    spectra = STFT(FRAME, STEP)(sound)
    h = keras.layers.Rescaling(FRAME**-0.5)(spectra)
    near = ModReLU()(ComplexConv2D(8, 3, padding="same", use_bias=False)(h))
    h = ComplexConv2D(2, (1, 5), (1, 4), use_bias=False)(near)
    h = ComplexLSTM(24, return_sequences=True)(keras.layers.Reshape((-1, 4 * h.shape[2]))(h))
    far = keras.layers.Reshape((-1, BINS, 1))(keras.layers.Dense(BINS)(Modulus()(h)))
    features = keras.layers.Concatenate()([Modulus()(near), far])
    mask = keras.layers.Dense(1, "sigmoid")(keras.layers.Dense(8, "relu")(features))
    masked = ops.multiply(spectra, ops.complex(mask, 0))
    return keras.Model(sound, InverseSTFT(FRAME, STEP)(masked, length=sound))


def snr_db(sound, clean):
    return 10 * np.log10(np.sum(clean**2) / np.sum((sound - clean) ** 2))


def main(epochs=8):
    keras.utils.set_random_seed(0)
    rng = np.random.default_rng(0)
    training, (noisy, clean) = voices(rng, 480, RATE // 2), voices(rng, 32, 2 * RATE)
    model = make_model()
    rate = keras.optimizers.schedules.CosineDecay(0.02, epochs * len(training[0]) // 8)
    model.compile(keras.optimizers.Adam(rate), "mse")
    model.fit(*training, batch_size=8, epochs=epochs, verbose=0)

    sounds = {"noisy": noisy, "enhanced": model.predict(noisy, verbose=0)}
    results = {name: snr_db(sound, clean) for name, sound in sounds.items()}
    print("Signal to noise, on new sounds of four times the length")
    for name, ratio in results.items():
        print(f"{name:10}{ratio:6.1f} dB")

    figure, axes = plt.subplots(1, 3, figsize=(12, 3.6), layout="constrained", sharey=True)
    for axis, (name, sound) in zip(axes, (sounds | {"clean": clean}).items(), strict=True):
        moduli = keras.ops.convert_to_numpy(ops.abs(STFT(FRAME, STEP // 2)(sound[:1])))[0, ..., 0]
        scales = {"vmin": -10, "vmax": 45, "extent": (0, 2, 0, RATE / 2), "aspect": "auto"}
        image = axis.imshow(20 * np.log10(moduli.T + 1e-6), origin="lower", **scales)
        axis.set(title=f"{name}: {results[name]:.1f} dB" if name in results else name, xlabel="s")
    axes[0].set(ylabel="Hz")
    figure.colorbar(image, label="dB")
    figure.savefig("enhancer.png")
    print("Wrote enhancer.png")
    return results


if __name__ == "__main__":
    main()
