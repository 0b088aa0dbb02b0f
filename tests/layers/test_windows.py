"""Convolutions, transposed convolutions and pooling, against NumPy and SciPy."""

import itertools

import keras
import numpy as np
import pytest
from helpers import array, complex_normal, kernel_of, only_on, sequential
from numpy.lib.stride_tricks import sliding_window_view
from numpy.testing import assert_allclose, assert_array_equal
from references import (
    REFERENCE_ACTIVATIONS,
    assert_like_reference,
    correlate,
    packed,
    padded,
    spread,
    unpacked,
    value_and_gradient,
)

from keras_cinit import ComplexRayleigh, layers
from keras_cinit.layers import deinterleave, interleave


def in_alternate_formats(names, rows):
    """Parametrize a test with these rows, every second of them with channels first."""
    formats = itertools.cycle([("channels_last", -1), ("channels_first", 1)])
    cases = [(*row, *next(formats)) for row in rows]
    return pytest.mark.parametrize((*names, "data_format", "axis"), cases)


def check(layer, reference, z, axis, rng):
    x = packed(z, axis)
    layer.build(x.shape)
    assert_like_reference(layer, lambda x: packed(reference(unpacked(x, axis)), axis), x, rng)
    assert layer.compute_output_shape(x.shape) == packed(reference(z), axis).shape


@in_alternate_formats(
    ("size", "strides", "padding", "dilation", "groups"),
    [
        ((3,), 1, "valid", 1, 1),
        ((3,), 1, "causal", 2, 2),
        ((4,), 2, "causal", 1, 1),
        ((2,), 3, "same", 1, 4),
        ((3, 2), 2, "valid", 1, 2),
        ((1, 1), 1, "valid", 1, 2),
        ((2, 3), 1, "same", 2, 1),
        ((2, 1, 3), 2, "same", 1, 2),
        ((1, 2, 2), 1, "valid", 2, 1),
    ],
)
def test_convolution(rng, size, strides, padding, dilation, groups, data_format, axis):
    layer = getattr(layers, f"ComplexConv{len(size)}D")(
        *(8, np.array(size), strides, padding, data_format, dilation, groups, "cardioid"),
        bias_initializer=ComplexRayleigh(),
    )

    def reference(z):
        linear = correlate(z, kernel_of(layer), strides, padding, dilation)
        return REFERENCE_ACTIVATIONS["cardioid"](linear + deinterleave(layer.bias))

    check(layer, reference, complex_normal(rng, 2, *(7, 6, 5)[: len(size)], 4), axis, rng)


@in_alternate_formats(
    ("size", "strides", "padding", "extra", "dilation", "starts"),
    [
        ((3,), 1, "valid", None, 1, [0]),
        ((2,), 3, "valid", None, 1, [0]),
        ((3,), 1, "same", None, 2, [2]),
        ((2,), 1, "same", None, 3, [1]),
        ((2,), 1, "same", 0, 3, [2]),
        ((3,), 2, "valid", 1, 1, [0]),
        ((3,), 2, "same", 0, 1, [1]),
        ((4,), 2, "same", 1, 1, [1]),
        ((3, 4), 2, "same", None, 1, [0, 1]),
        ((2, 3), 1, "valid", None, 2, [0, 0]),
        ((2, 1, 3), 2, "same", None, 1, [0, 0, 0]),
        ((2, 1, 2), 1, "same", None, 2, [1, 0, 1]),
    ],
)
def test_transposed(rng, size, strides, padding, extra, dilation, starts, data_format, axis):
    name, z = f"Conv{len(size)}DTranspose", complex_normal(rng, 2, *(4, 3, 2)[: len(size)], 3)
    options = {"output_padding": extra, "dilation_rate": dilation}
    stock = getattr(keras.layers, name)(2, size, strides, padding, **options)
    lengths = stock.compute_output_shape(z.shape)[1:-1]
    layer = getattr(layers, f"Complex{name}")(
        2,
        size,
        strides,
        padding,
        data_format=data_format,
        bias_initializer=ComplexRayleigh(),
        **options,
    )

    def reference(z):
        y = spread(z, kernel_of(layer), strides, dilation, starts, lengths)
        return y + deinterleave(layer.bias)

    check(layer, reference, z, axis, rng)


@only_on("torch")
def test_like_pytorchs_complex_convolutions(rng):
    import torch

    z = complex_normal(rng, 2, 4, 5, 5)
    for layer, order, theirs in (
        (
            layers.ComplexConv2D(6, 3, groups=2, data_format="channels_first"),
            (3, 2, 0, 1),
            lambda z, w: torch.conv2d(z, w, groups=2),
        ),
        (
            layers.ComplexConv2DTranspose(6, 3, 2, data_format="channels_first"),
            (2, 3, 0, 1),
            lambda z, w: torch.conv_transpose2d(z, w, stride=2),
        ),
    ):
        y = layer(interleave(z, 1))
        w = torch.tensor(kernel_of(layer), dtype=torch.complex64, requires_grad=True)
        expected = theirs(torch.tensor(z), w.permute(order))
        assert_allclose(deinterleave(y, 1), array(expected), atol=1e-5)
        (y**2).sum().backward()
        (expected.abs() ** 2).sum().backward()
        real, imag = array(layer.kernel.value.grad)
        assert_allclose(real + 1j * imag, array(w.grad), atol=1e-3)


def largest(z, size, strides, padding):
    rank = len(size)
    views = sliding_window_view(padded(z, size, strides, padding), size, range(1, rank + 1))
    views = views[:, *(slice(None, None, strides),) * rank]
    views = views.reshape(*views.shape[: rank + 2], -1)
    return np.take_along_axis(views, abs(views).argmax(-1)[..., None], -1)[..., 0]


