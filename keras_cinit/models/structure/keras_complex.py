"""The adapter that describes the layers of keras-complex, which is never imported."""

import keras

from keras_cinit.specs import KernelSpec, LayerSpec


def _classes(layer: keras.Layer) -> set[str]:
    return {c.__name__ for c in type(layer).__mro__ if c.__module__.startswith("complexnn.")}


def is_theirs(layer: keras.Layer) -> bool:
    """Their layers hold all real features and then all imaginary ones, where ours interleave."""
    return bool(_classes(layer))


def describe(layer: keras.Layer) -> LayerSpec | None:
    classes = _classes(layer) if layer.built else set()
    if classes & {"ComplexBatchNormalization", "ComplexLayerNorm", "LayerNormalization"}:
        return LayerSpec("normalization")
    if "ComplexDense" in classes:
        weights = layer.real_kernel, layer.imag_kernel
        kernel = KernelSpec(weights, bias=layer.bias, initializer=layer.kernel_initializer)
        return LayerSpec("linear", [kernel])
    if "ComplexConv" in classes:
        kernel = KernelSpec(
            layer.kernel,
            "concatenated",
            strides=layer.strides,
            transposed=layer.transposed,
            bias=layer.bias,
            initializer=layer.kernel_initializer,
        )
        return LayerSpec(
            "linear", [kernel], axis=1 if layer.data_format == "channels_first" else -1
        )
    return None
