"""The power that each kernel needs, from what comes before it and what follows."""

import math
from collections import Counter
from typing import NamedTuple

from keras_cinit import backend
from keras_cinit.models.planning.branches import find_branches
from keras_cinit.models.planning.levels import DOUBTS_TO_MEASURE, Level, activated, after
from keras_cinit.models.planning.masks import find_masks
from keras_cinit.models.planning.responses import Response, Responses, curve_of, own_curve
from keras_cinit.models.planning.routes import Route, find_routes
from keras_cinit.models.running import hooks
from keras_cinit.models.structure.graph import Graph, Node, Value
from keras_cinit.models.structure.inventory import Inventory, is_ours_without_a_fan
from keras_cinit.models.structure.kernels import Kernel

# An output of unit power would double the first loss of a regression, and can with two classes.
_SHARE_OF_A_SMALL_OUTPUT = 0.1
# Behind this many activations, chance alone can triple the power. Logits then start at half.
_DEEP, _MARGIN_OF_LOGITS = 3, 0.5
# With fewer classes than this they start lower still, since the loss of a guess is smaller.
_FEW_CLASSES = 8
# In a longer chain of unstable activations a few examples outgrow all others. That happens less
# at the higher power that the gain gives, where they act more like a ReLU.
_LONG_CHAIN = 8


class Rule(NamedTuple):
    # E|w|² times the fan-in.
    power: float
    note: str
    # The power of the layer's output before its activation: with those weights, and calibrated.
    expected: float = 1.0
    target: float = 1.0
    # How much of an ordinary layer's power it should give, as a residual branch's end does.
    share: float = 1.0
    response: Response | None = None
    is_measured: bool = False
    # What `power` is multiplied by, unless the input's power is known exactly.
    margin: float = 1.0


