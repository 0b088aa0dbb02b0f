"""Virtual CPU devices must be set up before a backend starts, so each test has a process."""

from helpers import only_on, run_python

MODELS = """
import keras, numpy as np, keras_cinit as kc

class Lazy(keras.Model):
    def __init__(self, steps):
        super().__init__()
        self.inner = keras.Sequential(steps)

    def call(self, x):
        return self.inner(x)

def kernels(kind):
    model = kind([
        keras.layers.Dense(16, kernel_initializer=kc.ComplexRayleigh(seed=1), name="real"),
        kc.layers.ComplexDense(8, kernel_initializer=kc.ComplexUnitary(seed=2), name="ours"),
    ])
    model(np.ones((4, 12), "float32"))
    model.compile("sgd", "mse")
    return model, model.trainable_weights[::2]

def check(kind):
    model, weights = kernels(kind)
    for weight, values in zip(weights, expected, strict=True):
        np.testing.assert_array_equal(weight.numpy(), values)
    before = [weight.value for weight in weights]
    placed(before)
    x = np.random.default_rng(0).normal(size=(16, 12))
    assert not kc.reinitialize(model).skipped and not kc.calibrate(model, x).skipped
    assert not kc.audit(model, x).findings
    placed([weight.value for weight in weights])
    assert np.isfinite(model.fit(x, np.ones((16, 16)), verbose=0).history["loss"]).all()
    print("checked")

expected = [weight.numpy() for weight in kernels(keras.Sequential)[1]]
"""


@only_on("jax")
def test_data_and_model_parallel():
    script = """
from keras import distribution as d

layouts = d.LayoutMap(d.DeviceMesh((1, 4), ["batch", "model"], d.list_devices()))
layouts[".*real/kernel"] = (None, "model")
layouts[".*ours/kernel"] = (None, None, "model")
for distribution, shards in (
    (d.ModelParallel(layout_map=layouts, batch_dim_name="batch"), [(12, 4), (2, 8, 2)]),
    (d.DataParallel(), [(12, 16), (2, 8, 8)]),
):
    def placed(values):
        for value, shard in zip(values, shards, strict=True):
            assert [s.data.shape for s in value.addressable_shards] == [shard] * 4

    with distribution.scope():
        check(keras.Sequential)
        check(Lazy)
"""
    output = run_python(MODELS + script, XLA_FLAGS="--xla_force_host_platform_device_count=4")
    assert output.count("checked") == 4


@only_on("tensorflow")
def test_mirrored_strategy():
    devices = """
import tensorflow as tf

(cpu,) = tf.config.list_physical_devices("CPU")
tf.config.set_logical_device_configuration(cpu, [tf.config.LogicalDeviceConfiguration()] * 2)
"""
    script = """
def placed(values):
    for value in values:
        first, second = value.values
        assert first.device != second.device
        np.testing.assert_array_equal(first, second)

with tf.distribute.MirroredStrategy(["CPU:0", "CPU:1"]).scope():
    check(keras.Sequential)
    check(Lazy)
"""
    assert run_python(devices + MODELS + script).count("checked") == 2
