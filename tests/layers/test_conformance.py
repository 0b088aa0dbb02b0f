"""What every public layer must do. A new layer joins by one row of ``ROWS``."""

import inspect
import re
import textwrap

import keras
import numpy as np
import pytest
from helpers import BACKEND, OTHER_BACKEND, Chain, array, only_on, run_python
from keras.initializers import Constant
from numpy.testing import assert_allclose, assert_array_equal
from references import differentiated

from keras_cinit import layers, ops

# name: role, the number of spatial axes, arguments
ROWS = {
    "ComplexDense": ("linear", 1, {"units": 3, "bias_initializer": Constant(1 - 2j)}),
    "ComplexConv1D": ("linear", 1, {"filters": 2, "kernel_size": 2, "groups": 2}),
    "ComplexConv2D": ("linear", 2, {"filters": 3, "kernel_size": 2, "activation": "cardioid"}),
    "ComplexConv3D": ("linear", 3, {"filters": 1, "kernel_size": 2, "activation": "crelu"}),
    "ComplexConv1DTranspose": ("linear", 1, {"filters": 3, "kernel_size": 3, "strides": 2}),
    "ComplexConv2DTranspose": ("linear", 2, {"filters": 1, "kernel_size": 2, "padding": "same"}),
    "ComplexConv3DTranspose": ("linear", 3, {"filters": 1, "kernel_size": 2}),
    "ComplexBatchNormalization": ("normalization", 1, {"gamma_initializer": Constant(1j)}),
    "ComplexLayerNormalization": ("normalization", 2, {"axis": [1, 3]}),
    "ComplexDropout": ("passthrough", 1, {"rate": 0.25, "noise_shape": (None, 1, None)}),
    "ComplexMaxPooling1D": ("passthrough", 1, {"padding": "same"}),
    "ComplexMaxPooling2D": ("passthrough", 2, {"strides": 1}),
    "ComplexMaxPooling3D": ("passthrough", 3, {"pool_size": (1, 2, 1)}),
    "ComplexActivation": ("activation", 1, {"activation": "cardioid"}),
    "ModReLU": ("activation", 1, {"bias_initializer": Constant(-0.25)}),
    "Modulus": ("activation", 1, {}),
    "ToInterleaved": ("passthrough", 1, {}),
    "LRU": ("recurrent", 1, {"units": 3, "r_min": 0.5, "max_phase": 1.0}),
    "S5": ("recurrent", 1, {"units": 3, "kind": "lin", "dt_max": 0.5}),
    "ComplexGRU": ("linear", 1, {"units": 3, "go_backwards": True, "dropout": 0.1}),
    "ComplexLSTM": ("linear", 1, {"units": 3, "return_sequences": True}),
    "ComplexGRUCell": ("linear", 1, {"units": 3, "use_bias": False}),
    "ComplexLSTMCell": ("linear", 1, {"units": 3, "unit_forget_bias": False}),
    "ComplexMultiHeadAttention": ("attention", 1, {"num_heads": 2, "key_dim": 3}),
    "STFT": ("opaque", 0, {"frame_length": 4, "frame_step": 2, "window": np.arange(4)}),
    "InverseSTFT": ("opaque", 2, {"frame_length": 4, "frame_step": 2}),
    "SpectralConv1D": ("linear", 1, {"filters": 3, "modes": 2}),
    "SpectralConv2D": ("linear", 2, {"filters": 2, "modes": (1, 2)}),
    "SpectralConv3D": ("linear", 3, {"filters": 1, "modes": 2}),
}
# These read their features as real ones, of any number.
OF_REAL_FEATURES = {"LRU", "S5", "STFT", "SpectralConv1D", "SpectralConv2D", "SpectralConv3D"}
# Each of these takes many operations, and JAX compiles each operation.
SLOW = re.compile("LRU|S5|GRU|LSTM|Attention|STFT|Spectral")


def each_of(names):
    marks = {
        name: [pytest.mark.slow] * bool(BACKEND == "jax" and SLOW.search(name)) for name in names
    }
    return pytest.mark.parametrize(
        "name", [pytest.param(name, marks=marks[name]) for name in names]
    )