class Plan:
    """A rule for each kernel that has one, and the reason for each that has none."""

    def __init__(self, inventory: Inventory, graph: Graph) -> None:
        self.inventory, self.graph = inventory, graph
        self.nonzeros = {k: sum(map(backend.count_nonzero, k.variables)) for k in inventory.kernels}
        self.rules: dict[Kernel, Rule] = {}
        self.unexplained: dict[Kernel, str] = {}
        # The nodes whose kernels read the model's input, with no other kernel before them.
        self.entries: set[Node] = set()
        # The highest `Level.degree` of any signal.
        self.degree = 1
        self.responses = Responses()
        self.branches, self.masks = find_branches(graph), find_masks(graph)
        # The power of each look-up in a table that stays small.
        self._small_tables: dict[Node, float] = {}
        with hooks.harmless(inventory):
            self.routes = self._find_routes()
            for node in graph.nodes:
                if node.looks_up and (power := self._small_power(node)):
                    self._small_tables[node] = power
            if self._small_tables:
                self.routes = self._find_routes()
            self._sweep()
        # The kernels that feed the model's output, and nothing else.
        last = (node for node in graph.nodes if self.routes[node].ends == {"output"})
        self.outputs = {kernel for node in last for kernel in node.kernels}
        # Zeros that are meant, as at the end of a residual branch. Training will move them.
        self.kept_zeros = {
            kernel
            for node in graph.nodes
            for kernel in node.kernels
            if not self.nonzeros[kernel]
            if kernel.spec.use == "recurrence" or self.routes[node].moves_zeros
        }

    def obstacle(self, kernel: Kernel) -> str | None:
        """Why a repair leaves this kernel as it is."""
        if reason := standing_obstacle(kernel):
            return reason
        if kernel in self.kept_zeros:
            return "all zeros, which training will move"
        if kernel in self.unexplained:
            return f"{self.unexplained[kernel]}, so the power that it needs is not known"
        if kernel not in self.rules:
            return "no call of it was seen, so the power that it needs is not known"
        return None

    def is_tied(self, kernel: Kernel) -> bool:
        return kernel.spec.use == "tied_table" or (
            kernel.is_table and kernel in self.graph.borrowed
        )

    def logit_gain(self, table: Kernel) -> float:
        """By how much constants scale the logits of a tied table, or 0 if it gives none here."""
        if table not in self.graph.borrowed and all(
            node.looks_up for node in self.graph.nodes if table in node.kernels
        ):
            return 0.0
        value, gain = self.graph.nodes[-1].outputs[0], 1.0
        while (node := value.source) and len(node.inputs) == 1 and node.role != "normalization":
            if node.kernels and table not in node.kernels:
                break
            value, gain = node.inputs[0], gain * (node.power_gain if node.role == "scale" else 1)
        return gain

    def _find_routes(self) -> dict[Node, Route]:
        has_zeros = 0 in self.nonzeros.values()
        return find_routes(
            self.graph,
            self.branches,
            self.masks,
            lambda node: not all(self.nonzeros[kernel] for kernel in node.kernels),
            lambda curve: not has_zeros or self.responses.of(curve, False).is_alive_at_zero,
            self._small_tables,
        )

    def _small_power(self, node: Node) -> float | None:
        kernel, route = node.kernels[0], self.routes[node]
        if self.is_tied(kernel):
            return _tied_table(kernel).power
        # Before a normalization its scale changes only how fast it learns: short rows learn fast.
        is_scale_free = route.ends == {"normalization"} and not route.obstacle
        return 1 / kernel.geometry.block[-1] if is_scale_free else None

    def _response(self, node: Node) -> Response | None:
        """The response of the activation that the node's last kernel feeds."""
        kernel, curve = node.kernels[-1], self.routes[node].activation
        if node.role == "recurrent":
            curve = None
        return curve and self.responses.of(curve, kernel.is_complex)

    def _sweep(self) -> None:
        with_kernels = [node for node in self.graph.nodes if node.kernels]
        chained = (n for n in with_kernels if "normalization" not in self.routes[n].ends)
        self._depths = Counter(map(self._response, chained))
        self._input_shapes = {x.shape for x in self.graph.inputs if x and x.users}
        levels: dict[Value, Level] = {}
        for node in self.graph.nodes:
            signals = [x for x in node.inputs if node.role != "product" or x not in self.masks]
            found = [levels.get(value, Level()) for value in signals] or [Level()]
            if node.kernels:
                level = self._after_kernels(node, found[0])
            else:
                level = after(node, found, self.branches.get(node, ()))
                level = level._replace(doubts=level.doubts + self._drains_a_shortcut(node))
            levels |= dict.fromkeys(node.outputs, level)
            self.degree = max(self.degree, level.degree)
        self._measure_short_chains_whole()

    def _drains_a_shortcut(self, node: Node) -> bool:
        """Whether it is an unstable activation after a residual sum, where no kernel offsets it."""
        curve = curve_of(node) if node.inputs and node.inputs[0].source in self.branches else None
        return curve is not None and self.responses.of(curve, False).is_unstable

    def _measure_short_chains_whole(self) -> None:
        """Bring a short chain that is measured anyway to unit power, where it trains best."""
        measured = {rule.response for rule in self.rules.values() if rule.is_measured}
        first = {kernel for node in self.entries for kernel in node.kernels}
        for kernel, rule in self.rules.items():
            response = rule.response
            is_short = response in measured and self._depths[response] <= _LONG_CHAIN
            if is_short and response and response.is_unstable:
                if kernel in first:
                    note = f"gain 1, as the first of a measured chain of {response.curve.name}"
                    rule = rule._replace(power=rule.power * rule.target / rule.expected, note=note)
                self.rules[kernel] = rule._replace(
                    expected=rule.target, is_measured=kernel not in first
                )

    def _after_kernels(self, node: Node, before: Level) -> Level:
        if not before.kernels:
            self.entries.add(node)
        rule = None
        for kernel in node.kernels:
            rule = self._rule(node, kernel, before)
            if isinstance(rule, str):
                self.unexplained[kernel] = rule
            elif kernel not in self.rules or rule.power < self.rules[kernel].power:
                self.rules[kernel] = rule  # the more careful one, if its layer is called twice
        level = before._replace(power=1.0, kernels=before.kernels + 1, awaits=None)
        if not isinstance(rule, Rule) or node.role == "recurrent":
            return level._replace(doubts=0)
        level = level._replace(power=rule.expected, awaits=rule.response)
        return activated(level) if hooks.own_activation(node) else level

    def _rule(self, node: Node, kernel: Kernel, before: Level) -> Rule | str:
        route = self.routes[node]
        if self.is_tied(kernel):
            return _tied_table(kernel)
        if node in self._small_tables:
            power = min(self._small_tables[node], route.share)
            return Rule(power, "small, since a normalization follows", power, power)
        if kernel in self.graph.borrowed:
            return "code outside its layer reads it too"
        if node.role == "recurrent":
            return self._in_a_cell(kernel)
        if node.role != "linear":
            return f"its layer's role is {node.role!r}"
        is_scale_free = kernel.is_table or route.ends == {"normalization"}
        excess = 1.0 if is_scale_free else max(before.power, 1.0)
        if not (kernel.is_last or kernel.is_table):
            return Rule(1.0, "gain 1 for linear")
        if route.obstacle:
            return f"its output goes into {route.obstacle.name}, which is not described"
        response = self._response(node)
        if response and not response.has_gain:
            return f"{response.curve.name} gives zeros or infinities"
        gain, level, note = self._gain(response, route)
        # Each layer of a `parts()` pair gives one term of a sum, and holds half of the power.
        share = min(route.share * len(kernel.layers), 1)
        if response and response.is_off_centre and route.ends & {"branch", "score"}:
            share **= 2  # The means add up as amplitudes, and not as powers.
        elif before.degree > 1 and "branch" in route.ends:
            share **= 2  # The branch squares its input, so that a strong example would run away.
        margin = 1.0
        if route.ends == {"output"} and self._must_start_small(node, before):
            share *= _SHARE_OF_A_SMALL_OUTPUT
        elif route.ends == {"output"} and before.activations >= _DEEP and gain == 1:
            classes = node.outputs[0].shape[node.axis]
            margin = _MARGIN_OF_LOGITS * min(classes / _FEW_CLASSES, 1)
        if not math.isclose(share, 1):
            note += f", {share:.3g} of the power {_why_a_share(route)}"
        if excess > 1.005:
            note += f", input power {excess:.3g}"
        # An error in the scale goes no further than a normalization, and counts little in a branch.
        is_contained = route.ends <= {"normalization", "branch"}
        is_measured = before.doubts >= DOUBTS_TO_MEASURE and not is_contained
        power = gain * share
        return Rule(
            power / excess, note, power, level * share, share, response, is_measured, margin
        )

    def _gain(self, response: Response | None, route: Route) -> tuple[float, float, str]:
        if response is None:
            return 1.0, 1.0, "gain 1 for linear"
        if response.is_gate and route.ends & {"output", "product"}:
            return 1.0, 1.0, f"gain 1 for the logits of {response.curve.name}"
        if response.is_unstable and route.ends == {"product"}:
            return 1.0, 1.0, f"gain 1 for {response.curve.name} as a gate"
        gain, level = response.gain_and_level(self._depths[response])
        if route.ends == {"output"}:  # An exponential must not blow up the first predictions.
            level = min(level, gain)
        return gain, level, f"gain {math.sqrt(gain):.4g} for {response.curve.name}"

    def _in_a_cell(self, kernel: Kernel) -> Rule | str:
        """A cell with gates squashes each by its own function, so only a plain one has a gain."""
        if not self.inventory.recurrence_beside(kernel):
            return "it lies in a recurrent cell that is not described"
        activation = getattr(kernel.layers[0], "activation", None)
        is_plain = kernel.spec.groups == 1 and kernel.spec.use == "product"
        curve = own_curve(activation, (1, 2 * kernel.geometry.block[-1])) if is_plain else None
        response = curve and self.responses.of(curve, kernel.is_complex)
        gain, _, note = self._gain(response if response and response.has_gain else None, Route())
        return Rule(gain, note if curve else "gain 1 for a recurrent cell")

    def _must_start_small(self, node: Node, before: Level) -> bool:
        """Whether an output layer gives one or two numbers, or a picture of the model's input."""
        shape = node.outputs[0].shape
        if not before.activations or not node.inputs or node.inputs[0].shape == shape:
            return False
        if len(shape) == 2:
            return shape[1] <= 2 or shape in self._input_shapes
        return _positions(shape, node.axis) in {
            _positions(s, node.axis) for s in self._input_shapes
        }


def standing_obstacle(kernel: Kernel) -> str | None:
    """Why this kernel is not drawn anew, whatever the model around it."""
    if kernel.is_frozen:
        return "frozen"
    if is_ours_without_a_fan(kernel.initializer):
        return f"drawn by {type(kernel.initializer).__name__}, whose values no fan scales"
    return None


def _tied_table(kernel: Kernel) -> Rule:
    """A token's own row answers it with a logit of up to width · rms, which must stay small."""
    rows, width = kernel.geometry.block[-2:]
    power = min((math.log(max(rows, 3)) / (2 * width)) ** 2, 1 / width)
    return Rule(power, "small, since it is the output layer too", power, power)


def _why_a_share(route: Route) -> str:
    if "branch" in route.ends:
        return "at the end of a residual branch"
    if "score" in route.ends:
        return "before a dot product"
    return "at the output" if route.ends == {"output"} else "before a sum or a scale"


def _positions(shape: tuple[int, ...], axis: int) -> tuple[int, ...]:
    return shape[2:] if axis == 1 else shape[1:-1]
