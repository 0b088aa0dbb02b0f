"""A model of our layers runs without Keras, and predicts the same."""

import keras
import numpy as np
import pytest
from helpers import array, complex_normal, only_on
from numpy.testing import assert_allclose

import keras_cinit as kc
from keras_cinit import layers

# The converters warn about their own use of each other.
pytestmark = [pytest.mark.slow, pytest.mark.filterwarnings("ignore")]


@pytest.fixture
def exportable(rng):
    """A trained-looking model with every layer of interleaved input, some data and its output."""
    chain = [
        layers.ComplexConv3D(2, 2, activation="cardioid"),
        layers.ComplexConv3DTranspose(2, 2),
        layers.ComplexMaxPooling3D(2, 1),
        keras.layers.Reshape((4, 2, 4)),
        layers.ComplexConv2D(4, 2, padding="same", groups=2, activation=layers.ModReLU("ones")),
        layers.ComplexConv2DTranspose(2, 3, 2, "same"),
        layers.ComplexBatchNormalization(momentum=0.5),
        layers.ComplexMaxPooling2D(3, 2, "same"),
        lambda x: kc.ops.multiply(x, kc.ops.conj(x + 1)),
        lambda x: kc.ops.ifftn(kc.ops.fftshift(kc.ops.fftn(x, [1, 2], "ortho"), [1]), [2]),
        lambda x: kc.ops.rfftn(kc.ops.irfftn(x, [7], [1]), [1]),
        lambda x: kc.ops.einsum("bhwi,bhoi->bhwo", x, kc.ops.polar(1, kc.ops.real(x))),
        keras.layers.Reshape((8, 4)),
        layers.ComplexConv1D(3, 2, padding="causal", dilation_rate=2, activation="crelu"),
        layers.ComplexConv1DTranspose(3, 2, 2),
        layers.ComplexLayerNormalization(),
        layers.ComplexMaxPooling1D(),
        layers.ComplexDropout(0.1),
        layers.ComplexActivation("zrelu"),
        layers.ComplexMaxPooling1D(5, 1, "same"),
        keras.layers.Flatten(),
        layers.ComplexDense(700),
        layers.ComplexDense(200),  # wide enough for the other product
        lambda x: keras.ops.concatenate([layers.Modulus()(x), kc.ops.imag(x)], -1),
    ]
    inputs = y = keras.Input((3, 3, 3, 2))
    for step in chain:
        y = step(y)
    model, x = keras.Model(inputs, y), rng.normal(size=(3, 3, 3, 3, 2)).astype("float32")
    model(x, training=True)  # moves the statistics away from the identity
    return model, x, array(model(x))


@only_on("tensorflow", "jax")
def test_saved_model(exportable, tmp_path):
    import tensorflow as tf

    model, x, expected = exportable
    model.export(tmp_path / "exported", format="tf_saved_model", verbose=False)
    exported = tf.saved_model.load(tmp_path / "exported")
    assert_allclose(exported.serve(x), expected, atol=1e-4)


@only_on("tensorflow", "jax")
def test_complex_input_and_the_fft_in_a_saved_model(rng, tmp_path):
    import tensorflow as tf

    inputs, z = keras.Input((4, 1), dtype="complex64"), complex_normal(rng, 3, 4, 1)
    model = keras.Model(inputs, kc.ops.fftn(layers.ToInterleaved()(inputs), [1]))
    model.export(tmp_path / "exported", format="tf_saved_model", verbose=False)
    exported = tf.saved_model.load(tmp_path / "exported")
    y = exported.serve(z)
    assert_allclose(layers.deinterleave(y), np.fft.fft(z, axis=1), atol=1e-5)


@only_on("tensorflow", "torch")
def test_onnx(exportable, tmp_path):
    onnxruntime = pytest.importorskip("onnxruntime")
    model, x, expected = exportable
    model.export(str(tmp_path / "model.onnx"), format="onnx", verbose=False)
    session = onnxruntime.InferenceSession(tmp_path / "model.onnx")
    (y,) = session.run(None, {session.get_inputs()[0].name: x})
    assert_allclose(y, expected, atol=1e-4)


@only_on("tensorflow")
def test_litert(exportable, tmp_path):
    litert = pytest.importorskip("ai_edge_litert.interpreter")
    model, x, expected = exportable
    model.export(str(tmp_path / "model.tflite"), format="litert", verbose=False)
    run = litert.Interpreter(str(tmp_path / "model.tflite")).get_signature_runner()
    (y,) = run(**dict.fromkeys(run.get_input_details(), x)).values()
    assert_allclose(y, expected, atol=1e-4)


@only_on("tensorflow", "torch")
@pytest.mark.parametrize(
    ("shape", "dtype", "step", "message"),
    [
        ((4, 1), "complex64", lambda z: layers.ToInterleaved()(z), "no complex inputs"),
        ((5000, 2), "float32", lambda x: kc.ops.fftn(x, [1]), "at most 4096 points"),
    ],
)
def test_what_could_not_run_is_not_exported(tmp_path, shape, dtype, step, message):
    pytest.importorskip("onnxruntime")
    inputs = keras.Input(shape, dtype=dtype)
    model = keras.Model(inputs, step(inputs))
    model(np.ones((1, *shape), dtype))
    with pytest.raises(Exception, match=message):
        model.export(str(tmp_path / "model.onnx"), format="onnx", verbose=False)
    assert not list(tmp_path.iterdir())
