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
from keras_cinit.models.reinitialize.drawing import (
    Draw,
    Redrawing,
    haar,
    independent,
    normal,
    with_gain,
)
from keras_cinit.models.reinitialize.streams import NotLocal, Projections, Stream, find_streams
from keras_cinit.models.running.probe import Probe
from keras_cinit.models.structure.kernels import Kernel
from keras_cinit.models.structure.power import as_array, power_of
from keras_cinit.sampling.streams import Key

# These constants were chosen by training on text and on images. See docs/schemes.rst.
# The logit of a head's neighbour exceeds that of any other token by this much.
_LEAD = 5
# The amplitude of a learned table's phasors, where that of the tokens is 1.
_AMPLITUDE = 1.5
# The highest frequency, in radians for each step, and the lowest along an axis of a grid.
_HIGHEST, _LOWEST_ON_A_GRID = 2.4, 0.35
# The gain of the rows with which queries and keys compare content.
_CONTENT = 0.5
# Each of n attention layers subtracts this much, over √n, of the tokens that it looks at.
_SUBTRACTED = 0.7
# Among n branches, each perceptron's last kernel has this gain, over n.
_ADDED = 2
# Causal heads take turns at these distances. The nearer a token is, the more it tells.
_BEHIND = 1, 2, 1, 3, 1, 4, 2, 5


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
        is_chosen = any(_holds(layer, table) for layer in self.edit.layers)
        is_learned = table is not None and table.trainable and is_chosen
        depth, axes = min(x.query.geometry.shape[-1] for x in attentions), self.cells.ndim
        # Frequencies that we choose are spread out, so fewer of them tell neighbours apart.
        # Four serve 64 tokens, and each doubling takes one more.
        needed = max(stream.width * axes // 8, 2 * self.cells.size.bit_length() - 6)
        share = min(needed if is_learned else stream.width, stream.width // 4)
        # At most half of a head, but four phasors if there is room for them.
        features = max(min(share, depth // 2), min(8, stream.width // 2, depth))
        if not (phasors := features // (2 * axes) * axes):
            raise NotLocal("its heads are too narrow to hold positions")
        if is_learned:
            self.features, self.weights = np.arange(2 * phasors), np.ones(phasors)
            power = self._draw_table(table, scale, rows, phasors)
        else:
            self.features, self.frequencies, power = stream.find_sinusoids(self.cells, phasors)
            # The usual sinusoids are slow, and only the fastest tell neighbours apart.
            self.weights = np.linalg.norm(self.frequencies, axis=1)
            self._draw_tokens(power)
        self._draw_blocks(power, attentions)
        for query in (layer.query for layer in attentions):  # The former start must have no say.
            self.edit.assign(query.variables[0], np.zeros(query.variables[0].shape), query)
        heads, seen = itertools.count(), stream.look(attentions)
        for layer in attentions:
            if reason := self._aim(layer, *seen[layer], lambda: next(heads)):
                self.reasons[layer] = reason
                self.edit.undo(reason, [layer.query, layer.value])
        if all(layer in self.reasons for layer in attentions):
            raise NotLocal(self.reasons[attentions[0]])
        return sum(layer not in self.reasons for layer in attentions)

    def _draw_table(
        self, table: keras.Variable, scale: float, rows: np.ndarray, phasors: int
    ) -> float:
        """Write phasors into a table, sized against the tokens. Return the tokens' power."""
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
        modulus = _AMPLITUDE * math.sqrt(2 * power) / scale
        z = modulus * np.exp(1j * (places @ self.frequencies.T + phases))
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
            draw = with_gain(kernel, self._orthogonal(kernel, -1), gain)
            self.edit.redraw(kernel, draw, "tokens beside the phasors")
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
            redraw(layer.value, self._orthogonal(layer.value, 0), "orthogonal values")
            # Minus the values' transpose. A head with shared values has its share of them.
            values = layer.value.read()[0].transpose(1, 2, 0)
            sharing = layer.output.geometry.shape[0] // len(values)
            if layer.output.geometry.shape[1:] == values.shape[1:]:
                back = np.repeat(values, sharing, 0)[None] * (-subtracted / sharing)
                redraw(layer.output, lambda _, back=back: back, "subtracts some of the values")  # type: ignore[misc]
        rest = self.free - set(self.edit.redrawn())
        for kernel in (k for k in stream.ends if k in rest and self._can_be_confined(k)):
            gain = _ADDED * power / len(stream.ends)
            draw = with_gain(kernel, self._orthogonal(kernel, -1), gain)
            redraw(kernel, draw, "the small end of a branch, beside the phasors")
        for kernel in (k for k in stream.readers if k in rest and not self.plan.shape_of(k)):
            if kernel.geometry.shape[-2] == stream.width:
                fan_in, fan_out = kernel.geometry.fans
                gain = 2 * fan_in / (fan_in + fan_out)
                draw = with_gain(kernel, self._orthogonal(kernel, -2), gain)
                redraw(kernel, draw, "Glorot's power, blind to the phasors")

    def _can_be_confined(self, kernel: Kernel) -> bool:
        """A feature of zeros before an activation might never learn."""
        has_activation = self.plan.routes[self.plan.nodes[kernel]].activation is not None
        return kernel.geometry.shape[-1] == self.stream.width and not has_activation

    def _orthogonal(self, kernel: Kernel, axis: int) -> Draw:
        """An orthogonal kernel with zeros for the phasors, on the axis that meets the stream."""
        others = np.delete(np.arange(self.stream.width), self.features)

        def draw(key: Key) -> np.ndarray:
            values = np.zeros(kernel.geometry.shape, kernel.dtype)
            rows = np.moveaxis(values, axis, 0)
            matrix = haar(key, kernel, 1, len(others), rows[0].size)
            rows[others] = matrix.reshape(len(others), *rows.shape[1:])
            # Tokens of one length leave the phasors equal behind a normalization.
            if kernel.is_table:
                values /= np.linalg.norm(values, axis=-1, keepdims=True)
            return values[None]

        return draw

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
    """The nearest offsets, nearest first: two each way in a sequence, and all around in a grid."""
    if is_causal and len(shape) == 1:
        return [(-distance,) for distance in _BEHIND if distance < shape[0]]
    reach = 1 if len(shape) > 1 else 2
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