each_layer = each_of(ROWS)
each_layer_of_real_input = each_of(sorted({*ROWS} - {"ToInterleaved"}))


@keras.saving.register_keras_serializable("tests")
class SelfAttention(layers.ComplexMultiHeadAttention):
    """Takes one tensor, as the other layers do."""

    def build(self, query_shape):
        super().build(query_shape, query_shape)

    def call(self, query, training=None):
        return super().call(query, query, training=training)

    def compute_output_spec(self, query, training=None):
        return super().compute_output_spec(query, query)


def make(name, **options):
    cls = SelfAttention if name == "ComplexMultiHeadAttention" else getattr(layers, name)
    layer = cls(**ROWS[name][2] | options)
    return keras.layers.RNN(layer, **options) if name.endswith("Cell") else layer


def data(name, channels=4):
    """Multiples of 1/16, which half precision holds exactly."""
    shape = (2, *[3] * ROWS[name][1], 2 if name == "InverseSTFT" else channels)
    x = np.random.default_rng(0).integers(-32, 32, shape) / 16
    return (x + 1j).astype("complex64") if name == "ToInterleaved" else x.astype("float32")


def placeholder(x):
    return keras.Input(x.shape[1:], dtype=x.dtype.name)


def models_of(name):
    x = data(name)
    keras.backend.clear_session(free_memory=False)  # automatic names start anew, as on loading
    inputs = placeholder(x)
    yield "functional", keras.Model(inputs, make(name)(inputs))
    yield "sequential", keras.Sequential([placeholder(x), make(name)])
    yield "subclassed", Chain([make(name)])


def test_every_public_layer_has_a_row():
    assert set(ROWS) == set(layers.__all__) - {"interleave", "deinterleave"}


@pytest.fixture(
    scope="module",
    params=[
        pytest.param([name for name in ROWS if not SLOW.search(name)], id="quick"),
        pytest.param(list(filter(SLOW.search, ROWS)), id="sequences", marks=pytest.mark.slow),
    ],
)
def names(request):
    return request.param


@pytest.fixture(scope="module")
def saved(tmp_path_factory, names):
    """A folder with each layer in each kind of model and of file, and what it predicts."""
    folder, rng = tmp_path_factory.mktemp("saved"), np.random.default_rng(0)
    for name in names:
        for kind, model in models_of(name):
            x = data(name)
            model(x, training=True)
            model.set_weights([w * rng.uniform(1, 2) for w in model.get_weights()])
            np.savez(folder / f"{name}-{kind}.npz", x=x, y=array(model(x)))
            model.save(folder / f"{name}-{kind}.keras")
            # Keras cannot rebuild a subclassed model from an .h5 file, but its weights it can.
            if kind == "subclassed":
                model.save_weights(folder / f"{name}-{kind}.weights.h5")
            else:
                model.save(folder / f"{name}-{kind}.h5")
    return folder


def assert_loads(folder, backend, pattern):
    script = f"""
        import pathlib
        import keras, numpy as np
        from keras_cinit import layers

{textwrap.indent(inspect.getsource(Chain) + inspect.getsource(SelfAttention), " " * 8)}
        for path in sorted(pathlib.Path({str(folder)!r}).glob({pattern!r})):
            if path.suffix == ".npz":
                continue
            keras.backend.clear_session(free_memory=False)
            stem = path.with_name(path.name.partition(".")[0])
            expected = np.load(f"{{stem}}.npz")
            if path.name.endswith(".weights.h5"):
                model = keras.saving.load_model(f"{{stem}}.keras")
                model.set_weights([0 * w for w in model.get_weights()])
                model.load_weights(path)
            else:
                model = keras.saving.load_model(path, safe_mode=True)
            y = keras.ops.convert_to_numpy(model(expected["x"]))
            np.testing.assert_allclose(y, expected["y"], atol=1e-4, err_msg=path.name)
            print(path.name)
    """
    return len(run_python(script, backend).split())


