"""The normalizations and dropout, against their formulas."""

import keras
import numpy as np
import pytest
from helpers import BACKEND, Chain, array, complex_normal, only_on, power, run_python, sequential
from keras.initializers import Constant
from numpy.testing import assert_allclose, assert_array_equal
from references import assert_like_reference, packed, unpacked, value_and_gradient, weight_gradients

from keras_cinit.layers import (
    ComplexBatchNormalization,
    ComplexDropout,
    ComplexLayerNormalization,
    deinterleave,
    interleave,
)


def skewed(rng, *shape):
    """Data whose parts are correlated, of unequal size and off centre."""
    z = complex_normal(rng, *shape)
    return 3 * z + (1 + 2j) * z.real + (2 - 1j)


def statistics(z):
    rows = interleave(z).reshape(-1, z.shape[-1], 2)
    centred = rows - rows.mean(0)
    return rows.mean(0), np.einsum("nci,ncj->cij", centred, centred) / len(rows)


def whitened(z, mean, covariance, gamma, beta):
    values, vectors = np.linalg.eigh(covariance + 1e-3 * np.eye(2))
    root = vectors / np.sqrt(2 * values[:, None]) @ vectors.swapaxes(1, 2)
    pairs = interleave(z).reshape(*z.shape, 2) - mean
    y = np.einsum("...ci,cij->...cj", pairs, root @ gamma) + np.reshape(beta, (-1, 2))
    return y[..., 0] + 1j * y[..., 1]


def randomized(layer, x, rng):
    layer.build(x.shape)
    for weight in layer.trainable_weights:
        weight.assign(rng.normal(size=weight.shape))
    return [array(weight).astype(float) for weight in layer.trainable_weights]


@pytest.mark.parametrize(("shape", "axis"), [((9, 1), -1), ((4, 3, 2, 5), -1), ((4, 3, 2, 5), 1)])
def test_batch_normalization(rng, shape, axis):
    layer, z = ComplexBatchNormalization(axis, momentum=0.75), skewed(rng, *shape)
    x = packed(z, axis)
    weights = randomized(layer, x, rng)

    layer(x, training=True)
    mean, covariance = statistics(z)
    moving = mean / 4, covariance / 4 + 0.75 * np.eye(2) / 2
    assert_allclose(array(layer.moving_mean), moving[0].ravel(), atol=1e-5)
    assert_allclose(array(layer.moving_variance), moving[1], atol=1e-5)

    for training in (False, True):

        def reference(x, training=training):
            z = unpacked(x, axis)
            return packed(whitened(z, *(statistics(z) if training else moving), *weights), axis)

        assert_like_reference(lambda x, t=training: layer(x, training=t), reference, x, rng)


def test_gradients_of_scale_and_shift(rng):
    layer, z, targets = ComplexBatchNormalization(), skewed(rng, 8, 3), skewed(rng, 8, 3)
    weights = randomized(layer, interleave(z), rng)
    gradients = weight_gradients(sequential((6,), layer), interleave(z), interleave(targets))[:2]
    steps = [1e-3 * rng.normal(size=weight.shape) for weight in weights]
    up, down = (
        power(whitened(z, *statistics(z), *map(np.add, weights, way, strict=True)) - targets) / 2
        for way in (steps, map(np.negative, steps))
    )
    change = sum(np.sum(g * step) for g, step in zip(gradients, steps, strict=True))
    assert change == pytest.approx((up - down) / 2, rel=1e-3)


@pytest.mark.slow
def test_second_derivatives(rng):
    """A gradient penalty differentiates the backward pass, which is our own."""
    layer, x = ComplexBatchNormalization(), interleave(skewed(rng, 6, 2))
    weights, upstream = randomized(layer, x, rng), rng.normal(size=x.shape).astype("float32")

    def total(x):
        return keras.ops.sum(layer(x, training=True) ** 2 * keras.ops.convert_to_tensor(upstream))

    def gradient(x):
        if BACKEND == "jax":
            import jax

            return jax.grad(total)(x)
        if BACKEND == "torch":
            import torch

            return torch.autograd.grad(total(x), x, create_graph=True)[0]
        import tensorflow as tf

        with tf.GradientTape() as tape:
            tape.watch(x)
            result = total(x)
        return tape.gradient(result, x)

    def reference(x):
        def exact(x):
            z = deinterleave(x)
            return np.sum(interleave(whitened(z, *statistics(z), *weights)) ** 2 * upstream)

        steps = 1e-3 * np.eye(x.size).reshape(-1, *x.shape)
        return np.reshape([(exact(x + s) - exact(x - s)) / 2e-3 for s in steps], x.shape)

    assert_like_reference(gradient, reference, x, rng, atol=1e-4)


