"""Refuses complex data that Keras would cast to real, in models that hold something of ours.

A model casts its inputs to the dtype of its ``Input``, many of Keras's layers cast theirs, and
losses and metrics cast targets and predictions. Each cast drops the imaginary part, and Keras has
no hook in front of it. So `install` wraps a few of Keras's methods. The checks read only dtypes
and shapes, so a compiled step runs them once, while it is traced.
"""

import inspect
import threading
import weakref
from collections.abc import Callable, Iterator
from typing import Any

import keras
import numpy as np
from keras.ops import is_tensor

from keras_cinit import axes, backend
from keras_cinit.backend import Tensor, exporting, wrapping
from keras_cinit.backend.graphs import is_a_stock_layer
from keras_cinit.backend.kernels import is_compiling
from keras_cinit.backend.private import get_keras_mask, set_keras_mask
from keras_cinit.interleaved import ComplexDataError, is_complex

type Method = Callable[..., Any]

# `outermost` is the model, or else the layer, in whose call or step this thread is.
# `latest` refers weakly to the last such model, and to its outputs.
_running = threading.local()
_is_installed = False


def install() -> None:
    """Put the checks in place. Whatever has ``is_for_complex_data`` calls this when it is made."""
    global _is_installed
    if _is_installed:
        return
    _is_installed = True
    # In a TensorFlow graph, the preprocessing layers cast in a `__call__` of their own.
    preprocessing = next(c for c in keras.layers.Rescaling.__mro__ if "__call__" in vars(c))
    for owner, name, wrapper in (
        (preprocessing, "__call__", _call),
        (keras.Layer, "__call__", _call),
        (keras.Layer, "stateless_call", _stateless_call),
        (keras.Layer, "add_weight", _add_weight),
        (keras.Model, "compute_loss", _compute_loss),
        (keras.Model, "compute_metrics", _within),
        (keras.Loss, "__call__", _call_loss),
    ):
        wrapping.wrap(owner, name, wrapper, "Complex data may lose its imaginary part unnoticed.")
    wrapping.wrap_any_compute_loss(_compute_loss)
    wrapping.wrap_metrics_of_an_output(_update_metrics)
    wrapping.recover_from_refusals()
    exporting.install()


def _contents(layer: keras.Layer) -> Iterator[Any]:
    """Go through a layer, its sublayers and whatever they hold, such as initializers."""
    waiting, seen = [layer], set()
    while waiting:
        item = waiting.pop()
        if id(item) in seen:
            continue
        seen.add(id(item))
        yield item
        if isinstance(item, keras.Layer):
            waiting += vars(item).values()
        elif isinstance(item, dict):
            waiting += item.values()
        elif isinstance(item, list | tuple):
            waiting += item


def _is_ours(item: Any) -> bool:
    return getattr(item, "is_for_complex_data", False) is True


def _is_guarded(otherwise: keras.Model | None = None) -> bool:
    """Whether what is running holds something of ours. It is slow, so it is asked last."""
    outermost = getattr(_running, "outermost", None)
    outermost = otherwise if outermost is None else outermost
    return outermost is not None and any(map(_is_ours, _contents(outermost)))


def _within(method: Method, layer: keras.Layer, /, *args: Any, **kwargs: Any) -> Any:
    """Run a method, and note its layer unless a call of another is under way."""
    if getattr(_running, "outermost", None) is not None:
        return method(layer, *args, **kwargs)
    _running.outermost, axes.in_this_call.shapes = layer, {}
    try:
        return method(layer, *args, **kwargs)
    finally:
        _running.outermost = axes.in_this_call.shapes = None


def _first_complex(values: Any) -> Tensor | None:
    if not isinstance(values, list | tuple | dict):
        return values if is_complex(values) else None
    for value in values.values() if isinstance(values, dict) else values:
        if (found := _first_complex(value)) is not None:
            return found
    return None


def _add_weight(method: Method, layer: keras.Layer, /, *args: Any, **kwargs: Any) -> Any:
    # A variable forgets its initializer, and the layer may not keep it either.
    if any(map(_is_ours, (*args, *kwargs.values()))):
        layer.is_for_complex_data = True
    return method(layer, *args, **kwargs)


