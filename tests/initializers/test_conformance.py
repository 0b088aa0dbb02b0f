"""What every public initializer must do."""

import copy
import inspect
import json
import pickle

import keras
import numpy as np
import pytest
from helpers import (
    array,
    assert_power,
    assert_uncorrelated,
    both_kinds_of_model,
    joined,
    sequential,
    subclassed,
)
from numpy.testing import assert_array_equal

import keras_cinit as kc

# fan_in = 3 · 41 = 123 and fan_out = 3 · 65 = 195; an odd size, too.
SHAPE = (3, 41, 65)
# class, arguments, E|w|² for SHAPE
CENTRED = [
    (kc.ComplexRayleigh, {"criterion": "glorot", "gain": 2.0}, 4 * 2 / (123 + 195)),
    (kc.ScaledUniformFanIn, {}, 2 / (3 * 123)),
    (kc.ScaledNormalFanIn, {"gain": 3.0}, 2 * 9 / 123),
    (kc.ComplexVarianceScaling, {"scale": 3.0, "mode": "fan_out"}, 3 / 195),
    (kc.ComplexVarianceScaling, {"distribution": "truncated_rayleigh"}, 1 / 123),
    (kc.ComplexVarianceScaling, {"distribution": "uniform_disk", "mode": "fan_avg"}, 1 / 159),
    (kc.ComplexVarianceScaling, {"distribution": "uniform_square"}, 1 / 123),
    (kc.ComplexUnitary, {}, 65 / (123 * 65)),
    (kc.ComplexUnitary, {"criterion": "he"}, 2 / 123),
    (kc.ComplexDeltaUnitary, {"gain": 2.0}, 4 * 41 / (123 * 65)),
]
# These have no fan and are not centred. Their last figure is E|w|² too.
LOG_STEP_SQUARED = np.log(0.01) ** 2 + np.log(100) ** 2 / 12
RANDOM_WITHOUT_A_FAN = [
    (kc.ComplexRing, {"r_min": 0.6, "r_max": 0.8}, (0.36 + 0.64) / 2),
    (kc.LogUniformStep, {}, 2 * LOG_STEP_SQUARED),
    # From 100 up, softplus is the identity.
    (
        kc.LogUniformStep,
        {"dt_min": 100, "dt_max": 200, "inverse_of": "softplus"},
        2 * (200**2 - 100**2) / (2 * np.log(2)),
    ),
]
CONSTANT = [(kc.S4DEigenvalues, {"kind": "lin"}, 0.25 + np.pi**2 * 64 * 129 / 6)]
RANDOM = CENTRED + RANDOM_WITHOUT_A_FAN
CASES = RANDOM + CONSTANT


def name(case):
    return f"{case[0].__name__}{list(case[1].values())}"


if_centred = pytest.mark.parametrize("case", CENTRED, ids=name)
if_random = pytest.mark.parametrize("case", RANDOM, ids=name)


@pytest.fixture(params=CASES, ids=name)
def case(request):
    return request.param


@pytest.fixture
def make(case):
    cls, arguments, _ = case
    return lambda **keywords: cls(**arguments | {"storage": "part"} | keywords)


def draw(initializer):
    return joined(initializer.pair(SHAPE))


def assert_independent(a, b):
    held = a != 0  # a delta kernel's zeros are no sample
    assert_uncorrelated(a[held].real, b[held].real)
    assert_uncorrelated(abs(a[held]), abs(b[held]))


def test_every_public_initializer_is_covered():
    public = {c for c in vars(kc).values() if inspect.isclass(c)}
    assert {c for c in public if issubclass(c, keras.Initializer)} == {c for c, *_ in CASES}


def test_power(make, case):
    assert_power(draw(make()), case[2])


@if_centred
def test_power_is_shared_by_uncorrelated_parts(make, case):
    w = draw(make())
    assert_power(w.real, case[2] / 2)
    assert_uncorrelated(w.real[w != 0], w.imag[w != 0])


def test_every_form_holds_the_same_numbers(make):
    def call(storage, shape, dtype=None):
        return array(make(seed=7, storage=storage)(shape, dtype))

    w = draw(make(seed=7, storage="concatenated"))
    twice = make(seed=7)
    assert_array_equal(joined([twice(SHAPE), twice(SHAPE)]), w)
    assert_array_equal(joined(array(make(seed=7).stacked(SHAPE))), w)
    assert_array_equal(call("stacked", SHAPE, "complex64"), w)
    assert_array_equal(call("real", SHAPE), w.real)
    assert_array_equal(call("imag", SHAPE), w.imag)
    assert_array_equal(call("stacked", (2, *SHAPE)), [w.real, w.imag])
    assert_array_equal(call("stacked_last", (*SHAPE, 2)), np.stack([w.real, w.imag], -1))
    assert_array_equal(call("concatenated", (3, 41, 130)), np.concatenate([w.real, w.imag], -1))


@pytest.mark.parametrize("dtype", ["float16", "bfloat16"])
def test_half_precision_is_rounded_float32(make, dtype):
    half = make(seed=1).stacked(SHAPE, dtype)
    assert keras.backend.standardize_dtype(half.dtype) == dtype
    assert_array_equal(array(half), array(make(seed=1).stacked(SHAPE)).astype(dtype))