def test_it_starts_with_unit_power_and_as_the_identity(rng):
    z = complex_normal(rng, 500, 3)
    for options in ({}, {"center": False, "scale": False}):
        layer = ComplexBatchNormalization(**options)
        assert_allclose(deinterleave(layer(interleave(z))), z, rtol=2e-3)
        y = deinterleave(layer(interleave(skewed(rng, 500, 3)), training=True))
        assert_allclose(statistics(y)[1], [np.eye(2) / 2] * 3, atol=1e-3)
    layer = ComplexBatchNormalization(
        gamma_initializer=Constant(1j),
        beta_initializer="ones",
        moving_mean_initializer=Constant(2j),
        moving_variance_initializer=Constant(4),
    )
    assert_allclose(deinterleave(layer(interleave(z))), 1j * (z - 2j) / 2 + 1, atol=1e-3)


@pytest.mark.parametrize(("scale", "offset"), [(1, 3e3), (1e15, 0)])
def test_large_values_keep_their_digits(rng, scale, offset):
    z = (scale * skewed(rng, 200, 2) + offset).astype("complex64")
    y = deinterleave(ComplexBatchNormalization()(interleave(z), training=True))
    assert_allclose(y, whitened(z, *statistics(z.astype(complex)), np.eye(2), [0, 0]), atol=2e-3)


def test_masked_positions_do_not_count(rng):
    z, mask = skewed(rng, 4, 5, 2), rng.random((4, 5)) < 0.6
    layer = ComplexBatchNormalization(momentum=0.0)
    weights = randomized(layer, interleave(z), rng)

    def reference(x):
        z = deinterleave(x)
        return interleave(whitened(z, *statistics(z[mask]), *weights))

    assert_like_reference(
        lambda x: layer(x, training=True, mask=mask), reference, interleave(z), rng
    )
    model = sequential((5, 4), keras.layers.Masking(), layer)
    model(interleave(z * mask[..., None]), training=True)
    assert_allclose(array(layer.moving_variance), statistics(z[mask])[1], rtol=1e-4)
    assert np.isfinite(array(model(np.zeros((1, 5, 4)), training=True))).all()


def test_a_frozen_layer_uses_and_keeps_its_moving_statistics(rng):
    layer, x = ComplexBatchNormalization(trainable=False), interleave(skewed(rng, 9, 2))
    assert_allclose(array(layer(x, training=True)), x, rtol=2e-3)
    assert not array(layer.moving_mean).any()


@pytest.mark.slow
@only_on("tensorflow", "jax")
def test_statistics_are_pooled_over_devices():
    script = """
        import contextlib, keras, numpy as np
        from keras_cinit.layers import ComplexBatchNormalization

        def trained(scope, synchronized):
            x = np.random.default_rng(0).normal(size=(8, 3, 4)) + np.arange(8)[:, None, None]
            with scope:
                layer = ComplexBatchNormalization(momentum=0.0, synchronized=synchronized)
                first = keras.layers.Dense(4, kernel_initializer="identity")
                model = keras.Sequential([keras.Input((3, 4)), first, layer])
                model.compile(keras.optimizers.SGD(1.0), "mse")
            model.fit(x, np.sin(x), batch_size=8, shuffle=False, verbose=0)
            return np.concatenate([w.ravel() for w in model.get_weights()])

        if keras.config.backend() == "jax":
            scope = keras.distribution.DataParallel().scope()
        else:
            import tensorflow as tf

            halves = [tf.config.LogicalDeviceConfiguration()] * 2
            tf.config.set_logical_device_configuration(tf.config.list_physical_devices()[0], halves)
            scope = tf.distribute.MirroredStrategy(["CPU:0", "CPU:1"]).scope()
        alone = trained(contextlib.nullcontext(), False)
        print(abs(trained(scope, keras.config.backend() != "jax") - alone).max())
    """
    difference = run_python(
        script, JAX_PLATFORMS="cpu", XLA_FLAGS="--xla_force_host_platform_device_count=2"
    )
    assert float(difference) < 1e-4


@pytest.mark.parametrize(
    ("given", "axis", "over"),
    [(-1, -1, (3,)), (1, 1, (3,)), ([-2, -1], -1, (2, 3)), ([3, 2, 1], 1, (1, 2, 3))],
)
def test_layer_normalization(rng, given, axis, over):
    layer, x = ComplexLayerNormalization(given), packed(skewed(rng, 2, 4, 3, 5), axis)
    gamma, beta = map(deinterleave, randomized(layer, x, rng))

    def reference(x):
        z = unpacked(x, axis)
        z = z - z.mean(over, keepdims=True)
        z = z / np.sqrt(np.mean(abs(z) ** 2, over, keepdims=True) + 1e-3)
        return packed(gamma * z + beta, axis)

    assert_like_reference(layer, reference, x, rng)


def test_layer_normalization_starts_without_a_rotation(rng):
    z = complex_normal(rng, 1, 50)
    z = (z - z.mean()) / z.std()
    assert_allclose(deinterleave(ComplexLayerNormalization()(interleave(z))), z, atol=2e-3)


