"""Starting a deep network as a linear isometry (Balduzzi et al. 2017; Xiao et al. 2018).

Unit 2k+1 is minus unit 2k. After an activation with f(z) - f(-z) = c·z, the next kernel reads
the pair's difference, which is z again. So its 2×2 blocks are [[u, -u], [-u, u]] / c.
"""

import math
from typing import Any, NamedTuple

import numpy as np

from keras_cinit.fans import centre_of
from keras_cinit.models.checking import Check
from keras_cinit.models.planning.responses import curve_of
from keras_cinit.models.planning.rules import Plan, standing_obstacle
from keras_cinit.models.reinitialize import default
from keras_cinit.models.reinitialize.drawing import Draw, Redrawing, haar, with_gain
from keras_cinit.models.running.probe import Probe
from keras_cinit.models.structure.behaviour import apply, identity_of
from keras_cinit.models.structure.graph import Node, Value
from keras_cinit.models.structure.inventory import is_ours_without_a_fan
from keras_cinit.models.structure.kernels import Kernel
from keras_cinit.models.structure.scopes import harmless
from keras_cinit.sampling.streams import Key


class _Pairs(NamedTuple):
    """How a signal's units are paired."""

    # Counted from the front.
    axis: int
    # How many neighbouring numbers make one unit: 2 if they are interleaved complex ones.
    span: int
    # The c of the activation that it has passed. Without one, the units are still opposites.
    slope: float | None = None


def redraw(redrawing: Redrawing) -> None:
    check = Check.before_a_change(Probe(redrawing.inventory))
    plan = check.plan
    reasons = {kernel: _obstacle(plan, kernel) for kernel in redrawing.kernels}
    if all(reasons.values()):
        examples = "; ".join(f"{k.name}: {reason}" for k, reason in list(reasons.items())[:3])
        raise ValueError(
            "Nothing in this model can be mirrored. That takes a dense or convolution layer with "
            "an even number of units, and then an activation for which f(z) - f(-z) = c*z, such "
            f"as ReLU, CReLU, GELU or SiLU. {examples or 'It has no kernels'}."
        )
    with harmless(plan.inventory.names):
        inputs = _paired_inputs(plan, {k for k, reason in reasons.items() if not reason})
    for kernel, reason in reasons.items():
        if reason:
            default.redraw_kernel(redrawing, check, kernel, f"not mirrored, as {reason}: ")
            continue
        route, pairs = plan.routes[plan.nodes[kernel]], inputs.get(kernel)
        sides = "outputs" if pairs is None else "inputs and outputs"
        note = f"mirrored {sides} for {route.activation and route.activation.name}"
        redrawing.redraw(kernel, _draw(kernel, pairs, route.share), note)
        if plan.summaries[kernel].bias_power != 0:
            redrawing.set_bias(kernel, 0, "bias set to zero")
    # A mirrored kernel keeps the power exactly, so only the others are measured.
    check.rescale(redrawing, [kernel for kernel in redrawing.redrawn() if reasons[kernel]])
    check.undo_if_no_better(redrawing)


def _obstacle(plan: Plan, kernel: Kernel) -> str | None:
    if reason := standing_obstacle(kernel) or plan.unknown(kernel):
        return reason
    node = plan.nodes[kernel]
    route, response = plan.routes[node], plan.response(node)
    if node.role != "linear" or kernel.is_table or len(node.kernels) > 1 or len(kernel.layers) > 1:
        return "it is not a plain dense or convolution layer"
    if plan.summaries[kernel].power == 0 and route.moves_zeros:
        return "it is all zeros"
    if is_ours_without_a_fan(getattr(node.operation, "bias_initializer", None)):
        return "its bias holds steps or eigenvalues"
    if route.activation is None or response is None:
        is_the_output = route.is_an_end and "branch" not in route.stops
        return "it is the output layer" if is_the_output else "no activation follows it"
    if response.mirror_slope is None:
        return f"{route.activation.name} does not allow it"
    return "its width is odd" if kernel.geometry.block[-1] % 2 else None


