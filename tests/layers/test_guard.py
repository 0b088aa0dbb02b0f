"""No imaginary part and no gradient is lost on the way into a model."""

import warnings

import keras
import numpy as np
import pytest
from helpers import BACKEND, Chain, array, assert_same_weights, complex_normal, only_on, sequential
from numpy.testing import assert_allclose, assert_array_equal

import keras_cinit as kc
from keras_cinit.layers import ComplexDense, ToInterleaved, deinterleave, interleave

refused = pytest.raises(ValueError, match=r"(?s)`interleave\(z\)`.*`ToInterleaved`.*complex")


def functional(step):
    x = keras.Input((2,))
    return keras.Model(x, step(x))


class Pair(keras.Layer):
    """A layer that keeps neither of its initializers."""

    def build(self, input_shape):
        parts = kc.ComplexRayleigh().parts()
        self.real, self.imag = (self.add_weight(shape=(2, 2), initializer=part) for part in parts)

    def call(self, x):
        return x @ self.real + x @ self.imag


def stock(initializer=None):
    return keras.layers.Dense(2, kernel_initializer=initializer or kc.ComplexRayleigh("he"))


MODELS = {
    "initializer": lambda: sequential((2,), stock()),
    "parts": lambda: sequential((2,), *map(stock, kc.ComplexRayleigh().parts())),
    "own parts": lambda: sequential((2,), Pair()),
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


def test_inputs_by_name_are_judged_by_their_own_dtype(rng):
    first, second = keras.Input((1,), dtype="complex64", name="z"), keras.Input((2,), name="a")
    y, z = ToInterleaved()(first) + second, complex_normal(rng, 3, 1)
    for model in (keras.Model([first, second], y), keras.Model({"z": first, "a": second}, y)):
        assert_allclose(deinterleave(model({"a": interleave(z), "z": z})), 2 * z)
        with refused:
            model({"a": np.tile(z, 2), "z": z})


@pytest.mark.parametrize("initializer", ["ones", kc.ScaledUniformFanIn(), kc.LogUniformStep()])
def test_a_model_with_nothing_complex_of_ours_is_left_alone(initializer):
    ComplexDense(1)  # puts the checks in place
    model = sequential((1,), stock(initializer), keras.layers.Rescaling(0.0, 1.0))
    model.compile(loss="mse", metrics=["mae"])
    z = np.array([[1 + 2j]], "complex64")
    with warnings.catch_warnings(action="ignore"):  # about the dropped parts
        assert model.evaluate(z, np.tile(z + 3, 2), verbose=0) == [9, 3]


def behind_a_complex_input(steps):
    x = y = keras.Input((2,), dtype="complex64")
    for step in steps:
        y = step(y)
    return keras.Model(x, y)


@pytest.mark.parametrize("make_model", [Chain, behind_a_complex_input])
@pytest.mark.parametrize(
    "first",
    [
        lambda: keras.layers.Rescaling(2.0),
        keras.layers.BatchNormalization,
        lambda: keras.Sequential([keras.layers.Rescaling(2.0)]),
        stock,
    ],
)
def test_a_stock_layer_does_not_cast_complex_data(make_model, first):
    z, y = np.full((4, 2), 1 + 2j, "complex64"), np.ones((4, 2), "float32")

    def fit(model):
        model.compile("sgd", "mse")
        model.fit(z, y, verbose=0)

    for use in (lambda model: model(z, training=True), lambda model: model.predict(z), fit):
        with refused:
            use(make_model([first(), ComplexDense(1)]))


def test_a_refused_call_leaves_the_statistics_alone():
    model = Chain([keras.layers.BatchNormalization(), ComplexDense(1)])
    model(np.ones((4, 2), "float32"))
    before = model.get_weights()
    with refused:
        model(np.full((4, 2), 1 + 2j, "complex64"), training=True)
    assert_same_weights(model, before)


@pytest.mark.parametrize("make_model", [Chain, behind_a_complex_input])
def test_complex_data_may_be_moved_and_go_to_the_users_own_code(make_model):
    z = np.array([[3 + 4j, 5 + 12j]], "complex64")
    moved = make_model([keras.layers.Reshape((2, 1)), ToInterleaved()])
    assert_array_equal(moved.predict(z, verbose=0), [[[3, 4], [5, 12]]])
    own = make_model([keras.layers.Lambda(keras.ops.abs), kc.layers.Modulus()])
    assert_allclose(own.predict(z, verbose=0), [[np.hypot(5, 13)]], rtol=1e-6)


class OwnLoss(Chain):
    def compute_loss(self, x, y, y_pred, sample_weight=None, training=True):
        return keras.ops.mean(self.measure(y, y_pred))


def test_complex_targets_are_refused_before_a_models_own_loss():
    model, x = OwnLoss([ComplexDense(1)]), np.ones((4, 2), "float32")
    model.measure = keras.losses.mean_squared_error
    model.compile("sgd")
    for _ in range(2):
        with refused:
            model.fit(x, x + np.complex64(1j), verbose=0)
        model.fit(x, x, verbose=0)


def test_complex_targets_are_refused_in_a_loop_of_the_users_own():
    x, loss = np.ones((4, 2), "float32"), keras.losses.MeanSquaredError()
    ours, plain = sequential((2,), ComplexDense(1)), sequential((2,), keras.layers.Identity())
    with refused:
        loss(x + np.complex64(1j), ours(x))
    with warnings.catch_warnings(action="ignore"):
        assert loss(x + np.complex64(1j), plain(x)) == 0


def distance(y_true, y_pred):
    error = y_true - y_pred
    return keras.ops.mean(keras.ops.real(error) ** 2 + keras.ops.imag(error) ** 2, -1)


class Distance(keras.Loss):
    def call(self, y_true, y_pred):
        return distance(y_true, y_pred)


def with_a_complex_output(cls=Chain):
    def as_complex(x):
        return keras.ops.view_as_complex(keras.ops.reshape(x, (-1, 1, 2)))

    return cls([ComplexDense(1), keras.layers.Lambda(as_complex)])


@pytest.mark.parametrize("loss", [distance, Distance(), None])
def test_a_complex_output_trains_with_the_users_own_loss(rng, loss):
    z, model = complex_normal(rng, 32, 1), with_a_complex_output(Chain if loss else OwnLoss)
    model.measure = distance
    model.compile(keras.optimizers.SGD(0.3), loss)
    model.fit(interleave(z), (2 - 1j) * z + 1j, batch_size=4, epochs=3, verbose=0)
    assert_allclose(model.predict(interleave(z), verbose=0), (2 - 1j) * z + 1j, atol=0.01)


@pytest.mark.parametrize(
    "options",
    [
        {"loss": "mse"},
        {"loss": lambda y_true, y_pred: (y_true - y_pred) * (y_true - y_pred)},
        {"loss": distance, "metrics": ["mae"]},
    ],
)
def test_a_complex_output_is_refused_where_keras_would_cast_it(options):
    model = with_a_complex_output()
    model.compile("sgd", **options)
    with refused:
        model.fit(np.ones((4, 2), "float32"), np.full((4, 1), 1j, "complex64"), verbose=0)


@pytest.mark.parametrize(
    ("shape", "axis"), [((None,), -1), ((3, None), -1), ((None, 3), 1), (None, -1)]
)
def test_interleaved_data_is_refused_for_a_complex_input_of_unknown_width(rng, shape, axis):
    declared = [] if shape is None else [keras.Input(shape, dtype="complex64")]
    model = keras.Sequential([*declared, ToInterleaved(axis)])
    z = complex_normal(rng, 2, *[3] * len(shape or [3]))
    for _ in range(2 if shape else 1):
        for use in (model, model.predict):
            with pytest.raises(ValueError, match="cannot tell whether.*without `interleave`"):
                use(interleave(z, axis))
        assert_array_equal(model.predict(z, verbose=0), interleave(z, axis))


def test_real_samples_of_a_known_width_are_complex_numbers_too():
    model = keras.Sequential([keras.Input((None, 1), dtype="complex64"), ToInterleaved()])
    assert_array_equal(array(model(np.ones((1, 1, 1), "float32"))), [[[1, 0]]])


@only_on("tensorflow", "jax")
def test_other_errors_are_not_recovered_from():
    def loss(y_true, y_pred):
        if y_true.shape[0] == 3:
            raise ValueError("the user's own")
        return y_pred

    model = sequential((2,), ComplexDense(1))
    model.compile("sgd", loss)
    if BACKEND == "jax":  # so that the error comes from the step, and not from its first trace
        model.test_on_batch(*np.ones((2, 2, 2)))
    with pytest.raises(ValueError, match="the user's own"):
        model.test_on_batch(*np.ones((2, 3, 2)))
    assert model.test_function is not None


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
