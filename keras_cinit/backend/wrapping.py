"""Putting a wrapper around one of Keras's methods, where Keras has no hook."""

import functools
from collections.abc import Callable
from typing import Any

import keras

from keras_cinit.backend.names import KerasChangedError, find, member, report
from keras_cinit.checks import is_a_refusal

#: Takes the method, the object and the call's arguments, and passes on all that it does not know.
type Wrapper = Callable[..., Any]


def wrap(owner: type, name: str, wrapper: Wrapper, lost: str) -> None:
    """Wrap a method unless it is wrapped already. If it has moved, say what is ``lost``."""
    try:
        method = member(owner, name)
    except KerasChangedError as error:
        report(error, lost)
        return
    # The mark is on the method, and so outlasts a second import of this package.
    if getattr(method, "wrapped_by_keras_cinit", False):
        return

    @functools.wraps(method)
    def wrapped(self: Any, /, *args: Any, **kwargs: Any) -> Any:
        return wrapper(method, self, *args, **kwargs)

    setattr(wrapped, "wrapped_by_keras_cinit", True)  # noqa: B010
    setattr(owner, name, wrapped)


def wrap_any_compute_loss(wrapper: Wrapper) -> None:
    """Wrap the step's call of ``compute_loss``, which reaches a subclass's own as well."""
    lost = "Complex targets are not refused in a model with its own `compute_loss`."
    wrap(keras.Model, "_compute_loss", wrapper, lost)


def wrap_metrics_of_an_output(wrapper: Wrapper) -> None:
    """Wrap ``update_state`` of the object whose ``metrics`` are those of one output."""
    lost = "Complex targets and predictions are not refused where a metric casts them."
    try:
        wrap(find("trainers.compile_utils", "MetricsList"), "update_state", wrapper, lost)
    except KerasChangedError as error:
        report(error, lost)


def recover_from_refusals() -> None:
    """A refusal must change nothing, but Keras cannot go on after a step has raised.

    On JAX it has moved the weights out of the model and into the step's first argument.
    On TensorFlow the step may no longer create the optimizer's variables.
    """
    lost = "A model may have to be built anew after it has refused complex data."

    def make_step(make: Callable[..., Any], model: keras.Model, *args: Any, **kwargs: Any) -> Any:
        step = make(model, *args, **kwargs)

        def recovering_step(*args: Any, **kwargs: Any) -> Any:
            try:
                return step(*args, **kwargs)
            except Exception as error:
                if is_a_refusal(error):
                    model.train_function = model.test_function = model.predict_function = None
                    if keras.config.backend() == "jax":
                        _take_back(model, args[0])
                raise

        return recovering_step

    if keras.config.backend() in ("tensorflow", "jax"):
        wrap(keras.Model, "_make_function", make_step, lost)


def _take_back(model: keras.Model, state: Any) -> None:
    """Assign the values of a JAX step's state to the variables that they came from."""
    groups = [model.trainable_variables, model.non_trainable_variables]
    if len(state) == 4:
        groups.append(model.optimizer.variables)
    for variables, values in zip([*groups, model.metrics_variables], state, strict=False):
        for variable, value in zip(variables, values, strict=True):
            variable.assign(value)
    # Otherwise Keras would go on with its copy of the state, whose memory it has given away.
    model._jax_state, model._jax_state_synced = None, True
