"""No imaginary part and no gradient is lost on the way into a model."""

import inspect
import warnings

import keras
import numpy as np
import pytest
from helpers import array, complex_normal, only_on, sequential
from keras.src.models.functional import Functional
from numpy.testing import assert_allclose, assert_array_equal

import keras_cinit as kc
from keras_cinit.layers import ComplexDense, ToInterleaved, deinterleave, interleave

refused = pytest.raises(ValueError, match=r"(?s)`interleave\(z\)`.*`ToInterleaved`.*complex")


def functional(step):
    x = keras.Input((2,))
    return keras.Model(x, step(x))


MODELS = {
    "unbuilt": lambda: keras.Sequential([ComplexDense(1)]),
    "sequential": lambda: sequential((2,), ComplexDense(1)),
    "functional": lambda: functional(ComplexDense(1)),
    "nested": lambda: sequential((2,), keras.layers.Identity(), functional(ComplexDense(1))),
    "operations": lambda: functional(lambda x: keras.layers.Dense(2)(kc.ops.conj(x))),
}


@pytest.mark.parametrize("kind", MODELS)
@pytest.mark.parametrize("width", [1, 2])
def test_complex_inputs_are_refused(kind, width):
    z, y = np.full((4, width), 1 + 2j, "complex64"), np.ones((4, 2), "float32")
    model = MODELS[kind]()
    model.compile("sgd", "mse")
    for use in (model, model.predict, lambda z: model.fit(z, y), lambda z: model.evaluate(z, y)):
        with refused:
            use(z)
    assert model.built == (kind != "unbuilt")
    assert np.isfinite(model.train_on_batch(y, y))


@pytest.mark.parametrize("width", [1, 2])
def test_complex_targets_are_refused(width):
    x, z = np.ones((4, 2), "float32"), np.full((4, width), 1 + 2j)
    model = sequential((2,), ComplexDense(1))
    model.compile("sgd", "mse", metrics=["mae"])
    for _ in range(2):  # before and after the step is compiled
        before = model.get_weights()
        for use in (model.fit, model.evaluate, model.train_on_batch):
            with refused:
                use(x, z)
        assert_array_equal(model.get_weights()[0], before[0])
        model.fit(x, x, verbose=0)


def test_each_input_is_judged_by_its_own_dtype(rng):
    first, second = keras.Input((1,), dtype="complex64"), keras.Input((2,))
    model = keras.Model([first, second], ToInterleaved()(first) + second)
    z = complex_normal(rng, 3, 1)
    assert_allclose(deinterleave(model.predict([z, interleave(z)], verbose=0)), 2 * z)
    with refused:
        model.predict([z, np.tile(z, 2)], verbose=0)


def test_a_model_without_our_layers_is_left_alone():
    model = sequential((1,), keras.layers.Identity())
    model.compile(loss="mse")
    z = np.array([[1 + 2j]], "complex64")
    with warnings.catch_warnings(action="ignore"):  # about the dropped parts
        assert model.evaluate(z, z + 3, verbose=0) == 9


def test_keras_still_casts_where_the_guard_stands():
    cast = inspect.getsource(inspect.unwrap(Functional._convert_inputs_to_tensors))
    assert "convert_to_tensor(" in cast
    assert "self._convert_inputs_to_tensors(" in inspect.getsource(Functional._standardize_inputs)
    assert "self._assert_input_compatibility(" in inspect.getsource(keras.Layer.__call__)
    assert "self._compile_loss(" in inspect.getsource(keras.Model.compute_loss)
    assert "self._compile_metrics." in inspect.getsource(keras.Model.compute_metrics)


def test_deinterleave_does_not_cut_a_gradient(rng):
    def loss(y_true, y_pred):
        return keras.ops.convert_to_tensor(abs(deinterleave(y_pred)))

    x = interleave(complex_normal(rng, 4, 1))
    model = sequential((2,), ComplexDense(1, kernel_regularizer="l2"))
    inside = keras.layers.Lambda(lambda y: y * abs(deinterleave(y)).sum(), output_shape=(2,))
    penalized = sequential((2,), ComplexDense(1, bias_regularizer=lambda b: loss(None, 1 * b)))
    cases = (model, loss), (sequential((2,), model, inside), "mse"), (penalized, "mse")
    for trained, given in cases:
        for eagerly in (False, True):
            trained.compile("sgd", given, run_eagerly=eagerly)
            with pytest.raises(
                (TypeError, RuntimeError), match="cut the gradient.*keras_cinit.ops"
            ):
                trained.fit(x, x, verbose=0)
    with pytest.raises(TypeError, match="keras_cinit.ops"):
        deinterleave(keras.Input((2,)))
    assert_array_equal(interleave(deinterleave(model(x))), array(model(x)))


@pytest.mark.parametrize("axis", [-1, 0])
def test_in_a_dataset(rng, axis):
    import tensorflow as tf

    z = complex_normal(rng, 6, 3)
    batches = tf.data.Dataset.from_tensor_slices(z).batch(6, drop_remainder=axis == 0)
    x = batches.map(interleave if axis == -1 else lambda z: interleave(z, axis))
    assert x.element_spec.shape.as_list() == ([None, 6] if axis == -1 else [12, 3])
    assert_array_equal(next(iter(x)), interleave(z, axis))
    assert_array_equal(next(iter(x.map(lambda x: deinterleave(x, axis)))), z)


@only_on("torch")
def test_a_lazily_conjugated_tensor():
    import torch

    z = torch.tensor([1 + 2j, 3 + 4j], requires_grad=True)
    assert_array_equal(interleave(z.conj()), [1, -2, 3, -4])
    assert_array_equal(deinterleave(z.conj().imag), [-2 - 4j])
