"""One graph for every kind of model, read without changing the model."""

import keras
import numpy as np
import pytest
from helpers import Chain, assert_power, sequential
from keras import layers, ops

import keras_cinit as kc
from keras_cinit.models.structure.inventory import Inventory
from keras_cinit.models.structure.tracing import trace

X = np.ones((2, 5, 8), "float32")


class Block(keras.Layer):
    def __init__(self):
        super().__init__()
        self.norm, self.dense = layers.LayerNormalization(), layers.Dense(8)

    def call(self, x):
        h = self.dense(self.norm(x))
        return x + 0.5 * (h * ops.sigmoid(h))


def roles(model):
    return [node.role for node in trace(Inventory(model), X).nodes]


def functional(block):
    x = keras.Input((5, 8))
    return keras.Model(x, block.call(x))


def subclassed(block):
    (model := Chain([keras.Sequential([block])]))(X)
    return model


@pytest.mark.parametrize("make", [functional, subclassed, lambda block: sequential((5, 8), block)])
def test_each_kind_of_model_gives_the_same_graph(make):
    assert roles(make(Block())) == ["normalization", "linear", "activation", "scale", "sum"]


def test_tracing_leaves_no_node_in_the_model(tmp_path):
    model = sequential((5, 8), block := Block(), layers.Dense(2))
    counts = [len(layer._inbound_nodes) for layer in (block, block.dense, *model.layers)]
    attributes = set(vars(block.dense))
    kc.audit(model, X)
    assert [len(layer._inbound_nodes) for layer in (block, block.dense, *model.layers)] == counts
    assert set(vars(block.dense)) == attributes


def test_a_wrapped_model_is_opened():
    inner = keras.Sequential([layers.Dense(100), layers.ReLU(), layers.Dense(4)])
    model = sequential((5, 100), layers.TimeDistributed(inner))
    kc.reinitialize(model)
    assert_power(model.get_weights()[0], 2 / 100)
    x = np.random.default_rng(0).normal(size=(8, 5, 100))
    kc.calibrate(model, x)
    assert [row.output_power for row in kc.audit(model, x).layers] == pytest.approx(
        [1, 1], rel=1e-4
    )


def test_a_call_that_needs_values_still_shows_its_layers():
    class Branching(Chain):
        def call(self, x):
            is_real = not isinstance(x, keras.KerasTensor)
            return super().call(x) if is_real else int(x)

    (model := Branching([layers.Dense(8), layers.ReLU(), layers.Dense(2)]))(X)
    assert roles(model) == ["linear", "activation", "linear"]
