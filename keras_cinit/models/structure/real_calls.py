"""Following a `call` that needs real values, such as one that uses its backend's functions."""

from typing import Any

import keras
import numpy as np
from keras import KerasTensor, ops, tree

from keras_cinit import backend
from keras_cinit.models.structure.graph import Node, Value


def follow_real_call(tracer: Any, layer: keras.Layer, args: Any, kwargs: Any) -> Any:
    """Run a layer on ones, and link its sublayers by the tensors that pass between them."""
    # By a real tensor's id: that tensor, held so that its id is not used again, and its symbol.
    symbols: dict[int, tuple[Any, KerasTensor]] = {}
    arguments = tracer.signals((args, kwargs))
    unread: dict[Value, None] = {}

    def make_up(symbol: Any) -> Any:
        if not isinstance(symbol, KerasTensor):
            return symbol
        is_text = symbol.dtype == "string"
        real = (
            np.full(symbol.shape, "a", object) if is_text else ops.ones(symbol.shape, symbol.dtype)
        )
        symbols[id(real)] = real, symbol
        return real

    def note(read: list[Value], made: list[Value]) -> None:
        for value in read:
            unread.pop(value, None)
        unread.update(dict.fromkeys(made))

    def symbol_of(real: Any) -> Any:
        if not ops.is_tensor(real):
            return real
        if id(real) not in symbols:
            # The layer's own code made it, from its arguments or from what no sublayer has read.
            gap = Node("opaque", f"the code of {layer.name}", None, [*unread, *arguments])
            symbols[id(real)] = real, tracer.append(gap, real)
            if gap.outputs:
                note(gap.inputs, gap.outputs)
        return symbols[id(real)][1]

    def watch(sublayer: keras.Layer, /, *args: Any, **kwargs: Any) -> Any:
        with tracer.real_calls(None):
            results = sublayer.call(*args, **kwargs)
        args, kwargs = tree.map_structure(symbol_of, (args, kwargs))
        outputs = tracer.expand(sublayer, *args, **kwargs)
        note(tracer.signals((args, kwargs)), tracer.signals(outputs))
        for real, symbol in zip(tree.flatten(results), tree.flatten(outputs), strict=True):
            symbols[id(real)] = real, symbol
        return results

    args, kwargs = tree.map_structure(make_up, (args, kwargs))
    with tracer.real_calls(watch), backend.without_gradients():
        return tree.map_structure(symbol_of, layer.call.__wrapped__(*args, **kwargs))