def _call(method: Method, layer: keras.Layer, /, *args: Any, **kwargs: Any) -> Any:
    return _checked(method, layer, args[0] if args else kwargs.get("inputs"), args, kwargs)


def _stateless_call(method: Method, layer: keras.Layer, /, *args: Any, **kwargs: Any) -> Any:
    return _checked(method, layer, args[2] if args[2:] else kwargs.get("inputs"), args, kwargs)


def _checked(method: Method, layer: keras.Layer, inputs: Any, args: Any, kwargs: Any) -> Any:
    if isinstance(layer, keras.Model):
        outputs = _within(_call_a_model, layer, method, inputs, args, kwargs)
    elif (z := _first_complex(inputs)) is not None:
        outputs = _within(_call_on_complex_data, layer, method, z, args, kwargs)
    else:
        outputs = method(layer, *args, **kwargs)
    axes.follow(layer, inputs, outputs)
    return outputs


def _call_a_model(model: keras.Model, method: Method, inputs: Any, args: Any, kwargs: Any) -> Any:
    _check_inputs(model, inputs)
    was_built = model.built
    outputs = method(model, *args, **kwargs)
    if not was_built:  # only now may it hold something of ours
        _check_inputs(model, inputs)
    if _running.outermost is model and not is_compiling():
        results = outputs.values() if isinstance(outputs, dict) else outputs
        results = results if isinstance(outputs, dict | list | tuple) else [outputs]
        tensors = [y for y in results if is_tensor(y) and not isinstance(y, np.generic)]
        _running.latest = weakref.ref(model), list(map(weakref.ref, tensors))
    return outputs


def _model_behind(y_pred: Any) -> keras.Model | None:
    """Return the model that gave these predictions, for a loss in a loop of the user's own."""
    model, results = getattr(_running, "latest", (None, ()))
    return model() if model and any(result() is y_pred for result in results) else None


def _call_on_complex_data(
    layer: keras.Layer, method: Method, z: Tensor, args: Any, kwargs: Any
) -> Any:
    _check_stock_layer(layer, z, casts=False)
    try:
        outputs = method(layer, *args, **kwargs)
    except Warning:  # the backend's own about the cast, where warnings are errors
        _check_stock_layer(layer, z, casts=True)
        raise
    # The dtype of a symbolic result is only Keras's guess.
    is_real = not isinstance(z, keras.KerasTensor) and _first_complex(outputs) is None
    _check_stock_layer(layer, z, casts=is_real)
    return outputs


def _check_stock_layer(layer: keras.Layer, z: Tensor, casts: bool) -> None:
    """Keras's layers may move complex data about, but not cast it or meet it with real weights."""
    if not is_a_stock_layer(layer) or isinstance(layer, keras.layers.Activation):
        return
    if not casts and all(map(is_complex, layer.weights)):
        return
    layers = [item for item in _contents(layer) if isinstance(item, keras.Layer)]
    if all(map(is_a_stock_layer, layers)) and _is_guarded():
        raise ComplexDataError.about(f"The layer {layer.name!r}", "features", z)


def _check_inputs(model: keras.Model, inputs: Any) -> None:
    for x, dtype, shape in _with_declarations(model, inputs):
        if is_complex(x) and "complex" not in dtype and _is_guarded():
            raise ComplexDataError.about(f"The model {model.name!r}", "inputs", x)
        if "complex" in dtype and not is_complex(x) and _may_be_interleaved(model, x, shape):
            raise ComplexDataError.about_real_data(f"The model {model.name!r}", x)


def _with_declarations(model: keras.Model, inputs: Any) -> list[tuple[Tensor, str, Any]]:
    """Return each input with the dtype that the model casts it to, and the shape if it has one."""
    if isinstance(model, keras.Sequential):
        if not model.layers or keras.tree.is_nested(inputs):
            return []
        if (declared := getattr(model, "inputs", None)) is not None:
            return [(inputs, declared[0].dtype, declared[0].shape)]
        is_declared = "complex" in model.input_dtype  # else its `Input` gets the first layer's
        return [(inputs, model.input_dtype if is_declared else model.layers[0].compute_dtype, None)]
    if not isinstance(model, keras.Function):
        return []
    if _first_complex(inputs) is None and _first_complex(model.inputs) is None:
        return []
    given = keras.tree.flatten(inputs)
    pairs = list(zip(given, model.inputs, strict=False))
    if isinstance(inputs, dict):  # Keras goes by the keys, and drops those that it does not know
        keyed = model.input if isinstance(model.input, dict) else {x.name: x for x in model.inputs}
        both = [
            map(keras.tree.flatten, (inputs[key], keyed[key])) for key in keyed if key in inputs
        ]
        pairs = [pair for each in both for pair in zip(*each, strict=False)]
    return [(x, declared.dtype, declared.shape) for x, declared in pairs if x is not None]


