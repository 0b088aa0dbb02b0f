"""Models of the sequence and signal layers run without Keras, and predict the same."""

import keras
import pytest
from helpers import array, only_on
from numpy.testing import assert_allclose

import keras_cinit as kc
from keras_cinit import layers

# The converters warn about their own use of each other.
pytestmark = [pytest.mark.slow, pytest.mark.filterwarnings("ignore")]


@pytest.fixture(
    params=[
        pytest.param("onnx", marks=only_on("tensorflow", "torch")),
        pytest.param("litert", marks=only_on("tensorflow")),
        pytest.param("tf_saved_model", marks=only_on("tensorflow", "jax")),
    ]
)
def exported(request, tmp_path):
    """Export a model of one input and one output, and return the function that runs the file."""
    kind = request.param
    path = str(tmp_path / {"onnx": "model.onnx", "litert": "model.tflite"}.get(kind, "model"))
    modules = {"onnx": "onnxruntime", "litert": "ai_edge_litert.interpreter"}
    runtime = pytest.importorskip(modules.get(kind, "tensorflow"))

    def export(model):
        model.export(path, format=kind, verbose=False)
        if kind == "onnx":
            session = runtime.InferenceSession(path)
            return lambda x: session.run(None, {session.get_inputs()[0].name: x})[0]
        if kind == "litert":
            run = runtime.Interpreter(path).get_signature_runner()
            return lambda x: run(**dict.fromkeys(run.get_input_details(), x)).popitem()[1]
        loaded = runtime.saved_model.load(path)
        return lambda x: loaded.serve(x)

    return export


def assert_exports(exported, rng, model, *shapes):
    data = [rng.normal(size=shape).astype("float32") for shape in shapes]
    expected = [array(model(x)) for x in data]
    run = exported(model)
    for x, y in zip(data, expected, strict=True):
        assert_allclose(run(x), y, atol=2e-4)


def test_one_step_with_explicit_states(exported, rng):
    inputs = keras.Input((6, 6))  # a step, and then the five states
    y, states, results = inputs[:, :1], [inputs[:, n] for n in range(1, 6)], []
    for name in ("LRU", "S5", "ComplexGRU", "ComplexLSTM"):
        layer = getattr(layers, name)(3, return_state=True)
        y, *new = layer(y, initial_state=[states.pop() for _ in range(layer.state_count)])
        y, results = keras.layers.Reshape((1, 6))(y), results + new
    model = keras.Model(inputs, keras.ops.concatenate([y[:, 0], *results], -1))
    assert_exports(exported, rng, model, (1, 6, 6), (3, 6, 6))


def test_from_waveform_to_waveform(exported, rng):
    sound = keras.Input((100,), batch_size=2)
    spectra = layers.STFT(16, 6)(sound)
    h = keras.layers.Reshape((-1, 18))(spectra)
    h = layers.ComplexLSTM(9, return_sequences=True)(layers.LRU(4)(h))
    h = layers.ComplexMultiHeadAttention(2, 2)(h, h, use_causal_mask=True)
    masked = kc.ops.multiply(spectra, keras.layers.Reshape((-1, 9, 2))(h))
    model = keras.Model(sound, layers.InverseSTFT(16, 6)(masked, length=100))
    assert_exports(exported, rng, model, (2, 100))


def test_waveforms_of_unknown_length(exported, rng):
    sound = keras.Input((None,))
    spectra = layers.ComplexConv2D(1, 3, padding="same")(layers.STFT(16, 4)(sound))
    model = keras.Model(sound, layers.InverseSTFT(16, 4)(spectra, length=sound))
    assert_exports(exported, rng, model, (1, 50), (2, 131))


def test_fourier_layers(exported, rng):
    model = keras.Sequential(
        [
            keras.Input((5, 6, 8, 2)),
            layers.SpectralConv3D(2, 2),
            keras.layers.Reshape((15, 16, 2)),
            layers.SpectralConv2D(3, (4, 5)),
            keras.layers.Reshape((240, 3)),
            layers.SpectralConv1D(2, 110),  # which would use an FFT
        ]
    )
    assert_exports(exported, rng, model, (3, 5, 6, 8, 2))
