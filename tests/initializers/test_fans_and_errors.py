import keras
import numpy as np
import pytest
from helpers import array
from hypothesis import given
from hypothesis import strategies as st
from keras.src.initializers.random_initializers import compute_fans as keras_fans
from numpy.testing import assert_allclose
from scipy import stats

import keras_cinit as kc


@pytest.mark.parametrize(
    ("arguments", "fans"),
    [
        ([()], (1, 1)),
        ([(7,)], (7, 7)),
        ([(100, 50)], (100, 50)),
        ([(3, 3, 100, 50)], (900, 450)),
        ([(3, 3, 8, 32), [0, 1, 3], [0, 1, 2]], (288, 72)),
        ([(3, 3, 32, 1), [0, 1], [0, 1, -1]], (9, 9)),
    ],
)
def test_fans(arguments, fans):
    assert kc.compute_fans(*arguments) == fans


@given(st.lists(st.integers(0, 9), min_size=1, max_size=6), st.data())
def test_fans_agree_with_keras(shape, data):
    assert kc.compute_fans(shape) == keras_fans(shape)
    axes = st.lists(st.integers(0, len(shape) - 1), unique=True)
    sides = data.draw(axes), data.draw(axes)
    assert kc.compute_fans(shape, *sides) == keras_fans(shape, *sides)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"criterion": "xavier"}, "'he', 'glorot', 'lecun'.*'xavier'"),
        ({"criterion": None}, "criterion=None"),
        ({"storage": "pair"}, "'concatenated'.*storage='pair'"),
        ({"storage": None}, "storage=None"),
        *[({"gain": g}, f"positive, finite.*{g}") for g in (0, -1, np.nan, np.inf, "2", True)],
        ({"gain": 1e200}, r"gain=1e\+200"),
        *[({"seed": s}, f"SeedGenerator.*{s}") for s in (-1, 2**64, 1.5, "7", True)],
        ({"input_axes": [0]}, "both.*output_axes=None"),
        ({"input_axes": 0, "output_axes": [1.0]}, "lists of integers"),
    ],
)
def test_constructors_refuse(arguments, message):
    with pytest.raises((ValueError, TypeError), match=message):
        kc.ComplexRayleigh(**arguments)


@pytest.mark.parametrize("arguments", [{"scale": 0}, {"mode": "in"}, {"distribution": "normal"}])
def test_variance_scaling_refuses(arguments):
    ((name, value),) = arguments.items()
    with pytest.raises(ValueError, match=f"{name}={value!r}"):
        kc.ComplexVarianceScaling(**arguments)


@pytest.mark.parametrize(
    ("arguments", "call", "message"),
    [
        ({}, [(4, 4), "int32"], "'float32'.*dtype='int32'"),
        ({}, [(4, 4), "float33"], "float33"),
        ({}, [(None, 4)], r"known.*\(None, 4\)"),
        ({}, [(-1, 4)], r"non-negative.*\(-1, 4\)"),
        ({}, [(2.5, 4)], "2.5"),
        ({}, [5], "shape=5"),
        ({"storage": "concatenated"}, [(4, 7)], r"concatenated.*odd.*\(4, 7\)"),
        ({"storage": "stacked"}, [(3, 4)], r"first size of 2.*\(3, 4\)"),
        ({"storage": "stacked_last"}, [()], "last size of 2"),
        ({"input_axes": [2], "output_axes": [1]}, [(4, 4)], r"-2 to 1.*input_axes=\[2\]"),
        ({"input_axes": [0], "output_axes": [1, -1]}, [(4, 4)], "distinct"),
        ({"storage": "stacked", "input_axes": [1], "output_axes": [2]}, [(2, 4, 4)], "kernel"),
        ({"gain": 1e6}, [(4, 4), "float16"], "float16 cannot hold"),
        ({"gain": 1e-60}, [(4, 4)], "float32 cannot hold"),
    ],
)
def test_calls_refuse(arguments, call, message):
    with pytest.raises(ValueError, match=message):
        kc.ComplexRayleigh(**arguments)(*call)


def test_pair_refuses_a_complex_dtype():
    with pytest.raises(ValueError, match="complex64"):
        kc.ComplexRayleigh().pair((4, 4), "complex64")


@pytest.mark.parametrize("shape", [(), (1,), [np.int64(3), 2]])
def test_small_shapes(shape):
    initializer = kc.ComplexRayleigh(storage="PART")
    assert tuple(initializer(shape).shape) == tuple(shape)
    assert tuple(initializer.stacked(shape).shape) == (2, *shape)
    assert keras.ops.convert_to_numpy(initializer(shape, "complex64")).imag.all()


@pytest.mark.parametrize(
    "cls", [kc.ComplexRayleigh, kc.ScaledUniformFanIn, kc.ScaledNormalFanIn, kc.ComplexUnitary]
)
def test_an_assigned_argument_holds_for_the_instance_and_its_copies(cls):
    initializer = cls(seed=1)
    initializer.gain = 10
    with pytest.raises(ValueError, match="gain=-1"):
        initializer.gain = -1
    with pytest.raises(AttributeError, match="follows from its arguments.*'gain'"):
        initializer.scale = 5
    expected = 10 * array(cls(seed=1).stacked((4, 4)))
    assert_allclose(array(initializer.clone().stacked((4, 4))), expected, rtol=1e-6)
    assert_allclose(array(initializer.stacked((4, 4))), expected, rtol=1e-6)


def test_the_real_distributions_describe_themselves_as_keras_would():
    for ours in (kc.ScaledUniformFanIn(3), kc.ScaledNormalFanIn(3)):
        assert not isinstance(ours, kc.ComplexVarianceScaling)
        stock = keras.initializers.VarianceScaling(ours.scale, ours.mode, ours.distribution)
        a, b = (array(initializer((100, 200))).ravel() for initializer in (ours, stock))
        assert stats.ks_2samp(a, b).pvalue > 1e-4