def _may_be_interleaved(model: keras.Model, x: Tensor, shape: Any) -> bool:
    """Whether real data for a complex input would fit its shape at twice the width, too."""
    is_traced = isinstance(x, keras.KerasTensor) or backend.in_symbolic_scope()
    if is_traced and _running.outermost is not model:
        return False  # on loading, a subclassed model is traced in float32 whatever it takes
    if shape is not None and None not in shape[1:]:
        return False
    ours = list(filter(_is_ours, _contents(_running.outermost)))
    if not ours or shape is None:
        return bool(ours)
    used = {-1} | {item.axis for item in ours if isinstance(getattr(item, "axis", None), int)}
    return any(shape[axis] is None for axis in used if -len(shape) < axis < len(shape))


def _arguments(args: Any, kwargs: Any, *names: str) -> list[Any]:
    """Return the first arguments of a call, whether they come by position or by name."""
    return [args[n] if n < len(args) else kwargs.get(name) for n, name in enumerate(names)]


def _compute_loss(method: Method, model: keras.Model, /, *args: Any, **kwargs: Any) -> Any:
    _, y, y_pred = _arguments(args, kwargs, "x", "y", "y_pred")

    def compute(model: keras.Model) -> Any:
        z = _first_complex(y)
        if z is not None and y_pred is not None and _first_complex(y_pred) is None:
            is_own = not _is_from_keras(type(model).compute_loss)
            if (is_own or getattr(model, "loss", None) is not None) and _is_guarded():
                raise ComplexDataError.about(f"The model {model.name!r}", "targets", z)
        loss = method(model, *args, **kwargs)
        if is_complex(loss) and _is_guarded():
            raise ComplexDataError.about(f"The loss of {model.name!r}", "values", loss)
        return loss

    return _within(compute, model)


def _call_loss(method: Method, loss: keras.Loss, /, *args: Any, **kwargs: Any) -> Any:
    y_true, y_pred = _arguments(args, kwargs, "y_true", "y_pred")
    z = _first_complex((y_true, y_pred))
    if z is None or is_complex(loss) or not _is_guarded(_model_behind(y_pred)):
        return method(loss, *args, **kwargs)
    if is_complex(y_pred) and not _is_from_keras(getattr(loss, "fn", type(loss).call)):
        # The user's own loss gets the complex values. Keras only weights and reduces its result.
        values = loss.call(keras.ops.convert_to_tensor(y_true), y_pred)
        if not is_complex(values):
            if (mask := get_keras_mask(y_pred)) is not None:
                set_keras_mask(values, mask)
            reducer = keras.Loss(loss.name, loss.reduction, loss.dtype)
            reducer.call = lambda _, values: values
            others = {k: v for k, v in kwargs.items() if k not in ("y_true", "y_pred")}
            return method(reducer, values, values, *args[2:], **others)
    raise ComplexDataError.about(f"The loss {loss.name!r}", "targets and predictions", z)


def _update_metrics(method: Method, of_an_output: Any, /, *args: Any, **kwargs: Any) -> Any:
    if (z := _first_complex(_arguments(args, kwargs, "y_true", "y_pred"))) is not None:
        for metric in getattr(of_an_output, "metrics", ()):
            if _is_from_keras(type(metric).update_state) and _is_guarded():
                user = f"The metric {metric.name!r}"
                raise ComplexDataError.about(user, "targets and predictions", z)
    return method(of_an_output, *args, **kwargs)


def _is_from_keras(function: Any) -> bool:
    return (getattr(inspect.unwrap(function), "__module__", None) or "").startswith("keras.")