@pytest.mark.parametrize("axis", [-1, 1])
def test_dropout_drops_both_parts_together(rng, axis):
    layer, z = ComplexDropout(0.3, seed=1, axis=axis), complex_normal(rng, 50, 20, 20)
    x = interleave(z, axis)
    first, second = (deinterleave(layer(x, training=True), axis) for _ in range(2))
    assert_allclose(first, (first != 0) * z / 0.7, rtol=1e-6)
    assert np.mean(first == 0) == pytest.approx(0.3, abs=0.015)
    assert np.mean((first == 0) & (second == 0)) == pytest.approx(0.09, abs=0.01)
    again = ComplexDropout(0.3, seed=1, axis=axis)(x, training=True)
    assert_array_equal(deinterleave(again, axis), first)
    assert_array_equal(array(layer(x)), x)


@pytest.mark.parametrize(
    ("noise_shape", "shared"), [((None, 1, None), 1), ((30, 1, 10), 1), ((6, 20), 0), ((6, 1), 2)]
)
def test_a_shared_mask(noise_shape, shared):
    y = deinterleave(ComplexDropout(0.5, noise_shape, 0)(np.ones((30, 6, 20)), training=True))
    assert not np.diff(y, axis=shared).any()
    assert set(y.ravel()) == {0, 2 + 2j}


@pytest.mark.parametrize(
    ("make", "message"),
    [
        *((lambda r=r: ComplexDropout(r), r"\[0, 1\).*rate=") for r in (1, -0.1, np.nan)),
        (lambda: ComplexDropout(0.5, (None, 3))(keras.Input((4,))), "noise_shape"),
        (lambda: ComplexDropout(0.5, (1, 1, 1))(keras.Input((4,))), "noise_shape"),
        (lambda: ComplexBatchNormalization(momentum=1.5), "momentum=1.5"),
        (lambda: ComplexBatchNormalization(epsilon=-1), "epsilon=-1"),
        (lambda: ComplexBatchNormalization(3)(keras.Input((4,))), "axis 3"),
        (lambda: ComplexLayerNormalization([1, 2])(keras.Input((None, 4))), "known size"),
    ],
)
def test_refusals(make, message):
    with pytest.raises(ValueError, match=message):
        make()


@pytest.mark.parametrize("seed", [None, 1])
def test_dropout_keeps_its_mask_when_the_backward_pass_recomputes_it(seed):
    with keras.RematScope("full"):
        model = ComplexDropout(0.5, seed=seed)
        if BACKEND == "torch":  # where a whole block replays its masks too
            model = Chain([model])
    x, masks = np.ones((8, 8), "float32"), []
    model(x)
    for _ in range(2):
        y, gradient = value_and_gradient(lambda x: model(x, training=True), x)
        assert (y == gradient).all()
        masks.append(y)
    assert BACKEND == "jax" or (masks[0] != masks[1]).any()  # there the state is dropped


@only_on("torch")
@pytest.mark.filterwarnings("ignore")
def test_training_compiles_to_one_graph():
    import torch

    steps = [ComplexDropout(0.5), ComplexDropout(0.5, (None, 1)), ComplexDropout(0.5)]
    model, graphs = sequential((8,), *steps, ComplexBatchNormalization()), []

    def count(graph, _):
        graphs.append(graph)
        return graph.forward

    torch.compile(model, backend=count)(torch.ones(4, 8, requires_grad=True), training=True)
    assert len(graphs) == 1


@only_on("torch")
def test_batch_normalization_under_torch_func(rng):
    import torch

    layer, x = ComplexBatchNormalization(), torch.tensor(rng.normal(size=(2, 5, 4)).astype("f"))
    layer.build((None, 4))

    def cubes(x):
        state = layer.trainable_variables, layer.non_trainable_variables
        return layer.stateless_call(*state, x, training=True)[0] ** 3

    expected = np.array([value_and_gradient(cubes, each)[1] for each in x])
    gradient = torch.func.grad(lambda x: cubes(x).sum())
    np.testing.assert_allclose(array(gradient(x[0])), expected[0], atol=1e-4)
    np.testing.assert_allclose(array(torch.func.vmap(gradient)(x)), expected, atol=1e-4)


@only_on("jax", "torch")
def test_the_second_derivative_of_batch_normalization(rng):
    """A gradient penalty differentiates the backward pass, which is written by hand."""
    layer, x = ComplexBatchNormalization(), interleave(skewed(rng, 6, 2))
    weights, direction = randomized(layer, x, rng), rng.normal(size=x.shape).astype("float32")

    def cubes(x):
        return keras.ops.sum(layer(x, training=True) ** 3)

    def gradient(x):
        if BACKEND == "jax":
            return pytest.importorskip("jax").grad(cubes)(x)
        return pytest.importorskip("torch").autograd.grad(cubes(x), x, create_graph=True)[0]

    def reference(x):
        z = deinterleave(x)
        return np.sum(interleave(whitened(z, *statistics(z), *weights)) ** 3)

    curvature = np.sum(value_and_gradient(gradient, x, direction)[1] * direction)
    ahead, here, behind = (reference(x + h * direction.astype(float)) for h in (1e-4, 0, -1e-4))
    assert curvature == pytest.approx((ahead - 2 * here + behind) / 1e-8, rel=2e-3)