def test_loads_in_a_new_process(saved, names):
    assert assert_loads(saved, BACKEND, "*") == 6 * len(names)


@pytest.mark.slow
@pytest.mark.parametrize("backend", [OTHER_BACKEND, "numpy"])
def test_loads_on_another_backend(saved, names, backend):
    if backend == BACKEND:
        pytest.skip("needs a second backend")
    if backend == "numpy":
        pytest.importorskip("jax", reason="Keras's NumPy backend convolves with JAX")
    assert assert_loads(saved, backend, "*-functional.*") == 2 * len(names)


@each_layer
def test_shape_role_and_config(name):
    layer, x = make(name), data(name)
    shape = tuple(layer(x).shape)
    assert layer(placeholder(x)).shape == (None, *shape[1:])
    spec = getattr(layer, "cell", layer).layer_spec()
    assert spec.role == ROWS[name][0]
    kernels = [weight.path for weight in layer.weights if weight.name.endswith("kernel")]
    described = sorted(kernel.weight.path for kernel in spec.kernels)
    assert described == ([] if spec.role == "attention" else sorted(kernels))  # its parts list them
    assert layer.from_config(layer.get_config()).get_config() == layer.get_config()


def test_descriptions_hold_what_the_tools_need():
    up = layers.ComplexConv1DTranspose(2, 3, 2, data_format="channels_first")
    grouped = layers.ComplexConv1D(2, 3, groups=2)
    for layer in (up, grouped):
        layer.build((None, 4, 4))
    (kernel,) = up.layer_spec().kernels
    assert (up.layer_spec().axis, kernel.strides, kernel.transposed) == (1, (2,), True)
    assert kernel.bias is up.bias
    assert grouped.layer_spec().kernels[0].groups == 2
    assert layers.ComplexDropout(0.75).layer_spec().power_gain == 4
    assert layers.ComplexMaxPooling1D(2).layer_spec().power_gain == 1.5


@each_layer
def test_help_names_every_argument(name):
    cls = getattr(layers, name)
    documented = set(re.findall(r"^ {4}\**(\w+): ", inspect.getdoc(cls), re.MULTILINE))
    assert set(inspect.signature(cls.__init__).parameters) - {"self"} <= documented
    assert ">>> " in cls.__doc__


@each_layer_of_real_input
def test_mixed_precision(name):
    full, half, x = make(name), make(name, dtype="mixed_bfloat16"), data(name)
    expected = array(full(x))
    half.build(x.shape)
    half.set_weights(full.get_weights())
    y = array(half(x))
    assert y.dtype == half(placeholder(x)).dtype == "bfloat16"
    assert_allclose(y.astype(float), expected, atol=0.03 * abs(expected).max())
    assert {weight.dtype for weight in half.weights} <= {"float32"}


# PyTorch's compiler needs a C++ toolchain, and minutes.
@pytest.mark.parametrize(
    ("policy", "jit_compile"),
    [
        ("mixed_float16", "auto"),
        pytest.param("float32", BACKEND != "torch", marks=pytest.mark.slow),
    ],
)
def test_all_train(names, policy, jit_compile):
    keras.config.set_dtype_policy(policy)
    x = [data(name) for name in names]
    inputs = [placeholder(values) for values in x]
    outputs = [
        keras.layers.Flatten()(make(name)(h if name == "ToInterleaved" else layers.ModReLU()(h)))
        for name, h in zip(names, inputs, strict=True)
    ]
    model = keras.Model(inputs, keras.ops.concatenate(outputs, -1))
    model.compile("adam", "mse", jit_compile=jit_compile, auto_scale_loss=False)
    before = [array(weight) for weight in model.trainable_weights]
    assert np.isfinite(model.train_on_batch(x, np.ones((2, model.output_shape[1]))))
    for weight, old in zip(model.trainable_weights, before, strict=True):
        assert np.isfinite(array(weight)).all(), weight.path
        assert (array(weight) != old).any(), weight.path


