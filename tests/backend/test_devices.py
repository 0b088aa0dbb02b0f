"""Virtual CPU devices must be set up before a backend starts, so each test has a process."""

import socket
from concurrent.futures import ThreadPoolExecutor

import pytest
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
    assert not kc.reinitialize(model).skipped and kc.calibrate(model, x).changed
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
    four = {"JAX_PLATFORMS": "cpu", "XLA_FLAGS": "--xla_force_host_platform_device_count=4"}
    assert run_python(MODELS + script, **four).count("checked") == 4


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


@only_on("jax")
def test_layouts_without_a_mesh():
    script = """
        import jax, keras, numpy as np, keras_cinit as kc
        from jax.experimental.layout import Format, Layout

        mesh = jax.sharding.Mesh(jax.devices(), ["model"])
        sharding = jax.sharding.NamedSharding(mesh, jax.sharding.PartitionSpec(None, "model"))
        last_device = jax.sharding.SingleDeviceSharding(jax.devices()[-1])
        expected = kc.ComplexRayleigh(seed=1)((6, 8))
        for layout in (Format(Layout((1, 0)), sharding), Format(None, sharding), last_device):
            value = kc.ComplexRayleigh(seed=1)((6, 8), layout=layout)
            np.testing.assert_array_equal(value, expected)
            assert value.format == jax.device_put(expected, layout).format
    """
    run_python(script, JAX_PLATFORMS="cpu", XLA_FLAGS="--xla_force_host_platform_device_count=4")


@only_on("jax")
@pytest.mark.slow
def test_two_jax_processes_each_get_their_shard_and_gather_nothing():
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        address = f"127.0.0.1:{probe.getsockname()[1]}"
    script = f"""
        import os, jax
        rank = int(os.environ["RANK"])
        jax.distributed.initialize({address!r}, 2, rank, coordinator_bind_address={address!r})

        import keras, numpy as np, keras_cinit as kc
        from jax.experimental import multihost_utils
        from keras import distribution as d

        def gather(*_, **__):
            raise AssertionError("every process's whole kernel was gathered")

        multihost_utils.process_allgather = multihost_utils.assert_equal = gather
        whole = np.asarray(kc.ComplexRayleigh(seed=1)((6, 8)))
        layouts = d.LayoutMap(d.DeviceMesh((1, 2), ["batch", "model"], np.array(jax.devices())))
        layouts[".*kernel"] = (None, "model")
        with d.ModelParallel(layout_map=layouts, batch_dim_name="batch").scope():
            layer = keras.layers.Dense(8, None, False, kc.ComplexRayleigh(seed=1))
            layer.build((None, 6))
        (shard,) = layer.kernel.value.addressable_shards
        np.testing.assert_array_equal(shard.data, whole[:, 4 * rank : 4 * rank + 4])
    """
    with ThreadPoolExecutor(2) as pool:
        list(pool.map(lambda rank: run_python(script, RANK=rank), "01"))
