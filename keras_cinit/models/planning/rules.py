"""The first three of the four rules. The fourth, measurement, is in `checking`.

1. A hidden kernel gets g² / fan_in for the activation that follows it.
2. An end gives no more power than it gave before, and no more than its share.
3. What the user shaped keeps its shape and its scale, unless a finding blames it.
"""

import math
from collections import Counter
from typing import NamedTuple

from keras import initializers

from keras_cinit.gains import Response
from keras_cinit.initializers.unitary import ComplexDeltaUnitary, ComplexUnitary
from keras_cinit.models.planning.responses import Responses
from keras_cinit.models.planning.routes import find_routes
from keras_cinit.models.structure.graph import Graph, Node
from keras_cinit.models.structure.inventory import Inventory, is_ours_without_a_fan
from keras_cinit.models.structure.kernels import Kernel
from keras_cinit.models.structure.scopes import harmless
from keras_cinit.models.structure.summary import Summary

UNITARY = (initializers.Orthogonal, ComplexUnitary, ComplexDeltaUnitary)


class Rule(NamedTuple):
    # E|w|² times the fan-in.
    gain: float
    note: str
    # The power of the layer's output before its activation: with that gain, and calibrated.
    expected: float = 1.0
    target: float = 1.0
    is_an_end: bool = False


class Plan:
    """A rule for each kernel that has one, and the reason for each that has none."""

    def __init__(self, inventory: Inventory, graph: Graph, summaries: dict[Kernel, Summary]):
        self.inventory, self.graph, self.summaries = inventory, graph, summaries
        self.rules: dict[Kernel, Rule] = {}
        self.unexplained: dict[Kernel, str] = {}
        # A shared layer goes by its first call.
        self.nodes = {kernel: node for node in reversed(graph.nodes) for kernel in node.kernels}
        self.responses, self.entries = Responses(), graph.entries()
        with harmless(inventory.names):
            self.routes = find_routes(
                graph,
                self.responses,
                lambda node: not all(summaries[k].power for k in node.kernels),
            )
            self._sweep()

    def unknown(self, kernel: Kernel) -> str | None:
        """Why this kernel has no rule."""
        reason = self.unexplained.get(kernel, None if kernel in self.rules else "it is not called")
        return reason and f"{reason}, so the power that it needs is not known"

    def shape_of(self, kernel: Kernel) -> str | None:
        """What its user has made of this kernel, if it is more than a random draw."""
        summary, node = self.summaries[kernel], self.nodes.get(kernel)
        if summary.power == 0:
            return "all zeros"
        if kernel.is_table:
            return "a table"
        if summary.is_identity:
            return "an identity"
        if summary.distinct_units <= kernel.geometry.block[-1] / 2:
            return "its units repeat"
        if node in self.entries and (response := self.response(node)) and response.oscillates:
            return "a first layer that sets frequencies"
        return "unitary" if isinstance(kernel.initializer, UNITARY) else None

    def is_tied(self, kernel: Kernel) -> bool:
        is_borrowed = kernel.is_table and kernel in self.graph.borrowed
        return is_borrowed or kernel.spec.use == "tied_table"

    def response(self, node: Node) -> Response | None:
        """The response of the activation that a linear layer's last kernel feeds."""
        curve = self.routes[node].activation if node.role == "linear" else None
        return curve and self.responses.of(curve, node.parts == 2)

    def _sweep(self) -> None:
        with_kernels = [node for node in self.graph.nodes if node.kernels]
        chained = (n for n in with_kernels if "normalization" not in self.routes[n].stops)
        self._depths = Counter(map(self.response, chained))
        # By how much dropout, max pooling and constants have changed the last kernel's signal.
        changes: dict[Node | None, float] = {}
        for node in self.graph.nodes:
            before = [changes[x.source] for x in node.inputs if x.source in changes]
            for kernel in node.kernels:
                rule = self._rule(node, kernel, max(before, default=1))
                if isinstance(rule, str):
                    self.unexplained[kernel] = rule
                elif kernel.is_table or self.nodes[kernel] is node:
                    self.rules[kernel] = rule
            if node.kernels and not node.looks_up:
                changes[node] = 1.0
            elif before and node.role == "activation":
                changes[node] = max(before)
            elif before and node.role in ("passthrough", "scale") and not node.has_unknown_weights:
                changes[node] = max(before) * (node.power_gain or 1)

    def _rule(self, node: Node, kernel: Kernel, input_power: float) -> Rule | str:
        route = self.routes[node]
        if kernel.is_table:
            return _for_a_table(kernel, self.is_tied(kernel))
        if kernel in self.graph.borrowed:
            return "code outside its layer reads it too"
        if node.role == "recurrent":
            spec = self.inventory.specs[kernel.layers[0]]
            if self.inventory.recurrence_beside(kernel) or (spec and spec.role == "recurrent"):
                return Rule(1.0, "gain 1 in a recurrent layer")
            return "it lies in a recurrent cell that is not described"
        if node.role != "linear":
            return f"its layer's role is {node.role!r}"
        if not kernel.is_last:
            return Rule(1.0, "gain 1 for linear")
        if route.obstacle and not route.is_only_an_end:
            return f"its output goes into {route.obstacle.name}, which is not described"
        gain, level, note = 1.0, 1.0, "gain 1 for linear"
        if route.activation and (response := self.response(node)):
            if not 0 < response.power < math.inf:
                return f"{route.activation.name} gives zeros or infinities"
            gain, level = response.gain_and_level(self._depths[response])
            if route.is_only_an_end:  # Nothing after it needs the power that the activation takes.
                gain = level = min(gain, 1)
            note = f"gain {math.sqrt(gain):.4g} for {route.activation.name}"
        # Each layer of a `parts()` pair gives one term of a sum, and holds half of the power.
        share = min(route.share * len(kernel.layers), 1)
        if route.is_an_end:
            note += ", as the end of a branch" if "branch" in route.stops else ", as an output"
        elif share < 1:
            note += f", divided by {1 / share:.3g} for the sum or the constant that follows"
        if not math.isclose(input_power, 1, rel_tol=0.01):
            note += f", for input of power {input_power:.3g}"
        return Rule(gain * share / input_power, note, gain * share, level * share, route.is_an_end)


def standing_obstacle(kernel: Kernel) -> str | None:
    """Why this kernel is not drawn anew, whatever the model around it."""
    if kernel.is_frozen:
        return "frozen"
    if is_ours_without_a_fan(kernel.initializer):
        return f"drawn by {type(kernel.initializer).__name__}, whose values no fan scales"
    return None


def _for_a_table(kernel: Kernel, is_tied: bool) -> Rule:
    rows, width = kernel.geometry.block[-2:]
    power, note = 1 / width, "rows of unit length"
    if is_tied:
        # The last layer sees the current token's row again, and gives that token a logit of up
        # to width · rms. It must stay below log(rows), or the first loss is far above chance.
        power = min((math.log(max(rows, 3)) / (2 * width)) ** 2, power)
        note = "small, since it is the output layer too"
    return Rule(power, note, power, power)
