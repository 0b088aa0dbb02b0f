"""Stepping in at the calls of a model's layers."""

import functools
from collections import defaultdict, deque
from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack, contextmanager
from typing import Any

import keras

from keras_cinit import backend
from keras_cinit.backend import Tensor
from keras_cinit.interleaved import is_complex
from keras_cinit.models.structure import keras_layers
from keras_cinit.models.structure.graph import Node
from keras_cinit.models.structure.inventory import Inventory
from keras_cinit.models.structure.scopes import shadowed

# Runs a layer with this as its first argument.
type Run = Callable[[Any], Any]
# Gets a node, its layer's first argument, and the layer. Returns its output.
type Hook = Callable[[Node, Any, Run], Any]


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
    if args:
        return hook(node, inputs, lambda x: call(x, *args[1:], **kwargs))
    return hook(node, inputs, lambda x: call(**kwargs | dict.fromkeys(list(kwargs)[:1], x)))


def before_activation(node: Node, run: Run, inputs: Any) -> Any:
    """Return a layer's output before its own activation."""
    if node.own_activation is None:
        return run(inputs)
    with shadowed(node.operation, activation=keras.activations.linear):
        return run(inputs)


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
