import numpy as np
from numpy.testing import assert_array_equal

from keras_cinit.sampling.half import round_to_half


def test_every_float16_every_tie_and_their_neighbours_round_as_in_numpy():
    halves = np.arange(0x7C00, dtype="uint16").view("float16").astype("float32")
    values = np.concatenate([halves, (halves[1:] + halves[:-1]) / 2, np.float32([1e-30])])
    values = np.concatenate([values, np.nextafter(values, -1), np.nextafter(values, np.inf)])
    values = np.concatenate([values, -values])
    expected = values.astype("float16")
    out = np.empty(2 * values.size, "float16")[::2]
    round_to_half(values, out)
    assert_array_equal(out.view("uint16"), expected.view("uint16"))
