"""The recurrent layers against their equations in NumPy, and what they do with states and masks."""

import keras
import numpy as np
import pytest
from helpers import BACKEND, array, assert_same_weights, power, sequential
from numpy.testing import assert_allclose, assert_array_equal
from references import assert_like_reference, weight_gradients
from scipy.special import expit

from keras_cinit import layers
from keras_cinit.layers import deinterleave, interleave

STATE_SPACES, GATED = ["LRU", "S5"], ["ComplexGRU", "ComplexLSTM"]
# JAX compiles each operation. The second of each pair shares most of its code with the first.
SLOW_ON_JAX = [pytest.mark.slow] * (BACKEND == "jax")
PAIRS = [
    [first, pytest.param(second, marks=SLOW_ON_JAX)] for first, second in (STATE_SPACES, GATED)
]
each_state_space, each_gated, each_layer = (
    pytest.mark.parametrize("name", names) for names in (*PAIRS, PAIRS[0] + PAIRS[1])
)


def make(name, shape=(2, None, 4), **options):
    """A layer whose weights are nothing like those it starts with."""
    layer = getattr(layers, name)(
        3, **{"return_sequences": True} | options if name in GATED else options
    )
    layer.build(shape)
    rng = np.random.default_rng(1)
    layer.set_weights([rng.normal(-0.1, 0.6, w.shape) for w in layer.weights])
    return layer


@pytest.fixture
def x(rng):
    return rng.normal(size=(2, 6, 4)).astype("float32")


def squash(v):
    return v / np.sqrt(1 + abs(v) ** 2)


def stepper(name, weights):
    """Return (x, states) -> (y, states), with complex states."""
    weights = [w[0] + 1j * w[1] if w.ndim == 3 else w for w in (w.astype(float) for w in weights)]
    if name in STATE_SPACES:
        b, c, d, first, second, third = weights
        eigenvalues, gain = np.exp(-np.exp(first) + 1j * np.exp(second)), np.exp(third)
        if name == "S5":
            a = -np.exp(first) + 1j * second
            eigenvalues = np.exp(np.exp(third) * a)
            gain = (eigenvalues - 1) / a

        def linear(x, states):
            h = eigenvalues * states[0] + gain * (x @ b)
            return (h @ c).real + d * x, [h]

        return linear
    kernel, gate_kernel, recurrent, gate_recurrent, bias = weights

    def gated(x, states):
        z, h = deinterleave(x), states[0]
        gates = expit(abs(z) @ gate_kernel + abs(h) @ gate_recurrent + bias)
        if name == "ComplexGRU":
            update, reset = np.split(gates, 2, -1)
            states = [update * h + (1 - update) * squash(z @ kernel + reset * (h @ recurrent))]
        else:
            enter, forget, output = np.split(gates, 3, -1)
            c = forget * states[1] + enter * squash(z @ kernel + h @ recurrent)
            states = [output * squash(c), c]
        return interleave(states[0]), states

    return gated


def reference(name, weights, x, states=None):
    step, outputs = stepper(name, weights), []
    states = states or [np.zeros((len(x), 3), complex)] * (1 + (name == "ComplexLSTM"))
    for row in x.astype(float).swapaxes(0, 1):
        y, states = step(row, states)
        outputs.append(y)
    return np.stack(outputs, 1), *map(interleave, states)


def assert_all_close(results, expected, atol=2e-5):
    for result, value in zip(results, expected, strict=True):
        assert_allclose(array(result).astype(float), value, atol=atol)


@each_layer
def test_values_and_gradients(name, x, rng):
    layer = make(name)
    weights = [w.astype(float) for w in layer.get_weights()]
    assert_like_reference(layer, lambda x: reference(name, weights, x)[0], x, rng)
    target = rng.normal(size=layer.compute_output_shape(x.shape))
    gradients = weight_gradients(sequential((None, 4), layer), x, target)
    for index, gradient in enumerate(gradients):
        step = 1e-6 * rng.normal(size=gradient.shape)
        moved = (
            [w + sign * step if n == index else w for n, w in enumerate(weights)]
            for sign in (1, -1)
        )
        up, down = (np.mean((reference(name, each, x)[0] - target) ** 2) for each in moved)
        assert np.sum(gradient * step) == pytest.approx((up - down) / 2, rel=2e-3, abs=1e-12)


@each_layer
def test_in_pieces_as_whole(name, x):
    layer, states, outputs = make(name, return_state=True), None, []
    y, *last = reference(name, layer.get_weights(), x)
    for piece in np.split(x, [1, 2], 1):
        output, *states = layer(piece, initial_state=states)
        outputs.append(array(output))
    assert_all_close([np.concatenate(outputs, 1), *states], [y, *last])


