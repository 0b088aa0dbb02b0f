"""What becomes of each signal on its way to the next kernel, found in one backward sweep."""

from collections.abc import Callable
from typing import Literal, NamedTuple

from keras_cinit.models.planning.branches import find_branches
from keras_cinit.models.planning.responses import Curve, Responses, curve_of, in_turn
from keras_cinit.models.structure.graph import Graph, Node, Value

# A score is an output that a softmax, a product or a sum over many values has made.
type Stop = Literal["kernel", "normalization", "branch", "output", "score"]
_ENDS = {"branch", "output", "score"}


class Route(NamedTuple):
    stops: frozenset[Stop] = frozenset()
    # The power that the signal may have, where 1 is that of an ordinary layer's.
    share: float = 1.0
    # Whether a gradient would come back to a signal of zeros.
    moves_zeros: bool = True
    # The first activation on the way.
    activation: Curve | None = None
    # What lies on the way that cannot be explained.
    obstacle: Node | None = None

    @property
    def is_an_end(self) -> bool:
        """Whether it reaches an output, or closes a residual branch, with no kernel after it."""
        return bool(self.stops & _ENDS)

    @property
    def is_only_an_end(self) -> bool:
        return self.is_an_end and self.stops <= _ENDS

    def with_output_as(self, stop: Stop) -> Route:
        return self._replace(stops=frozenset(stop if s == "output" else s for s in self.stops))


def find_routes(
    graph: Graph, responses: Responses, is_zero: Callable[[Node], bool]
) -> dict[Node, Route]:
    """Return the route of each node's output, from before any activation of its own."""
    routes: dict[Node, Route] = {}
    branches = find_branches(graph)
    blocks, has_zeros = sum(map(len, branches.values())), any(map(is_zero, graph.nodes))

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
                return Route(frozenset(["normalization"]), 1, onward.moves_zeros, onward.activation)
            case "softmax":
                return onward.with_output_as("score")._replace(activation=None, share=1)
            case "linear" | "recurrent" | "attention":
                return Route(frozenset(["kernel"]), 1, onward.moves_zeros and not is_zero(user))
            case "sum" if user in branches:
                is_a_branch = value in branches[user]
                return Route(frozenset(["branch"]), 1 / blocks) if is_a_branch else onward
            case "sum":
                return onward._replace(share=onward.share / len(user.inputs), moves_zeros=True)
            case "product":
                return onward.with_output_as("score")._replace(moves_zeros=True)
        if user.kernels or user.has_unknown_weights:
            return Route(frozenset(["kernel"]), obstacle=user)
        # Where fewer values come out than went in, as in a dot product, they may be sums.
        terms = max(value.size / max(sum(x.size for x in user.outputs), 1), 1)
        share = (onward.share / terms) ** (1 / len(user.inputs))
        return Route(onward.with_output_as("score").stops, share, obstacle=user)

    for node in reversed(graph.nodes):
        found = [through(user, value) for value in node.outputs for user in value.users]
        found += [Route(frozenset(["output"])) for value in node.outputs if value.is_output]
        route = _merged(found)
        if curve := curve_of(node):
            if route.activation and _feeds_a_second_activation(node):
                curve = in_turn(curve, route.activation)
            if "output" in route.stops and responses.of(curve).is_like_relu:
                route = route.with_output_as("kernel")  # These are features, for another model.
            if has_zeros and not responses.of(curve).is_alive_at_zero:
                route = route._replace(moves_zeros=False)
            # The activation tells the gain, whatever comes after it.
            share = route.share if route.is_an_end or not route.obstacle else 1
            route = route._replace(share=share, activation=curve, obstacle=None)
        routes[node] = route
    return routes


def _feeds_a_second_activation(node: Node) -> bool:
    """Whether a real layer's own activation is only the first step, as in `square(relu(x))`."""
    is_real = bool(node.kernels) and node.parts == 1
    return is_real and [user.role for user in node.outputs[0].users] == ["activation"]


def _merged(routes: list[Route]) -> Route:
    if len(routes) == 1:
        return routes[0]
    return Route(
        frozenset(stop for route in routes for stop in route.stops),
        min((route.share for route in routes), default=1),
        any(route.moves_zeros for route in routes),
        next((route.activation for route in routes if route.activation), None),
        next((route.obstacle for route in routes if route.obstacle), None),
    )
