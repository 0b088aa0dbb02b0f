"""On sound models of many kinds: no false alarm, no harm from a repair, and no fault unseen."""

import keras
import numpy as np
import pytest
from helpers import BACKEND, array, assert_same_weights, recommended
from zoo import ZOO, first_loss

import keras_cinit as kc

# JAX compiles each operation for each shape, and TensorFlow is slow at running eagerly.
QUICK = ["plain complex", "residual", "transformer tied"]
every_model = pytest.mark.parametrize(
    "name", [pytest.param(name, marks=() if name in QUICK else pytest.mark.slow) for name in ZOO]
)


def kernels_and_tables(model):
    return [w for w in model.weights if "kernel" in w.name or "embeddings" in w.name]


def hidden_kernels(model):
    """The kernels in which a tiny scale is a fault: not the output layer's or a branch's end."""
    notes = kc.reinitialize(model, seed=0).changed
    hidden = {name.split("/")[-1] for name, note in notes.items() if ", as " not in note}
    kernels = [w for w in model.weights if w.name == "kernel" and "attention" not in w.path]
    return [w for w in kernels if w.path.split("/")[-2] in hidden and w.shape[-1] > 2]


@every_model
def test_a_repair_does_no_harm(rng, name):
    entry = ZOO[name]
    model, (x, y) = entry.build(), entry.data(rng, 64)
    report, start, own_loss = (
        kc.audit(model, x),
        model.get_weights(),
        first_loss(entry, model, x, y),
    )
    assert report.findings == []
    assert len(report.layers) == len(kernels_and_tables(model))
    for repair in (kc.reinitialize, lambda model: kc.calibrate(model, x)):
        model.set_weights(start)
        changes = repair(model)
        assert changes.changed
        assert not changes.changed.keys() & changes.skipped.keys()
        assert {row.name for row in report.layers} <= {*changes.changed, *changes.skipped}
        assert kc.audit(model, x).findings == []
        assert first_loss(entry, model, x, y) < 1.25 * own_loss
        assert all(row.gradient_power != 0 for row in kc.audit(model, x).layers)


@every_model
def test_repair_leaves_a_sound_model_as_it_is(rng, name):
    model, (x, _) = ZOO[name].build(), ZOO[name].data(rng, 64)
    start = model.get_weights()
    assert not kc.repair(model, x).changed
    assert_same_weights(model, start)


@pytest.mark.slow
@pytest.mark.parametrize("name", ["plain complex", "residual", "U-Net", "transformer tied"])
def test_a_repaired_model_trains_as_a_sound_one_does(rng, name):
    entry = ZOO[name]
    model, (x, y) = entry.build(), entry.data(rng, 3200)
    start, kernel = model.get_weights(), hidden_kernels(model)[0]

    def trained_loss(prepare):
        model.set_weights(start)
        prepare()
        model.compile(keras.optimizers.Adam(3e-3), entry.loss)
        model.fit(x, y, shuffle=False, verbose=0)
        return model.evaluate(x[:512], y[:512], verbose=0)

    def break_and_repair():
        kernel.assign(1e4 * array(kernel))
        assert len(kc.repair(model, x).changed) == 1

    first, sound = first_loss(entry, model, x[:512], y[:512]), trained_loss(lambda: None)
    assert sound < 0.75 * first
    for prepare in (break_and_repair, lambda: kc.reinitialize(model)):
        assert trained_loss(prepare) < sound + 0.15 * (first - sound)


def with_nan(w):
    w.flat[0] = np.nan
    return w


FAULTS = {
    "exploding": lambda w: 1e3 * w,
    "vanishing": lambda w: 1e-6 * w,
    "symmetric": lambda w: np.broadcast_to(w[..., :1], w.shape),
    "non_finite": with_nan,
}


@every_model
def test_a_planted_fault_is_found_in_its_layer_and_cleared(rng, name):
    entry = ZOO[name]
    model, (x, _) = entry.build(), entry.data(rng, 64)
    start = model.get_weights()
    candidates = hidden_kernels(model)
    # Each backend tries another layer.
    weight = candidates[["tensorflow", "jax", "torch"].index(BACKEND) % len(candidates)]
    layer_name = weight.path.split("/")[-2]
    faults = dict(FAULTS)
    if "complex" in name:
        faults["equal_parts"] = lambda w: w[[0, 0]]
    for kind, plant in faults.items():
        model.set_weights(start)
        weight.assign(np.array(plant(array(weight))))
        findings = kc.audit(model, x).findings
        finding = next(finding for finding in findings if finding.kind == kind)
        assert {name.split("/")[-1] for f in findings for name in f.layers} == {layer_name}
        recommended(finding, model, x)
        assert kc.audit(model, x).findings == []
        pairs = zip(model.weights, start, strict=True)
        assert all(w is weight or np.array_equal(array(w), old) for w, old in pairs)


@every_model
def test_a_planted_copy_is_found_and_cleared(name):
    model = ZOO[name].build()
    by_shape = {}
    for weight in kernels_and_tables(model):
        by_shape.setdefault(tuple(weight.shape), []).append(weight)
    twins = next((group for group in by_shape.values() if len(group) > 1), None)
    if twins is None:
        pytest.skip("no two kernels have one shape")
    twins[1].assign(2 * keras.ops.convert_to_numpy(twins[0]))
    (finding,) = kc.audit(model).findings
    assert (finding.kind, len(finding.layers)) == ("duplicate", 2)
    recommended(finding, model, None)
    assert kc.audit(model).findings == []
