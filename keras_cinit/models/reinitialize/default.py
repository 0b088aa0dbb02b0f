"""The default repair: each kernel gets the power of its rule, and keeps any structure it has."""

import functools
import math
from collections.abc import Collection
from typing import Any

import keras
import numpy as np
from keras import initializers

from keras_cinit.backend import Tensor
from keras_cinit.initializers.unitary import ComplexDeltaUnitary
from keras_cinit.models.planning import flaws, plan_without_data
from keras_cinit.models.planning.biases import bias_fault
from keras_cinit.models.planning.rules import Plan, Rule, standing_obstacle
from keras_cinit.models.reinitialize import given
from keras_cinit.models.reinitialize.drawing import (
    Draw,
    Redrawing,
    isometries,
    normal,
    orthogonal_recurrence,
)
from keras_cinit.models.running import hooks, power, rescaling
from keras_cinit.models.running.made_up import with_made_up
from keras_cinit.models.structure.graph import Node
from keras_cinit.models.structure.kernels import Kernel
from keras_cinit.sampling.streams import Key

_NOISE_EXAMPLES = 256


def redraw(redrawing: Redrawing) -> None:
    plan = plan_without_data(redrawing.inventory)
    broken = broken_and_unexplained(plan)
    for kernel in redrawing.inventory.kernels:
        redraw_kernel(redrawing, plan, kernel, broken)
    measure_on_noise(redrawing, plan, redrawing.inventory.kernels)


def broken_and_unexplained(plan: Plan) -> dict[Kernel, float]:
    """Kernels with no rule, whose values are so wrong that a new draw is surely better."""
    without_a_rule = (
        k for k in plan.inventory.kernels if k in plan.unexplained or k not in plan.rules
    )
    return flaws.broken({kernel: flaws.summarize(kernel) for kernel in without_a_rule})


def redraw_kernel(
    redrawing: Redrawing,
    plan: Plan,
    kernel: Kernel,
    broken: dict[Kernel, float],
    remark: str = "",
    needs_margin: bool = True,
) -> None:
    reason = plan.obstacle(kernel)
    if reason and kernel in broken and not standing_obstacle(kernel):
        note = f"it was broken, so gain {math.sqrt(broken[kernel]):.4g}, although {reason}"
        redrawing.redraw(kernel, normal(kernel, broken[kernel]), note)
    elif reason:
        redrawing.skip(kernel, reason)
        return
    else:
        rule = plan.rules[kernel]
        if needs_margin and rule.margin != 1:
            note = f"{rule.note}, {rule.margin:.3g} of the power for the logits of a deep network"
            rule = rule._replace(power=rule.power * rule.margin, note=note)
        draw, note = _draw_by_rule(plan, kernel, rule)
        redrawing.redraw(kernel, draw, remark + note)
    if fault := bias_fault(plan, kernel):
        redrawing.set_bias(kernel, 0, f"bias set to zero, since it {fault}")


def _draw_by_rule(plan: Plan, kernel: Kernel, rule: Rule) -> tuple[Draw, str]:
    own, geometry = kernel.initializer, kernel.geometry
    if kernel.spec.use == "recurrence":
        if isinstance(own, given.NORM_KEEPING) and type(own) is not initializers.Orthogonal:
            return functools.partial(given.draw, kernel, own), f"its own {type(own).__name__}"
        if _is_identity(plan, kernel):
            return functools.partial(given.draw, kernel, initializers.Identity()), "identity"
        return orthogonal_recurrence(kernel), "orthogonal"
    if isinstance(own, initializers.Identity) or _is_identity(plan, kernel):
        # A rectified signal passes an identity and the next rectifier whole, so it needs no gain.
        identity = initializers.Identity(math.sqrt(min(rule.power, 1)))
        note = f"identity, gain {identity.gain:.4g}"
        return functools.partial(given.draw, kernel, identity), note
    if isinstance(own, given.NORM_KEEPING):
        centred = isinstance(own, ComplexDeltaUnitary)

        def draw(key: Key) -> np.ndarray:
            return geometry.assemble(isometries(key, kernel, geometry.block, rule.power, centred))

        name = "delta-unitary" if centred else "unitary" if kernel.is_complex else "orthogonal"
        return draw, f"{name}, {rule.note}"
    name = "ComplexRayleigh" if kernel.is_complex else "ScaledNormalFanIn"
    return normal(kernel, rule.power), f"{name}, {rule.note}"


def _is_identity(plan: Plan, kernel: Kernel) -> bool:
    """Whether it was made a multiple of the identity by assignment."""
    shape = kernel.geometry.shape
    if len(shape) != 2 or not 1 < min(shape) == plan.nonzeros[kernel]:
        return False
    diagonal = kernel.read()[0].diagonal()
    return bool(diagonal[0] != 0 and (diagonal == diagonal[0]).all())


def measure_on_noise(redrawing: Redrawing, plan: Plan, kernels: Collection[Kernel]) -> None:
    """Rescale the kernels whose input's power cannot be worked out, by running the model once."""
    redrawn = (k for k in kernels if k.name in redrawing.changes.changed and k in plan.rules)
    rules = {kernel: plan.rules[kernel] for kernel in redrawn}
    targets = {k: rule.expected * rule.margin for k, rule in rules.items() if rule.is_measured}
    if not targets:
        return
    inventory = redrawing.inventory
    entries = {node.kernels[-1] for node in plan.entries}
    rng = np.random.default_rng(0)

    def as_if_of_unit_power(node: Node, x: Any) -> Any:
        """The first kernels are drawn for input of unit power, whatever preprocessing does."""
        kernel = node.kernels[-1]
        if kernel not in entries or kernel not in plan.rules or node.role != "linear":
            return x

        def rescaled(x: Tensor) -> Tensor:
            values = power.as_array(x)
            if not values.std(axis=0).any():  # from made-up indices, which are all alike
                values = rng.standard_normal(values.shape)
            measured = power.mean_product(node, values, values)
            factor = math.sqrt(plan.rules[kernel].expected / measured)
            return keras.ops.cast((factor * values).astype(kernel.dtype), x.dtype)

        return hooks.on_first(rescaled, x)

    def run(batch: Any) -> dict[Kernel, rescaling.Outcome]:
        return rescaling.find_factors(inventory, plan.graph, batch, targets, as_if_of_unit_power)

    # A mask of noise, applied in each layer, would leave a few examples with all the power.
    masks = [position for position, value in enumerate(plan.graph.inputs) if value in plan.masks]
    outcomes = with_made_up(inventory, _NOISE_EXAMPLES, run, masks)
    rescaling.apply_factors(outcomes, redrawing.assign)
    for kernel, factor in outcomes.items():
        redrawing.changes.changed[kernel.name] += (
            f"; not measured, since {factor}"
            if isinstance(factor, str)
            else f"; times {factor:.3g}, measured on noise"
        )
