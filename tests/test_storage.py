import numpy as np
import pytest
from numpy.testing import assert_array_equal

from keras_cinit.storage import STORAGES

REAL, IMAG = np.array([[1, 2], [3, 4]]), np.array([[5, 6], [7, 8]])
VARIABLES = {
    "part": REAL,
    "real": REAL,
    "imag": IMAG,
    "stacked": [[[1, 2], [3, 4]], [[5, 6], [7, 8]]],
    "stacked_last": [[[1, 5], [2, 6]], [[3, 7], [4, 8]]],
    "concatenated": [[1, 2, 5, 6], [3, 4, 7, 8]],
}


@pytest.mark.parametrize("name", STORAGES)
def test_a_storage_packs_and_views_its_parts(name):
    storage, variable = STORAGES[name], np.array(VARIABLES[name])
    assert storage.kernel_shape(variable.shape) == (2, 2)
    assert_array_equal(storage.pack((REAL, IMAG)), variable)
    views = storage.parts(variable)
    assert_array_equal(storage.pack(views), variable)
    for view, part in zip(views, (REAL, IMAG), strict=True):
        if view is not None:
            assert_array_equal(view, part)
            assert np.shares_memory(view, variable)
