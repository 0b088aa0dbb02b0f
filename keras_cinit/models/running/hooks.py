"""Watching a model's layers as it runs, and leaving no trace."""

import functools
from collections import defaultdict, deque
from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack, contextmanager
from typing import Any

import keras

from keras_cinit import backend
from keras_cinit.backend import Tensor
from keras_cinit.interleaved import is_complex
from keras_cinit.models.running.shadowing import shadowed
from keras_cinit.models.structure import keras_layers
from keras_cinit.models.structure.graph import Node
from keras_cinit.models.structure.inventory import Inventory, has_initializer, unbuilt_error

# Gets a node, its layer's first argument, and a function that runs the layer. Returns its output.
Hook = Callable[[Node, Any, Callable[[], Any]], Any]


class _Scope(keras.StatelessScope):
    def __init__(self, values: Any, on_read: Callable[[keras.Variable], None] | None) -> None:
        # Keras may make its global seed generator in here, which must then get its value.
        super().__init__(values, initialize_variables=values is None)
        self.on_read = on_read

    def get_current_value(self, variable: keras.Variable) -> Any:
        if self.on_read is not None:
            self.on_read(variable)
        return super().get_current_value(variable)


@contextmanager
def harmless(
    inventory: Inventory, values: Any = None, on_read: Callable[[Any], None] | None = None
) -> Iterator[None]:
    """A scope that builds no weights, and drops all updates, such as a moving mean's.

    In it, variables have the ``values`` that are paired with them.
    """
    with ExitStack() as stack:
        for layer in inventory.names:
            if overrides := backend.without_rematerialization(layer):
                stack.enter_context(shadowed(layer, **overrides))
            if not layer.built:
                # Building is harmless only where it makes no weights.
                method = "build" if has_initializer(layer) else "add_weight"
                refuse = functools.partial(_refuse_to_build, layer)
                guard = functools.update_wrapper(refuse, getattr(layer, method))
                stack.enter_context(shadowed(layer, **{method: guard}))
        stack.enter_context(backend.keeping_random_state())
        stack.enter_context(_Scope(values, on_read))
        yield


@contextmanager
def hooked(inventory: Inventory, nodes: Iterable[Node], hook: Hook) -> Iterator[None]:
    """Run the hook around the call that each node stands for. Use it inside `harmless`."""
    calls: dict[keras.Layer, deque[Node]] = defaultdict(deque)
    for node in nodes:
        calls[node.operation].append(node)
    with ExitStack() as stack:
        for layer in inventory.names:
            call = keras_layers.without_a_loop(layer)
            if layer in calls:
                call = functools.partial(_around, call or layer.call, calls[layer], hook)
            if call is not None:
                stack.enter_context(
                    shadowed(layer, call=functools.update_wrapper(call, layer.call))
                )
        yield


def _around(call: Any, nodes: deque[Node], hook: Hook, /, *args: Any, **kwargs: Any) -> Any:
    # Keras calls a layer that it has yet to build on placeholders first.
    if not nodes or backend.in_symbolic_scope():
        return call(*args, **kwargs)
    node = nodes.popleft()
    inputs = args[0] if args else next(iter(kwargs.values()), None)
    if node.kernels and is_complex(inputs) and keras_layers.is_stock(node.operation):
        raise ValueError(
            f"{node.name!r} got complex data, and would drop its imaginary part. Pass the real "
            "data that the model trains on, such as `interleave(z)`."
        )
    return hook(node, inputs, lambda: call(*args, **kwargs))


def _refuse_to_build(layer: keras.Layer, *_: Any, **__: Any) -> None:
    raise unbuilt_error(layer)


def own_activation(node: Node) -> Any:
    """The function that a linear layer applies last, if any."""
    if node.role != "linear" or (node.kernels and not node.kernels[-1].is_last):
        return None
    activation = getattr(node.operation, "activation", None)
    return (
        activation if callable(activation) and activation is not keras.activations.linear else None
    )


def before_activation(node: Node, run: Callable[[], Any]) -> tuple[Any, Callable[[Any], Any]]:
    """Return a layer's output before its own activation, and the function that finishes it."""
    if (activation := own_activation(node)) is None:
        return run(), lambda x: x
    with shadowed(node.operation, activation=keras.activations.linear):
        return run(), activation


def on_first(function: Callable[[Tensor], Tensor], outputs: Any) -> Any:
    """Apply a function to a layer's first float output, and not to the states that follow it."""
    if keras.ops.is_tensor(outputs):
        return function(outputs) if "float" in str(outputs.dtype) else outputs
    flat = keras.tree.flatten(outputs)
    if (first := first_float(flat)) is None:
        return outputs
    return keras.tree.pack_sequence_as(outputs, [function(x) if x is first else x for x in flat])


def first_float(structure: Any) -> Tensor | None:
    is_one = keras.ops.is_tensor(structure)
    tensors = [structure] if is_one else filter(keras.ops.is_tensor, keras.tree.flatten(structure))
    return next((x for x in tensors if "float" in str(x.dtype)), None)
