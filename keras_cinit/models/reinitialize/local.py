"""Starting each head of a transformer at one neighbour of its token.

Some features of the position table hold phasors e^(iω·t), and nothing else writes into them. Keys
read them as they are, and queries turned by e^(iω·δ). The logit Re Σ e^(iω(m+δ-n)) then peaks at
n = m + δ.
"""

import itertools
import math
from collections.abc import Callable

import keras
import numpy as np

from keras_cinit import backend
from keras_cinit.models.checking import Check
from keras_cinit.models.planning.rules import standing_obstacle
from keras_cinit.models.reinitialize import default
from keras_cinit.models.reinitialize.drawing import Draw, Redrawing, haar, independent, normal
from keras_cinit.models.reinitialize.streams import NotLocal, Projections, Stream, find_streams
from keras_cinit.models.running.probe import Probe
from keras_cinit.models.structure.kernels import Kernel
from keras_cinit.models.structure.power import as_array, power_of
from keras_cinit.sampling.streams import Key

# These constants were chosen by training on text and on images. See docs/schemes.rst.
# The logit of a head's neighbour exceeds that of any other token by this much.
_LEAD = 3.5
# The highest frequency, in radians for each step, and the lowest along an axis of a grid.
_HIGHEST, _LOWEST_ON_A_GRID = 2.4, 0.35
# The gain of the rows with which queries and keys compare content.
_CONTENT = 0.5
# Each of n attention layers subtracts this much, over √n, of the tokens that it looks at.
_SUBTRACTED = 0.6


def redraw(redrawing: Redrawing, grid: tuple[int, ...] | None = None) -> None:
    check = Check.before_a_change(Probe(redrawing.inventory))
    streams, reasons = find_streams(check.before)
    count = 0
    for stream in streams:
        try:
            with redrawing.attempt():
                count += _Start(redrawing, check, stream, reasons).draw(grid)
        except NotLocal as reason:
            reasons = dict.fromkeys(stream.attentions, str(reason)) | reasons
    if not count:
        found = "; ".join(dict.fromkeys(reasons.values())) or "it has no such layer"
        raise ValueError(
            "Nothing in this model can be made local. That takes Keras's multi-head or grouped "
            f"self-attention, over tokens to which a table of positions is added, but {found}."
        )
    local = set(redrawing.redrawn())
    remarks = {k: f"not local, as {why}: " for layer, why in reasons.items() for k in layer}
    others = [kernel for kernel in redrawing.kernels if kernel not in local]
    for kernel in others:
        default.redraw_kernel(redrawing, check, kernel, remarks.get(kernel, ""))
    check.rescale(redrawing, [kernel for kernel in redrawing.redrawn() if kernel not in local])
    check.undo_if_no_better(redrawing)


