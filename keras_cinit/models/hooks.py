"""Watching a model's layers as it runs, and leaving no trace."""

import functools
from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack, contextmanager
from typing import Any

import keras
import numpy as np

from keras_cinit.backend import Tensor
from keras_cinit.layers.base import is_complex
from keras_cinit.models.kernels import Inventory, Kernel, has_initializer, unbuilt_error

# Gets a layer's first argument, and a function that runs it. Returns its output.
Hook = Callable[[Any, Callable[[], Any]], Any]


@contextmanager
def _shadowed(layer: keras.Layer, name: str, value: Any) -> Iterator[None]:
    """Override an attribute without Keras or PyTorch tracking the change."""
    attributes = vars(layer)
    before = {name: attributes[name]} if name in attributes else {}
    try:
        attributes[name] = value
        yield
    finally:
        attributes.pop(name, None)
        attributes.update(before)


@contextmanager
def hooked(inventory: Inventory, hooks: Iterable[tuple[keras.Layer, Hook]]) -> Iterator[None]:
    """Run each hook around its layer's call, in a scope that drops all updates."""
    with ExitStack() as stack:
        for layer in inventory.layers:
            if not layer.built:
                # Building is harmless only where it makes no weights.
                method = "build" if has_initializer(layer) else "add_weight"
                refuse = functools.partial(_refuse_to_build, layer)
                guard = functools.update_wrapper(refuse, getattr(layer, method))
                stack.enter_context(_shadowed(layer, method, guard))
        for layer, hook in hooks:
            stack.enter_context(_shadowed(layer, "call", _around(layer.call, hook)))
        for host in {host for kernel in inventory.kernels for host in kernel.hosts}:
            checked = _around(host.call, functools.partial(_refuse_complex, host))
            stack.enter_context(_shadowed(host, "call", checked))
        stack.enter_context(keras.StatelessScope(initialize_variables=False))
        yield


def _refuse_to_build(layer: keras.Layer, *_: Any, **__: Any) -> None:
    raise unbuilt_error(layer)


def _refuse_complex(layer: keras.Layer, inputs: Any, run: Callable[[], Any]) -> Any:
    if is_complex(inputs):
        raise ValueError(
            f"{layer.name!r} got complex data, and would drop its imaginary part. Pass the real "
            "data that the model trains on, such as `interleave(z)`."
        )
    return run()


def _around(call: Callable[..., Any], hook: Hook) -> Callable[..., Any]:
    @functools.wraps(call)
    def wrapped(*args: Any, **kwargs: Any) -> Any:
        inputs = args[0] if args else next(iter(kwargs.values()))
        return hook(inputs, lambda: call(*args, **kwargs))

    return wrapped


def own_activation(kernel: Kernel) -> Any:
    """The activation that the kernel's layer applies to its product, if any."""
    if kernel.is_in_recurrence or not kernel.is_last:
        return None
    activation = getattr(kernel.layers[0], "activation", None)
    return None if activation is keras.activations.linear else activation


def without_activation(layer: keras.Layer, run: Callable[[], Tensor]) -> Tensor:
    with _shadowed(layer, "activation", keras.activations.linear):
        return run()


def on_first(function: Callable[[Tensor], Tensor], outputs: Any) -> Any:
    """Apply a function to a layer's output, and not to the states that follow it."""
    first, *rest = keras.tree.flatten(outputs)
    return keras.tree.pack_sequence_as(outputs, [function(first), *rest])


def on_host(tensor: Tensor) -> np.ndarray:
    """Return a tensor's values in float64, in which their squares cannot overflow."""
    return keras.ops.convert_to_numpy(tensor).astype(np.float64)


def total_product(u: np.ndarray, v: np.ndarray) -> float:
    # Not `vdot`: BLAS's threads would fight the backend's.
    return float(np.einsum("i,i", u.ravel(), v.ravel()))


def mean_product(kernel: Kernel | None, u: np.ndarray, v: np.ndarray) -> float:
    """The mean over a layer's units, two numbers each if complex. With u = v, the power."""
    parts = 2 if kernel and kernel.is_complex else 1
    return parts * total_product(u, v) / u.size
