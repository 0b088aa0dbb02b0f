"""The power that a signal will have after a repair, as far as it can be worked out beforehand."""

from collections.abc import Sequence
from typing import NamedTuple

from keras_cinit.models.planning.responses import Response
from keras_cinit.models.structure.graph import Node, Value

# After this many steps in a row that amplify errors, a kernel's scale is measured.
DOUBTS_TO_MEASURE = 2


class Level(NamedTuple):
    """What is known of a signal's power, once each kernel before it follows its rule."""

    power: float = 1.0
    # How many steps so far amplify an error in the power, since it was last normalized.
    doubts: int = 0
    # Kernels and activations so far, at most, on any path.
    kernels: int = 0
    activations: int = 0
    # Doubling the model's input, or the latest residual sum, multiplies the signal by 2 ** degree.
    # It is 0 behind a normalization or a sigmoid, and 2 for a product of two signals.
    degree: int = 1
    # The activation that is yet to come, and for which the power is raised.
    awaits: Response | None = None


def after(node: Node, inputs: list[Level], branches: Sequence[Value]) -> Level:
    """Return the level after a node that holds no kernel."""
    level = Level(*(max(values) for values in list(zip(*inputs, strict=True))[:-1]))
    level = level._replace(awaits=inputs[0].awaits)
    match node.role:
        case "passthrough":
            return level._replace(power=level.power * node.power_gain)
        case "scale" if level.kernels and not node.has_unknown_weights:
            return level._replace(power=level.power * node.power_gain)
        case "scale":
            return level._replace(power=level.power * min(node.power_gain, 1))
        case "activation":
            return activated(level)
        case "sum":
            skips = [
                found
                for value, found in zip(node.inputs, inputs, strict=True)
                if value not in branches
            ]
            doubts, power = max(x.doubts for x in skips), sum(x.power for x in inputs)
            degree = 1 if branches else level.degree
            return level._replace(power=power, doubts=doubts, degree=degree, awaits=skips[0].awaits)
        case "product" if len(inputs) == 1:  # The other factor is a mask.
            return level
        case "product":
            # A gate keeps part of the power, and a product of two signals squares it.
            power, degree = min(x.power for x in inputs), sum(x.degree for x in inputs)
            return level._replace(power=power, doubts=level.doubts + 1, degree=degree)
        case "total" if level.kernels:
            # A sum of n terms has between n and n² times their power, by how alike they are.
            return level._replace(power=1.0, doubts=DOUBTS_TO_MEASURE, awaits=None)
        case "normalization" | "softmax":
            level = level._replace(degree=0)
    return level._replace(power=1.0, doubts=0, awaits=None)


def activated(level: Level) -> Level:
    """Take away the power that the kernel added for this activation."""
    response, power = level.awaits, level.power
    if response is not None:
        power = min(power * response.power, power)
    return level._replace(
        power=power,
        doubts=level.doubts + bool(response and response.is_unstable),
        activations=level.activations + 1,
        degree=level.degree * (response.degree if response else 1),
        awaits=None,
    )
