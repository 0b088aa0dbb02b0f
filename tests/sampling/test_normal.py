import math

import numpy as np
import pytest

from keras_cinit.sampling import normal


def test_the_tables_hold_the_exact_power():
    radii, phasors = (table.astype(complex) for table in normal._tables())
    tail = 2 * (math.log(256) + 1)  # the mean of radius² there
    total = np.sum(abs(radii[256:]) ** 2) + 256 * tail
    assert total / 2**16 == pytest.approx(2, rel=1e-7)
    assert np.mean(phasors.real**2) == pytest.approx(0.5, rel=1e-7)
