"""Redrawing by the four rules."""

import functools

from keras import initializers

from keras_cinit.models.checking import Check
from keras_cinit.models.planning.rules import UNITARY, standing_obstacle
from keras_cinit.models.reinitialize import given
from keras_cinit.models.reinitialize.drawing import (
    Draw,
    Redrawing,
    normal,
    orthogonal_recurrence,
    with_gain,
)
from keras_cinit.models.running.probe import Probe
from keras_cinit.models.structure.kernels import Kernel


def redraw(redrawing: Redrawing) -> None:
    check = Check.before_a_change(Probe(redrawing.inventory))
    for kernel in redrawing.kernels:
        redraw_kernel(redrawing, check, kernel)
    check.rescale(redrawing, redrawing.redrawn())
    check.undo_if_no_better(redrawing)


def redraw_kernel(redrawing: Redrawing, check: Check, kernel: Kernel, remark: str = "") -> None:
    plan, faults = check.plan, check.blamed.get(kernel, [])
    if reason := standing_obstacle(kernel):
        redrawing.skip(kernel, reason)
        return
    if not (plan.unknown(kernel) or plan.shape_of(kernel)):
        rule = plan.rules[kernel]
        _redraw(redrawing, check, kernel, rule.gain, rule.note, remark)
    elif any(fault.cause != "bias" for fault in faults):
        mend_kernel(redrawing, check, kernel, remark)
    elif plan.shape_of(kernel) == "unitary" and not plan.unknown(kernel):
        gain = float(f"{plan.summaries[kernel].gain:.5g}")  # without the rounding of its last draw
        _redraw(redrawing, check, kernel, gain, "at its own power", remark)
    else:
        redrawing.skip(kernel, plan.unknown(kernel) or str(check.keeps(kernel)))
    mend_bias(redrawing, check, kernel)


def mend_kernel(redrawing: Redrawing, check: Check, kernel: Kernel, remark: str = "") -> None:
    """Redraw a kernel that a finding blames, with its own power unless that is the fault."""
    faults = [fault for fault in check.blamed[kernel] if fault.cause != "bias"]
    if not faults:
        return
    if all(fault.gain for fault in faults):
        gain, note = faults[-1].gain or 0, "at the power that was meant"
    elif reason := check.plan.unknown(kernel):
        fan_in, fan_out = kernel.geometry.fans
        gain, note = 2 * fan_in / (fan_in + fan_out), f"Glorot's power: it was broken, and {reason}"
    else:
        gain, note, *_ = check.plan.rules[kernel]
    _redraw(redrawing, check, kernel, gain, note, remark)


def mend_bias(redrawing: Redrawing, check: Check, kernel: Kernel) -> None:
    for fault in check.blamed.get(kernel, ()):
        if fault.cause == "bias" and fault.kind == "wrong_fans":
            redrawing.mend_initializers(kernel)
        elif fault.cause == "bias" and kernel.spec.bias is not None:
            redrawing.set_bias(kernel, 0, f"bias set to zero, since it was {fault.kind}")
            return


def _redraw(
    redrawing: Redrawing, check: Check, kernel: Kernel, gain: float, note: str, remark: str
) -> None:
    """Draw with this gain, and in the structure that the kernel has."""
    own, is_recurrent = kernel.initializer, kernel.spec.use == "recurrence"
    draw: Draw = functools.partial(given.draw, kernel, own)
    if check.plan.summaries[kernel].is_identity:
        # A rectified signal passes an identity and the next rectifier whole, so it needs no gain.
        identity = initializers.Identity(min(gain, 1) ** 0.5)
        name, draw = "identity", functools.partial(given.draw, kernel, identity)
    elif is_recurrent and (type(own) is initializers.Orthogonal or not isinstance(own, UNITARY)):
        name, draw = "orthogonal", orthogonal_recurrence(kernel)
    elif isinstance(own, UNITARY):
        name, draw = type(own).__name__, with_gain(kernel, draw, gain)
    else:
        name = "ComplexRayleigh" if kernel.is_complex else "ScaledNormalFanIn"
        draw = normal(kernel, gain)
    redrawing.redraw(kernel, draw, f"{remark}{name}, {note}")
