import keras
import numpy as np
import pytest
from helpers import (
    BACKEND,
    array,
    assert_power,
    assert_uncorrelated,
    both_kinds_of_model,
    complex_normal,
    kernel_of,
    power,
    sequential,
)
from numpy.testing import assert_allclose, assert_array_equal
from scipy import signal

import keras_cinit as kc
from keras_cinit import layers
from keras_cinit.layers import ComplexDense, ModReLU, Modulus, deinterleave, interleave

REFERENCE_ACTIVATIONS = {
    None: lambda z: z,
    "crelu": lambda z: np.maximum(z.real, 0) + 1j * np.maximum(z.imag, 0),
    "tanh": lambda z: np.tanh(z.real) + 1j * np.tanh(z.imag),
    "zrelu": lambda z: z * ((np.angle(z) >= 0) & (np.angle(z) <= np.pi / 2)),
    "cardioid": lambda z: z * (1 + np.cos(np.angle(z))) / 2,
}


@pytest.mark.parametrize("activation", REFERENCE_ACTIVATIONS)
@pytest.mark.parametrize(
    ("shape", "units"),
    [((5,), 3), ((4, 5), 3), ((2, 3, 4, 5), 1), ((3, 200), 150), ((2, 3, 200), 150)],
)
def test_dense(rng, shape, units, activation):
    z = complex_normal(rng, *shape)
    layer = ComplexDense(units, activation, bias_initializer="random_normal")
    y = deinterleave(layer(interleave(z)))
    assert tuple(layer.kernel.shape) == (2, shape[-1], units)
    expected = REFERENCE_ACTIVATIONS[activation](z @ kernel_of(layer) + deinterleave(layer.bias))
    assert_allclose(y, expected, atol=1e-5)


