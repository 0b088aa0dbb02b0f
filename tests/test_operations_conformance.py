"""What every operation, loss and metric must do. A new one joins by one row."""

from typing import Any, NamedTuple

import keras
import numpy as np
import pytest
from helpers import array, complex_normal
from numpy.testing import assert_allclose, assert_array_equal
from references import assert_like_reference, value_and_gradient
from scipy.signal import lfilter

from keras_cinit import layers, losses, metrics, ops
from keras_cinit.layers import deinterleave, interleave

MATRIX = np.array([[1 + 1j, 0.5], [-1j, 0.25 - 1j]], "complex64")
# Of (batch, time). The sizes are equal, so that nothing lines up by its shape alone.
MASK = np.array([[1, 1, 0], [1, 0, 0], [1, 1, 1]], bool)


class Row(NamedTuple):
    #: Takes interleaved (batch, time, bins, features), and `axis` unless it has none.
    ours: Any
    #: Takes the complex array, with its features last.
    theirs: Any
    has_an_axis: bool = True
    #: Whether it sums so many values that float16 gives float32.
    widens: bool = False


def over_bins(name, **options):
    """A row for one of NumPy's transforms. The bins are axis 2, or 3 with channels first."""
    is_real = name == "rfftn"

    def ours(x, **axis):
        x = ops.real(x, **axis) if is_real else x
        return getattr(ops, name)(x, axes=[3 if axis.get("axis") == 1 else 2], **options, **axis)

    def theirs(z):
        sizes = {"s": options["shape"]} if options else {}
        return getattr(np.fft, name)(z.real if is_real else z, axes=[2], **sizes)

    return Row(ours, theirs, widens=name in ("fftn", "rfftn"))


ROWS = {
    "real": Row(ops.real, np.real),
    "imag": Row(ops.imag, np.imag),
    "conj": Row(ops.conj, np.conj),
    "abs": Row(ops.abs, np.abs),
    "angle": Row(ops.angle, np.angle),
    "complex": Row(lambda x, **a: ops.complex(0, ops.real(x, **a), **a), lambda z: 1j * z.real),
    "polar": Row(
        lambda x, **a: ops.polar(ops.real(x, **a), ops.imag(x, **a), **a),
        lambda z: z.real * np.exp(1j * z.imag),
    ),
    "multiply": Row(
        lambda x, **a: ops.multiply(ops.conj(x, **a) + 1, x, **a), lambda z: (z.conj() + 1 + 1j) * z
    ),
    "einsum": Row(
        lambda x: ops.einsum("...i,io->...o", x, interleave(MATRIX)), lambda z: z @ MATRIX, False
    ),
    **{name: over_bins(name) for name in ("fftn", "ifftn", "rfftn", "fftshift", "ifftshift")},
    "irfftn": over_bins("irfftn", shape=[9]),
    "recurrence": Row(
        lambda x: ops.recurrence(x, [0.0, 0.5]), lambda z: lfilter([1], [1, -0.5j], z, 1), False
    ),
}
WITH_CONSTANTS = ("complex", "multiply", "einsum", "recurrence")
each_operation = pytest.mark.parametrize("name", ROWS)


def energy(z, weight, axis=None):
    return np.sum(weight[..., None, None] * abs(z) ** 2, axis)


def mean_of(values, weight):
    return np.sum(weight * values.mean((2, 3))) / np.count_nonzero(weight)


# Each takes the target, the error, and a mask of (batch, time).
MEASURES = {
    losses.ComplexMeanSquaredError: lambda t, e, w: mean_of(abs(e) ** 2, w),
    losses.ComplexMeanAbsoluteError: lambda t, e, w: mean_of(abs(e), w),
    losses.NormalizedMeanSquaredError: lambda t, e, w: np.mean(
        energy(e, w, (1, 2, 3)) / energy(t, w, (1, 2, 3))
    ),
    metrics.NMSEDecibels: lambda t, e, w: 10 * np.log10(energy(e, w) / energy(t, w)),
}
each_measure = pytest.mark.parametrize("cls", MEASURES)


@pytest.fixture
def z(rng):
    """Multiples of 1/16, which half precision holds exactly, off the axes."""
    return deinterleave(((2 * rng.integers(-16, 16, (3, 3, 5, 4)) + 1) / 16).astype("float32"))


