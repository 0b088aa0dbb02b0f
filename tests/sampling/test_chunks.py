import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_array_equal

from keras_cinit.sampling import chunks, laws
from keras_cinit.storage import STORAGES


@given(
    st.lists(st.integers(1, 9), min_size=1, max_size=4),
    st.sampled_from(list(laws.LAWS.values())),
    st.integers(1, 40),
)
def test_chunks_land_in_the_same_places_in_every_storage(shape, law, chunk):
    def filled(storage, *variable_shape):
        parts = STORAGES[storage].parts(np.full(variable_shape, np.nan, "float32"))
        chunks.fill(law, (0,), 1.0, parts)
        return np.array(parts)

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(chunks, "CHUNK", chunk)
        expected = filled("stacked", 2, *shape)
        assert np.isfinite(expected).all()
        assert_array_equal(filled("stacked_last", *shape, 2), expected)
        assert_array_equal(filled("concatenated", *shape[:-1], 2 * shape[-1]), expected)