def correlate(z, kernel, strides, padding, dilation):
    """Channels-last cross-correlation, with no conjugate, by SciPy."""
    rank = z.ndim - 2
    spans = [(size - 1) * dilation + 1 for size in kernel.shape[:rank]]
    dilated = np.zeros((*spans, *kernel.shape[rank:]), complex)
    dilated[(slice(None, None, dilation),) * rank] = kernel
    widths = []
    for span, length in zip(spans, z.shape[1:-1], strict=True):
        total = max(span - ((length - 1) % strides + 1), 0)
        options = {"valid": (0, 0), "causal": (span - 1, 0), "same": (total // 2, -(-total // 2))}
        widths.append(options[padding])
    padded = np.pad(z.astype(complex), [(0, 0), *widths, (0, 0)])
    outputs = [
        signal.correlate(padded, w[None].conj(), "valid") for w in np.moveaxis(dilated, -1, 0)
    ]
    return np.concatenate(outputs, -1)[(slice(None), *(slice(None, None, strides),) * rank)]


@pytest.mark.parametrize("data_format", ["channels_last", "channels_first"])
@pytest.mark.parametrize(
    ("size", "strides", "padding", "dilation"),
    [
        ((3,), 1, "valid", 1),
        ((3,), 1, "causal", 2),
        ((4,), 2, "causal", 1),
        ((2,), 3, "same", 1),
        ((3, 2), 2, "valid", 1),
        ((2, 3), 1, "same", 2),
        ((2, 1, 3), 2, "same", 1),
    ],
)
def test_convolution(rng, size, strides, padding, dilation, data_format):
    rank = len(size)
    z = complex_normal(rng, 2, *(7, 6, 5)[:rank], 3)
    axis = 1 if data_format == "channels_first" else -1
    layer = getattr(layers, f"ComplexConv{rank}D")(
        4,
        size,
        strides,
        padding,
        data_format,
        dilation,
        activation="cardioid",
        bias_initializer="random_normal",
    )
    x = interleave(np.moveaxis(z, -1, axis), axis)
    y = layer(x)
    assert layer.compute_output_shape(x.shape) == tuple(y.shape)
    linear = correlate(z, kernel_of(layer), strides, padding, dilation) + deinterleave(layer.bias)
    expected = REFERENCE_ACTIVATIONS["cardioid"](linear)
    assert_allclose(np.moveaxis(deinterleave(y, axis), axis, -1), expected, atol=1e-5)


@pytest.mark.parametrize("axis", [-1, 1])
def test_modrelu_and_modulus(rng, axis):
    z, bias = complex_normal(rng, 2, 3, 3), np.array([-0.5, 0, 0.7])
    x = interleave(z, axis)
    layer = ModReLU(keras.initializers.Constant(bias), axis=axis)
    shifted = abs(z) + (bias if axis == -1 else bias[:, None])
    assert_allclose(deinterleave(layer(x), axis), np.maximum(shifted, 0) * z / abs(z), atol=1e-6)
    assert_allclose(array(Modulus(axis)(x)), abs(z), rtol=1e-6)


def gradients(model, x, y):
    """One step of plain SGD, at rate 1, moves each weight by minus its gradient."""
    before = model.get_weights()
    model.compile(keras.optimizers.SGD(1.0), "mse", auto_scale_loss=False)
    model.train_on_batch(x, y)
    steps = [old - new for old, new in zip(before, model.get_weights(), strict=True)]
    model.set_weights(before)
    return steps


@pytest.mark.parametrize("width", [3, 140])
def test_gradients_match_finite_differences(rng, width):
    model = sequential(
        (4, 4),
        layers.ComplexConv1D(width, 3, activation="cardioid"),
        ModReLU(keras.initializers.Constant(0.1)),
        keras.layers.Flatten(),
        ComplexDense(width),
        Modulus(),
    )
    z, targets = complex_normal(rng, 5, 4, 2), rng.normal(size=(5, width)).astype("float32")

    def loss(conv, conv_bias, shift, dense, dense_bias):
        h = correlate(z, conv[0] + 1j * conv[1], 1, "valid", 1) + conv_bias.view(complex)
        h = REFERENCE_ACTIVATIONS["cardioid"](h)
        h = (np.maximum(abs(h) + shift, 0) * h / abs(h)).reshape(5, -1)
        return np.mean(
            (abs(h @ (dense[0] + 1j * dense[1]) + dense_bias.view(complex)) - targets) ** 2
        )

    weights = [w.astype(float) for w in model.get_weights()]
    for index, gradient in enumerate(gradients(model, interleave(z), targets)):
        step = 1e-7 * rng.normal(size=gradient.shape)
        up, down = (
            loss(*weights[:index], weights[index] + s, *weights[index + 1 :]) for s in (step, -step)
        )
        assert np.sum(gradient * step) == pytest.approx((up - down) / 2, rel=2e-3, abs=1e-12)


@pytest.mark.parametrize("policy", ["float32", "float16", "bfloat16", "mixed_float16"])
@pytest.mark.parametrize(
    "last",
    [
        Modulus,
        lambda: ModReLU(keras.initializers.Constant(0.5)),
        lambda: ComplexDense(1, "cardioid"),
        lambda: ComplexDense(1, "zrelu"),
    ],
)
def test_finite_at_zero(policy, last):
    keras.config.set_dtype_policy(policy)
    model = sequential((2,), ComplexDense(1), last())
    x = np.array([[0, 0], [1e-7, 0], [1e-22, 1e-22], [1e-3, 1e-3]], "float32")
    y = array(model(x)).astype("float32")
    assert np.isfinite(y).all()
    assert not y[0].any()
    assert all(np.isfinite(g).all() for g in gradients(model, x, np.ones_like(y)))


def test_large_moduli_do_not_overflow():
    assert array(Modulus(dtype="float16")(np.array([[3e4, 4e4]]))) == pytest.approx(5e4, rel=2e-3)
    assert array(Modulus()(np.array([[3e30, 4e30]]))) == pytest.approx(5e30)


def test_the_default_is_glorot():
    layer = ComplexDense(50)
    layer.build((None, 200))
    assert_power(kernel_of(layer), 2 / 150)


@pytest.mark.parametrize("storage", ["part", "imag", "concatenated"])
def test_our_initializers_work_whatever_their_storage(storage):
    layer = ComplexDense(5, kernel_initializer=kc.ComplexRayleigh(seed=1, storage=storage))
    layer.build((None, 6))
    assert_array_equal(array(layer.kernel), array(kc.ComplexRayleigh(seed=1).stacked((3, 5))))
    assert layer.get_config()["kernel_initializer"]["config"]["storage"] == storage


@both_kinds_of_model
@pytest.mark.parametrize("seed", [None, 0])
def test_a_stock_initializer_fills_each_part_independently(make_model, seed):
    layer = ComplexDense(50, kernel_initializer=keras.initializers.HeNormal(seed=seed))
    make_model((200,), layer)
    w = kernel_of(layer)
    assert_power(w.real, 2 / 100)
    assert_power(w.imag, 2 / 100)
    assert_uncorrelated(w.real, w.imag)


def test_regularizers_and_constraints_see_complex_weights(rng):
    layer = ComplexDense(
        3,
        kernel_regularizer=keras.regularizers.L2(0.5),
        kernel_constraint=keras.constraints.UnitNorm(axis=0),
        bias_constraint="non_neg",
    )
    model = sequential((8,), layer)
    assert float(array(model.losses[0])) == pytest.approx(0.5 * np.sum(abs(kernel_of(layer)) ** 2))
    model.compile("sgd", "mse")
    model.train_on_batch(rng.normal(size=(4, 8)), rng.normal(size=(4, 6)))
    assert_allclose(np.linalg.norm(kernel_of(layer), axis=0), 1, rtol=1e-5)
    assert array(layer.bias).min() == 0


# PyTorch's compiler needs a C++ toolchain, and minutes.
@pytest.mark.parametrize("jit_compile", [False] if BACKEND == "torch" else [False, True])
@pytest.mark.parametrize("policy", ["float32", "mixed_bfloat16"])
def test_training_with_unknown_sizes(rng, jit_compile, policy):
    keras.config.set_dtype_policy(policy)
    x = keras.Input((None, None, 2))
    y = layers.ComplexConv2D(130, 3, activation=ModReLU())(x)
    y = ComplexDense(130, "zrelu")(keras.layers.GlobalAveragePooling2D()(y))
    model = keras.Model(x, Modulus()(y))
    model.compile("adam", "mse", jit_compile=jit_compile)
    for size in (4, 5):
        data = rng.normal(size=(6, size, size, 2))
        losses = model.fit(data, np.ones((6, 130)), batch_size=4, epochs=3, verbose=0).history[
            "loss"
        ]
        assert losses[-1] < losses[0]


def test_masks_pass_through(rng):
    pool = keras.layers.GlobalAveragePooling1D()
    steps = ComplexDense(3, bias_initializer="ones"), ModReLU(), Modulus()
    model = sequential((None, 4), keras.layers.Masking(), *steps, pool)
    x = rng.normal(size=(2, 3, 4))
    assert_allclose(array(model(np.pad(x, [(0, 0), (0, 5), (0, 0)]))), array(model(x)), rtol=1e-5)


def test_he_keeps_the_power_through_30_crelu_layers(rng):
    stack = [ComplexDense(256, "crelu", kernel_initializer=kc.ComplexRayleigh()) for _ in range(30)]
    y = sequential((512,), *stack)(interleave(complex_normal(rng, 64, 256)))
    assert 0.1 < power(deinterleave(y)) < 10


def test_100_delta_unitary_convolutions_keep_the_power(rng):
    shared = kc.ComplexDeltaUnitary()
    stack = [
        layers.ComplexConv1D(8, 4, padding="same", kernel_initializer=shared) for _ in range(100)
    ]
    z = complex_normal(rng, 2, 9, 8)
    assert power(deinterleave(sequential((9, 16), *stack)(interleave(z)))) == pytest.approx(
        power(z), rel=1e-3
    )


@pytest.mark.parametrize(
    ("make", "message"),
    [
        *[
            (lambda a=a: ComplexDense(2, a), "Modulus")
            for a in ("softmax", "log_softmax", "glu", keras.ops.softmax, keras.layers.Softmax())
        ],
        (lambda: ComplexDense(2, "modrelu"), "ModReLU is a layer"),
        (lambda: ComplexDense(0), "units=0"),
        (lambda: ComplexDense(2, dtype="complex64"), "real variables"),
        (lambda: layers.ComplexConv2D(2, 3, padding="causal"), "'same'.*causal"),
        (lambda: layers.ComplexConv2D(2, (3, 3, 3)), "2 of them"),
        (lambda: layers.ComplexConv1D(2, 3, 2, dilation_rate=2), "strides=2, dilation_rate=2"),
        (lambda: layers.ComplexConv1D(2, 3, groups=2), "groups"),
        (lambda: layers.ComplexConv1D(2, 5)(keras.Input((4, 2))), "spans 5"),
    ],
)
def test_refusals(make, message):
    with pytest.raises(ValueError, match=message):
        make()


def test_layers_describe_themselves():
    conv = layers.ComplexConv1D(2, 3, 2, data_format="channels_first")
    conv.build((None, 4, 9))
    spec = conv.layer_spec()
    (kernel,) = spec.kernels
    assert (spec.role, spec.axis, kernel.storage, kernel.strides) == ("linear", 1, "stacked", (2,))
    assert kernel.weight is conv.kernel
    assert kernel.bias is conv.bias
    roles = [layer().layer_spec().role for layer in (ModReLU, Modulus, layers.ToInterleaved)]
    assert roles == ["activation", "opaque", "passthrough"]
