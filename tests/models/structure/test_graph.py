"""One graph for every kind of model, read without changing the model."""

import re

import keras
import numpy as np
import pytest
from helpers import ROOT, Chain, assert_power, only_on, sequential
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
    assert roles(make(Block())) == ["normalization", "linear", "activation", "sum"]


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
    assert kc.audit(model, x).layers[0].output_power == pytest.approx(1, rel=1e-4)


def test_a_call_that_needs_values_still_shows_its_layers():
    class Branching(Chain):
        def call(self, x):
            is_real = not isinstance(x, keras.KerasTensor)
            return super().call(x) if is_real else int(x)

    (model := Branching([layers.Dense(8), layers.ReLU(), layers.Dense(2)]))(X)
    assert roles(model) == ["linear", "activation", "linear"]


@only_on("tensorflow")
def test_a_model_that_reads_text():
    (words := layers.TextVectorization(20, output_sequence_length=2)).adapt(["a b c", "d e"])
    steps = words, layers.Embedding(20, 4), layers.Flatten(), layers.Dense(4, "relu")
    model, x = keras.Sequential([keras.Input((), dtype="string"), *steps]), np.array(["a b", "d"])
    assert len(kc.reinitialize(model).changed) == len(kc.calibrate(model, x).changed) == 1
    assert kc.audit(model, x).layers[-1].output_power == pytest.approx(1, rel=1e-4)


def test_a_subclassed_model_that_takes_only_integers():
    class Strict(Chain):
        def call(self, x):
            if "int" not in str(x.dtype):
                raise TypeError("indices, please")
            return super().call(x)

    model = Strict([layers.Embedding(5, 4), layers.Dense(4)])
    model(np.ones((2, 3), "int32"))
    assert list(kc.reinitialize(model).changed) == [model.steps[1].name]


def test_what_others_use_in_unseen_ways_is_left_alone():
    class Cell(keras.Layer):
        state_size = 8

        def build(self, _):
            self.dense = layers.Dense(8, name="inner")
            self.dense.build((None, 8))

        def call(self, x, states):
            state = ops.tanh(x + self.dense(states[0]))
            return state, [state]

    model = sequential((5, 8), layers.RNN(Cell()))
    changes = kc.reinitialize(model)
    assert not changes.changed
    assert "cell that is not described" in str(changes)
    assert not kc.reinitialize(model, scheme="reset").skipped


def test_a_subclassed_model_with_several_inputs():
    class Sum(keras.Layer):
        def call(self, pair):
            return pair[0] + pair[1]

    (model := Chain([Sum(), layers.Dense(2)]))([X, X])
    assert len(kc.reinitialize(model).changed) == 1


@only_on("tensorflow")
def test_text_beside_numbers(rng):
    inputs = {"word": keras.Input((1,), dtype="string", name="word")}
    inputs["size"] = keras.Input((3,), name="size")
    words = layers.StringLookup(vocabulary=["a", "b"], output_mode="one_hot")(inputs["word"])
    h = layers.Concatenate()([ops.cast(words, "float32"), inputs["size"]])
    model = keras.Model(inputs, layers.Dense(2)(layers.Dense(8, "relu")(h)))
    x = {"word": np.array([["a"], ["b"]] * 4), "size": rng.normal(size=(8, 3))}
    assert len(kc.reinitialize(model).changed) == len(kc.calibrate(model, x).changed) == 2
    assert kc.audit(model, x).layers[0].output_power == pytest.approx(1, rel=1e-4)


def test_a_layer_that_takes_several_arguments():
    attention = layers.MultiHeadAttention(2, 4)
    attention(X, X[:, :3])
    assert len(kc.reinitialize(attention).changed) == 4
    assert not kc.audit(attention, [X, X[:, :3]]).findings


@pytest.mark.parametrize("tool", [kc.audit, kc.repair, kc.reinitialize])
def test_a_model_with_no_call_is_told_to_pass_its_parts(tool):
    class Trainer(keras.Model):
        def train_step(self, data):
            return {}

    model = Trainer()
    for name in ("encoder", "decoder"):
        setattr(model, name, keras.Sequential([keras.Input((4,)), layers.Dense(4)], name=name))
    with pytest.raises(ValueError, match="each of its parts.*'encoder' and 'decoder'"):
        tool(model)


def test_no_package_imports_one_that_imports_it():
    order = ["structure", "running", "planning", "diagnosis", "changes", "checking"]
    order += ["reinitialize", "audit", "calibrate", "repair"]
    root = ROOT / "keras_cinit" / "models"
    for path in set(root.rglob("*.py")) - {root / "__init__.py"}:
        own = path.relative_to(root).parts[0].removesuffix(".py")
        imported = re.findall(r"from keras_cinit\.models\.(\w+)", path.read_text("utf-8"))
        assert max(map(order.index, [own, *imported])) == order.index(own), path


def test_noise_that_is_sampled_for_each_example():
    class Sampling(keras.Layer):
        def call(self, log_variance):
            return ops.exp(log_variance / 2) * keras.random.normal(ops.shape(log_variance), seed=1)

    model = sequential((5, 8), layers.Dense(8), layers.Dense(2), Sampling(), layers.Dense(2))
    assert not kc.audit(model, X).findings
    assert len(kc.reinitialize(model).changed) == 3