class _Start:
    """The start of one residual stream, and of the attention layers that read it."""

    def __init__(
        self, edit: Redrawing, check: Check, stream: Stream, reasons: dict[Projections, str]
    ):
        self.edit, self.plan, self.stream, self.reasons = edit, check.plan, stream, reasons
        self.free = {k for k in edit.kernels if not (standing_obstacle(k) or k.is_complex)}

    def draw(self, grid: tuple[int, ...] | None) -> int:
        """Return how many attention layers have become local."""
        stream = self.stream
        for layer in stream.attentions:
            if not {layer.query, layer.key} <= self.free:
                self.reasons[layer] = "its queries or keys are frozen, or not among `layers`"
        if not (attentions := [layer for layer in stream.attentions if layer not in self.reasons]):
            return 0
        table, scale, rows = stream.find_table()
        self.cells = stream.find_grid(grid)
        # A quarter of the stream and half of a head, but four phasors if there is room for them.
        depth, axes = min(x.query.geometry.shape[-1] for x in attentions), self.cells.ndim
        features = max(min(stream.width // 4, depth // 2), min(8, stream.width // 2, depth))
        if not (phasors := features // (2 * axes) * axes):
            raise NotLocal("its heads are too narrow to hold positions")
        if (
            table is not None
            and table.trainable
            and any(_holds(x, table) for x in self.edit.layers)
        ):
            self.features, self.weights = np.arange(2 * phasors), np.ones(phasors)
            power = self._draw_table(table, scale, rows, phasors)
        else:
            self.features, self.frequencies, power = stream.find_sinusoids(self.cells, phasors)
            # The usual sinusoids are slow, and only the fastest tell neighbours apart.
            self.weights = np.linalg.norm(self.frequencies, axis=1)
            self._draw_tokens(power)
        self._draw_blocks(power, attentions)
        heads, seen = itertools.count(), stream.look(attentions)
        for layer in attentions:
            if reason := self._aim(layer, *seen[layer], lambda: next(heads)):
                self.reasons[layer] = reason
                self.edit.undo(reason, [layer.value])
        if all(layer in self.reasons for layer in attentions):
            raise NotLocal(self.reasons[attentions[0]])
        return sum(layer not in self.reasons for layer in attentions)

    def _draw_table(
        self, table: keras.Variable, scale: float, rows: np.ndarray, phasors: int
    ) -> float:
        """Write phasors as strong as the tokens into a table. Return the tokens' power."""
        cells, width, inventory = self.cells, self.stream.width, self.plan.inventory
        values = np.zeros_like(as_array(table)).reshape(-1, width)
        self.edit.assign(table, values.reshape(table.shape))
        tokens = self._draw_tokens(1.0)
        if cells.ndim == 1:  # All rows, since other sequences may be longer.
            self.frequencies = np.geomspace(_HIGHEST, 2 / len(values), phasors)[:, None]
            rows, places = np.arange(len(values)), np.arange(len(values))[:, None]
        else:  # A class token has no place, so it looks everywhere.
            along = np.linspace(_HIGHEST, _LOWEST_ON_A_GRID, phasors // cells.ndim)[:, None]
            self.frequencies = np.kron(np.eye(cells.ndim), along)
            rows, places = rows[cells.reshape(-1)], np.argwhere(cells >= 0)
        phases = independent(
            "rayleigh", (*self.edit.key, "phases", self.stream.number), (phasors,), "float32", 9
        )
        # Tokens that could not be kept out of these features must not drown the phasors.
        power = max(power_of(tokens), power_of(tokens[..., self.features]) * width / (2 * phasors))
        z = math.sqrt(2 * power) / scale * np.exp(1j * (places @ self.frequencies.T + phases))
        values[rows, : 2 * phasors] = z.view(float)
        self.edit.assign(table, values.reshape(table.shape))
        name = next(name for x, name in inventory.names.items() if _holds(x, table))
        self.edit.note(inventory.kernel_in(table) or name, f"{phasors} phasors of the position")
        return power

    def _draw_tokens(self, power: float) -> np.ndarray:
        """Give the tokens this power, beside the phasors. Return them as the stream holds them."""
        kernels = [k for k in self.stream.tokens if k in self.free and self._can_be_confined(k)]
        for kernel in kernels:
            gain = self.plan.rules[kernel].gain if self.plan.is_tied(kernel) else 1
            self.edit.redraw(
                kernel, self._confined(kernel, normal(kernel, gain)), "tokens beside the phasors"
            )
        tokens = self.stream.read() - self.stream.read_without_tokens()
        if len(kernels) < len(self.stream.tokens) or any(map(self.plan.is_tied, kernels)):
            return tokens  # Their scale is not ours to choose.
        factor = math.sqrt(power / power_of(tokens))
        for kernel in kernels:
            self.edit.assign(kernel.variables[0], factor * kernel.read()[0])
        return factor * tokens

    def _draw_blocks(self, power: float, attentions: list[Projections]) -> None:
        stream, redraw = self.stream, self.edit.redraw
        subtracted = _SUBTRACTED * math.sqrt(min(power, 1) / len(stream.attentions))
        for layer in (x for x in attentions if {x.value, x.output} <= self.free):
            redraw(layer.value, _orthogonal(layer.value), "orthogonal values")
            # Minus the values' transpose. A head with shared values has its share of them.
            values = layer.value.read()[0].transpose(1, 2, 0)
            sharing = layer.output.geometry.shape[0] // len(values)
            if layer.output.geometry.shape[1:] == values.shape[1:]:
                back = np.repeat(values, sharing, 0)[None] * (-subtracted / sharing)
                draw = self._confined(layer.output, lambda _, back=back: back)  # type: ignore[misc]
                redraw(layer.output, draw, "subtracts a little of the values")
        done = set(self.edit.redrawn())
        for kernel in (
            k for k in stream.ends if k in self.free - done and self._can_be_confined(k)
        ):
            draw = self._confined(kernel, normal(kernel, power / len(stream.ends)))
            redraw(kernel, draw, "the small end of a branch, beside the phasors")
        for kernel in (k for k in stream.readers if k in self.free and not self.plan.shape_of(k)):
            fan_in, fan_out = kernel.geometry.fans
            redraw(kernel, normal(kernel, 2 * fan_in / (fan_in + fan_out)), "Glorot's power")

    def _can_be_confined(self, kernel: Kernel) -> bool:
        """A feature of zeros before an activation might never learn."""
        has_activation = self.plan.routes[self.plan.nodes[kernel]].activation is not None
        return kernel.geometry.shape[-1] == self.stream.width and not has_activation

    def _confined(self, kernel: Kernel, draw: Draw) -> Draw:
        def confined(key: Key) -> np.ndarray:
            parts = draw(key)
            parts[..., self.features] = 0
            if (
                kernel.is_table
            ):  # Rows of one length leave the phasors equal behind a normalization.
                parts *= np.sqrt(power_of(parts) / np.mean(parts**2, -1, keepdims=True))
            return parts

        return confined

    def _aim(
        self, layer: Projections, seen: np.ndarray, is_causal: bool, next_head: Callable[[], int]
    ) -> str | None:
        """Turn each head to a neighbour, given the layer's input. Return why not, if it cannot."""
        cells, size = self.cells, len(self.features)
        if seen.shape[0] <= cells.max():
            return "it sees other tokens than those that have positions"
        z = np.ascontiguousarray(seen[:, self.features], float).view(complex)[cells]
        neighbours = _neighbours(cells.shape, is_causal)
        _, heads, depth = layer.query.geometry.shape
        offsets = [neighbours[next_head() % len(neighbours)] for _ in range(heads)]
        turns = self.weights * np.exp(1j * np.array(offsets) @ self.frequencies.T)
        lead = min(map(_lead, itertools.repeat(z), offsets, turns))
        if not lead > 0.01 * np.sum(self.weights * abs(z) ** 2) / cells.size:
            return "the positions that reach it are no phasors"
        gain = math.sqrt(_LEAD * math.sqrt(depth) / lead)

        def reading(kernel: Kernel, turns: np.ndarray) -> Draw:
            def draw(key: Key) -> np.ndarray:
                parts = normal(kernel, _CONTENT)(key)
                parts[..., :size] *= 0.01  # Not zero, or two layers could be copies.
                # Row 2j of a matrix for each head is (cos, sin), and row 2j + 1 is (-sin, cos).
                rows = turns[:, None] * np.kron(np.eye(size // 2), [[1], [1j]])
                parts[0, self.features, :, :size] += gain * rows.view(float).swapaxes(0, 1)
                return parts

            return draw

        places = ", ".join(f"{o[0]:+d}" if len(o) == 1 else str(o) for o in offsets)
        self.edit.redraw(layer.query, reading(layer.query, turns), f"heads look at {places}")
        self.edit.redraw(layer.key, reading(layer.key, turns[:1] ** 0), "reads the phasors")
        return None


def _neighbours(shape: tuple[int, ...], is_causal: bool) -> list[tuple[int, ...]]:
    """The nearest offsets, nearest first: four in a sequence, and all around in a grid."""
    reach = 1 if len(shape) > 1 else 4 if is_causal else 2
    offsets = itertools.product(*(range(-min(reach, n - 1), min(reach, n - 1) + 1) for n in shape))
    here = (0,) * len(shape)
    allowed = (offset for offset in offsets if offset < here or (offset > here and not is_causal))
    return sorted(allowed, key=lambda offset: sum(map(abs, offset)))


def _lead(z: np.ndarray, offset: tuple[int, ...], turn: np.ndarray) -> float:
    """By how much the logit at the offset exceeds all others, for a token near the middle."""
    token = (np.array(z.shape[:-1]) - 1 - offset) // 2
    logits = (z.conj() @ (z[*token] * turn)).real
    aimed, logits[*token + offset] = logits[*token + offset], -math.inf
    return float(aimed - logits.max())


def _holds(layer: keras.Layer, weight: keras.Variable) -> bool:
    return any(own is weight for own in backend.own_weights(layer))


def _orthogonal(kernel: Kernel) -> Draw:
    shape = kernel.geometry.shape
    return lambda key: haar(key, kernel, 1, shape[0], math.prod(shape[1:])).reshape(1, *shape)
