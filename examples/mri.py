"""An unrolled complex U-Net reconstructs MRI images from a quarter of their k-space.

The images are generated: ellipses of random brightness, with a smooth phase.
"""

import keras
import matplotlib.pyplot as plt
import numpy as np

from keras_cinit import layers, losses, metrics, ops
from keras_cinit.layers import deinterleave, interleave

SIZE, IMAGE_AXES = 48, (1, 2)


def phantoms(count, rng):
    """Return complex images of shape (count, SIZE, SIZE, 1)."""
    y, x = np.meshgrid(*[np.linspace(-1, 1, SIZE)] * 2, indexing="ij")

    def uniform(low, high):
        return rng.uniform(low, high, (count, 1, 1))

    def ellipse(reach, least, most):
        centred = x - uniform(-reach, reach) + 1j * (y - uniform(-reach, reach))
        turned = centred * np.exp(1j * uniform(0, np.pi))
        return np.hypot(turned.real / uniform(least, most), turned.imag / uniform(least, most)) < 1

    inside = sum(uniform(-0.4, 0.6) * ellipse(0.5, 0.08, 0.35) for _ in range(6))
    modulus = ellipse(0.05, 0.7, 0.92) * np.clip(0.7 + inside, 0.1, None)
    phase = uniform(-np.pi, np.pi) + sum(uniform(-1.2, 1.2) * term for term in (x, y, x * y, x * x))
    return (modulus * np.exp(1j * phase))[..., None].astype("complex64")


def sampled_columns(rng):
    """Return a mask on a quarter of k-space: the lowest frequencies, and others at random."""
    by_frequency = np.argsort(abs(np.fft.fftfreq(SIZE)), kind="stable")
    centre, rest = np.split(by_frequency, [5])
    mask = np.zeros((1, 1, SIZE, 1), "float32")
    mask[:, :, [*centre, *rng.choice(rest, SIZE // 4 - len(centre), replace=False)]] = 1
    return mask


def convolutions(x, filters):
    for _ in range(2):
        x = layers.ComplexConv2D(filters, 3, padding="same", use_bias=False)(x)
        x = layers.ComplexBatchNormalization(momentum=0.9)(x)
        x = layers.ComplexActivation("crelu")(x)
    return x


def u_net(x, filters, depth):
    x = convolutions(x, filters)
    if depth == 0:
        return x
    coarse = u_net(layers.ComplexMaxPooling2D()(x), 2 * filters, depth - 1)
    upsampled = layers.ComplexConv2DTranspose(filters, 2, strides=2)(coarse)
    return convolutions(keras.layers.Concatenate()([x, upsampled]), filters)


def reconstructor(mask, stages, filters):
    """Return a model from measured k-space, which is zero where not sampled, to the image."""
    measured = keras.Input((SIZE, SIZE, 2))
    image = ops.ifftn(measured, IMAGE_AXES, "ortho")
    for _ in range(stages):
        # The correction starts at zero, so training starts from the zero-filled image.
        correction = layers.ComplexConv2D(1, 1, kernel_initializer="zeros")
        image = image + correction(u_net(image, filters, depth=2))
        # Data consistency: what was measured replaces what the network guessed.
        guessed = ops.fftn(image, IMAGE_AXES, "ortho")
        image = ops.ifftn(measured + guessed * (1 - mask), IMAGE_AXES, "ortho")
    return keras.Model(measured, image)


def decibels(truth, estimate):
    return float(metrics.NMSEDecibels()(interleave(truth), interleave(estimate)))


def plot(images):
    figure, axes = plt.subplots(2, len(images), figsize=(7.5, 4.6), layout="constrained")
    for (top, bottom), (title, z) in zip(axes.T, images.items(), strict=True):
        modulus = top.imshow(abs(z), "gray", vmin=0, vmax=1.4)
        # Where there is no signal the phase means nothing, so it fades out.
        fading = np.clip(2 * abs(z), 0, 1)
        phase = bottom.imshow(np.angle(z), "hsv", vmin=-np.pi, vmax=np.pi, alpha=fading)
        top.set_title(title)
    plt.setp(axes, xticks=[], yticks=[])
    figure.colorbar(modulus, ax=axes[0], label="modulus")
    figure.colorbar(phase, ax=axes[1], label="phase (radians)")
    figure.savefig("mri.png", dpi=80)


def main(examples=512, epochs=10, stages=2, filters=6):
    keras.utils.set_random_seed(0)
    rng = np.random.default_rng(0)
    mask, train, test = sampled_columns(rng), phantoms(examples, rng), phantoms(64, rng)
    k_train, k_test = (mask * np.fft.fftn(z, axes=IMAGE_AXES, norm="ortho") for z in (train, test))

    model = reconstructor(mask, stages, filters)
    rate = keras.optimizers.schedules.CosineDecay(0.01, epochs * examples / 8)
    model.compile(keras.optimizers.Adam(rate), losses.NormalizedMeanSquaredError())
    model.fit(interleave(k_train), interleave(train), batch_size=8, epochs=epochs, verbose=2)

    estimates = {
        "zero-filled": np.fft.ifftn(k_test, axes=IMAGE_AXES, norm="ortho"),
        "network": deinterleave(model.predict(interleave(k_test), verbose=0)),
    }
    errors = {name: decibels(test, z) for name, z in estimates.items()}
    titled = {f"{name}: {errors[name]:.1f} dB": z for name, z in estimates.items()}
    plot({title: z[0, ..., 0] for title, z in ({"truth": test} | titled).items()})
    print(f"\nNormalized error on {len(test)} new images:", *titled, sep="\n  ")
    print("Wrote mri.png")
    return errors


if __name__ == "__main__":
    main()
