"""Each example's claim, in a quick setting."""

import shutil
from pathlib import Path

import amplifier
import compare_builtins
import deep_kspace
import fan_in_scaling
import numpy as np
import own_layer
import pytest
import rayleigh_distribution
import save_and_load
import spoken_digits
from matplotlib import pyplot
from numpy.testing import assert_allclose
from scipy.io import wavfile


@pytest.fixture(autouse=True)
def _in_a_scratch_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    yield
    pyplot.close("all")


def run(example, *arguments, **keywords):
    results = example.main(*arguments, **keywords)
    assert Path(f"{example.__name__}.png").stat().st_size > 10_000
    return results


def test_rayleigh_distribution():
    expected, measured = zip(*run(rayleigh_distribution).values(), strict=True)
    assert expected[:2] == pytest.approx((0.12533, 0.02), rel=1e-4)
    assert measured == pytest.approx(expected, rel=0.05)


def test_fan_in_scaling():
    figures = [1.5**30, 0.5**30, 33.3, 57.7, 50.8, 0.577, 0.917, 3]
    expected, measured = zip(*run(fan_in_scaling, draws=2500).values(), strict=True)
    assert expected == pytest.approx(figures, rel=2e-3)
    assert measured == pytest.approx(figures, rel=0.07)


def test_compare_builtins():
    results = run(compare_builtins, ["ComplexRayleigh he", "ScaledUniformFanIn", "HeUniform"], 5)
    rayleigh, uniform, he = results.values()
    assert rayleigh["variance"] == pytest.approx(1e-3, rel=0.01)
    assert he["variance"] / uniform["variance"] == pytest.approx(6, rel=0.01)
    assert uniform["power"] < 1e-12 < rayleigh["power"] < 1e-3 < he["power"]
    assert rayleigh["accuracy"] > 0.7
    assert all(result["reloads"] for result in results.values())


@pytest.mark.parametrize("name", compare_builtins.LAWS)
def test_the_formulas_of_compare_builtins(name):
    make, variance = compare_builtins.LAWS[name]
    assert np.asarray(make()((600, 200))).var() == pytest.approx(variance(600, 200), rel=0.02)


def test_save_and_load():
    (before, after), initializer = run(save_and_load, epochs=1)
    assert_allclose(after, before, atol=1e-6)
    assert initializer.startswith("ComplexRayleigh(criterion='he'")


def test_own_layer():
    measured = [value for _, value in run(own_layer).values()]
    assert measured[0] == pytest.approx(2, rel=0.1)
    assert measured[1::2] == pytest.approx([0.02, 0.01], rel=0.04)
    assert measured[2::2] == pytest.approx([0, 0], abs=0.04)


def test_deep_kspace():
    names = ["ComplexRayleigh he", "HeNormal on each part", "ScaledUniformFanIn"]
    gains, accuracies, _ = zip(*run(deep_kspace, names, seeds=1, epochs=4).values(), strict=True)
    assert gains == pytest.approx([1, 2, 1 / 3], rel=0.1)
    assert accuracies[0] > 0.3
    assert max(accuracies[1:]) < 0.15


def test_amplifier():
    linear, network = run(amplifier, epochs=10).values()
    assert network < linear - 10


def write_tones(folder, takes, rate=8000, convert=lambda x: (2e4 * x).astype("int16")):
    """Stand-ins for the recordings: one tone for each of two digits."""
    folder.mkdir(parents=True)
    time = np.arange(rate // 2) / rate
    for digit in (1, 7):
        for take in takes:
            tone = np.sin(2 * np.pi * (400 * digit + take) * time) * np.hanning(len(time))
            wavfile.write(folder / f"{digit}_tone_{take}.wav", rate, convert(tone))
    return folder


def test_spoken_digits():
    folder = write_tones(Path("recordings"), range(69))
    names = ["ScaledUniformFanIn", "ScaledUniformFanIn, calibrated"]
    plain, calibrated = run(spoken_digits, folder, names, epochs=8).values()
    assert plain[0] < 0.4
    assert calibrated == pytest.approx((1, 1), rel=0.05)


def test_spoken_digits_reads_the_dataset_as_people_keep_it():
    clean = write_tones(Path("clean/recordings"), [4, 5])
    (clean / "._1_tone_4.wav").write_text("left by macOS")
    (clean / "1_tone_5.wav").rename(clean / "1_TONE_5.WAV")
    (x, y), (_, y_test) = spoken_digits.load(clean)
    assert list(y) == list(y_test) == [1, 7]
    zipped = Path(shutil.make_archive("zipped", "zip", "clean"))
    assert_allclose(spoken_digits.load(zipped)[0][0], x)
    stereo = write_tones(Path("stereo"), [4, 5], 44100, lambda x: np.stack([x, x], 1))
    assert np.corrcoef(spoken_digits.load(stereo)[0][0].ravel(), x.ravel())[0, 1] > 0.95


def test_spoken_digits_names_what_is_wrong():
    with pytest.raises(ValueError, match="neither a folder nor a zip"):
        spoken_digits.load(Path("missing"))
    with pytest.raises(ValueError, match="takes 0-4"):
        spoken_digits.load(write_tones(Path("few"), [0]))
    folder = write_tones(Path("broken"), [4, 5])
    (folder / "7_tone_5.wav").write_text("not a recording")
    with pytest.raises(ValueError, match="7_tone_5.wav"):
        spoken_digits.load(folder)
