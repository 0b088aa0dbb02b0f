"""Layers describe themselves, and two adapters describe those that cannot."""

import ast
import inspect

import keras
import numpy as np
import pytest
from helpers import (
    ROOT,
    array,
    assert_power,
    assert_same_weights,
    both_kinds_of_model,
    joined,
    power,
    sequential,
)
from keras import layers, ops
from numpy.testing import assert_allclose

import keras_cinit as kc
from keras_cinit import KernelSpec, LayerSpec

AXES = {"input_axes": [1], "output_axes": [2]}


class Spectral(keras.Layer):
    """One complex matrix for each of 6 modes."""

    def __init__(self, initializer="he_normal", describe=None, **kwargs):
        super().__init__(**kwargs)
        self.given, self.describe = [initializer], describe

    def build(self, input_shape):
        self.w = self.add_weight(shape=(2, 6, 32, 20), initializer=self.given[0], name="w")
        self.other = self.add_weight(shape=(3,), initializer="zeros", trainable=False)

    def call(self, x):
        real, imag = kc.ops.real(x), kc.ops.imag(x)
        a, b, c, d = (
            ops.einsum("bmi,mio->bmo", part, self.w[n]) for part in (real, imag) for n in (0, 1)
        )
        return kc.ops.complex(a - d, b + c)

    def layer_spec(self):
        if self.describe:
            return self.describe(self)
        return LayerSpec("linear", [KernelSpec(self.w, storage="stacked", **AXES)])


@both_kinds_of_model
def test_a_described_layer_is_treated_like_ours(rng, make_model):
    model = make_model((6, 64), layer := Spectral(name="own"), layers.ReLU())
    x = rng.normal(size=(32, 6, 64))
    (row,) = kc.audit(model, x).layers
    assert (row.name, row.shape, row.complex) == ("own", (6, 32, 20), True)
    assert (row.fan_in, row.fan_out) == (32, 20)
    kc.reinitialize(model)
    assert_power(joined(array(layer.w)), 2 / 32)
    kc.calibrate(model, x)
    assert power(kc.layers.deinterleave(layer(x))) == pytest.approx(1, rel=1e-4)
    kc.reinitialize(model, kc.ComplexUnitary())
    assert_allclose(np.linalg.svd(joined(array(layer.w)), compute_uv=False), 1, rtol=1e-5)


def test_a_described_layer_keeps_its_structure():
    unitary = kc.ComplexUnitary(storage="stacked", **AXES)
    kc.reinitialize(sequential((6, 64), layer := Spectral(unitary), layers.ReLU()))
    assert_allclose(np.linalg.svd(joined(array(layer.w)), compute_uv=False), 1, rtol=1e-5)


