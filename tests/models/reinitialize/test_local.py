"""The local start, tested by reading the attention scores."""

import ast
import re

import keras
import numpy as np
import pytest
from helpers import array, assert_same_weights, sequential, subclassed
from keras import layers, ops

import keras_cinit as kc

WIDTH, LENGTH, TOKENS = 64, 16, 50


class Block(keras.Layer):
    """Keeps its latest attention scores."""

    def __init__(self, causal=None, norm_first=True, attention=None):
        super().__init__()
        self.causal, self.norm_first = causal, norm_first
        self.attention = attention or layers.MultiHeadAttention(2, 32)
        self.norms = [layers.LayerNormalization(epsilon=1e-6) for _ in range(2)]
        self.mlp = keras.Sequential([layers.Dense(64, "gelu"), layers.Dense(WIDTH)])
        self.dropout, self.keep = layers.Dropout(0.1), lambda scores: None

    def call(self, h):
        options = {"use_causal_mask": True} if self.causal == "flag" else {}
        if self.causal == "mask":
            options["attention_mask"] = ops.tril(ops.ones((1, h.shape[1], h.shape[1]), "bool"))
        x = self.norms[0](h) if self.norm_first else h
        y, scores = self.attention(x, x, return_attention_scores=True, **options)
        self.keep(scores)
        h = h + self.dropout(y)
        if self.norm_first:
            return h + self.mlp(self.norms[1](h))
        h = self.norms[0](h)
        return self.norms[1](h + self.mlp(h))


class Learned(keras.Layer):
    def __init__(self, rows=LENGTH):
        super().__init__()
        self.table = layers.Embedding(rows, WIDTH)

    def call(self, x):
        return x + self.table(ops.arange(ops.shape(x)[1]))


class OwnWeight(keras.Layer):
    def build(self, shape):
        self.w = self.add_weight(shape=(1, *shape[1:]), initializer="random_normal")

    def call(self, x):
        return 8 * x + self.w


