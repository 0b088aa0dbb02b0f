"""An 8192×8192 kernel sharded over four virtual CPU devices, on JAX."""

from functools import partial

import keras
from keras import distribution
from measuring import compare, peak_megabytes, report

from keras_cinit import ComplexRayleigh


def build(initializer):
    layer = keras.layers.Dense(8192, use_bias=False, kernel_initializer=initializer())
    layer.build((None, 8192))
    return layer.kernel.value


mesh = distribution.DeviceMesh((1, 4), ["batch", "model"], distribution.list_devices())
layouts = distribution.LayoutMap(mesh)
layouts[".*kernel"] = (None, "model")
distribution.set_distribution(
    distribution.ModelParallel(layout_map=layouts, batch_dim_name="batch")
)

ours, theirs = partial(build, ComplexRayleigh), partial(build, keras.initializers.HeNormal)
compare("8192×8192 on 4 devices", ours, {"HeNormal": theirs}, 2)
report(
    "8192×8192 on 4 devices, memory",
    peak_megabytes(ours),
    "HeNormal",
    peak_megabytes(theirs),
    1,
    "MB",
)
