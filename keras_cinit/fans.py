"""A kernel's fans, and the power E|w|² that a criterion asks for them.

The fan-in is the number of inputs that one output sums. The fan-out is the number of
outputs that one input reaches.
"""

import math
from collections.abc import Callable, Iterable, Sequence
from typing import Any, Literal, NamedTuple

from keras_cinit import checks

type Axes = Sequence[int] | None
#: The fan-in and the fan-out.
type Fans = tuple[float, float]
type Mode = Literal["fan_in", "fan_out", "fan_avg"]
type Criterion = Literal["he", "glorot", "lecun"]

MODES: dict[str, Callable[[float, float], float]] = {
    "fan_in": lambda fan_in, fan_out: fan_in,
    "fan_out": lambda fan_in, fan_out: fan_out,
    "fan_avg": lambda fan_in, fan_out: (fan_in + fan_out) / 2,
}

# criterion: (scale, mode), for a power of scale / MODES[mode](fan_in, fan_out)
CRITERIA: dict[str, tuple[float, Mode]] = {
    "he": (2.0, "fan_in"),
    "glorot": (1.0, "fan_avg"),
    "lecun": (1.0, "fan_in"),
}


def compute_fans(
    shape: Iterable[int], input_axes: Axes = None, output_axes: Axes = None
) -> tuple[int, int]:
    """Return ``(fan_in, fan_out)`` of a kernel, as Keras's own initializers count them.

    The fan-in is the number of inputs that one output sums, and the fan-out the number of
    outputs that one input reaches.

    Args:
        shape: The kernel's shape, without any axis that packs its two parts. By default it
            is read as ``(*window, inputs, outputs)``, and both fans include the window.
            Both fans of a vector are its length.
        input_axes: The axes whose sizes multiply to the fan-in.
        output_axes: Likewise for the fan-out. Give both lists or neither.

    >>> compute_fans((3, 3, 100, 50))
    (900, 450)
    >>> compute_fans((128, 8, 16), input_axes=[0], output_axes=[1, 2])
    (128, 128)
    """
    shape = checks.shape(shape)
    input_axes, output_axes = check_axes(input_axes, output_axes)
    if input_axes is not None and output_axes is not None:
        return (
            math.prod(shape[a] for a in resolve_axes("input_axes", input_axes, shape)),
            math.prod(shape[a] for a in resolve_axes("output_axes", output_axes, shape)),
        )
    if len(shape) < 2:
        return math.prod(shape), math.prod(shape)
    return math.prod(shape[:-1]), math.prod(shape[:-2]) * shape[-1]


class AxisRoles(NamedTuple):
    """A kernel's axes, sorted by what the layer does with them."""

    # Each position along these holds a separate kernel.
    batch: list[int]
    window: list[int]
    inputs: list[int]
    outputs: list[int]


def axis_roles(shape: checks.Shape, input_axes: Axes, output_axes: Axes) -> AxisRoles:
    """An axis in both lists is a window. With no lists, the kernel is (*window, in, out)."""
    axes = list(range(len(shape)))
    if input_axes is None or output_axes is None:
        return AxisRoles([], axes[:-2], axes[-2:-1], axes[-1:])
    inputs = resolve_axes("input_axes", input_axes, shape)
    outputs = resolve_axes("output_axes", output_axes, shape)
    return AxisRoles(
        batch=[axis for axis in axes if axis not in inputs + outputs],
        window=[axis for axis in inputs if axis in outputs],
        inputs=[axis for axis in inputs if axis not in outputs],
        outputs=[axis for axis in outputs if axis not in inputs],
    )


def true_fans(shape: checks.Shape, groups: int, strides: Sequence[int], transposed: bool) -> Fans:
    """Return the fans of a convolution whose kernel is (*window, inputs of a group, outputs)."""
    fan_in, fan_out = compute_fans((*shape[:-1], shape[-1] // groups))
    # With strides, each output of a transposed convolution meets a share of the window.
    return (fan_in / math.prod(strides) if transposed else fan_in), fan_out


def centre_of(window: Iterable[int]) -> tuple[int, ...]:
    """The tap through which a convolution with "same" padding passes each position to itself."""
    return tuple((size - 1) // 2 for size in window)


def scaled_power(scale: float, mode: str, fans: Fans) -> float:
    return scale / (MODES[mode](*fans) or 1)  # an empty kernel has a fan of zero


def power_correction(initializer: Any, seen: Fans, true: Fans) -> float:
    """Return the factor on an initializer's power that makes up for the fans that it sees.

    It is 1 for an initializer with no ``mode``, whose power no fan has a say in.
    """
    mode = MODES.get(getattr(initializer, "mode", None) or "")
    return mode(*seen) / mode(*true) if mode else 1.0


def times_the_power(initializer: Any, factor: float) -> dict[str, Any]:
    """Return the argument that multiplies an initializer's power: its gain, or its scale."""
    if "gain" in initializer.get_config():
        return {"gain": initializer.gain * math.sqrt(factor)}
    return {"scale": initializer.scale * factor}


def check_axes(input_axes: Any, output_axes: Any) -> tuple[Axes, Axes]:
    """Check all that can be known without a shape, and return lists of ints."""
    if input_axes is None and output_axes is None:
        return None, None
    received = f"Received: input_axes={input_axes!r}, output_axes={output_axes!r}"
    if input_axes is None or output_axes is None:
        raise ValueError(f"Give both `input_axes` and `output_axes`, or neither. {received}")
    if not all(
        isinstance(axes, Sequence) and all(map(checks.is_integer, axes))
        for axes in (input_axes, output_axes)
    ):
        raise TypeError(f"Axes must be lists of integers, such as [0, 1]. {received}")
    return [int(a) for a in input_axes], [int(a) for a in output_axes]


def resolve_axes(name: str, axes: Sequence[int], shape: checks.Shape) -> list[int]:
    """Return ``axes`` counted from the front of ``shape``."""
    rank = len(shape)
    resolved = [axis % rank for axis in axes if -rank <= axis < rank]
    if len(set(resolved)) != len(axes):
        raise ValueError(
            f"`{name}` must name distinct axes of the kernel {shape}, from {-rank} to "
            f"{rank - 1}. Received: {name}={axes}"
        )
    return resolved