def _draw(kernel: Kernel, pairs: _Pairs | None, share: float) -> Draw:
    *window, inputs, outputs = kernel.geometry.block
    # A real layer reads a complex unit as two numbers, which have their sign in common.
    run = pairs.span // _span(kernel) if pairs else 1
    # The difference of two opposites that no activation has met is twice one of them.
    slope = (pairs.slope or 2.0) if pairs else 1.0
    # In a chain of convolutions the centre tap alone keeps all lengths. Others use all taps.
    is_centred = pairs is not None and max(kernel.spec.strides, default=1) == 1
    taps = centre_of(window) if is_centred else (...,)

    def draw(key: Key) -> np.ndarray:
        geometry, half = kernel.geometry, (*window, inputs // 2 if pairs else inputs, outputs // 2)
        u = np.zeros((1 + kernel.is_complex, geometry.blocks, *half), kernel.dtype)
        filled = u[:, :, *taps]
        matrices = haar(key, kernel, geometry.blocks, math.prod(filled.shape[2:-1]), half[-1])
        filled[...] = matrices.reshape(filled.shape)
        blocks = np.stack([u, -u], -1).reshape(*u.shape[:-1], outputs)
        if pairs:
            blocks = blocks.reshape(*blocks.shape[:-2], -1, run, outputs)
            blocks = np.stack([blocks, -blocks], -3).reshape(*u.shape[:-2], inputs, outputs)
        return kernel.geometry.assemble(math.copysign(1, slope) * blocks)

    # Each difference is read through two weights, which doubles the gain that noise would see.
    return with_gain(kernel, draw, share / slope**2 * (2 if pairs else 1))


def _span(kernel: Kernel) -> int:
    return 2 if kernel.is_complex and kernel.is_interleaved else 1


def _paired_inputs(plan: Plan, mirrored: set[Kernel]) -> dict[Kernel, _Pairs]:
    """Follow the pairs through the graph, and return those that reach a kernel in every call."""
    signals: dict[Value, _Pairs | None] = {}
    inputs: dict[Kernel, _Pairs | None] = {}
    tried: dict[Any, _Pairs | None] = {}
    for node in plan.graph.nodes:
        found = {signals.get(value) for value in node.inputs}
        pairs = found.pop() if len(found) == 1 else None
        if node.kernels:
            kernel = node.kernels[-1]
            readable = pairs if pairs and _can_read(node, pairs) else None
            inputs[kernel] = readable if inputs.get(kernel, readable) == readable else None
            axis = node.axis % len(node.outputs[0].shape)
            pairs = _Pairs(axis, _span(kernel)) if kernel in mirrored else None
        elif pairs and node.role in ("passthrough", "normalization", "scale"):
            is_a_layer = node.operation in plan.inventory.names  # whose settings are attributes
            key = identity_of(node.operation) if is_a_layer else node
            key = key, pairs, *(value.shape for value in node.inputs)
            if key not in tried:
                tried[key] = _after_a_trial(node, pairs)
            pairs = tried[key]
        elif node.role not in ("activation", "sum"):
            pairs = None
        if pairs and (curve := curve_of(node)):
            slope = plan.responses.of(curve, pairs.span == 2).mirror_slope
            pairs = pairs._replace(slope=slope) if slope and pairs.slope is None else None
        signals |= dict.fromkeys(node.outputs, pairs if len(node.outputs) == 1 else None)
    return {kernel: pairs for kernel, pairs in inputs.items() if pairs}


def _can_read(node: Node, pairs: _Pairs) -> bool:
    kernel = node.kernels[-1]
    run, rest = divmod(pairs.span, _span(kernel))
    is_its_axis = pairs.axis == node.axis % len(node.inputs[0].shape)
    return is_its_axis and not rest and kernel.geometry.block[-2] % (2 * run) == 0


def _after_a_trial(node: Node, pairs: _Pairs) -> _Pairs | None:
    """Send opposites through a node, and see whether opposites come out, and on which axis."""
    rng = np.random.default_rng(0)

    def halves(x: np.ndarray, axis: int) -> np.ndarray:
        """A view, with the two units of each pair along the axis before the last."""
        x = np.moveaxis(x, axis, -1)
        return x.reshape(*x.shape[:-1], -1, 2, pairs.span)

    inputs = [rng.standard_normal(value.shape, np.float32) for value in node.inputs]
    for index, x in enumerate(inputs):
        opposites = halves(x, pairs.axis)[..., :1, :] * np.array([[1], [-1]], "float32")
        inputs[index] = np.moveaxis(opposites.reshape(*opposites.shape[:-3], -1), -1, pairs.axis)
    y = apply(node.run, *inputs)
    for axis in (y.ndim - 1, 1):
        fits = y.ndim > 1 and y.shape[axis] % (2 * pairs.span) == 0
        if fits and abs(halves(y, axis).sum(axis=-2)).max() <= 1e-2 * abs(y).max():
            return pairs._replace(axis=axis)
    return None
