"""Finding a transformer's tokens, positions and grid by what they do, for the local start."""

import contextlib
import math
from collections import defaultdict
from collections.abc import Iterable
from typing import Any, NamedTuple

import keras
import numpy as np

from keras_cinit import backend
from keras_cinit.models.diagnosis import Diagnosis
from keras_cinit.models.planning.branches import find_branches
from keras_cinit.models.running import hooks
from keras_cinit.models.running.made_up import noise
from keras_cinit.models.structure import keras_layers
from keras_cinit.models.structure.graph import Node, Value, upstream
from keras_cinit.models.structure.kernels import Kernel
from keras_cinit.models.structure.power import as_array, power_of
from keras_cinit.models.structure.scopes import harmless


class NotLocal(Exception):
    """Why some attention layers get the default rules."""


class _Seen(BaseException):
    """Ends a run early. It passes the handlers with which Keras and we explain errors."""


class Projections(NamedTuple):
    """The kernels of one attention layer."""

    query: Kernel
    key: Kernel
    value: Kernel
    output: Kernel


def find_streams(diagnosis: Diagnosis) -> tuple[list[Stream], dict[Projections, str]]:
    """Return the residual streams that self-attention reads, and why other attention reads none."""
    inventory, plan = diagnosis.inventory, diagnosis.plan
    branches = find_branches(plan.graph)
    # Where the stream that each value belongs to begins, and the branches that are added to it.
    origins: dict[Value, Value] = {}
    added: dict[Value, list[Value]] = defaultdict(list)
    for node in plan.graph.nodes:
        trunk = [value for value in node.inputs if value not in branches.get(node, ())]
        if node.role in ("sum", "normalization", "passthrough", "scale") and len(trunk) == 1:
            origin = origins[node.outputs[0]] = origins.get(trunk[0], trunk[0])
            added[origin] += branches.get(node, ())
    found: dict[Value, list[Projections]] = defaultdict(list)
    reasons = {}
    for parts in map(keras_layers.attention_parts, filter(keras_layers.has_heads, inventory.names)):
        names = "query", "key", "value", "attention_output"
        kernels = [k for name in names if name in parts for k in inventory.kernels_of(parts[name])]
        if len(kernels) == 4 and all(kernel in plan.nodes for kernel in kernels):
            layer = Projections(*kernels)
            queries, keys = (next(iter(plan.nodes[k].inputs), None) for k in layer[:2])
            if not (queries and keys) or origins.get(queries, queries) is not origins.get(
                keys, keys
            ):
                reasons[layer] = "it is cross-attention"
            elif len(queries.shape) != 3 or queries.shape != keys.shape:
                reasons[layer] = "its queries and keys are not one sequence of tokens"
            else:
                found[origins.get(queries, queries)].append(layer)
    streams = []
    for number, (origin, attentions) in enumerate(found.items()):
        readers = [n for n in plan.graph.nodes if any(origins.get(x) is origin for x in n.inputs)]
        streams.append(Stream(diagnosis, number, attentions, added[origin], readers))
    return streams, reasons


