import multiprocessing
import sys

import numpy as np
import pytest
from helpers import run_python

from keras_cinit.sampling import chunks, laws, streams, threads


def test_an_error_in_any_thread_reaches_the_caller():
    def task(item):
        if item == 13:
            raise KeyError(item)

    with pytest.raises(KeyError, match="13"):
        threads.run_tasks(task, range(40), threads=2)


def _fill_large():
    out = np.zeros(4 * chunks.CHUNK, "float32")
    chunks.fill(laws.LAWS["rayleigh"], (0,), 1.0, (out, None))
    return streams.integer_seed((out.tobytes().hex(),))


@pytest.mark.filterwarnings("ignore:.*fork")
def test_a_forked_process_can_sample():
    expected = _fill_large()
    with multiprocessing.get_context("fork").Pool(1) as pool:
        assert pool.apply_async(_fill_large).get(timeout=60) == expected


@pytest.mark.skipif(sys.platform != "linux", reason="needs a CPU affinity")
def test_a_process_confined_to_one_core_starts_no_thread():
    script = """
        import os, threading
        os.sched_setaffinity(0, [min(os.sched_getaffinity(0))])
        import keras_cinit as kc

        kc.ComplexRayleigh().stacked((1000, 1000))
        kc.ComplexUnitary().stacked((400, 400))
        print(sum(thread.name.startswith("keras_cinit") for thread in threading.enumerate()))
    """
    assert run_python(script).strip() == "0"
