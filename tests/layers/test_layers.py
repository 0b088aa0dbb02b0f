import keras
import numpy as np
import pytest
from helpers import BACKEND, array, complex_normal, kernel_of, power, sequential
from numpy.testing import assert_allclose
from references import REFERENCE_ACTIVATIONS, correlate, value_and_gradient, weight_gradients

import keras_cinit as kc
from keras_cinit import layers
from keras_cinit.layers import ComplexDense, ModReLU, Modulus, deinterleave, interleave


@pytest.mark.parametrize(
    ("shape", "units", "activation"),
    [
        *(((4, 5), 3, activation) for activation in REFERENCE_ACTIVATIONS),
        ((5,), 3, "zrelu"),
        ((2, 3, 4, 5), 1, None),
        ((3, 200), 150, None),
        ((2, 3, 200), 150, "crelu"),
    ],
)
def test_dense(rng, shape, units, activation):
    z = complex_normal(rng, *shape)
    layer = ComplexDense(units, activation, bias_initializer=kc.ComplexRayleigh())
    y = deinterleave(layer(interleave(z)))
    assert tuple(layer.kernel.shape) == (2, shape[-1], units)
    expected = REFERENCE_ACTIVATIONS[activation](z @ kernel_of(layer) + deinterleave(layer.bias))
    assert_allclose(y, expected, atol=1e-5)


@pytest.mark.parametrize("axis", [-1, 1])
def test_modrelu_and_modulus(rng, axis):
    z, bias = complex_normal(rng, 2, 3, 3), np.array([-0.5, 0, 0.7])
    x = interleave(z, axis)
    layer = ModReLU(keras.initializers.Constant(bias), axis=axis)
    shifted = abs(z) + (bias if axis == -1 else bias[:, None])
    assert_allclose(deinterleave(layer(x), axis), np.maximum(shifted, 0) * z / abs(z), atol=1e-6)
    assert_allclose(array(Modulus(axis)(x)), abs(z), rtol=1e-6)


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
    for index, gradient in enumerate(weight_gradients(model, interleave(z), targets)):
        step = 1e-7 * rng.normal(size=gradient.shape)
        up, down = (
            loss(*weights[:index], weights[index] + s, *weights[index + 1 :]) for s in (step, -step)
        )
        assert np.sum(gradient * step) == pytest.approx((up - down) / 2, rel=2e-3, abs=1e-12)


@pytest.mark.parametrize(
    "policy", ["float32", "float16", pytest.param("bfloat16", marks=pytest.mark.slow)]
)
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
    assert all(np.isfinite(g).all() for g in weight_gradients(model, x, np.ones_like(y)))


def test_large_moduli_do_not_overflow():
    assert array(Modulus(dtype="float16")(np.array([[3e4, 4e4]]))) == pytest.approx(5e4, rel=2e-3)
    assert array(Modulus()(np.array([[3e30, 4e30]]))) == pytest.approx(5e30)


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
@pytest.mark.slow
@pytest.mark.parametrize(
    ("jit_compile", "policy"), [("auto", "float32"), (BACKEND != "torch", "mixed_bfloat16")]
)
def test_training_with_unknown_sizes(rng, jit_compile, policy):
    keras.config.set_dtype_policy(policy)
    x = keras.Input((None, None, 2))
    y = layers.ComplexConv2D(130, 1, activation=ModReLU())(x)
    y = layers.ComplexDropout(0.01)(layers.ComplexBatchNormalization()(y))
    y = ComplexDense(130, "zrelu")(keras.layers.GlobalAveragePooling2D()(y))
    model = keras.Model(x, Modulus()(y))
    model.compile("adam", "mse", jit_compile=jit_compile)
    for size in (4, 5):
        data = rng.normal(size=(6, size, size, 2))
        losses = model.fit(data, np.ones((6, 130)), batch_size=3, epochs=3, verbose=0).history[
            "loss"
        ]
        assert losses[-1] < losses[0]


def test_masks_pass_through(rng):
    pool = keras.layers.GlobalAveragePooling1D()
    steps = ComplexDense(3, bias_initializer="ones"), ModReLU(), Modulus()
    model = sequential((None, 4), keras.layers.Masking(), *steps, pool)
    x = rng.normal(size=(2, 3, 4))
    assert_allclose(array(model(np.pad(x, [(0, 0), (0, 5), (0, 0)]))), array(model(x)), rtol=1e-5)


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
            for a in (
                *("softmax", "log_softmax", "glu", keras.ops.softmax, keras.layers.Softmax()),
                keras.layers.Activation("softmax"),
                keras.Sequential([keras.layers.Softmax()]),
                keras.layers.LayerNormalization(),
                lambda x: keras.ops.softmax(x),
            )
        ],
        (lambda: ComplexDense(2, "modrelu"), "ModReLU is a layer"),
        (lambda: ComplexDense(0), "units=0"),
        (lambda: ComplexDense(2, dtype="complex64"), "real variables"),
        (lambda: layers.ComplexConv2D(2, 3, padding="causal"), "'same'.*causal"),
        (lambda: layers.ComplexConv2D(2, (3, 3, 3)), "2 of them"),
        (lambda: layers.ComplexConv1D(2, 3, 2, dilation_rate=2), "strides=2, dilation_rate=2"),
        (lambda: layers.ComplexConv1D(3, 3, groups=2), "groups=2, filters=3"),
        (lambda: layers.ComplexConv1D(2, 3, groups=2)(keras.Input((4, 6))), "divide the 3 complex"),
        (lambda: layers.ComplexConv1DTranspose(2, 3, padding="causal"), "causal"),
        (lambda: layers.ComplexConv1DTranspose(2, 3, 2, output_padding=2), "less than `strides`"),
        (lambda: layers.ComplexConv1D(2, 2.5), "kernel_size=2.5"),
        (lambda: layers.ComplexConv1D(2, 5)(keras.Input((4, 2))), "spans 5"),
    ],
)
def test_refusals(make, message):
    with pytest.raises(ValueError, match=message):
        make()


def test_modrelu_learns_behind_a_kernel_of_zeros():
    x = np.zeros((1, 4), "float32")
    assert (value_and_gradient(layers.ModReLU(), x)[1] == 1).all()
    assert not value_and_gradient(layers.ModReLU(keras.initializers.Constant(-1)), x)[1].any()


@pytest.mark.parametrize("mode", ["rows", "columns"])
def test_the_orthogonal_regularizer_is_the_complex_one(rng, mode):
    penalty = keras.regularizers.OrthogonalRegularizer(0.5, mode)
    w = complex_normal(rng, 4, 3)

    def loss(w):
        layer = layers.ComplexDense(3, kernel_initializer=w, kernel_regularizer=penalty)
        layer.build((None, 8))
        return array(layer.losses[0])

    vectors = w if mode == "rows" else w.T
    vectors = vectors / np.linalg.norm(vectors, axis=1, keepdims=True)
    overlaps = abs(vectors @ vectors.conj().T)[np.triu_indices(len(vectors), 1)]
    assert loss(w) == pytest.approx(0.5 * overlaps.mean(), rel=1e-5)
    assert loss(1j * w.real) == pytest.approx(array(penalty(keras.ops.array(w.real))), rel=1e-5)
