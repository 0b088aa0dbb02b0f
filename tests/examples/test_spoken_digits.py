import shutil
from pathlib import Path

import matplotlib.pyplot as plt
import numpy as np
import pytest
import spoken_digits
from numpy.testing import assert_allclose
from scipy.io import wavfile


def write_tones(folder, takes, rate=8000, convert=lambda x: (2e4 * x).astype("int16")):
    """Stand-ins for the recordings: one tone for each of two digits."""
    folder.mkdir(parents=True)
    time = np.arange(rate // 2) / rate
    for digit in (1, 7):
        for take in takes:
            tone = np.sin(2 * np.pi * (400 * digit + take) * time) * np.hanning(len(time))
            wavfile.write(folder / f"{digit}_tone_{take}.wav", rate, convert(tone))
    return folder


@pytest.mark.slow
def test_spoken_digits(run):
    folder = write_tones(Path("recordings"), range(69))
    names = ["mirrored", "ScaledUniformFanIn", "ScaledUniformFanIn, calibrated"]
    run(spoken_digits, folder, names, depths=[12])
    # Each curve's best point, since momentum can overshoot once the two tones are told apart.
    assert [max(curve.get_ydata()) for curve in plt.gca().lines] == [1, 0.5, 1]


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
