"""What becomes of each signal on its way to the next kernel, found in one backward sweep."""

import math
from collections.abc import Callable
from typing import Any, Literal, NamedTuple

from keras_cinit.models.planning.responses import Curve, curve_of, in_turn
from keras_cinit.models.structure.graph import Graph, Node, Value

# Logits of this power, from a product of two towers, keep the first loss near chance.
_POWER_OF_A_SCORE = 0.25

End = Literal["kernel", "output", "normalization", "branch", "product", "score"]


class Route(NamedTuple):
    # The first activation on the way.
    activation: Curve | None = None
    # The power that the signal should have, where 1 is that of an ordinary layer's.
    share: float = 1.0
    ends: frozenset[End] = frozenset()
    # What lies on the way that cannot be explained.
    obstacle: Node | None = None
    # Whether a gradient would come back to a signal of zeros.
    moves_zeros: bool = False


def _ending(end: End, share: float = 1.0, moves_zeros: bool = True) -> Route:
    return Route(None, share, frozenset([end]), None, moves_zeros)


def find_routes(
    graph: Graph,
    branches: dict[Node, list[Value]],
    masks: set[Value],
    is_zero: Callable[[Node], bool],
    is_alive_at_zero: Callable[[Curve], bool],
    small_tables: dict[Node, float],
) -> dict[Node, Route]:
    """Return the route of each node's output, from before any activation of its own.

    ``small_tables`` gives the power of the look-ups that must stay small. Whatever is added to
    one must be as small, or it would drown the tokens.
    """
    routes: dict[Node, Route] = {}
    blocks = sum(map(len, branches.values()))
    weak = _weak_sums(graph, small_tables)

    def through(user: Node, value: Value) -> Route:
        onward = routes[user]
        match user.role:
            case "passthrough" | "activation":
                return onward
            case "scale":
                # A kernel makes up for a constant that amplifies, but not for a weight that does.
                gain = min(user.power_gain, 1) if user.has_unknown_weights else user.power_gain
                return onward._replace(share=min(1, onward.share / gain) if gain else 1)
            case "normalization":
                route = _ending("normalization", moves_zeros=onward.moves_zeros)
                return route._replace(activation=onward.activation)
            case "softmax":
                return onward._replace(activation=None, share=1)
            case "linear" | "recurrent" | "attention":
                return _ending("kernel", moves_zeros=onward.moves_zeros and not is_zero(user))
            case "sum" if user in branches:
                share = weak.get(user, 1) / blocks
                return _ending("branch", share) if value in branches[user] else onward
            case "sum":
                share = min(onward.share / len(user.inputs), weak.get(user, 1))
                return onward._replace(share=share, moves_zeros=True)
            case "product" if set(user.inputs) - {value} <= masks:
                # The signal goes on as it is, unless its own activation makes it the gate.
                return onward._replace(ends=onward.ends | {"product"})
            case "product":
                is_a_branch = "branch" in onward.ends
                return _ending("product", onward.share if is_a_branch else 1)
            case "total" if onward.ends == {"output"}:
                # No later kernel can make up for it, and terms that are alike add up in step.
                terms = value.size / max(user.outputs[0].size, 1)
                return onward._replace(share=onward.share / max(terms, 1) ** 2)
            case "contraction":
                return _through_contraction(user, value, onward)
        return Route(obstacle=user, moves_zeros=True)

    for node in reversed(graph.nodes):
        found = [through(user, value) for value in node.outputs for user in value.users]
        found += [_ending("output") for value in node.outputs if value.is_output]
        route = _merged(found)
        if curve := curve_of(node):
            if route.activation and _feeds_a_second_activation(node):
                curve = in_turn(curve, route.activation)
            # One unknown layer after the activation is no obstacle, but an unknown sum may be one.
            obstacle = route.obstacle if route.obstacle and len(route.obstacle.inputs) > 1 else None
            moves_zeros = route.moves_zeros and is_alive_at_zero(curve)
            route = route._replace(activation=curve, obstacle=obstacle, moves_zeros=moves_zeros)
        routes[node] = route
    return routes


def _feeds_a_second_activation(node: Node) -> bool:
    """Whether a real layer's own activation is only the first step, as in `square(relu(x))`."""
    is_real = bool(node.kernels) and not node.kernels[-1].is_complex
    return is_real and [user.role for user in node.outputs[0].users] == ["activation"]


def _weak_sums(graph: Graph, small_tables: dict[Node, float]) -> dict[Node | None, float]:
    """Follow the small tables' power through everything that leaves it unchanged."""
    powers: dict[Any, float] = dict(small_tables)
    for node in graph.nodes:
        found = [powers[value.source] for value in node.inputs if value.source in powers]
        if found and node.role in ("passthrough", "scale", "sum"):
            powers[node] = min(min(found) * (node.power_gain or 1), 1)
    return powers


def _merged(routes: list[Route]) -> Route:
    if len(routes) == 1:
        return routes[0]
    obstacles = [route.obstacle for route in routes if route.obstacle]
    return Route(
        next((route.activation for route in routes if route.activation), None),
        min((route.share for route in routes), default=1),
        frozenset(end for route in routes for end in route.ends),
        max(obstacles, key=lambda node: len(node.inputs), default=None),
        any(route.moves_zeros for route in routes),
    )


def _through_contraction(node: Node, value: Value, onward: Route) -> Route:
    if any(_holds_probabilities(other) for other in node.inputs if other is not value):
        return onward  # a weighted mean
    if onward.ends <= {"output", "branch"} and not onward.obstacle:
        terms = node.inputs[0].shape[-1]
        return _ending("score", math.sqrt(_POWER_OF_A_SCORE * onward.share / terms))
    return Route(obstacle=node, moves_zeros=True)


def _holds_probabilities(value: Value) -> bool:
    while value.source and value.source.role == "passthrough" and value.source.inputs:
        value = value.source.inputs[0]
    return value.source is not None and value.source.role == "softmax"
