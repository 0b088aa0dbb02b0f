"""On sound models of many kinds: no false alarm, no harm from a repair, and no fault unseen."""

import keras
import numpy as np
import pytest
from helpers import BACKEND, array, recommended
from zoo import ZOO, first_loss

import keras_cinit as kc

# JAX compiles each operation for each shape, and TensorFlow is slow at running eagerly.
QUICK = ["plain complex", "residual", "transformer tied"]
every_model = pytest.mark.parametrize(
    "name", [pytest.param(name, marks=() if name in QUICK else pytest.mark.slow) for name in ZOO]
)


def kernels_and_tables(model):
    return [w for w in model.weights if "kernel" in w.name or "embeddings" in w.name]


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
        assert first_loss(entry, model, x, y) < 1.5 * own_loss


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
    candidates = [w for w in kernels_and_tables(model) if w.name == "kernel" and w.shape[-1] > 2]
    candidates = [w for w in candidates if "attention" not in w.path]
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
        assert [name.split("/")[-1] for name in finding.layers] == [layer_name]
        recommended(finding, model, x)
        assert kc.audit(model, x).findings == []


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
