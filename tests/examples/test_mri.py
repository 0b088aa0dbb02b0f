from pathlib import Path

import mri
import numpy as np
import pytest
from helpers import array
from matplotlib import pyplot

from keras_cinit.layers import deinterleave, interleave


def test_the_result_agrees_with_what_was_measured(rng):
    mask = mri.sampled_columns(rng)
    assert mask.mean() == 0.25
    measured = mask * np.fft.fftn(mri.phantoms(1, rng), axes=(1, 2), norm="ortho")
    model = mri.reconstructor(mask, stages=1, filters=1)
    model.set_weights([w + 0.5 * (not w.any()) for w in model.get_weights()])
    image = deinterleave(array(model.predict_on_batch(interleave(measured))))
    k_space = np.fft.fftn(image, axes=(1, 2), norm="ortho")
    np.testing.assert_allclose(mask * k_space, measured, atol=1e-4)
    assert abs((1 - mask) * k_space).max() > 0.01


@pytest.mark.slow
def test_the_network_beats_zero_filling(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    errors = mri.main(examples=256, epochs=14, stages=1, filters=4)
    pyplot.close("all")
    assert errors["network"] < errors["zero-filled"] - 1.5
    assert Path("mri.png").stat().st_size > 10_000