def expected(name, z, axis=-1):
    result = np.moveaxis(ROWS[name].theirs(z), -1, axis)
    return interleave(result, axis) if np.iscomplexobj(result) else result


def first(z):
    return interleave(np.moveaxis(z, -1, 1), 1)


def mask_of(x):
    """The mask that a layer gets with ``x``."""
    seen = []

    def note(x, mask=None):
        seen.append(mask)
        return x

    keras.layers.Lambda(note, mask=lambda _, mask: mask)(x)
    return None if seen[-1] is None else array(seen[-1])


def masked(z):
    return keras.layers.Masking()(interleave(z * MASK[..., None, None]))


def test_everything_public_has_a_row():
    assert set(ROWS) == set(ops.__all__)
    assert {cls.__name__ for cls in MEASURES} == {*losses.__all__, *metrics.__all__}


@each_operation
def test_values_and_gradients(rng, z, name):
    def reference(x):
        return expected(name, deinterleave(x))

    assert_like_reference(ROWS[name].ours, reference, interleave(z), rng)


@each_operation
def test_channels_first(z, name):
    row = ROWS[name]
    if row.has_an_axis:
        assert_allclose(array(row.ours(first(z), axis=1)), expected(name, z, 1), atol=1e-5)
    for x in (keras.Input((4, 4, 4)), np.ones((4, 4, 4, 4), "float32")):
        with pytest.raises(ValueError, match="cannot tell which axis"):
            row.ours(layers.ModReLU(axis=1)(x))


@each_operation
def test_masks(z, name):
    mask = mask_of(ROWS[name].ours(masked(z)))
    assert_array_equal(mask, np.broadcast_to(MASK[..., None], expected(name, z).shape[:-1]))


@pytest.mark.parametrize("dtype", ["float16", "bfloat16"])
@each_operation
def test_half_precision(z, name, dtype):
    y = array(ROWS[name].ours(keras.ops.cast(interleave(z), dtype)))
    assert y.dtype == ("float32" if ROWS[name].widens and dtype == "float16" else dtype)
    assert_allclose(y.astype(float), expected(name, z), atol=0.02 * abs(expected(name, z)).max())


@pytest.mark.parametrize("dtype", ["float32", "float16"])
@each_operation
def test_finite_at_zero_and_on_the_axes(name, dtype):
    values = [[0, 0, 1e-30, 0], [-2, 0, 0, 3], [1e-7, 1e-7, 1, 1], [1e-37, 0, 0, 0], [0] * 4]
    x = keras.ops.cast(np.array([[values]], "float32"), dtype)
    for result in value_and_gradient(ROWS[name].ours, x):
        assert np.isfinite(result).all()


@each_operation
def test_complex_data_is_refused(z, name):
    with pytest.raises(ValueError, match=r"interleave\(z\)"):
        ROWS[name].ours(z)


@pytest.mark.parametrize("suffix", ["keras", "h5"])
def test_in_a_saved_model_with_unknown_sizes(rng, tmp_path, suffix):
    keras.backend.clear_session(free_memory=False)
    x = keras.Input((None, None, 4))
    # An .h5 file holds no constant operands.
    names = [name for name in ROWS if suffix == "keras" or name not in WITH_CONSTANTS]
    model = keras.Model(x, [ROWS[name].ours(x) for name in names])
    model.save(tmp_path / f"model.{suffix}")
    keras.backend.clear_session(free_memory=False)
    loaded = keras.saving.load_model(tmp_path / f"model.{suffix}")
    for size in (3, 4):
        z = complex_normal(rng, 2, 2, size, 2)
        results = loaded.predict_on_batch(interleave(z))
        for name, y, declared in zip(names, results, model.outputs, strict=True):
            assert declared.shape[-1] == y.shape[-1]
            assert_allclose(y, expected(name, z), atol=1e-5, err_msg=name)


