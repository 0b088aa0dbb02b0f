"""The adapter that describes Keras's own layers. Classes go by name, since some are private."""

import functools
import math
import re
from collections.abc import Callable, Iterable
from typing import Any

import keras
from keras import layers

from keras_cinit import backend
from keras_cinit.specs import KernelSpec, LayerSpec, dropout_gain, max_pooling_gain

QUANTIZED = "quantized, so its weights are no longer those of its initializers"

# class: its kernels, of which the last feeds the activation
_KERNELS = {
    **dict.fromkeys(["Dense", "TernaryDense", "EinsumDense"], ("kernel",)),
    **dict.fromkeys(["BaseConv", "BaseConvTranspose", "BaseDepthwiseConv"], ("kernel",)),
    "BaseSeparableConv": ("depthwise_kernel", "pointwise_kernel"),
    "Embedding": ("embeddings", "reverse_embeddings"),
    **dict.fromkeys(
        ["SimpleRNNCell", "GRUCell", "LSTMCell", "ConvLSTMCell"], ("recurrent_kernel", "kernel")
    ),
}
_NORMALIZATIONS = re.compile(r"(Batch|Group|Layer|RMS|Unit)Normalization")
_ACTIVATIONS = re.compile(r"Activation|ELU|(Leaky|P)?ReLU")
_PASSTHROUGHS = re.compile(
    r"ActivityRegularization|Average|Concatenate|Cropping.D|Flatten|GaussianNoise|Identity"
    r"|Masking|Permute|RepeatVector|Reshape|Resizing|UpSampling.D|ZeroPadding.D"
    r"|.*Pooling.D|.*Dropout(.D)?"
)


@functools.cache
def _keras_classes(cls: type) -> tuple[str, ...]:
    return tuple(c.__name__ for c in cls.__mro__ if c.__module__.startswith("keras."))


def is_stock(operation: keras.Operation) -> bool:
    return type(operation).__module__.startswith("keras.")


def describe(layer: keras.Layer) -> LayerSpec | None:
    classes = _keras_classes(layer.__class__)
    axis = 1 if getattr(layer, "data_format", None) == "channels_first" else -1
    if names := next((_KERNELS[name] for name in classes if name in _KERNELS), None):
        weights = {w.name: w for w in backend.own_weights(layer)}
        kernels = [_kernel(layer, weights, name) for name in names if name in weights]
        kernels = [] if getattr(layer, "quantization_mode", None) else kernels
        return LayerSpec("linear" if kernels else "opaque", kernels, axis=axis)
    if isinstance(layer, layers.SpectralNormalization):
        return LayerSpec("opaque")
    if any(map(_NORMALIZATIONS.fullmatch, classes)):
        return LayerSpec("normalization", axis=1 if getattr(layer, "axis", -1) == 1 else -1)
    if any(map(_ACTIVATIONS.fullmatch, classes)):
        return LayerSpec("activation")
    if any(map(_PASSTHROUGHS.fullmatch, classes)):
        return LayerSpec("passthrough", axis=axis, power_gain=_power_gain(layer, classes))
    return None


def _power_gain(layer: keras.Layer, classes: tuple[str, ...]) -> float:
    if "Dropout" in classes or "GaussianDropout" in classes:
        return dropout_gain(layer.rate)
    if getattr(layer, "pool_mode", None) == "max":
        return max_pooling_gain(math.prod(layer.pool_size))
    return 1.0


def _kernel(layer: keras.Layer, weights: dict[str, keras.Variable], name: str) -> KernelSpec:
    weight = weights[name]
    *window, before_last, last = range(len(weight.shape))
    fields: dict[str, Any] = {
        "initializer": getattr(layer, initializer_attribute(layer, name), None),
        "strides": getattr(layer, "strides", ()),
        "bias": weights.get("bias") if name in ("kernel", "pointwise_kernel") else None,
    }
    if "recurrent_kernel" in weights:
        *_, units, gates_times_units = weights["recurrent_kernel"].shape
        fields["groups"] = gates_times_units // units
        fields["use"] = "recurrence" if name == "recurrent_kernel" else "product"
    elif name == "embeddings":
        fields["use"] = "tied_table" if getattr(layer, "tie_weights", False) else "table"
    elif isinstance(layer, layers.EinsumDense):
        inputs, kernel, outputs = layer.equation.replace("->", ",").split(",")
        fields["input_axes"] = [a for a, letter in enumerate(kernel) if letter not in outputs]
        fields["output_axes"] = [a for a, letter in enumerate(kernel) if letter not in inputs]
    elif "BaseConvTranspose" in _keras_classes(layer.__class__):
        fields |= {"input_axes": [*window, last], "output_axes": [*window, before_last]}
        fields["transposed"] = True
    elif initializer_attribute(layer, name) == "depthwise_initializer":
        fields |= {"input_axes": window, "output_axes": [*window, last]}
    else:
        fields["groups"] = getattr(layer, "groups", 1)
    return KernelSpec(weight, **fields)


