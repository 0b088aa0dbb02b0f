"""The layers' formulas in NumPy and SciPy, and gradients to compare with theirs."""

import itertools

import keras
import numpy as np
import pytest
from helpers import BACKEND, array
from scipy import signal

from keras_cinit.layers import deinterleave, interleave

REFERENCE_ACTIVATIONS = {
    None: lambda z: z,
    "crelu": lambda z: np.maximum(z.real, 0) + 1j * np.maximum(z.imag, 0),
    "tanh": lambda z: np.tanh(z.real) + 1j * np.tanh(z.imag),
    "zrelu": lambda z: z * ((np.angle(z) >= 0) & (np.angle(z) <= np.pi / 2)),
    "cardioid": lambda z: z * (1 + np.cos(np.angle(z))) / 2,
}


def packed(z, axis):
    """Complex data with its channels last, as a layer with this axis takes it."""
    return interleave(np.moveaxis(z, -1, axis), axis)


def unpacked(x, axis):
    return np.moveaxis(deinterleave(x, axis), axis, -1)


def padded(z, spans, strides, padding):
    widths = []
    for span, length in zip(spans, z.shape[1:-1], strict=True):
        total = max(span - ((length - 1) % strides + 1), 0)
        options = {"valid": (0, 0), "causal": (span - 1, 0), "same": (total // 2, -(-total // 2))}
        widths.append(options[padding])
    return np.pad(z.astype(complex), [(0, 0), *widths, (0, 0)])


def correlate(z, kernel, strides, padding, dilation):
    """Channels-last cross-correlation, with no conjugate, by SciPy."""
    rank = z.ndim - 2
    if (groups := z.shape[-1] // kernel.shape[-2]) > 1:
        pieces = zip(np.split(z, groups, -1), np.split(kernel, groups, -1), strict=True)
        return np.concatenate([correlate(*p, strides, padding, dilation) for p in pieces], -1)
    spans = [(size - 1) * dilation + 1 for size in kernel.shape[:rank]]
    dilated = np.zeros((*spans, *kernel.shape[rank:]), complex)
    dilated[(slice(None, None, dilation),) * rank] = kernel
    z = padded(z, spans, strides, padding)
    outputs = [signal.correlate(z, w[None].conj(), "valid") for w in np.moveaxis(dilated, -1, 0)]
    return np.concatenate(outputs, -1)[(slice(None), *(slice(None, None, strides),) * rank)]


def spread(z, kernel, strides, dilation, starts, lengths):
    """A transposed convolution: add each input times the kernel into the output, then crop."""
    room = [20 + length for length in lengths]
    y = np.zeros((len(z), *room, kernel.shape[-1]), complex)
    for p, k in itertools.product(np.ndindex(z.shape[1:-1]), np.ndindex(kernel.shape[:-2])):
        y[:, *(strides * np.array(p) + dilation * np.array(k))] += z[:, *p] @ kernel[k]
    return y[:, *(slice(a, a + n) for a, n in zip(starts, lengths, strict=True))]


def differentiated(function, upstream=None):
    """Return x -> (function(x), the gradient of its sum, weighted by ``upstream``)."""

    def total(x):
        y = function(x)
        return keras.ops.sum(y if upstream is None else y * keras.ops.cast(upstream, y.dtype)), y

    if BACKEND == "jax":
        import jax

        @jax.jit
        def gradient_and_value(x):
            with keras.StatelessScope():
                return jax.grad(total, has_aux=True)(x)

    elif BACKEND == "torch":

        def gradient_and_value(x):
            x = x.clone().requires_grad_()
            loss, y = total(x)
            loss.backward()
            return x.grad, y

    else:
        import tensorflow as tf

        def gradient_and_value(x):
            with tf.GradientTape() as tape:
                tape.watch(x)
                loss, y = total(x)
            return tape.gradient(loss, x), y

    def as_arrays(x):
        gradient, y = gradient_and_value(keras.ops.convert_to_tensor(x))
        return array(y).astype(float), array(gradient).astype(float)

    return as_arrays


def value_and_gradient(function, x, upstream=None):
    return differentiated(function, upstream)(x)


def assert_like_reference(function, reference, x, rng, atol=2e-5):
    """Compare the value with a float64 reference, and the gradient with its differences."""
    exact = x.astype(float)
    expected = reference(exact)
    upstream = rng.normal(size=expected.shape).astype("float32")
    y, gradient = value_and_gradient(function, x, upstream)
    np.testing.assert_allclose(y, expected, atol=atol, strict=True)
    for step in 1e-6 * rng.normal(size=(2, *x.shape)):
        change = np.sum(upstream * (reference(exact + step) - reference(exact - step))) / 2
        assert np.sum(gradient * step) == pytest.approx(change, rel=1e-3, abs=1e-10)


def weight_gradients(model, x, y):
    """One step of plain SGD, at rate 1, moves each weight by minus its gradient."""
    before = model.get_weights()
    model.compile(keras.optimizers.SGD(1.0), "mse", auto_scale_loss=False)
    model.train_on_batch(x, y)
    steps = [old - new for old, new in zip(before, model.get_weights(), strict=True)]
    model.set_weights(before)
    return steps
