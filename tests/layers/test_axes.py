"""Channels first are never silently read as channels last."""

import keras
import numpy as np
import pytest
from helpers import Chain, array
from keras import layers as stock
from numpy.testing import assert_allclose

from keras_cinit import layers, losses, ops

refused = pytest.raises(ValueError, match="cannot tell which axis.*features last")
# All sizes are equal and even, so that no shape gives the axis away.
SHAPE = (4, 4, 4)
X = np.random.default_rng(0).normal(size=(2, *SHAPE)).astype("float32")


def first():
    return layers.ComplexConv2D(2, 1, data_format="channels_first")


def nested(*steps):
    return keras.Sequential(list(steps))


BETWEEN = {
    "nothing": lambda x: x,
    "concatenation": lambda x: stock.Concatenate(1)([x, x]),
    "crop": lambda x: stock.Cropping2D(1, data_format="channels_first")(x),
    "nested": lambda x: nested(stock.ReLU(), stock.Dropout(0.1))(x),
    "nested source": lambda x: nested(first(), stock.ReLU())(x),
    "reshape": lambda x: stock.Reshape((4, 16))(x),
    "operation": lambda x: ops.conj(x, 1),
    "flatten": lambda x: stock.Dropout(0.1)(stock.Flatten()(x)),
}
ONLY_IN_A_GRAPH = {
    "slice": lambda x: x[:, :, 1:3, 1:3],
    "second term": lambda x: keras.Input(SHAPE) + x,
    "lambda": lambda x: stock.Lambda(lambda x: x[:, :, :1])(stock.Concatenate(1)([x, x])),
}
USERS = [
    lambda x: layers.ModReLU()(x),
    lambda x: layers.ComplexDense(2)(x),
    lambda x: ops.abs(x),
    lambda x: ops.einsum("...i,i->...i", x, np.ones(x.shape[-1])),
]


@pytest.mark.parametrize("between", [*BETWEEN, *ONLY_IN_A_GRAPH])
def test_in_a_graph(between):
    x = (BETWEEN | ONLY_IN_A_GRAPH)[between](first()(keras.Input(SHAPE)))
    for user in USERS:
        with refused:
            user(x)


@pytest.mark.parametrize("between", BETWEEN)
def test_on_values(between):
    x = BETWEEN[between](first()(X))
    for user in USERS:
        with refused:
            user(x)


@pytest.mark.parametrize(
    "user",
    [
        layers.ComplexMaxPooling2D,
        lambda: layers.ComplexConv2D(1, 1),
        lambda: nested(layers.Modulus()),
    ],
)
@pytest.mark.parametrize("make_model", [Chain, keras.Sequential])
def test_in_a_model(make_model, user):
    with refused:
        make_model([first(), stock.ReLU(), user()]).predict(X, verbose=0)


class WithAShortcut(keras.Model):
    def __init__(self, *after):
        super().__init__()
        self.first, self.after = first(), list(after)

    def call(self, x):
        x = x + 2 * self.first(x)
        for step in self.after:
            x = step(x)
        return x


def test_bare_operations_in_a_subclassed_model(rng):
    x = rng.normal(size=(2, 4, 6, 8)).astype("float32")
    for after in ([layers.ModReLU()], [stock.Flatten(), layers.ComplexDense(2)], [ops.abs]):
        with refused:
            WithAShortcut(*after).predict(x, verbose=0)
    moved = WithAShortcut(lambda x: keras.ops.moveaxis(x, 1, -1), layers.Modulus())
    assert moved.predict(x, verbose=0).shape == (2, 6, 8, 2)
    # Another model may have its channels last in the same shape.
    assert Chain([layers.Modulus()])(x).shape == (2, 4, 6, 4)


@pytest.mark.parametrize(
    "move",
    [
        stock.Permute((2, 3, 1)),
        lambda x: keras.ops.transpose(x, (0, 2, 3, 1)),
        stock.Lambda(lambda x: keras.ops.moveaxis(x, 1, -1)),
        stock.Flatten(data_format="channels_first"),
        stock.GlobalAveragePooling2D(data_format="channels_first"),
        lambda x: stock.Dense(64)(stock.Flatten()(x)),
    ],
)
def test_features_that_have_moved_to_the_end_are_taken(move):
    for x in (keras.Input(SHAPE), X):
        y = move(first()(x))
        assert ops.abs(layers.ComplexDense(3)(y)).shape[1:] == (*y.shape[1:-1], 3)


def test_a_saved_layer_opens_as_it_was_saved():
    saved = layers.ComplexDense.from_config(layers.ComplexDense(3).get_config())
    assert saved(first()(keras.Input(SHAPE))).shape == (None, 4, 4, 6)


def test_a_loss_behind_a_shortcut():
    x = keras.Input(SHAPE)
    model = keras.Model(x, x + first()(x))
    model.compile("sgd", losses.ComplexMeanAbsoluteError())
    with refused:
        model.fit(X, X, verbose=0)
    error = layers.deinterleave(array(model(X)) - X, 1)
    for loss, expected in (
        (losses.ComplexMeanAbsoluteError(axis=1), np.mean(abs(error))),
        (losses.ComplexMeanSquaredError(), np.mean(abs(error) ** 2)),  # the same on any axis
    ):
        model.compile("sgd", loss)
        assert_allclose(model.evaluate(X, X, verbose=0), expected, rtol=1e-5)


def test_keras_setting_counts_only_where_there_is_an_axis_to_give(request):
    request.addfinalizer(lambda: keras.config.set_image_data_format("channels_last"))
    keras.config.set_image_data_format("channels_first")
    for user in (ops.abs, lambda x: losses.ComplexMeanAbsoluteError()(x, x)):
        with pytest.raises(ValueError, match="image data format.*axis=1"):
            user(X)
    assert tuple(layers.ComplexLayerNormalization(-1)(layers.ComplexDense(2)(X)).shape) == X.shape
