"""Refuses complex data that Keras would cast to real, in models that hold our layers.

A Sequential or Functional model casts its inputs to the dtype of its ``Input``, and
losses and metrics cast targets to float. Either cast drops the imaginary part before
any layer sees the data, and Keras has no hook in front of them. So importing
``keras_cinit`` puts a check before five of Keras's methods. A check reads only dtypes,
so a compiled step runs it once, while it is traced. Any other model is left alone.
"""

import functools
from collections.abc import Callable
from typing import Any

import keras
from keras.src.models.functional import Functional

from keras_cinit.interleaved import ComplexDataError, is_complex
from keras_cinit.layers.base import ComplexLayer
from keras_cinit.ops import ComplexOperation


def _before(cls: type, method: str) -> Callable[[Callable[..., None]], None]:
    def install(check: Callable[..., None]) -> None:
        original = getattr(cls, method)

        @functools.wraps(original)
        def checked(*args: Any, **kwargs: Any) -> Any:
            check(*args, **kwargs)
            return original(*args, **kwargs)

        setattr(cls, method, checked)

    return install


def _holds_our_layers(model: keras.Model) -> bool:
    layers = model._flatten_layers()
    steps = layers + [step for layer in layers for step in getattr(layer, "_operations", ())]
    return any(isinstance(step, ComplexLayer | ComplexOperation) for step in steps)


def _refuse_complex(model: keras.Model, what: str, values: Any) -> None:
    for x in filter(is_complex, keras.tree.flatten(values)):
        if _holds_our_layers(model):
            raise ComplexDataError.about(f"The model {model.name!r}", what, x)


@_before(Functional, "_convert_inputs_to_tensors")
def _check_each_input(model: keras.Model, flat_inputs: list[Any]) -> None:
    for x, declared in zip(flat_inputs, model._inputs, strict=False):
        if is_complex(x) and not is_complex(declared):
            _refuse_complex(model, "inputs", x)


# Complex data is half as wide, so Keras would blame its shape first, or build for it.


@_before(Functional, "_assert_input_compatibility")
def _check_before_shapes(model: keras.Model, inputs: Any) -> None:
    if not any(map(is_complex, model._inputs)):
        _refuse_complex(model, "inputs", inputs)


@_before(keras.Sequential, "_assert_input_compatibility")
def _check_before_building(model: keras.Model, inputs: Any) -> None:
    # Its first layer is its `Input`, or has the dtype that its `Input` will get.
    if not keras.tree.is_nested(inputs) and not any(map(is_complex, model._layers[:1])):
        _refuse_complex(model, "inputs", inputs)


@_before(keras.Model, "compute_loss")
def _check_loss(
    model: keras.Model, x: Any = None, y: Any = None, y_pred: Any = None, *_: Any, **__: Any
) -> None:
    if getattr(model, "_compile_loss", None) is not None:
        _refuse_complex(model, "targets and predictions", (y, y_pred))


@_before(keras.Model, "compute_metrics")
def _check_metrics(model: keras.Model, x: Any, y: Any, y_pred: Any, *_: Any, **__: Any) -> None:
    if getattr(model, "_compile_metrics", None) is not None:
        _refuse_complex(model, "targets and predictions", (y, y_pred))


def _recovering(make_step: Callable[..., Any]) -> Callable[..., Any]:
    """A refusal must change nothing, but Keras cannot go on after a step has raised.

    On JAX it has moved the weights out of the model and into the step's first argument.
    On TensorFlow the step may no longer create the optimizer's variables.
    """

    @functools.wraps(make_step)
    def make(model: keras.Model, *args: Any, **kwargs: Any) -> Callable[..., Any]:
        step = make_step(model, *args, **kwargs)

        def recovering_step(first: Any, *others: Any) -> Any:
            try:
                return step(first, *others)
            except (TypeError, ValueError):
                model.train_function = model.test_function = model.predict_function = None
                if keras.config.backend() == "jax":
                    kinds = ["trainable", "non_trainable", *["optimizer"] * (len(first) == 4)]
                    names = (f"{kind}_variables" for kind in (*kinds, "metrics"))
                    model._jax_state = dict(zip(names, first, strict=False))
                    model.jax_state_sync()
                raise

        return recovering_step if _holds_our_layers(model) else step

    return make


if keras.config.backend() in ("tensorflow", "jax"):
    keras.Model._make_function = _recovering(keras.Model._make_function)