class Sinusoids(keras.Layer):
    def __init__(self, axis):
        super().__init__()
        angles = np.arange(LENGTH)[:, None] / 1e4 ** np.linspace(0, 1, WIDTH // 2, endpoint=False)
        self.code = np.stack([np.sin(angles), np.cos(angles)], axis).reshape(LENGTH, WIDTH)

    def call(self, x):
        return ops.add(x, self.code.astype("float32"))


class ClassToken(keras.Layer):
    def build(self, shape):
        self.token = self.add_weight(shape=(1, 1, WIDTH), initializer="zeros")

    def call(self, x):
        return ops.concatenate([ops.tile(self.token, (ops.shape(x)[0], 1, 1)), x], 1)


def text(*steps, make_model=sequential):
    return make_model((LENGTH,), layers.Embedding(TOKENS, WIDTH), *steps, layers.Dense(TOKENS))


def tied(*steps):
    table, ids = layers.ReversibleEmbedding(TOKENS, WIDTH), keras.Input((LENGTH,), dtype="int32")
    h = keras.Sequential([*steps, layers.LayerNormalization()])(table(ids))
    return keras.Model(ids, table(h, reverse=True))


def image(*steps):
    patches = layers.Rescaling(1 / 2), layers.Conv2D(WIDTH, 2, 2), layers.Reshape((-1, WIDTH))
    return sequential((8, 10, 3), *patches, *steps, layers.Flatten(), layers.Dense(10))


def data_for(model, rng):
    shape = model.get_build_config()["input_shape"][1:] if not hasattr(model, "inputs") else None
    shape = [size or LENGTH for size in shape or model.inputs[0].shape[1:]]
    if len(shape) == 1:
        return rng.integers(0, TOKENS, (8, *shape))
    return 2 * rng.normal(size=(8, *shape))


def assert_heads_look_where_they_say(model, changes, x, grid=(LENGTH,), first=0, hits=0.85):
    blocks = [layer for layer in model._flatten_layers() if isinstance(layer, Block)]
    scores, offsets = {}, []
    for block in blocks:
        block.keep = lambda values, block=block: scores.update({block.name: array(values)})
    model(x)
    for block in sorted(blocks, key=lambda block: list(scores).index(block.name)):
        block.keep = lambda scores: None
        (note,) = (
            n
            for name, n in changes.changed.items()
            if re.search(f"{block.attention.name}/query", name)
        )
        said = ast.literal_eval(re.match("heads look at (.*), fans", note)[1])
        cells = first + np.arange(np.prod(grid)).reshape(grid)
        for head, offset in enumerate(said):
            pairs = [(p, p + offset) for p in np.argwhere(cells >= 0)]
            pairs = [(p, q) for p, q in pairs if (q >= 0).all() and (q < grid).all()]
            tokens, targets = np.array([(cells[*p], cells[*q]) for p, q in pairs]).T
            rows = scores[block.name][:, head, tokens]
            assert np.mean(rows.argmax(-1) == targets) > hits
            assert np.mean(rows[:, np.arange(len(tokens)), targets]) > 0.6
            offsets.append(offset)
    return offsets


SEQUENCES = {
    "plain": lambda: text(Learned(), Block(), Block()),
    "causal": lambda: text(Learned(), Block("flag"), Block("flag")),
    "causal by a mask": lambda: text(Learned(), Block("mask", norm_first=False)),
    "post-norm": lambda: text(Learned(), *(Block(norm_first=False) for _ in range(2))),
    "own weight": lambda: text(OwnWeight(), layers.LayerNormalization(), Block(norm_first=False)),
    "subclassed": lambda: text(Learned(), Block(), make_model=subclassed),
    "tied causal": lambda: tied(Learned(), Block("flag"), Block("flag")),
    "sinusoids": lambda: text(Sinusoids(-1), Block(), Block()),
    "sines, then cosines": lambda: text(Sinusoids(1), Block(norm_first=False)),
    "grouped": lambda: text(Learned(), Block(attention=layers.GroupQueryAttention(16, 4, 2))),
    "unknown length": lambda: sequential(
        (None,), layers.Embedding(TOKENS, WIDTH), Learned(20), Block(), layers.Dense(3)
    ),
}
QUICK = ["causal", "own weight", "sinusoids"]


@pytest.mark.parametrize(
    "name", [pytest.param(n, marks=() if n in QUICK else pytest.mark.slow) for n in SEQUENCES]
)
def test_each_head_looks_at_one_neighbour(rng, name):
    x = data_for(model := SEQUENCES[name](), rng)
    changes = kc.reinitialize(model, scheme="local", seed=0)
    hits = 0.7 if name == "sinusoids" else 0.85  # A normalization subtracts that table's mean.
    offsets = assert_heads_look_where_they_say(model, changes, x, hits=hits)
    assert offsets == ([-1, -2, -1, -3] if "causal" in name else [-1, 1, -2, 2])[: len(offsets)]
    assert not kc.audit(model, x).findings
    first = model.get_weights()
    kc.reinitialize(model, scheme="local", seed=0)
    for now, before in zip(model.get_weights(), first, strict=True):
        np.testing.assert_allclose(now, before, rtol=1e-3, atol=1e-6)


@pytest.mark.parametrize(
    ("steps", "first"),
    [
        pytest.param(lambda: [Learned(20)], 0, marks=pytest.mark.slow),
        (lambda: [ClassToken(), Learned(21)], 1),
        pytest.param(lambda: [Learned(20), ClassToken()], 1, marks=pytest.mark.slow),
    ],
)
def test_the_grid_is_that_of_the_feature_map(rng, steps, first):
    x = data_for(model := image(*steps(), Block(), Block()), rng)
    changes = kc.reinitialize(model, scheme="local")
    offsets = assert_heads_look_where_they_say(model, changes, x, (4, 5), first)
    assert set(offsets) == {(-1, 0), (0, -1), (0, 1), (1, 0)}
    assert not kc.audit(model, x).findings


@pytest.mark.slow
def test_a_long_sequence_in_a_narrow_model(rng):
    model = sequential((1024,), layers.Embedding(TOKENS, WIDTH), Learned(1024), Block("flag"))
    changes = kc.reinitialize(model, scheme="local", seed=0)
    x = rng.integers(0, TOKENS, (1, 1024))
    assert assert_heads_look_where_they_say(model, changes, x, (1024,), hits=0.98) == [-1, -2]


def test_a_given_grid(rng):
    x = data_for(model := text(Learned(), Block()), rng)
    changes = kc.reinitialize(model, scheme="local", grid=(2, 8))
    assert assert_heads_look_where_they_say(model, changes, x, (2, 8)) == [(-1, 0), (0, -1)]


def test_cross_attention_and_attention_with_no_positions_get_the_default_rules():
    source, target = (keras.Input((LENGTH,), dtype="int32") for _ in range(2))
    memory = layers.Embedding(TOKENS, WIDTH)(source)
    memory = memory + layers.MultiHeadAttention(2, 8, name="set")(memory, memory)
    h = Block("flag")(Learned()(layers.Embedding(TOKENS, WIDTH)(target)))
    h = h + layers.MultiHeadAttention(2, 8, name="cross")(h, memory)
    changed = kc.reinitialize(keras.Model([source, target], h), scheme="local").changed
    assert changed["cross/query"].startswith("not local, as it is cross-attention: ")
    assert changed["set/query"].startswith("not local, as no table of positions")


def test_frozen_layers_and_those_not_chosen_stay(rng):
    model = text(positions := Learned(), first := Block(), second := Block(), last := Block())
    model.layers[0].trainable = second.trainable = False
    kept = [model.layers[0], second, last, model.layers[-1]]
    before = [layer.get_weights() for layer in kept]
    changed = kc.reinitialize(model, scheme="local", layers=[positions, first, second]).changed
    assert sum("heads look at" in note for note in changed.values()) == 1
    for layer, weights in zip(kept, before, strict=True):
        assert_same_weights(layer, weights)


@pytest.mark.parametrize(
    ("make", "arguments", "message"),
    [
        (text, {}, "Nothing in this model can be made local.*no such layer"),
        (lambda: text(Block()), {}, "no table of positions"),
        (lambda: text(Learned(), Block()), {"grid": (3, 4)}, r"grid=\(3, 4\) for 16 tokens"),
        (text, {"grid": (0, 4)}, "grid"),
        (text, {"grid": (4, 4), "scheme": "reset"}, "alone"),
        (text, {"grid": (4, 4), "scheme": None}, "alone"),
    ],
)
def test_refusals_change_nothing(make, arguments, message):
    before = (model := make()).get_weights()
    with pytest.raises(ValueError, match=message):
        kc.reinitialize(model, **{"scheme": "local"} | arguments)
    assert_same_weights(model, before)


def test_a_frozen_table_that_holds_no_phasors_is_refused():
    model = text(positions := Learned(), Block())
    positions.trainable = False
    before = model.get_weights()
    with pytest.raises(ValueError, match="no phasors"):
        kc.reinitialize(model, scheme="local")
    assert_same_weights(model, before)