@in_alternate_formats(
    ("size", "strides", "padding"),
    [
        ((2,), 2, "valid"),
        ((4,), 1, "same"),
        ((1,), 3, "same"),
        ((3, 2), 2, "same"),
        ((2, 2), 3, "valid"),
        ((2, 1, 3), 2, "same"),
        ((2, 2, 2), 1, "valid"),
    ],
)
def test_max_pooling(rng, size, strides, padding, data_format, axis):
    layer = getattr(layers, f"ComplexMaxPooling{len(size)}D")(size, strides, padding, data_format)
    z = complex_normal(rng, 2, *(7, 6, 5)[: len(size)], 3)
    check(layer, lambda z: largest(z, size, strides, padding), z, axis, rng)


def test_of_equal_moduli_the_first_wins():
    x = np.array([[[3, 4], [5, 0], [0, -5], [0, 0], [0, 0], [0, 0]]], "float32")
    y, gradient = value_and_gradient(layers.ComplexMaxPooling1D(3), x)
    assert_array_equal(y, [[[3, 4], [0, 0]]])
    assert_array_equal(gradient[0, :, 0], [1, 0, 0, 1, 0, 0])


@pytest.mark.parametrize(("dtype", "size"), [("float16", 1e3), ("float16", 1e-4)])
def test_pooling_compares_moduli_whose_squares_do_not_fit(dtype, size):
    x = size * np.array([[[1, 0], [0, 2]]])
    assert_allclose(array(layers.ComplexMaxPooling1D(dtype=dtype)(x))[0, 0], x[0, 1], rtol=1e-3)


def test_unknown_lengths(rng):
    up = layers.ComplexConv1DTranspose(2, 2, 2)
    model = sequential((None, 4), layers.ComplexMaxPooling1D(3, 2, "same"), up)
    assert model.output_shape == (None, None, 4)
    for length in (5, 6, 7):  # from the third, TensorFlow traces with an unknown length
        z = complex_normal(rng, 2, length, 2)
        pooled = largest(z, (3,), 2, "same")
        expected = spread(pooled, kernel_of(up), 2, 1, [0], [2 * pooled.shape[1]])
        assert_allclose(deinterleave(model.predict_on_batch(interleave(z))), expected, atol=1e-5)


def test_spectral_normalization_gives_a_complex_norm_of_one(rng):
    ours = layers.ComplexConv1D(5, 2), layers.ComplexDense(5)
    stock = keras.layers.Dense(1, kernel_initializer="ones")
    model = sequential((3, 8), *map(keras.layers.SpectralNormalization, (*ours, stock)))
    x = rng.normal(size=(2, 3, 8))
    model.compile("sgd", "mse")
    assert np.isfinite(model.train_on_batch(x, np.ones((2, 2, 1))))
    model(x, training=True)
    for layer in ours:
        assert np.linalg.norm(kernel_of(layer).reshape(-1, 5), 2) == pytest.approx(1, rel=1e-4)
    assert np.linalg.norm(array(stock.kernel)) == pytest.approx(1, rel=1e-4)


@pytest.mark.parametrize(
    ("shape", "size", "strides", "padding"),
    [
        ((40,), 10, 5, "valid"),
        ((41,), 19, 1, "same"),
        ((17, 15), 7, 7, "same"),
        ((14, 16), 11, 2, "valid"),
    ],
)
def test_pooling_over_large_windows_takes_the_first_of_the_largest(
    rng, shape, size, strides, padding
):
    # Small integers, so that many moduli are equal.
    z = deinterleave(rng.integers(-2, 3, (2, *shape, 6)).astype("float32"))
    axes = tuple(range(1, len(shape) + 1))
    views = np.lib.stride_tricks.sliding_window_view(
        padded(z, [size] * len(shape), strides, padding), [size] * len(shape), axes
    )[:, *[slice(None, None, strides)] * len(shape)]
    views = views.reshape(*views.shape[: z.ndim], -1)
    first = (views.real**2 + views.imag**2).argmax(-1)
    layer = getattr(layers, f"ComplexMaxPooling{len(shape)}D")(size, strides, padding)
    model = sequential((*[None] * len(shape), 6), layer)
    y = deinterleave(model.predict_on_batch(interleave(z)))
    np.testing.assert_array_equal(y, np.take_along_axis(views, first[..., None], -1)[..., 0])


def test_pooling_ranks_moduli_of_any_size_and_hides_no_nan():
    rows = [[1e-30, 3e-30j, 2e-30, 0], [1e30, 2e30, 3e30j, 1], [1, np.nan, 5, 2], [1, 2, 3, np.nan]]
    x = interleave(np.array(rows, "complex64")[..., None])
    y = deinterleave(layers.ComplexMaxPooling1D(4)(x)).ravel()
    np.testing.assert_array_equal(y, np.array([3e-30j, 3e30j, np.nan, np.nan], "complex64"))


@pytest.mark.parametrize("policy", ["float32", "mixed_float16"])
def test_spectral_normalization_holds_through_compiled_training(policy):
    keras.config.set_dtype_policy(policy)
    layer = layers.ComplexDense(24)
    model, w = sequential((48,), keras.layers.SpectralNormalization(layer)), kernel_of(layer)
    jit_compile = keras.config.backend() != "torch"
    model.compile(keras.optimizers.SGD(0.0), "mse", jit_compile=jit_compile, auto_scale_loss=False)
    for _ in range(3):  # the outputs for unit vectors are the rows of the kernel in use
        loss = model.train_on_batch(np.eye(48), np.zeros((48, 48)))
        assert loss == pytest.approx(np.mean(abs(w) ** 2) / 2 / np.linalg.norm(w, 2) ** 2, rel=0.02)
