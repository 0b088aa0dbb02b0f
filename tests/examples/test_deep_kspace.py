import deep_kspace
import pytest
from helpers import only_on


def finals(results):
    return {key: curves[:, -1].mean() for key, curves in results.items()}


def test_a_mirrored_start_learns_in_sixty_steps(run):
    names = ["mirrored", "ComplexRayleigh he"]
    mirrored, rayleigh = finals(run(deep_kspace, names, (30,), seeds=1, steps=60)).values()
    assert mirrored > 0.9 > 0.75 > rayleigh


@pytest.mark.slow
@only_on("tensorflow")  # as in the manual
def test_the_stated_accuracies(run):
    names = ["mirrored", "ComplexRayleigh he"]
    results = finals(run(deep_kspace, names, (30, 100), seeds=2))
    assert min(results["mirrored", 30], results["mirrored", 100]) > 0.9
    rayleigh = {depth: results["ComplexRayleigh he", depth] for depth in (30, 100)}
    assert results["mirrored", 30] > rayleigh[30] > 0.5 > rayleigh[100]
