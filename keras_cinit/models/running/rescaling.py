"""Finding, in one pass, the factor that brings each kernel's output to a given power."""

import functools
import math
from collections.abc import Callable
from typing import Any

import keras
import numpy as np

from keras_cinit import backend
from keras_cinit.backend import Tensor
from keras_cinit.models.changes import Assign, progress
from keras_cinit.models.running import hooks, power
from keras_cinit.models.structure.graph import Graph, Node
from keras_cinit.models.structure.inventory import Inventory
from keras_cinit.models.structure.kernels import Kernel

# A kernel's factor, or why it has none.
Outcome = float | str
# Gets a node and its output before its activation, and returns what to go on with.
Override = Callable[[Node, Tensor], Tensor]


def obstacle(kernel: Kernel, node: Node) -> str | None:
    """Why a kernel's factor cannot be read from this node's output."""
    if node.role == "recurrent":
        return "recurrent, so its output is not proportional to its kernel"
    if kernel is not node.kernels[-1]:
        return "the layer is scaled by its last kernel"
    if len(kernel.layers) > 1:
        return "a pair of real layers, neither of which gives the complex output"
    return None


def find_factors(
    inventory: Inventory,
    graph: Graph,
    batch: Any,
    targets: dict[Kernel, float],
    override: Override = lambda node, x: x,
) -> dict[Kernel, Outcome]:
    """Run the model as it trains. Each layer sees the ones before it rescaled already."""
    outcomes: dict[Kernel, Outcome] = {}
    update = progress(len(targets))

    def rescale(node: Node, _: Any, run: Callable[[], Any]) -> Any:
        kernel = node.kernels[-1]
        output, finish = hooks.before_activation(node, run)
        # A shared layer is set by its first call.
        if kernel in targets and kernel not in outcomes and not obstacle(kernel, node):
            rerun = lambda: hooks.before_activation(node, run)[0]  # noqa: E731
            outcomes[kernel], output = _solve(node, targets[kernel], output, rerun)
            update(len(outcomes))
        return finish(override(node, output))

    nodes = [node for node in graph.nodes if node.kernels]
    with (
        hooks.harmless(inventory),
        hooks.hooked(inventory, nodes, rescale),
        backend.without_gradients(),
    ):
        inventory.model(batch, training=True)
    if len(outcomes) < len(targets):
        update(len(targets))
    return outcomes


def apply_factors(outcomes: dict[Kernel, Outcome], assign: Assign) -> None:
    with backend.without_gradients():
        for kernel, factor in outcomes.items():
            for variable in () if isinstance(factor, str) else kernel.variables:
                assign(variable, variable.value * factor)


def _solve(node: Node, target: float, output: Any, run: Callable[[], Any]) -> tuple[Outcome, Any]:
    """Return the factor of the node's last kernel, and the output that follows from it.

    Assignments here are the stateless scope's: later calls of the layer see them.
    """
    kernel = node.kernels[-1]
    with backend.autocast(None):
        originals = [variable.value for variable in kernel.variables]

    def run_scaled(factor: float) -> Any:
        for variable, original in zip(kernel.variables, originals, strict=True):
            variable.assign(original * factor)
        return run()

    def values(outputs: Any) -> np.ndarray:
        return power.as_array(hooks.first_float(outputs))

    mean_product = functools.partial(power.mean_product, node)
    product = values(output)
    if not np.isfinite(product).all():
        raise ValueError(
            f"The output of {kernel.name!r} is NaN or infinite, so it cannot be "
            "scaled. `audit(model, x)` shows why, and `reinitialize(model)` redraws kernels."
        )
    # The power is a·factor² + 2b·factor + c, where b and c come from the bias.
    b = c = 0.0
    if _may_have_a_bias(node):
        offset = values(run_scaled(0.0))
        product = product - offset
        b, c = mean_product(product, offset), mean_product(offset, offset)
    a = mean_product(product, product)
    if a == 0:
        return "its kernel or its input is all zeros", run_scaled(1.0)
    if c >= target:
        return "its bias alone has the power that it needs, or more", run_scaled(1.0)

    factor = (math.sqrt(b * b + a * (target - c)) - b) / a
    scaled = values(output := run_scaled(factor))
    if not math.isclose(mean_product(scaled, scaled), target, rel_tol=0.05):
        return "its output is not proportional to its kernel", run_scaled(1.0)
    return factor, output


def _may_have_a_bias(node: Node) -> bool:
    """Any other weight that is not zero might be one: a description need not name it."""
    kernels = {id(variable) for kernel in node.kernels for variable in kernel.variables}
    others = (w for w in backend.own_weights(node.operation) if id(w) not in kernels)
    return any(keras.ops.convert_to_numpy(weight).any() for weight in others)