class Stream:
    """A residual stream, and experiments that show what it holds at its first attention."""

    def __init__(
        self,
        diagnosis: Diagnosis,
        number: int,
        attentions: list[Projections],
        branches: list[Value],
        readers: list[Node],
    ) -> None:
        self.probe, self.plan, self.number = diagnosis.probe, diagnosis.plan, number
        order = {node: index for index, node in enumerate(self.plan.graph.nodes)}
        self.attentions = sorted(attentions, key=lambda x: order[self.plan.nodes[x.query]])
        self.first = self.plan.nodes[self.attentions[0].query]
        self.width = self.first.inputs[0].shape[-1]
        ends = upstream(branches, lambda node: not node.kernels and node.role != "opaque")
        self.ends = _kernels(node for node in ends if self.plan.routes[node].is_an_end)
        sources = upstream(self.first.inputs, lambda node: not node.kernels)
        self.tokens = [kernel for kernel in _kernels(sources) if kernel not in self.ends]
        # The kernels that widen the stream in a block's perceptron.
        hidden = ((node, self.plan.routes[node]) for node in readers)
        self.readers = _kernels(
            n for n, route in hidden if route.activation and not route.is_an_end
        )

    def read(self, *settings: tuple[keras.Variable, Any]) -> np.ndarray:
        """Return the stream with some weights set. No normalization runs, so its parts add up."""

        def hook(node: Node, inputs: Any, run: hooks.Run) -> Any:
            if node is self.first:
                seen.append(as_array(inputs).astype("float32"))
                raise _Seen
            return inputs if node.role == "normalization" else run(inputs)

        seen: list[np.ndarray] = []
        self._run(hook, settings)
        return seen[-1]

    def read_without_tokens(self) -> np.ndarray:
        weights = (w for k in self.tokens for w in (*k.variables, k.spec.bias) if w is not None)
        return self.read(*((weight, np.zeros(weight.shape, "float32")) for weight in weights))

    def find_table(self) -> tuple[keras.Variable | None, float, np.ndarray]:
        """Return the weight whose rows are added in turn, their factor, and each token's row."""
        inventory, length = self.plan.inventory, self.read().shape[1]
        for weight in inventory.model.weights:
            kernel, rows = inventory.kernel_in(weight), math.prod(weight.shape[:-1])
            fits = weight.shape[-1:] == (self.width,) and rows > max(length / 2, 1)
            if fits and "float" in weight.dtype and (kernel is None or kernel.is_table):
                ramp = np.arange(1, rows + 1, dtype="float32").reshape(*weight.shape[:-1], 1)
                ramp = np.broadcast_to(ramp, weight.shape)
                rise = (self.read((weight, ramp)) - self.read((weight, 0 * ramp))).mean((0, 2))
                covered = rise[rise != 0]
                # A table of tokens adds the same everywhere, since made-up tokens are all alike.
                if len(covered) > length / 2 and np.ptp(covered) > 0 <= np.diff(covered).min():
                    self.tokens = [token for token in self.tokens if token is not kernel]
                    factor = np.ptp(covered) / (len(covered) - 1)
                    return weight, float(factor), np.cumsum(rise != 0) - 1
        return None, 1.0, np.arange(length)

    def find_grid(self, grid: tuple[int, ...] | None) -> np.ndarray:
        """Return the index of the token in each cell. A sequence is a grid with one axis."""
        stream = self.read()
        # A class token is the same for all examples. So are all made-up indices.
        varies = np.ptp(stream, axis=0).any(axis=-1)
        tokens = np.flatnonzero(varies) if varies.any() else np.arange(len(varies))
        if grid is not None:
            tokens = tokens[1:] if not varies.any() and len(tokens) > math.prod(grid) else tokens
            if len(tokens) != math.prod(grid):
                raise ValueError(
                    f"`grid` must have one cell for each token but a class token. Received: "
                    f"grid={grid} for {len(varies)} tokens"
                )
        nodes = upstream(self.first.inputs, lambda _: True)
        shapes = [value.shape for node in (self.first, *nodes) for value in node.inputs]
        maps = (sizes for shape in shapes for sizes in (shape[1:-1], shape[2:]) if len(shape) > 3)
        grid = grid or next((sizes for sizes in maps if math.prod(sizes) == len(tokens)), (-1,))
        if len(tokens) < 2:
            raise NotLocal("it has only one token")
        return tokens.reshape(grid).squeeze()

    def find_sinusoids(self, cells: np.ndarray, count: int) -> tuple[np.ndarray, np.ndarray, float]:
        """Return where a fixed table's fastest phasors are, their frequencies, and its power."""
        table = self.read_without_tokens()[0, cells].astype(float)
        chosen: list[int] = []
        for axis in range(cells.ndim):
            # In a sinusoid, the mean of the two neighbours is cos ω times the value.
            x = np.moveaxis(table, axis, 0)
            products = (y * x[1:-1] for y in ((x[2:] + x[:-2]) / 2, x[1:-1]))
            around, own = (product.reshape(-1, self.width).sum(0) for product in products)
            cosines = np.divide(around, own, out=np.ones(self.width), where=own > 0)
            fastest = [n for n in np.argsort(cosines) if n not in chosen and cosines[n] < 1 - 1e-6]
            chosen += fastest[: min(count // cells.ndim, len(fastest) // 2) * 2]
        if not chosen:
            raise NotLocal("no table of positions is added to its tokens")
        z = np.ascontiguousarray(table[..., chosen]).view(complex)
        along = (np.moveaxis(z, axis, 0) for axis in range(cells.ndim))
        turns = [(x[1:] * x[:-1].conj()).reshape(-1, z.shape[-1]).sum(0) for x in along]
        return np.array(chosen), np.angle(turns).T, power_of(table)

    def look(self, attentions: list[Projections]) -> dict[Projections, tuple[np.ndarray, bool]]:
        """Return each layer's mean input, and whether its first token is blind to later ones."""
        nodes, inputs_of = self.plan.nodes, {}
        values = {nodes[layer.value] for layer in attentions}
        watched = {nodes[kernel] for layer in attentions for kernel in (layer.key, layer.output)}

        def hook(node: Node, inputs: Any, run: hooks.Run) -> Any:
            if node in watched:
                inputs_of[node] = as_array(inputs)
            outputs = run(inputs)
            if node.looks_up and node.kernels[0] in self.tokens:  # Real tokens are not all alike.
                return outputs * keras.ops.cast(noise(outputs.shape, 1), outputs.dtype)
            if node in values:  # The first feature of each head marks all tokens but the first.
                marked = np.array(as_array(outputs))
                marked[..., 0] = (np.arange(marked.shape[1]) > 0)[:, None]
                return keras.ops.cast(marked, outputs.dtype)
            return outputs

        self._run(hook, (), examples=32)
        return {
            x: (inputs_of[nodes[x.key]].mean(0), not inputs_of[nodes[x.output]][:, 0, :, 0].any())
            for x in attentions
        }

    def _run(self, hook: hooks.Hook, settings: Iterable[Any], examples: int = 2) -> None:
        plan, inventory = self.plan, self.plan.inventory
        nodes = [n for n in plan.graph.nodes if n.kernels or n.role == "normalization"]

        def with_unit_input(node: Node, x: Any, run: hooks.Run) -> Any:
            is_a_source = node in plan.entries and node.kernels[-1] in self.tokens
            return hook(node, keras.ops.cast(noise(x.shape, 1), x.dtype) if is_a_source else x, run)

        def run(batch: Any) -> None:
            args, kwargs = inventory.arguments(batch)
            with harmless(inventory.names), hooks.hooked(inventory, nodes, with_unit_input):
                for variable, value in settings:
                    variable.assign(value)
                with backend.without_gradients(), contextlib.suppress(_Seen):
                    inventory.model(*args, **kwargs, training=False)

        self.probe.with_examples(min(examples, self.probe.examples), run)


def _kernels(nodes: Iterable[Node]) -> list[Kernel]:
    return [node.kernels[-1] for node in nodes if node.kernels and node.role == "linear"]
