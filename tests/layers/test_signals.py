"""The STFT pair against SciPy, and the Fourier layers against NumPy's FFT."""

import keras
import numpy as np
import pytest
from helpers import array, kernel_of, only_on, power, sequential
from numpy.testing import assert_allclose
from references import assert_like_reference
from scipy import signal

from keras_cinit import layers
from keras_cinit.layers import STFT, InverseSTFT, deinterleave, interleave, spectral

FRAMINGS = [(16, 4, "hann"), (15, 6, "hamming"), (6, 2, (1, 2, 3, 3, -1, 0.5))]


def scipy_transform(size, step, window):
    taper = signal.get_window(window, size) if isinstance(window, str) else np.array(window)
    return signal.ShortTimeFFT(taper, step, 1, phase_shift=None)


@pytest.mark.parametrize("framing", [*FRAMINGS, (8, 11, "blackman")])
def test_the_transform(rng, framing):
    size, step, _ = framing

    def reference(x):
        z = scipy_transform(*framing).stft(x, p0=0, p1=(36 - size % 2) // step + 1)
        return interleave(z.swapaxes(1, 2)[..., None])

    assert_like_reference(
        STFT(*framing), reference, rng.normal(size=(2, 36)).astype("float32"), rng
    )


def test_the_inverse_is_the_best_fit_to_any_spectra(rng):
    forward = STFT(8, 3)
    basis = deinterleave(array(forward(np.eye(13)))).reshape(13, -1)
    # The bins between the first and the last stand for two frequencies each.
    weights = np.tile(np.sqrt([1, 2, 2, 2, 1]).repeat(2), 5)
    inverse = np.linalg.pinv(interleave(basis) * weights)
    x = rng.normal(size=(2, 5, 5, 2)).astype("float32")
    layer = InverseSTFT(8, 3)
    assert_like_reference(
        lambda x: layer(x, length=13), lambda x: x.reshape(2, -1) * weights @ inverse, x, rng
    )


@pytest.mark.parametrize("framing", [*FRAMINGS, (8, 4, "sqrt_hann")])
def test_there_and_back_at_unknown_lengths(rng, framing):
    sound = keras.Input((None,))
    model = keras.Model(sound, InverseSTFT(*framing)(STFT(*framing)(sound), length=sound))
    for samples in (24, 1, 35):
        x = rng.normal(size=(2, samples)).astype("float32")
        assert_allclose(model.predict_on_batch(x), x, atol=1e-5, strict=True)


def test_length_cuts_or_pads(rng):
    x = rng.normal(size=(1, 22)).astype("float32")
    spectra, inverse = STFT(8, 4)(x), InverseSTFT(8, 4)
    for length, samples in ((None, 20), (5, 5), (60, 60)):
        assert inverse(keras.Input(spectra.shape[1:]), length=length).shape == (None, samples)
        expected = np.pad(x, [(0, 0), (0, 40)])[:, :samples]
        assert_allclose(array(inverse(spectra, length=length)), expected, atol=1e-5)


@only_on("torch")
@pytest.mark.parametrize(("size", "step"), [(16, 4), (15, 6)])
def test_as_in_pytorch(size, step):
    import torch

    x, window = torch.randn(2, 50), torch.hann_window(size)
    z = torch.stft(x, size, step, window=window, pad_mode="constant", return_complex=True)
    assert_allclose(array(STFT(size, step)(x)), torch.view_as_real(z.mT), atol=1e-5)
    z = z * torch.rand(z.shape)
    y = InverseSTFT(size, step)(torch.view_as_real(z.mT))
    assert_allclose(array(y), torch.istft(z, size, step, window=window), atol=1e-5)


@pytest.mark.parametrize(
    ("attempt", "message"),
    [
        (lambda: InverseSTFT(16, 16), "cannot be inverted"),
        (lambda: InverseSTFT(16, 17, "boxcar"), "cannot be inverted"),
        (lambda: InverseSTFT(512, 511), "cannot be inverted"),
        (lambda: InverseSTFT(4, 2, [0, 0, 0, 0]), "cannot be inverted"),
        (lambda: STFT(16, 4, "kaiser"), "`window` must be one of"),
        (lambda: STFT(16, 4, [1, 2]), "16 finite numbers"),
        (lambda: STFT(16, 4)(np.zeros((2, 30, 1))), r"\(batch, samples\)"),
        (lambda: InverseSTFT(16, 4)(np.zeros((2, 5, 8, 2))), r"\(batch, frames, 9, 2\)"),
        (lambda: InverseSTFT(16, 4)(np.zeros((2, 5, 9, 2)), length=-1), "`length` must be"),
        (
            lambda: layers.SpectralConv2D(2, (2, 5))(np.zeros((1, 8, 8, 1))),
            r"at least \(3, 9\) points",
        ),
        (lambda: layers.SpectralConv1D(2, 5)(keras.Input((8, 1))), "fewer `modes`"),
    ],
)
def test_bad_input(attempt, message):
    with pytest.raises(ValueError, match=message):
        attempt()


def spectral_layer(modes, filters=2, **options):
    return getattr(layers, f"SpectralConv{len(modes)}D")(filters, modes, **options)


def by_numpy(layer, x):
    axes, sizes = tuple(range(layer.rank, 0, -1)), x.shape[-2:0:-1]
    z = np.fft.rfftn(x, axes=axes)
    kept = np.ix_(*(range(1 - m if axis else 0, m) for axis, m in enumerate(layer.modes)))
    result = np.zeros((*z.shape[:-1], layer.filters), complex)
    result[:, *kept] = np.einsum("b...i,...io->b...o", z[:, *kept], kernel_of(layer))
    return np.fft.irfftn(result, sizes, axes)


@pytest.mark.parametrize("most_by_a_matrix", [100, 0])
@pytest.mark.parametrize(
    ("sizes", "modes"), [((9,), (5,)), ((8, 7), (3, 4)), ((3, 6, 5), (1, 3, 2))]
)
def test_the_fourier_layer(rng, monkeypatch, most_by_a_matrix, sizes, modes):
    monkeypatch.setattr(spectral, "_MOST_BY_A_MATRIX", most_by_a_matrix)
    layer = spectral_layer(modes, kernel_initializer="he_normal")
    x = rng.normal(size=(2, *sizes, 3)).astype("float32")
    layer.build(x.shape)
    assert_like_reference(layer, lambda x: by_numpy(layer, x), x, rng)


@pytest.mark.parametrize("most_by_a_matrix", [100, 0])
def test_any_resolution_with_channels_first(monkeypatch, most_by_a_matrix):
    monkeypatch.setattr(spectral, "_MOST_BY_A_MATRIX", most_by_a_matrix)
    model = sequential((1, None, None), spectral_layer((3, 3), data_format="channels_first"))

    def output(n):
        u, v = np.meshgrid(*[2 * np.pi * np.arange(n) / n] * 2)
        return model.predict_on_batch((1 + np.sin(u - 2 * v) + np.cos(v))[None, None])

    coarse = output(6)
    for factor in (2, 3):
        assert_allclose(output(6 * factor)[..., ::factor, ::factor], coarse, atol=1e-5)
    with pytest.raises(Exception, match=r"needs at least \(5, 5\) points"):
        output(4)


@pytest.mark.parametrize("initializer", [None, "orthogonal"])
@pytest.mark.parametrize("modes", [(1,), (2, 2), (2, 2, 2)])
def test_the_fourier_layer_keeps_the_power_of_its_band(rng, modes, initializer):
    x = rng.normal(size=(32, *(2 * m - 1 for m in modes), 64)).astype("float32")
    layer = spectral_layer(modes, 64, kernel_initializer=initializer)
    assert power(array(layer(x))) == pytest.approx(power(x), rel=0.08)
    assert power(kernel_of(layer)) == pytest.approx(1 / 64, rel=0.08)
