import deep_kspace
import pytest


def test_deep_kspace(run):
    names = ["ComplexRayleigh he", "HeNormal on each part", "ScaledUniformFanIn"]
    gains, accuracies, _ = zip(*run(deep_kspace, names, seeds=1, epochs=4).values(), strict=True)
    assert gains == pytest.approx([1, 2, 1 / 3], rel=0.1)
    assert accuracies[0] > 0.3
    assert max(accuracies[1:]) < 0.15