@each_layer
def test_stateful(name, x):
    layer = make(name, stateful=True)
    assert [w.shape for w in layer.weights] == [w.shape for w in make(name).weights]
    model = keras.Sequential([keras.Input((None, 4), 2), layer])
    y = reference(name, layer.get_weights(), x)[0]
    model.compile(keras.optimizers.SGD(0.0), "mse")
    model.train_on_batch(x[:, :2], y[:, :2])
    assert_all_close(
        [model.predict(piece, verbose=0) for piece in (x[:, 2:4], x[:, 4:])],
        np.split(y[:, 2:], 2, 1),
    )
    layer.reset_state()
    assert_all_close([model(x[:, :2])], [y[:, :2]])
    with pytest.raises(ValueError, match="batch size it was built for, 2"):
        layer(x[:1])
    with pytest.raises(ValueError, match="batch size must be known"):
        make(name, (None, None, 4), stateful=True)


@each_layer
def test_masked_steps_keep_the_state(name, x, rng):
    layer = make(name, return_state=True)
    mask = np.array([[1, 0, 0, 1, 1, 0], [0] * 6], bool)
    first = list(rng.normal(0, 0.3, (layer.state_count, 2, 6)).astype("float32"))
    inputs, states = keras.Input((None, 4)), [keras.Input((6,)) for _ in first]
    outputs = layer(keras.layers.Masking(9.0)(inputs), initial_state=states)
    model = keras.Model([inputs, *states], outputs)
    y, *last = model.predict_on_batch([np.where(mask[..., None], x, 9), *first])
    valid, *expected = reference(
        name, layer.get_weights(), x[:1, mask[0]], [deinterleave(h[:1]) for h in first]
    )
    assert_all_close([y[:1]], [valid[:, [0, 0, 0, 1, 2, 2]]])
    assert_all_close(
        last, [np.concatenate([a, b[1:]]) for a, b in zip(expected, first, strict=True)]
    )


@each_layer
def test_padding_reaches_neither_the_loss_nor_a_gradient(name, x):
    layer = make(name)
    model = sequential((None, 4), keras.layers.Masking(), layer)
    target = np.ones(layer.compute_output_shape(x.shape))
    padded = weight_gradients(model, x * (np.arange(6) < 4)[:, None], target)
    assert_all_close(padded, weight_gradients(model, x[:, :4], target[:, :4]))


@each_layer
def test_the_state_is_float32_under_mixed_precision(name, x):
    layer = make(name, return_state=True, dtype="mixed_float16")
    for sequences in (keras.Input((None, 4)), x):
        dtypes = [keras.backend.standardize_dtype(y.dtype) for y in layer(sequences)]
        assert dtypes == ["float16", *["float32"] * layer.state_count]
    # A state that float16 would round to zero comes through a masked step as it is.
    first = [np.full((2, 6), 1e-9, "float32")] * layer.state_count
    _, *last = layer(x, initial_state=first, mask=np.zeros((2, 6), bool))
    assert_array_equal(list(map(array, last)), first)


@each_layer
def test_bad_states_are_refused(name, x):
    layer = make(name)
    for sequences, state in ((x, np.zeros((2, 3))), (keras.Input((6, 4)), keras.Input((3,)))):
        with pytest.raises(ValueError, match=r"`initial_state` must have the shape \(.*, 6\)"):
            layer(sequences, initial_state=[state] * layer.state_count)
    with pytest.raises(ValueError, match="`initial_state` of .* must be"):
        layer(x, initial_state=[np.zeros((2, 6))] * 3)
    with pytest.raises(TypeError, match="interleave"):
        layer(x, initial_state=[np.zeros((2, 3), "complex64")] * layer.state_count)
    with pytest.raises(ValueError, match=r"\(batch, steps, features\)"):
        getattr(layers, name)(3)(x[0])


@pytest.mark.parametrize(
    ("name", "options", "message"),
    [
        ("LRU", {"r_min": 0.9, "r_max": 0.5}, "radii must be in order"),
        ("LRU", {"r_min": 1, "r_max": 1}, "`r_min` must be below 1"),
        ("S5", {"dt_min": 1}, "`dt_min` must not exceed"),
        ("S5", {"kind": "hippo"}, "`kind` must be one of"),
        ("ComplexGRU", {"activation": "tanh"}, "takes no `activation`"),
        ("ComplexLSTM", {"dropout": 1}, "`dropout` must be"),
    ],
)
def test_bad_arguments(name, options, message):
    with pytest.raises(ValueError, match=message):
        getattr(layers, name)(3, **options)