@pytest.mark.usefixtures("double_precision")
def test_double_precision_is_drawn_in_full(make, case):
    w = array(make(seed=1)(SHAPE, "complex128"))
    assert w.dtype == np.complex128
    assert_power(w, case[2])
    assert (w != w.astype("complex64"))[w.imag != 0].all()
    assert_array_equal(joined(make(seed=1).pair(SHAPE, "float64")), w)


@pytest.mark.parametrize("policy", ["mixed_float16", "mixed_bfloat16", "bfloat16"])
def test_dtype_policies(make, policy):
    keras.config.set_dtype_policy(policy)
    model = sequential((5, 41), keras.layers.Conv1D(65, 3, kernel_initializer=make(seed=1)))
    kernel = model.get_weights()[0]
    assert_array_equal(kernel, draw(make(seed=1)).real.astype("float32").astype(kernel.dtype))


@pytest.mark.parametrize("seed", [None, 0])
@if_random
def test_an_instance_never_repeats(make, seed):
    initializer = make(seed=seed)
    config = initializer.get_config()
    assert_independent(draw(initializer), draw(initializer))
    assert initializer.get_config() == config


@if_random
def test_seeds(make):
    assert_array_equal(draw(make(seed=0)), draw(make(seed=np.uint8(0))))
    assert_independent(draw(make(seed=0)), draw(make(seed=1)))
    assert_independent(draw(make(seed=2**64 - 1)), draw(make(seed=2**32 - 1)))


@pytest.mark.parametrize(
    "duplicate",
    [
        copy.deepcopy,
        lambda x: pickle.loads(pickle.dumps(x)),
        lambda x: keras.initializers.get(json.loads(json.dumps(keras.initializers.serialize(x)))),
    ],
    ids=["deepcopy", "pickle", "json"],
)
@if_random
def test_copies_replay_a_seed_and_differ_without_one(make, duplicate):
    for seed in (5, keras.random.SeedGenerator(5)):
        seeded = make(seed=seed)
        if isinstance(seeded, kc.initializers.FanScaledInitializer):
            seeded = seeded.replace(input_axes=(0, 1), output_axes=(0, 2))
        first = draw(seeded)
        assert_array_equal(draw(duplicate(seeded)), first)
    unseeded = make()
    assert_independent(draw(duplicate(unseeded)), draw(unseeded))


def test_config_keys_are_the_constructors_arguments(make, case):
    assert set(make().get_config()) == set(inspect.signature(case[0]).parameters)
    assert keras.saving.get_registered_name(case[0]) == f"keras_cinit>{case[0].__name__}"


def test_parts_are_halves_of_one_draw_in_any_order(make):
    initializer = make()
    real, imag = initializer.parts()
    whole = draw(make(seed=real.get_config()["seed"]))
    assert_array_equal(array(imag(SHAPE)), whole.imag)
    assert_array_equal(array(real(SHAPE)), whole.real)
    assert_array_equal(joined([real.clone()(SHAPE), imag.clone()(SHAPE)]), whole)


@if_random
def test_each_call_of_parts_is_a_new_draw(make):
    initializer = make(seed=0)
    assert_independent(*(joined([half(SHAPE) for half in initializer.parts()]) for _ in range(2)))


@if_random
def test_a_lazy_model_gets_the_weights_of_one_built_at_once(make):
    def weights(make_model):
        shared = make(seed=3)
        layers = [keras.layers.Conv1D(4, 1, kernel_initializer=shared) for _ in range(3)]
        return make_model((5, 4), *layers).get_weights()[::2]

    at_once = weights(sequential)
    assert_array_equal(weights(subclassed), at_once)
    assert len({kernel.tobytes() for kernel in at_once}) == 3


@both_kinds_of_model
@pytest.mark.parametrize(
    ("storage", "shape"),
    [("imag", (1, 3, 4)), ("stacked", (2, 1, 3, 4)), ("concatenated", (1, 3, 8))],
)
def test_through_add_weight(make, make_model, storage, shape):
    class Own(keras.Layer):
        def build(self, _):
            self.w = self.add_weight(shape=shape, initializer=make(seed=2, storage=storage))

        def call(self, x):
            return x * keras.ops.sum(self.w)

    (weight,) = make_model((3,), Own()).get_weights()
    assert_array_equal(weight, array(make(seed=2, storage=storage)(shape)), strict=True)


def test_empty_kernels(make):
    assert tuple(make()((3, 0, 4)).shape) == (3, 0, 4)
    assert tuple(make().stacked((3, 4, 0)).shape) == (2, 3, 4, 0)


def test_a_failed_call_leaves_the_stream_where_it_was(make):
    initializer = make(seed=4)
    real = initializer(SHAPE)
    with pytest.raises(ValueError, match="int32"):
        initializer(SHAPE, "int32")
    with pytest.raises(MemoryError):
        initializer((10**6, 10**6, 10**3))
    assert_array_equal(joined([real, initializer(SHAPE)]), draw(make(seed=4)))
