import pytest
import transformer


@pytest.mark.slow
def test_the_local_start_is_ahead_with_half_of_the_steps(run):
    losses = run(transformer, steps=(200, 100))
    assert losses["local"] < losses["Keras's"] < 3
