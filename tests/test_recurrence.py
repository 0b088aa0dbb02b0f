"""`ops.recurrence` against a plain loop in complex128."""

import keras
import numpy as np
import pytest
from helpers import BACKEND, array, complex_normal, only_on
from numpy.testing import assert_allclose
from references import value_and_gradient

from keras_cinit import ops
from keras_cinit.backend import scans
from keras_cinit.layers import deinterleave, interleave


def looped(z, eigenvalues, state=0):
    h = np.zeros(z.shape, complex)
    for t in range(z.shape[1]):
        h[:, t] = state = eigenvalues.astype(complex) * state + z[:, t]
    return h


def on_a_circle(rng, radius, *shape):
    return (radius * np.exp(2j * np.pi * rng.random(shape))).astype("complex64")


def assert_close(actual, expected, share=1e-5):
    assert_allclose(deinterleave(actual), expected, atol=share * abs(expected).max())


@pytest.mark.parametrize(
    ("steps", "radius", "share"),
    [(1, 0.9, 1e-6), (2, 0.0, 1e-6), (47, 0.9, 1e-5), (16_384, 0.9999, 1e-3)],
)
def test_values_and_gradients(rng, steps, radius, share):
    z, upstream = complex_normal(rng, 2, 2, steps, 3)
    eigenvalues, first = on_a_circle(rng, radius, 3), complex_normal(rng, 2, 3)
    h = looped(z, eigenvalues, first)
    # The derivative along λ, by the product rule, is a recurrence on the previous states.
    previous = np.concatenate([first[:, None], h[:, :-1]], 1)
    by_eigenvalues = np.sum(upstream * looped(previous, eigenvalues).conj(), (0, 1))
    by_z = looped(upstream[:, ::-1], eigenvalues.conj())[:, ::-1]

    def of_all(rows):
        return ops.recurrence(rows[:, 2:], rows[0, 0], rows[:, 1])

    rows = np.concatenate([np.broadcast_to(eigenvalues, (2, 1, 3)), first[:, None], z], 1)
    y, gradient = value_and_gradient(of_all, interleave(rows), interleave(upstream))
    assert_close(y, h, share)
    assert_close(gradient[:, 2:], by_z, share)
    assert_close(gradient[0, 0], by_eigenvalues, 2 * share)
    assert_close(gradient[:, 1], by_z[:, 0] * eigenvalues.conj(), share)


def test_unknown_lengths_and_more_axes(rng):
    eigenvalues = on_a_circle(rng, 0.95, 2, 1)
    inputs = keras.Input((None, 2, 6))
    model = keras.Model(inputs, ops.recurrence(inputs, interleave(eigenvalues)))
    assert model.output_shape == (None, None, 2, 6)
    for steps in (5, 1, 11, 30):  # TensorFlow stops tracing anew after the second
        z = complex_normal(rng, 3, steps, 2, 3)
        assert_close(model.predict_on_batch(interleave(z)), looped(z, eigenvalues))


@only_on("tensorflow")
@pytest.mark.parametrize("steps", [None, 12])
def test_gradients_in_a_graph(rng, steps):
    import tensorflow as tf

    def of_both(rows):
        return ops.recurrence(rows[:, 1:], 0.5 * rows[0, 0])

    traced = tf.function(
        of_both, input_signature=[tf.TensorSpec((None, steps, 4))], autograph=False
    )
    x = interleave(complex_normal(rng, 2, 12, 2))
    for in_a_graph, eager in zip(
        *(value_and_gradient(f, x) for f in (traced, of_both)), strict=True
    ):
        assert_allclose(in_a_graph, eager, atol=1e-4)


def test_masked_steps_keep_the_state(rng):
    z, eigenvalues = complex_normal(rng, 1, 4, 2), on_a_circle(rng, 0.9, 2)
    z[:, [0, 2]] = 0
    first = complex_normal(rng, 1, 2)
    h = ops.recurrence(
        keras.layers.Masking()(interleave(z)), *map(interleave, (eigenvalues, first))
    )
    valid = looped(z[:, [1, 3]], eigenvalues, first)
    assert_close(array(h), np.stack([first, valid[:, 0], valid[:, 0], valid[:, 1]], 1))


def test_half_precision_input_with_a_wide_state():
    x = keras.ops.cast(np.tile([1.0, 0.0], (1, 2000, 1)), "bfloat16")
    h = array(ops.recurrence(x, keras.ops.convert_to_tensor([0.999, 0.0])))
    assert h.dtype == "float32"
    assert h[0, -1, 0] == pytest.approx(1000 * (1 - 0.999**2000), rel=1e-3)


def test_the_scan_for_compilers_and_other_backends(rng):
    z, eigenvalues = complex_normal(rng, 2, 5, 3), on_a_circle(rng, 0.9, 3)
    operands = (keras.ops.convert_to_tensor(interleave(a)) for a in (z, eigenvalues))
    assert_close(array(scans._by_doubling(*operands)), looped(z, eigenvalues))


@only_on("tensorflow", "jax")
def test_the_way_that_a_gpu_takes(rng, monkeypatch):
    monkeypatch.setattr(scans, "_is_on_a_cpu", lambda: False)
    # Other tests have no sequence of this shape, so nothing is compiled for it yet.
    (z, upstream), eigenvalues = complex_normal(rng, 2, 2, 13, 5), on_a_circle(rng, 0.9, 5)

    def of_both(rows):
        return ops.recurrence(rows[:, 1:], rows[0, 0])

    if BACKEND == "tensorflow":
        tf = __import__("tensorflow")
        signature = [tf.TensorSpec((None, 14, 10))]
        of_both = tf.function(of_both, input_signature=signature, autograph=False)
    rows = np.concatenate([np.broadcast_to(eigenvalues, (2, 1, 5)), z], 1)
    y, gradient = value_and_gradient(of_both, interleave(rows), interleave(upstream))
    h, by_z = looped(z, eigenvalues), looped(upstream[:, ::-1], eigenvalues.conj())[:, ::-1]
    assert_close(y, h)
    assert_close(gradient[:, 1:], by_z)
    assert_close(gradient[0, 0], np.sum(by_z[:, 1:] * h[:, :-1].conj(), (0, 1)))


@only_on("torch", "jax")
def test_gradients_for_each_example(rng):
    z, eigenvalues = complex_normal(rng, 3, 2, 7, 2), on_a_circle(rng, 0.9, 2)
    transforms = __import__("jax") if BACKEND == "jax" else __import__("torch").func
    gradient = transforms.grad(lambda factor, x: ops.recurrence(x, factor).sum())
    factor, x = (keras.ops.convert_to_tensor(interleave(a)) for a in (eigenvalues, z))
    expected = [array(gradient(factor, each)) for each in x]
    assert_allclose(array(transforms.vmap(gradient, (None, 0))(factor, x)), expected, atol=1e-4)


@pytest.mark.parametrize(
    ("shapes", "message"),
    [
        ([(5, 4), (4,)], r"\(batch, steps, 2 \* n\)"),
        ([(2, 5, 3), (3,)], "even size, not 3"),
        ([(2, 5, 4), (6,)], "`eigenvalues` must"),
        ([(2, 5, 4), (5, 4)], "`eigenvalues` must"),
        ([(2, 5, 4), (4,), (2, 2)], r"`initial_state` must have the shape \(2, 4\)"),
        ([(2, 5, 4), (4,), (1, 4)], "`initial_state` must"),
    ],
)
def test_bad_shapes(shapes, message):
    with pytest.raises(ValueError, match=message):
        ops.recurrence(*(np.zeros(shape, "float32") for shape in shapes))
