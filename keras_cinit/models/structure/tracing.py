"""Reading a model's graph, by calling it on Keras's symbolic tensors, which hold no values.

A layer with no description is opened: its `call` runs on such tensors, and each sublayer or
bare operation in it becomes a node. If the `call` needs real values, it runs once on made-up
ones instead. That still shows its sublayers, and whatever lies between them is opaque.
"""

import functools
import inspect
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from typing import Any

import keras
from keras import KerasTensor, ops, tree

from keras_cinit import activations, backend
from keras_cinit.checks import Shape
from keras_cinit.models.structure import keras_layers, keras_operations
from keras_cinit.models.structure.behaviour import Behaviour, behaviour_of, identity_of
from keras_cinit.models.structure.graph import Graph, Node, NodeRole, Value
from keras_cinit.models.structure.inventory import Inventory
from keras_cinit.models.structure.kernels import Kernel
from keras_cinit.models.structure.real_calls import follow_real_call
from keras_cinit.models.structure.scopes import harmless, shadowed
from keras_cinit.specs import LayerSpec

# The positional and the keyword arguments of a call.
type Call = tuple[tuple[Any, ...], dict[str, Any]]


def trace(inventory: Inventory, batch: Any) -> Graph:
    """Return the graph of the model as it trains, for inputs shaped like ``batch``."""
    inputs = tree.map_structure(_symbolic, batch)
    with ExitStack() as stack:
        tracer = Tracer(inventory, stack)
        stack.enter_context(harmless(inventory.names, on_read=tracer.note_read))
        tracer.values |= {id(x): (x, Value(x.shape)) for x in tree.flatten(inputs) if _is_float(x)}
        args, kwargs = inventory.arguments(inputs)
        for value in tracer.signals(tracer.expand(inventory.model, *args, **kwargs)):
            value.is_output = True
    graph = Graph(tracer.nodes, tracer.borrowed, tracer.needs_values)
    graph.simplify()
    return graph


