import copy
from concurrent.futures import ThreadPoolExecutor

import keras
import numpy as np
import pytest
from helpers import (
    OTHER_BACKEND,
    array,
    assert_uncorrelated,
    both_kinds_of_model,
    joined,
    run_python,
    sequential,
    subclassed,
)
from numpy.testing import assert_allclose, assert_array_equal

import keras_cinit as kc

SHAPE = (40, 50)


def test_one_seed_gives_one_kernel_on_another_backend_and_thread_count(tmp_path):
    draws = """[
        keras.ops.convert_to_numpy(initializer.stacked((700, 600)))
        for initializer in (
            kc.ComplexRayleigh(seed=0),
            kc.ComplexUnitary(seed=0),
            kc.ScaledUniformFanIn(seed=keras.random.SeedGenerator(0)),
        )
    ]"""
    script = (
        "import keras, numpy, keras_cinit as kc\n"
        "kc.sampling.threads.MAX_THREADS = 1\n"
        f"numpy.save({str(tmp_path / 'w.npy')!r}, {draws})"
    )
    run_python(script, OTHER_BACKEND, OPENBLAS_NUM_THREADS="1")
    assert_array_equal(np.load(tmp_path / "w.npy"), eval(draws))


def test_only_the_very_next_call_of_the_same_shape_gets_the_imaginary_part():
    reference = kc.ComplexRayleigh(seed=1)
    draws = [joined(reference.pair(shape)) for shape in (SHAPE, (3, 3), SHAPE, SHAPE, SHAPE, SHAPE)]
    initializer = kc.ComplexRayleigh(seed=1)
    assert_array_equal(array(initializer(SHAPE)), draws[0].real)
    assert_array_equal(array(initializer((3, 3))), draws[1].real)
    assert_array_equal(array(initializer(SHAPE)), draws[2].real)
    assert_array_equal(joined(initializer.pair(SHAPE)), draws[3])
    assert_array_equal(joined([initializer(SHAPE), initializer(SHAPE)]), draws[4])
    assert_array_equal(array(initializer(SHAPE)), draws[5].real)


def test_set_random_seed_makes_a_program_repeatable():
    def kernel(seed):
        keras.utils.set_random_seed(seed)
        return array(kc.ComplexRayleigh()(SHAPE))

    assert_array_equal(kernel(1), kernel(1))
    assert_uncorrelated(kernel(1), kernel(2))


def test_initializers_that_share_a_generator_differ():
    def kernels():
        generator = keras.random.SeedGenerator(3)
        return [array(kc.ComplexRayleigh(seed=generator)(SHAPE)) for _ in range(2)]

    assert_uncorrelated(*kernels())
    assert_array_equal(kernels(), kernels())


def test_placeholders_neither_repeat_nor_move_the_stream():
    initializer = kc.ComplexRayleigh(seed=1, storage="real")
    with keras.StatelessScope():
        first, second = (array(initializer(SHAPE)) for _ in range(2))
    real = array(initializer(SHAPE))
    assert_array_equal(real, array(initializer.clone()(SHAPE)))
    assert_uncorrelated(first, second)
    assert_uncorrelated(first, real)


def test_threads_that_share_an_instance_get_different_draws():
    initializer = kc.ComplexRayleigh(seed=1)
    with ThreadPoolExecutor(4) as pool:
        draws = pool.map(lambda _: array(initializer((300, 300))).tobytes(), range(20))
    assert len(set(draws)) == 20


@both_kinds_of_model
@pytest.mark.parametrize("seed", [None, 0])
def test_layers_that_share_an_instance_differ(make_model, seed):
    shared = kc.ComplexRayleigh(seed=seed)
    layers = [keras.layers.Dense(50, kernel_initializer=shared) for _ in range(3)]
    layers += [keras.layers.EinsumDense("ab,bc->ac", 50, kernel_initializer=shared) for _ in "ab"]
    make_model((50,), *layers)
    correlations = np.corrcoef([array(layer.kernel).ravel() for layer in layers])
    assert abs(correlations - np.eye(5)).max() < 0.1


def test_pair_gives_real_values_while_keras_traces_a_build():
    class Own(keras.Layer):
        def build(self, _):
            gain = kc.activation_gain("zrelu")
            real, imag = kc.ComplexRayleigh("lecun", gain, seed=1).pair(SHAPE)
            self.real = self.add_weight(shape=SHAPE, initializer=real)
            self.imag = self.add_weight(shape=SHAPE, initializer=lambda *_, **__: imag)

        def call(self, x):
            return x @ (self.real + self.imag)

    expected = joined(kc.ComplexRayleigh("lecun", 2, seed=1).pair(SHAPE))
    assert_allclose(joined(subclassed((40,), Own()).get_weights()), expected, rtol=1e-5)


def test_clones_of_an_unseeded_model_differ():
    model = sequential((40,), keras.layers.Dense(50, kernel_initializer=kc.ComplexRayleigh()))
    assert_uncorrelated(model.get_weights()[0], keras.models.clone_model(model).get_weights()[0])


@pytest.mark.parametrize("suffix", ["keras", "h5"])
@pytest.mark.filterwarnings("ignore:.*HDF5")
def test_copies_of_initializers_that_share_a_generator_replay_their_own_original(tmp_path, suffix):
    generator = keras.random.SeedGenerator(3)
    initializers = [kc.ComplexRayleigh(seed=generator) for _ in range(3)]
    model = sequential((8,), *(keras.layers.Dense(8, kernel_initializer=i) for i in initializers))
    kernels = model.get_weights()[::2]
    assert len({kernel.tobytes() for kernel in kernels}) == 3
    assert_array_equal([array(copy.deepcopy(i)((8, 8))) for i in initializers], kernels)
    assert_array_equal(keras.models.clone_model(model).get_weights()[::2], kernels)
    model.save(tmp_path / f"model.{suffix}")
    loaded = keras.saving.load_model(tmp_path / f"model.{suffix}", compile=False)
    assert_array_equal(keras.models.clone_model(loaded).get_weights()[::2], kernels)


def test_a_generator_saved_without_its_count_of_uses_counts_as_unused():
    config = kc.ComplexRayleigh(seed=keras.random.SeedGenerator(3)).get_config()
    expected = array(kc.ComplexRayleigh.from_config(config)(SHAPE))
    del config["seed"]["earlier_uses"]
    assert_array_equal(array(kc.ComplexRayleigh.from_config(config)(SHAPE)), expected)