def test_masks_reach_the_loss_of_a_compiled_model(z):
    x = keras.Input((3, 5, 4))
    model = keras.Model(x, [ROWS[name].ours(keras.layers.Masking()(x)) for name in ROWS])
    model.compile(loss="mae")
    kept = z * MASK[..., None, None]
    targets = [expected(name, kept) for name in ROWS]
    # The error is 1 where it counts, and 7 elsewhere.
    targets = [y + np.where(MASK, 1, 7)[..., None, None].astype("float32") for y in targets]
    total, *each = model.evaluate(interleave(kept), targets, verbose=0)
    assert_allclose([total, *each], [len(ROWS), *[1] * len(ROWS)], rtol=1e-4)


def test_masks_follow_their_positions():
    x = keras.layers.Masking()(np.ones((3, 3, 2), "float32") * MASK[..., None])
    other = keras.layers.Masking()(np.ones((3, 3, 2), "float32") * MASK.T[..., None])
    assert_array_equal(mask_of(ops.multiply(x, other)), MASK & MASK.T)
    assert_array_equal(mask_of(ops.fftshift(x, [1])), np.fft.fftshift(MASK, 1))
    assert_array_equal(mask_of(ops.einsum("bti,i->tbi", x, np.ones(2))), MASK.T)
    pairs = ops.einsum("bti,bsi->btsi", x, x)
    assert_array_equal(mask_of(pairs), MASK[:, :, None] & MASK[:, None, :])
    # Each frequency mixes all steps.
    assert mask_of(ops.fftn(x, [1])) is None
    assert mask_of(ops.rfftn(x, [1])) is None


def test_a_model_whose_masks_have_moved_is_saved(tmp_path, z):
    x = keras.Input((3, 5, 4))
    h = keras.layers.Masking()(x)
    h = ops.multiply(ops.fftshift(h, [1]), ops.fftn(h, [2]))
    model = keras.Model(x, layers.ComplexBatchNormalization()(h))
    model.save(tmp_path / "model.keras")
    kept = interleave(z * MASK[..., None, None])
    y = keras.saving.load_model(tmp_path / "model.keras")(kept, training=True)
    both = MASK & np.fft.fftshift(MASK, 1)
    assert_allclose(np.mean(abs(deinterleave(y)[both]) ** 2), 1, rtol=1e-2)


@each_measure
def test_a_measure_leaves_masked_positions_out(rng, z, cls):
    target = complex_normal(rng, *z.shape)
    value = cls()(interleave(target), masked(z))
    assert_allclose(array(value), MEASURES[cls](target, z - target, MASK), rtol=1e-4)


@pytest.mark.parametrize("axis", [-1, 1])
@each_measure
def test_weights_line_up_with_the_first_axes(rng, z, cls, axis):
    target, pack = complex_normal(rng, *z.shape), interleave if axis == -1 else first
    weight = MASK * rng.uniform(1, 2, MASK.shape)
    value = cls(axis=axis)(pack(target), pack(z), sample_weight=weight)
    # Keras's mean is over all positions, whatever their weight.
    share = MASK.mean() if cls.__name__.startswith("ComplexMean") else 1
    assert_allclose(array(value), share * MEASURES[cls](target, z - target, weight), rtol=1e-4)
    alone = cls(axis=axis)(pack(target[:1]), pack(z[:1]))
    value = cls(axis=axis)(pack(target), pack(z), sample_weight=np.array([3.0, 0, 0]))
    assert_allclose(array(value), array(alone), rtol=1e-4)
    with pytest.raises(ValueError, match="examples or positions"):
        cls(axis=axis)(pack(target), pack(z), sample_weight=np.ones((3, 5)))


@each_measure
def test_a_measure_does_not_assume_channels_last(z, cls):
    y = layers.ModReLU(axis=1)(first(z[:, :, :4]))
    with pytest.raises(ValueError, match="cannot tell which axis"):
        cls()(y, y, sample_weight=np.ones((3, 3, 4)))


@pytest.mark.parametrize("size", [1e-3, 1e3])
@each_measure
def test_a_measure_of_half_precision_predictions(z, cls, size):
    """The squares of these sizes are beyond float16."""
    keras.config.set_dtype_policy("mixed_float16")
    y = keras.ops.cast(interleave(size * z), "float16")
    exact = MEASURES[cls](2 * size * z, size * z, np.ones(MASK.shape))
    assert_allclose(array(cls()(interleave(2 * size * z), y)), exact, rtol=2e-3)