class Tracer:
    def __init__(self, inventory: Inventory, stack: ExitStack) -> None:
        self.inventory, self.stack = inventory, stack
        self.nodes: list[Node] = []
        self.borrowed: set[Kernel] = set()
        # By a symbolic tensor's id. The tensor is held, so that its id is not used again.
        self.values: dict[int, tuple[KerasTensor, Value | None]] = {}
        # Each with its function, which keeps alive the objects whose ids are in the key.
        self.behaviours: dict[Any, tuple[Any, Behaviour]] = {}
        # What happens when a layer is called on real values. With None, it simply runs.
        self.on_real_call: Callable[..., Any] | None = None
        self.intercepts = self.needs_values = False

    def expand(self, operation: keras.Operation, /, *args: Any, **kwargs: Any) -> Any:
        """Add the nodes of one call, and return its symbolic outputs."""
        call = args, kwargs
        spec = self.inventory.specs.get(operation)
        if hasattr(operation, "layer_spec") and not isinstance(operation, keras.Layer):
            spec = operation.layer_spec()
        inputs = self.signals(call)
        role = keras_operations.role_of(operation, len(inputs))
        if keras_layers.is_recurrent(operation):
            return self._add(operation, call, "recurrent")
        if backend.runs_a_graph(operation):
            return backend.run_graph(operation, args[0] if args else kwargs["inputs"], self.expand)
        has_sublayers = isinstance(operation, keras.Layer) and backend.sublayers(operation)
        is_a_container = has_sublayers and spec and spec.role in ("opaque", "attention")
        if spec and not role and (spec.kernels or not is_a_container):
            role = spec.role
        if role:
            return self._add(operation, call, role, spec)
        if has_sublayers and (operation.weights or keras_operations.can_be_opened(operation)):
            return self._open(operation, call)
        return self._add_by_behaviour(operation, call, inputs)

    def signals(self, structure: Any) -> list[Value]:
        """Return the values of these tensors, after adding the operations that made them."""
        tensors = [x for x in _leaves(structure) if isinstance(x, KerasTensor)]
        pending = [x for x in tensors if id(x) not in self.values]
        while pending:
            tensor = pending.pop()
            origin = None if id(tensor) in self.values else backend.origin(tensor)
            if origin is not None:
                operation, args, kwargs, outputs = origin
                earlier = [x for x in tree.flatten((args, kwargs)) if isinstance(x, KerasTensor)]
                if unknown := [x for x in earlier if id(x) not in self.values]:
                    pending += [tensor, *unknown]
                    continue
                results = tree.flatten(self.expand(operation, *args, **kwargs))
                for output, result in zip(outputs, results, strict=True):
                    self.values[id(output)] = output, self.values[id(result)][1]
            self.values.setdefault(id(tensor), (tensor, None))
        return [value for x in tensors if (value := self.values[id(x)][1]) is not None]

    def note_read(self, variable: keras.Variable) -> None:
        """A described layer never runs here, so whoever reads its kernel is another."""
        if self.on_real_call is not None and (kernel := self.inventory.kernel_in(variable)):
            self.borrowed.add(kernel)

    def _add(
        self,
        operation: Any,
        call: Call,
        role: NodeRole,
        spec: LayerSpec | None = None,
        outputs: Any = None,
    ) -> Any:
        if outputs is None:
            outputs = self._output_specs(operation, call)
        kernels = self.inventory.kernels_of(operation)
        if role == "recurrent":
            cells = [operation, *backend.sublayers(operation, recursive=True)]
            kernels = [kernel for cell in cells for kernel in self.inventory.kernels_of(cell)]
        elif any(kernel.spec.use == "recurrence" for kernel in kernels):
            role = "recurrent"
        function = keras_operations.function_of(operation)
        is_a_function = role in ("activation", "scale", "sum", "product", "softmax")
        node = Node(
            role,
            _name(function) if is_a_function else operation.name,
            operation,
            self.signals(call),
            self._runner(operation, call),
            kernels=keras_layers.kernels_in_call(operation, kernels, call[1]),
            identity=identity_of(function, call) if is_a_function else None,
            has_unknown_weights=self._has_unknown_weights(operation),
        )
        if spec is not None:
            node.axis, node.power_gain = spec.axis, spec.power_gain
        self._note_borrowed(operation, call)
        return self.append(node, outputs)

    def append(self, node: Node, outputs: Any, is_signal: bool = True) -> Any:
        is_signal = is_signal and bool(node.inputs or node.kernels or node.has_unknown_weights)
        # Copies, since Keras writes a tensor's history into it.
        is_one = isinstance(outputs, KerasTensor)
        outputs = _symbolic(outputs) if is_one else tree.map_structure(_symbolic, outputs)
        compares = type(node.operation).__name__ in keras_operations.COMPARISONS
        for x in _leaves(outputs):
            value = Value(x.shape, node) if is_signal and (_is_float(x) or compares) else None
            self.values[id(x)] = x, value
            node.outputs += [value] if value else []
        if node.outputs:
            self.nodes.append(node)
        return outputs

    def _add_by_behaviour(self, operation: Any, call: Call, inputs: list[Value]) -> Any:
        outputs = self._output_specs(operation, call)
        shapes = [x.shape for x in tree.flatten(outputs) if _is_float(x)]
        behaviour: Behaviour = "opaque", 1.0
        is_real = not any("complex" in str(getattr(x, "dtype", "")) for x in tree.flatten(call))
        if is_real and len(inputs) == 1 and shapes == [inputs[0].shape] and inputs[0].size > 1:
            behaviour = self._behaviour(operation, call, shapes[0])
        role, gain = behaviour
        if role == "constant":
            return self.append(Node("opaque", operation.name, operation, []), outputs, False)
        is_layer = isinstance(operation, keras.Layer) and keras_operations.can_be_opened(operation)
        if role == "opaque" and is_layer and not backend.own_weights(operation):
            count = len(self.nodes)
            opened = self._open(operation, call)
            # If that explained nothing, the layer at least has a name that the user knows.
            if all(node.role != "opaque" for node in self.nodes[count:]):
                return opened
            del self.nodes[count:]
        return self._add(operation, call, role, LayerSpec("opaque", power_gain=gain), outputs)

    def _behaviour(self, operation: keras.Operation, call: Call, shape: Shape) -> Behaviour:
        key = identity_of(operation, call)
        if key not in self.behaviours:
            run = self._runner(operation, call)
            has_weights = bool(getattr(operation, "trainable_weights", None))
            with self.real_calls(_call_plainly):
                self.behaviours[key] = run, behaviour_of(run, shape, has_weights)
        return self.behaviours[key][1]

    def _open(self, layer: keras.Layer, call: Call) -> Any:
        self._intercept_layers()
        args, kwargs = call[0], _with_training(layer, call, True)
        function = keras_layers.stand_in(layer) or layer.call.__wrapped__
        count = len(self.nodes)
        try:
            with self.real_calls(self._as_symbolic_call):
                outputs = function(*args, **kwargs)
            self.signals(outputs)
        except Exception:
            outputs = None  # If the fault is the user's, it comes up again on real values.
        if outputs is None:
            del self.nodes[count:]
            self.needs_values = True
            outputs = follow_real_call(self, layer, args, kwargs)
        self._note_borrowed(layer, call)
        outputs = tree.map_structure(self._as_known, outputs)
        if not self._has_unknown_weights(layer):
            return outputs
        # This node changes nothing. It is where the layer's output gets measured.
        first, *rest = tree.flatten(outputs)
        node = Node("passthrough", layer.name, layer, self.signals(first))
        node.has_unknown_weights = True
        return tree.pack_sequence_as(outputs, [self.append(node, first), *rest])

    def _intercept_layers(self) -> None:
        """Have every layer report its calls. Only the opening of a layer needs this."""
        for layer in () if self.intercepts else self.inventory.names:
            self.stack.enter_context(
                shadowed(
                    layer,
                    call=functools.update_wrapper(functools.partial(self._call, layer), layer.call),
                    add_loss=lambda loss: None,
                    **backend.symbolic_calls_to(functools.partial(self.expand, layer)),
                )
            )
        self.intercepts = True

    def _call(self, layer: keras.Layer, /, *args: Any, **kwargs: Any) -> Any:
        return (self.on_real_call or _call_plainly)(layer, *args, **kwargs)

    def _as_symbolic_call(self, layer: keras.Layer, /, *args: Any, **kwargs: Any) -> Any:
        """A layer that is called on constants, as a table of positions is, is a node too."""
        if not layer.weights:
            with self.real_calls(None):
                return layer.call(*args, **kwargs)
        args, kwargs = tree.map_structure(self._as_known, (args, kwargs))
        return self.expand(layer, *args, **kwargs)

    def _as_known(self, x: Any) -> Any:
        """Return a symbolic copy of a tensor, with the same value in the graph."""
        if not isinstance(x, KerasTensor) and not ops.is_tensor(x):
            return x
        copy, values = _symbolic(x), self.signals(x)
        self.values[id(copy)] = copy, values[0] if values else None
        return copy

    @contextmanager
    def real_calls(self, handler: Callable[..., Any] | None) -> Iterator[None]:
        before, self.on_real_call = self.on_real_call, handler
        try:
            yield
        finally:
            self.on_real_call = before

    def _output_specs(self, operation: keras.Operation, call: Call) -> Any:
        with self.real_calls(None):
            outputs = keras_layers.output_specs(operation, *call)
        if all(x is None or None not in x.shape for x in _leaves(outputs)):
            return outputs
        # A size that the layer leaves open is most often its input's.
        known = next((x.shape for x in tree.flatten(call) if isinstance(x, KerasTensor)), ())
        sizes = dict(enumerate(known))

        def closed(x: KerasTensor) -> KerasTensor:
            return KerasTensor([n or sizes.get(a, 1) for a, n in enumerate(x.shape)], x.dtype)

        return tree.map_structure(closed, outputs)

    def _runner(self, operation: keras.Operation, call: Call) -> Callable[..., Any]:
        """Return the call as a function of its signals alone. Any mask lets everything through."""

        def run(*signals: Any, training: bool = False) -> Any:
            remaining = iter(signals)

            def fill(x: Any) -> Any:
                if not isinstance(x, KerasTensor):
                    # A constant for each example, such as sampled noise, must fit any batch.
                    has_examples = ops.is_tensor(x) and len(x.shape) == len(signals[0].shape)
                    return x[:1] if has_examples and x.shape[0] != signals[0].shape[0] else x
                is_signal = self.values[id(x)][1] is not None
                return next(remaining) if is_signal else ops.ones((1, *x.shape[1:]), x.dtype)

            args, kwargs = tree.map_structure(fill, call)
            return operation.call(*args, **_with_training(operation, (args, kwargs), training))

        return run

    def _has_unknown_weights(self, operation: keras.Operation) -> bool:
        spec = self.inventory.specs.get(operation)
        is_skipped = self.inventory.names.get(operation) in self.inventory.skipped
        return is_skipped and (spec is None or spec.role == "opaque")

    def _note_borrowed(self, operation: keras.Operation, call: Call) -> None:
        variables = [x for x in _leaves(call) if isinstance(x, keras.Variable)]
        if isinstance(operation, keras.Layer) and self.inventory.specs.get(operation) is None:
            variables += backend.own_weights(operation)
        self.borrowed.update(filter(None, map(self.inventory.kernel_in, variables)))