@each_state_space
def test_starts_with_the_power_of_white_input(name, rng):
    y = array(getattr(layers, name)(64)(rng.normal(size=(2, 2000, 33))))
    assert power(y) == pytest.approx(1, abs=0.1)


@each_state_space
def test_finite_wherever_training_takes_the_logarithms(name, rng):
    layer, x = make(name), rng.normal(size=(2, 500, 4)).astype("float32")
    model = sequential((None, 4), layer)
    extremes = [[-200.0, 200, -200], [200.0, -200, 0], [200.0, 200, -200]]
    layer.set_weights(layer.get_weights()[:3] + list(np.array(extremes)))
    assert np.hypot(*map(array, layer._dynamics()[0])).max() < 1
    assert all(np.isfinite(gradient).all() for gradient in weight_gradients(model, x, x))


def test_a_small_step_keeps_its_digits():
    layer = layers.S5(4, "lin", 1e-5, 1e-5)
    layer.build((1, 1, 1))
    a = -0.5 + 1j * np.pi * np.arange(4)
    real, imag = map(array, layer._dynamics()[1])
    assert_allclose(real + 1j * imag, np.expm1(1e-5 * a) / a, rtol=1e-5)


@pytest.mark.filterwarnings("ignore:.*Bidirectional.* does not support masking")  # of Keras's own
@each_gated
def test_the_cell_in_keras_rnn_and_both_directions(name, x):
    layer = make(name)
    weights = layer.get_weights()
    forward, backward = (reference(name, weights, each)[0] for each in (x, x[:, ::-1]))
    looped = keras.layers.RNN(getattr(layers, f"{name}Cell")(3), return_sequences=True)
    both = keras.layers.Bidirectional(layer)
    for other, copies in ((looped, 1), (both, 2)):
        other.build(x.shape)
        other.set_weights(weights * copies)
    last = make(name, return_sequences=False, go_backwards=True, unroll=True)
    expected = [forward, np.concatenate([forward, backward[:, ::-1]], -1), backward[:, -1]]
    assert_all_close([looped(x), both(x), last(x)], expected)
    padded = array(
        both(np.pad(x, [(0, 0), (0, 2), (0, 0)]), mask=np.tile(np.arange(8) < 6, (2, 1)))
    )
    assert_all_close([padded], [np.pad(expected[1], [(0, 0), (0, 2), (0, 0)])])


@each_gated
def test_recurrent_kernels_start_unitary(name):
    layer = getattr(layers, name)(5)
    layer.build((None, None, 4))
    _, gates, (real, imag), gate_recurrent, bias = layer.get_weights()
    blocks = np.split(gate_recurrent, layer.cell.gate_count, 1)
    for matrix in (real + 1j * imag, *blocks):
        assert_allclose(matrix @ matrix.conj().T, np.eye(5), atol=1e-5)
    assert not np.allclose(*blocks[:2])
    assert not np.allclose(gates[:, :5], gates[:, 5:10])
    assert bias.tolist() == np.repeat([0, 1, 0] if name == "ComplexLSTM" else [0, 0], 5).tolist()
    uses = [(kernel.use, kernel.groups) for kernel in layer.cell.layer_spec().kernels]
    assert uses == [(use, n) for n in (len(blocks), 1) for use in ("recurrence", "product")]


@pytest.mark.parametrize("as_cell", [False, True])
def test_dropout_drops_whole_inputs_for_a_whole_sequence(as_cell):
    options = {"dropout": 0.5, "recurrent_dropout": 0.5, "kernel_initializer": "identity"}
    options |= {"recurrent_initializer": "zeros", "seed": 0}
    layer = layers.ComplexGRU(8, return_sequences=True, **options)
    if as_cell:
        layer = keras.layers.RNN(layers.ComplexGRUCell(8, **options), return_sequences=True)
    x = np.ones((20, 3, 16), "float32")
    dropped, again = (array(layer(x, training=True)).reshape(20, 3, 8, 2) == 0 for _ in range(2))
    assert (dropped == dropped[:, :1, :, :1]).all()
    assert 0.3 < dropped.mean() < 0.7
    assert (dropped != again).any()
    assert array(layer(x)).all()
    model, weights = sequential((3, 16), layer), layer.get_weights()
    assert np.isfinite(weight_gradients(model, x, x)[0]).all()
    assert_same_weights(model, weights)
