"""Finding the factor that brings a kernel's output to a given power, while the model runs."""

import functools
import math
from collections.abc import Callable
from typing import Any

import numpy as np

from keras_cinit import backend
from keras_cinit.models.running import hooks
from keras_cinit.models.structure.graph import Node
from keras_cinit.models.structure.kernels import Kernel
from keras_cinit.models.structure.power import as_array, mean_product, power_of

NOT_FINITE = "its output is NaN or infinite"


def obstacle(kernel: Kernel, node: Node) -> str | None:
    """Why a kernel's factor cannot be read from this node's output."""
    if node.role != "linear":
        return f"{node.role}, so its output is not proportional to its kernel"
    if kernel is not node.kernels[-1]:
        return "the layer is scaled by its last kernel"
    if len(kernel.layers) > 1:
        return "a pair of real layers, neither of which gives the complex output"
    return "its wrapper sets its scale" if kernel.is_normalized else None


class Call:
    """One call of a linear layer, which can be run again with its last kernel scaled.

    Assignments here are the stateless scope's: only later calls in the same run see them.
    """

    def __init__(self, node: Node, output: Any, rerun: Callable[[], Any]) -> None:
        self.node, self.output, self.rerun = node, output, rerun
        with backend.autocast(None):
            self.originals = [(v, v.value) for v in node.kernels[-1].variables]

    @functools.cached_property
    def terms(self) -> tuple[float, float, float]:
        """The power is a·factor² + 2b·factor + c, where b and c come from the bias."""
        product = as_array(hooks.first_float(self.output))
        # Any other weight that is not zero might be a bias: a description need not name it.
        kernels = {id(variable) for kernel in self.node.kernels for variable in kernel.variables}
        others = (w for w in backend.own_weights(self.node.operation) if id(w) not in kernels)
        parts = self.node.parts
        if not any(as_array(weight).any() for weight in others):
            return parts * power_of(product), 0.0, 0.0
        self._scale(0.0)
        offset = as_array(hooks.first_float(self.rerun()))
        self._scale(1.0)
        with np.errstate(all="ignore"):
            product = product - offset
        return (
            parts * power_of(product),
            parts * mean_product(product, offset),
            parts * power_of(offset),
        )

    def reach(self, target: float, with_bias: bool, largest: float = math.inf) -> float | str:
        """Scale the kernel so that the output has this power. Return the factor, or why not."""
        a, b, c = self.terms
        if not math.isfinite(a + c):
            return NOT_FINITE
        if a == 0:
            return "its kernel or its input is all zeros"
        if with_bias and c >= target:
            return "its bias alone has the power that it needs, or more"
        factor = (math.sqrt(b * b + a * (target - c)) - b) / a if with_bias else (target / a) ** 0.5
        self._scale(factor := min(factor, largest))
        output = self.rerun()
        power = self.node.parts * power_of(hooks.first_float(output))
        if not math.isclose(power, a * factor**2 + 2 * b * factor + c, rel_tol=0.05):
            self._scale(1.0)
            return "its output is not proportional to its kernel"
        self.output = output
        return factor

    def _scale(self, factor: float) -> None:
        for variable, original in self.originals:
            variable.assign(original * factor)