def _leaves(structure: Any) -> list[Any]:
    """Like `tree.flatten`, which on PyTorch would take a third of the time of tracing."""
    if isinstance(structure, list | tuple):
        return [leaf for item in structure for leaf in _leaves(item)]
    if isinstance(structure, KerasTensor):
        return [structure]
    return [] if isinstance(structure, dict) and not structure else tree.flatten(structure)


def _name(function: Any) -> str:
    is_bare = isinstance(function, keras.Operation) and not isinstance(function, keras.Layer)
    if not is_bare:
        return activations.name_of(function)
    return getattr(function, "function", None) or type(function).__name__.lower()


def _with_training(operation: keras.Operation, call: Call, training: bool) -> dict[str, Any]:
    """Return the call's keyword arguments, with `training` if it can be given that way."""
    after_positional = list(inspect.signature(operation.call).parameters)[len(call[0]) :]
    return call[1] | ({"training": training} if "training" in after_positional else {})


def _call_plainly(layer: keras.Layer, /, *args: Any, **kwargs: Any) -> Any:
    """Call an intercepted layer as if it were not."""
    return layer.call.__wrapped__(*args, **kwargs)


def _symbolic(x: Any) -> Any:
    if x is None:
        return None
    dtype = "string" if str(x.dtype) == "object" else keras.backend.standardize_dtype(x.dtype)
    return KerasTensor(tuple(x.shape), dtype)


def _is_float(x: Any) -> bool:
    return x is not None and ("float" in str(x.dtype) or "complex" in str(x.dtype))