def initializer_attribute(layer: keras.Layer, weight_name: str) -> str:
    """The attribute in which a layer of Keras, or of keras-complex, keeps an initializer."""
    name = weight_name.removeprefix("real_").removeprefix("reverse_")
    if name == "kernel" and hasattr(layer, "depth_multiplier"):
        name = "depthwise"
    return name.removesuffix("_kernel") + "_initializer"


def normalized(model_layers: Iterable[keras.Layer]) -> list[keras.Variable]:
    return [
        x.kernel for x in model_layers if isinstance(x, layers.SpectralNormalization) and x.built
    ]


def kept_in_a_reset(layer: keras.Layer, weight: keras.Variable) -> str | None:
    """Why this weight holds what no initializer could give back."""
    if hasattr(layer, "adapt"):
        return "its state comes from `adapt`, and not from training"
    if getattr(layer, "quantization_mode", None):
        return QUANTIZED
    if getattr(layer, "lora_enabled", False) and not weight.name.startswith("lora_"):
        return "frozen, as the base that LoRA adapts"
    return None


def kernels_in_call(layer: keras.Layer, kernels: list[Any], arguments: dict[str, Any]) -> list[Any]:
    """A reversible embedding with two kernels uses only one of them in each call."""
    if isinstance(layer, layers.Embedding):
        return kernels[-1:] if arguments.get("reverse") else kernels[:1]
    return kernels


def output_specs(operation: keras.Operation, args: Any, kwargs: Any) -> Any:
    """Return a call's symbolic outputs, whose shapes may hold None."""
    if isinstance(operation, layers.EinsumDense) and args:
        # Its own answer is the shape that it was built for, whatever it is given.
        kernel = keras.KerasTensor(operation.kernel.shape, args[0].dtype)
        shape = keras.ops.einsum(operation.equation, args[0], kernel).shape
        return keras.KerasTensor(shape, operation.compute_dtype)
    return backend.output_specs(operation, args, kwargs)


def is_recurrent(layer: keras.Layer) -> bool:
    """Whether it runs its sublayers in a loop, in which their values cannot be seen."""
    return isinstance(layer, layers.RNN)


def fixed_batch_size(model_layers: Iterable[keras.Layer]) -> int | None:
    for layer in model_layers:
        if isinstance(layer, layers.RNN) and layer.stateful:
            return keras.tree.flatten(layer.states)[0].shape[0]
    inputs = (layer for layer in model_layers if isinstance(layer, layers.InputLayer))
    return next((layer.batch_shape[0] for layer in inputs if layer.batch_shape[0]), None)


def attention_parts(layer: keras.Layer) -> dict[str, keras.Layer]:
    """An attention layer's projections, by their names: query, key, value and so on."""
    is_described = hasattr(layer, "layer_spec") and layer.layer_spec().role == "attention"
    if not (is_described or has_heads(layer)):
        return {}
    return {x.name: x for x in backend.sublayers(layer) if x.weights}


def has_heads(layer: Any) -> bool:
    """Whether it is one of Keras's attention layers, whose kernels have an axis of heads."""
    return isinstance(layer, layers.MultiHeadAttention | layers.GroupQueryAttention)


def stand_in(layer: keras.Layer) -> Callable[..., Any] | None:
    """A plain `call` for a layer whose own does not run on Keras's symbolic tensors."""
    if parts := attention_parts(layer):
        return functools.partial(_attend, parts)
    if isinstance(layer, layers.SpectralNormalization):
        return lambda inputs, **_: layer.layer(inputs)
    return without_a_loop(layer)


def without_a_loop(layer: keras.Layer) -> Callable[..., Any] | None:
    """A `call` with the same result, which runs a wrapped layer once for all time steps."""
    if not isinstance(layer, layers.TimeDistributed):
        return None

    def call(inputs: Any, **_: Any) -> Any:
        batch, steps, *shape = inputs.shape
        outputs = layer.layer(keras.ops.reshape(inputs, (batch * steps, *shape)))
        return keras.ops.reshape(outputs, (batch, steps, *outputs.shape[1:]))

    return call


class Attend(keras.Operation):
    """Stands in the graph for the weighted mean of an attention layer's values."""

    def compute_output_spec(self, query: Any, key: Any, value: Any) -> keras.KerasTensor:
        return keras.KerasTensor((*query.shape[:-1], value.shape[-1]), value.dtype)


def _attend(parts: dict[str, Any], query: Any, value: Any, key: Any = None, **options: Any) -> Any:
    key = value if key is None else key
    mean = Attend()(parts["query"](query), parts["key"](key), parts["value"](value))
    if "gate" in parts:
        mean = keras.ops.multiply(mean, parts["gate"](query))
    outputs = parts["attention_output"](mean)
    if not options.get("return_attention_scores"):
        return outputs
    positions = (*query.shape[1:-1], *key.shape[1:-1])
    return outputs, keras.KerasTensor((mean.shape[0], mean.shape[-2], *positions), mean.dtype)