@each_layer_of_real_input
def test_finite_on_degenerate_data(name):
    layer, x = make(name), data(name)[:1]  # a batch of one
    layer.build(x.shape)
    real, equal = x * (np.arange(x.shape[-1]) % 2 == 0), np.repeat(x[..., ::2], 2, -1)

    differentiate = differentiated(lambda x: layer(x, training=True))
    for case in (0 * x, real, equal, 1e6 * equal):
        assert all(np.isfinite(result).all() for result in differentiate(case.astype("float32")))


@each_layer_of_real_input
def test_integer_samples(name):
    layer, x = make(name), (1000 * data(name)).astype("int16")
    assert_array_equal(array(layer(x)), array(layer(x.astype("float32"))), strict=True)


@each_layer_of_real_input
def test_bad_input_is_refused(name):
    odd, z = data(name, channels=7), data(name).astype("complex64")
    for x in (odd, placeholder(odd)) if name not in {*OF_REAL_FEATURES, "InverseSTFT"} else ():
        with pytest.raises(ValueError, match="interleaved.*even size, not 7"):
            make(name)(x)
    # Keras's RNN does not show a placeholder to its cell.
    for x in (z,) if name.endswith("Cell") else (z, placeholder(z)):
        with pytest.raises(TypeError, match="interleave.*ToInterleaved.*complex64"):
            make(name)(x)


# The settings under which a layer commutes with a turn of the phase, as in the manual.
TURNING = {
    **{name: {"use_bias": False, "activation": None} for name in ROWS if "ComplexConv" in name},
    **{name: {"use_bias": False} for name in ("ComplexDense", "ComplexMultiHeadAttention")},
    **{name: {} for name in ROWS if re.search("GRU|LSTM|Pooling|Dropout|ModReLU", name)},
    "ComplexLayerNormalization": {"center": False},
}


@each_of([*TURNING, "ComplexBatchNormalization", "ComplexActivation"])
def test_commutes_with_a_turn_of_the_phase(name):
    """Even after training toward a constant, which rewards any weight that favours a phase."""
    layer, x = make(name, **TURNING.get(name, {})), data(name)
    model = keras.Sequential([placeholder(x), layer])
    if model.trainable_weights:
        model.compile(keras.optimizers.Adam(0.05), "mse")
        losses = [model.train_on_batch(x, np.ones((2, *model.output_shape[1:]))) for _ in range(5)]
        assert losses[-1] < losses[0]
    z, turn = layers.deinterleave(x), np.complex64(np.exp(1j))
    y, turned = (layers.deinterleave(layer(layers.interleave(each))) for each in (z, turn * z))
    assert np.allclose(turned, turn * y, atol=1e-4) == (name in TURNING)


@only_on("torch")
@each_layer
def test_inputs_move_to_the_device_in_use(name):
    """As in Keras's layers. Without a GPU, the device "meta" stands in for one."""
    import torch

    device = "cuda" if torch.cuda.is_available() else "meta"
    if device == "meta" and re.search("BatchNormalization|Spectral", name):
        pytest.skip("its first weights are computed from values, which this device lacks")
    with keras.device(device):
        assert make(name)(torch.tensor(data(name)), training=True).device.type == device


@only_on("torch")
@pytest.mark.filterwarnings("ignore")
def test_torch_compile_needs_one_graph():
    import torch

    names = [name for name in ROWS if not name.endswith("Cell")]  # Keras's RNN splits the graph
    x, graphs = [torch.tensor(data(name)) for name in names], []
    inputs = [placeholder(data(name)) for name in names]
    outputs = [make(name)(h) for name, h in zip(names, inputs, strict=True)]
    model = keras.Model(inputs, [*outputs, ops.angle(ops.fftn(outputs[0], [1]))])

    def count(graph, _):
        graphs.append(graph)
        return graph.forward

    for compiled, plain in zip(torch.compile(model, backend=count)(x), model(x), strict=True):
        assert_allclose(array(compiled), array(plain), atol=1e-6)
    assert len(graphs) == 1
