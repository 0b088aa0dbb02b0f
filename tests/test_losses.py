"""The losses and the metric."""

import warnings

import keras
import numpy as np
import pytest
from helpers import array, complex_normal, sequential
from numpy.testing import assert_allclose
from references import assert_like_reference, value_and_gradient

import keras_cinit as kc
from keras_cinit.layers import deinterleave, interleave
from keras_cinit.losses import NormalizedMeanSquaredError
from keras_cinit.metrics import NMSEDecibels


def energy(z, axis=None):
    return np.sum(abs(z) ** 2, axis)


FORMULAS = {
    kc.losses.ComplexMeanSquaredError: lambda target, error: np.mean(abs(error) ** 2),
    kc.losses.ComplexMeanAbsoluteError: lambda target, error: np.mean(abs(error)),
    NormalizedMeanSquaredError: lambda t, e: np.mean(energy(e, (1, 2)) / energy(t, (1, 2))),
}
ALL = [*FORMULAS, NMSEDecibels]


@pytest.mark.parametrize("axis", [-1, 1])
@pytest.mark.parametrize("loss", FORMULAS)
def test_values_and_gradients(rng, loss, axis):
    target, z = complex_normal(rng, 2, 4, 3, 5)

    def reference(x):
        return FORMULAS[loss](target, deinterleave(x, axis) - target)

    ours = loss.from_config(loss(axis=axis).get_config())
    x = interleave(z, axis)
    assert_like_reference(lambda x: ours(interleave(target, axis), x), reference, x, rng)


@pytest.mark.parametrize("loss", FORMULAS)
def test_finite_for_a_perfect_fit_and_for_a_target_of_zero(loss):
    target = np.array([[1, 2], [0, 0], [0, 0]], "float32")
    x = np.array([[1, 2], [0, 0], [0.6, 0.8]], "float32")
    value, gradient = value_and_gradient(lambda x: loss(reduction=None)(target, x), x)
    assert_allclose(value, [0, 0, 1], atol=1e-6)
    assert np.isfinite(gradient).all()


@pytest.mark.parametrize("scale", [1e-30, 1e-16, 1e12, 1e30])
def test_normalized_errors_do_not_depend_on_the_scale(scale):
    target, predicted = scale * np.array([[[2.0, 0.0]], [[2.0, 0.2]]], "float32")
    assert float(NormalizedMeanSquaredError()(target, predicted)) == pytest.approx(0.01, rel=1e-4)
    assert float(NMSEDecibels()(target, predicted)) == pytest.approx(-20, abs=1e-3)


def test_masks_and_sample_weights(rng):
    target, z = complex_normal(rng, 2, 4, 3, 2)
    mask, weights = np.tril(np.ones((4, 3)))[..., None], np.arange(1.0, 5.0)
    model = sequential((3, 4), keras.layers.Masking())
    model.compile(loss=NormalizedMeanSquaredError(), weighted_metrics=[NMSEDecibels()])
    x, y = interleave(z * mask), interleave(target)
    loss, decibels = model.evaluate(x, y, sample_weight=weights, verbose=0)
    errors, targets = energy((z - target) * mask, (1, 2)), energy(target * mask, (1, 2))
    assert loss == pytest.approx(np.mean(weights * errors / targets), rel=1e-4)
    assert decibels == pytest.approx(
        10 * np.log10(weights @ errors / (weights @ targets)), abs=1e-4
    )


def test_decibels_are_over_all_the_data_seen(rng):
    target, z = complex_normal(rng, 2, 7, 3) * np.arange(1, 8)[:, None]
    metric = NMSEDecibels()
    assert float(metric.result()) == 0
    for batch in (slice(2), slice(2, 7)):
        metric.update_state(interleave(target[batch]), interleave(z[batch]))
    expected = 10 * np.log10(energy(z - target) / energy(target))
    assert float(metric.result()) == pytest.approx(expected, abs=1e-4)
    metric.reset_state()
    assert array(metric(interleave(z), interleave(z))) == -300


def test_early_stopping_knows_that_lower_decibels_are_better():
    model, stop = sequential((2,), kc.layers.ComplexDense(1)), keras.callbacks.EarlyStopping
    model.compile("sgd", kc.losses.ComplexMeanSquaredError(), metrics=[NMSEDecibels()])
    x = np.eye(2, dtype="float32")
    history = model.fit(x, x, epochs=4, callbacks=[stop("nmse_decibels")], verbose=0).history
    assert len(history["nmse_decibels"]) == 4


@pytest.mark.parametrize("cls", ALL)
@pytest.mark.parametrize(
    ("target", "message"),
    [
        *((np.ones(shape), "same shape") for shape in [(3, 1), (1, 2), (3,), (3, 1, 2)]),
        (np.ones((3, 1), complex), r"interleave\(z\).*complex128"),
    ],
)
def test_other_targets_are_refused(cls, target, message):
    with pytest.raises(ValueError, match=message):
        cls()(target, np.ones((3, 2), "float32"))


@pytest.mark.parametrize("cls", ALL)
def test_an_odd_size_is_refused(cls):
    with pytest.raises(ValueError, match="even size, not 3"):
        cls()(np.ones((2, 3)), np.ones((2, 3)))


@pytest.mark.parametrize("cls", ALL)
def test_targets_do_not_broadcast_along_an_axis_of_unknown_size(cls):
    import tensorflow as tf

    model = sequential((None, 2), keras.layers.Identity())
    model.compile(**{"loss": "mse", "metrics": [cls()]} if cls is NMSEDecibels else {"loss": cls()})
    batches = tf.data.Dataset.from_generator(
        lambda: [(np.ones((2, 3, 2)), np.ones((2, 1, 2)))],
        output_signature=(tf.TensorSpec((None, None, 2)),) * 2,
    )
    with pytest.raises((ValueError, RuntimeError, tf.errors.OpError), match="same shape"):
        model.evaluate(batches, verbose=0)


@pytest.mark.parametrize("cls", ALL)
def test_complex_targets_are_refused_in_a_model_of_stock_layers(cls):
    model = sequential((2,), keras.layers.Identity())
    model.compile(**{"loss": "mse", "metrics": [cls()]} if cls is NMSEDecibels else {"loss": cls()})
    with warnings.catch_warnings(action="ignore"), pytest.raises(ValueError, match="interleave"):
        model.evaluate(np.ones((3, 2)), np.ones((3, 2), "complex64"), verbose=0)