def test_a_pair_of_variables_with_a_bias_that_is_not_named(rng):
    class Paired(keras.Layer):
        def build(self, shape):
            self.a, self.b = (self.add_weight(shape=(shape[-1] // 2, 40)) for _ in range(2))
            self.shift = self.add_weight(shape=(80,), initializer=keras.initializers.Constant(0.5))

        def call(self, x):
            re, im = kc.ops.real(x), kc.ops.imag(x)
            return kc.ops.complex(re @ self.a - im @ self.b, re @ self.b + im @ self.a) + self.shift

        def layer_spec(self):
            return LayerSpec("linear", [KernelSpec((self.a, self.b))])

    model, x = sequential((100,), layer := Paired(), layers.Dense(1)), rng.normal(size=(64, 100))
    kc.reinitialize(model)
    assert_power(joined([layer.a, layer.b]), 1 / 50)
    kc.calibrate(model, x)
    assert power(kc.layers.deinterleave(layer(x))) == pytest.approx(1, rel=1e-4)


FOREIGN = keras.Variable(np.ones((2, 2), "float32"), name="foreign")


def linear(*arguments, **keywords):
    return LayerSpec("linear", [KernelSpec(*arguments, **keywords)])


@pytest.mark.parametrize("tool", [kc.audit, kc.calibrate, lambda model, _: kc.reinitialize(model)])
@pytest.mark.parametrize(
    ("describe", "message"),
    [
        (lambda _: linear(FOREIGN), "own variables.*foreign"),
        (lambda layer: linear(array(layer.w)), "own variables.*ndarray"),
        (lambda layer: linear(layer.w, "stacked_last"), "last size of 2"),
        (lambda layer: linear(layer.w, "part"), "'stacked'.*storage='part'"),
        (lambda layer: linear((layer.w, layer.other)), "two different ones of one shape"),
        (lambda layer: linear((layer.w, layer.w)), "two different ones"),
        (lambda layer: linear(layer.w, "stacked", [3], [2]), r"input_axes=\[3\]"),
        (lambda layer: linear(layer.w, "stacked", [1]), "both"),
        (lambda layer: linear(layer.other), "fewer than two axes"),
        (lambda layer: linear(layer.w, "stacked", groups=3), "divide 20"),
        (lambda _: LayerSpec("dense"), "'linear'.*'dense'"),
        (lambda layer: LayerSpec("linear", [layer.w]), "list of KernelSpec"),
        (lambda _: None, "must return a LayerSpec"),
    ],
)
def test_a_wrong_description_is_refused_before_anything_changes(tool, describe, message):
    model = sequential((6, 64), layers.Dense(64), Spectral(describe=describe, name="own"))
    before = model.get_weights()
    with pytest.raises((ValueError, TypeError), match=f"(?s)'own' is wrong.*{message}"):
        tool(model, np.ones((2, 6, 64)))
    assert_same_weights(model, before)


def classes_of(*modules):
    found = (item for module in modules for item in vars(module).items())
    return {name: c for name, c in found if inspect.isclass(c) and issubclass(c, keras.Layer)}


def test_only_the_adapters_name_a_layer_class():
    names = set(classes_of(layers, kc.layers)) - {"Layer"} | {"ComplexLinear", "ComplexConv"}
    fields = {ast.Name: "id", ast.Attribute: "attr", ast.alias: "name", ast.Constant: "value"}
    mentions = {}
    for path in (ROOT / "keras_cinit" / "models").rglob("*.py"):
        nodes = ast.walk(ast.parse(path.read_text("utf-8")))
        words = {getattr(node, fields[type(node)]) for node in nodes if type(node) in fields}
        mentions[path.stem] = words & names
    # `keras.initializers.Identity` shares its name with a layer.
    naming = {stem for stem, words in mentions.items() if words - {"Identity"}}
    assert naming == {"keras_layers", "keras_operations", "keras_complex"}


def test_every_stock_layer_with_a_kernel_or_a_table_is_covered(rng):
    ranks = {"1D": 1, "2D": 2, "3D": 3}
    seen = set()
    for cls in set(classes_of(layers).values()):
        name, arguments = cls.__name__, inspect.signature(cls.__init__).parameters
        kernels = {f"{k}_initializer" for k in ("kernel", "depthwise", "embeddings")}
        if not kernels & set(arguments) or "Cell" in name:  # A cell is met inside its layer.
            continue
        rank = next((n for suffix, n in ranks.items() if suffix in name), 1) + ("ConvLSTM" in name)
        if name == "EinsumDense":
            layer = cls("abc,cd->abd", (2, 4))
        else:
            required = [p for p in list(arguments.values())[1:] if p.default is p.empty]
            layer = cls(*[2] * (len(required) - 1))
        x = keras.Input((2,) * rank + (4,))
        model = keras.Model(x, layer(x, x) if "Attention" in name else layer(x))
        count = sum("kernel" in w.name or "embeddings" in w.name for w in model.weights)
        changes = kc.reinitialize(model, "he_normal")
        assert (len(changes.changed), changes.skipped) == (count, {}), name
        seen.add(name)
    assert {"Dense", "ConvLSTM3D", "SeparableConv1D", "GroupedQueryAttention"} <= seen


def test_each_of_our_layers_describes_itself():
    for cls in classes_of(kc.layers).values():
        assert hasattr(cls(2).cell if issubclass(cls, layers.RNN) else cls, "layer_spec")
