"""Where one of our initializers was given to a layer that misleads it, and what to give instead.

Our own layers adapt an initializer to their weights. Those of Keras and keras-complex pass it
nothing but a variable's shape.
"""

import math
from collections.abc import Iterator
from typing import Any, Literal, NamedTuple

from keras_cinit.fans import Fans, compute_fans, power_correction, times_the_power
from keras_cinit.initializers.fan_scaled import FanScaledInitializer
from keras_cinit.models.structure.keras_layers import initializer_attribute
from keras_cinit.models.structure.kernels import Kernel


class Misuse(NamedTuple):
    kind: Literal["wrong_storage", "wrong_fans"]
    figure: float
    message: str
    # The layer's attribute, and the arguments that its initializer should have had.
    attribute: str
    arguments: dict[str, Any]
    # What the bias must be multiplied by.
    bias_factor: float = 1.0


def misuses(kernel: Kernel) -> Iterator[Misuse]:
    layer = kernel.layers[0]
    if hasattr(layer, "layer_spec"):
        return
    if isinstance(ours := kernel.spec.initializer, FanScaledInitializer):
        attribute = initializer_attribute(layer, kernel.variables[0].name)
        yield from _wrong_storage(kernel, ours, attribute)
        yield from _wrong_kernel_fans(kernel, ours, attribute)
    ours = getattr(layer, "bias_initializer", None)
    if isinstance(ours, FanScaledInitializer) and kernel.spec.bias is not None:
        yield from _wrong_bias_fans(kernel, ours)


def _wrong_storage(kernel: Kernel, ours: Any, attribute: str) -> Iterator[Misuse]:
    fitting = ["part", "real", "imag"]
    if kernel.spec.storage is not None:
        fitting = [kernel.spec.storage]
    elif len(kernel.variables) > len(kernel.layers):  # one initializer, called twice
        fitting = ["part"]
    if ours.storage not in fitting:
        count = math.prod(kernel.geometry.shape)
        message = (
            f"its {count} weights were drawn with storage={ours.storage!r}, but the layer "
            f"needs {fitting[0]!r}"
        )
        yield Misuse("wrong_storage", count, message, attribute, {"storage": fitting[0]})


def _wrong_kernel_fans(kernel: Kernel, ours: Any, attribute: str) -> Iterator[Misuse]:
    spec, shape = kernel.spec, kernel.geometry.shape
    if spec.input_axes is None or not spec.strides:  # An einsum layer passes its axes itself.
        return
    seen = compute_fans(shape, ours.input_axes, ours.output_axes)
    factor = _excess(ours, seen, compute_fans(shape, spec.input_axes, spec.output_axes))
    if factor != 1:
        message = f"the kernel's shape misled its initializer, to {factor:.3g} times the power"
        axes = {"input_axes": spec.input_axes, "output_axes": spec.output_axes}
        yield Misuse("wrong_fans", factor, message, attribute, axes)


def _wrong_bias_fans(kernel: Kernel, ours: Any) -> Iterator[Misuse]:
    if ours.input_axes is not None:  # Its user has said what the fans are.
        return
    assert kernel.spec.bias is not None
    factor = _excess(ours, compute_fans(kernel.spec.bias.shape), kernel.geometry.fans)
    if factor != 1:
        message = (
            f"the bias took its own length for the fan-in, and has {factor:.3g} times the power"
        )
        # With no axes the fans are 1, so that the gain alone holds the layer's.
        correction = power_correction(ours, (1, 1), kernel.geometry.fans)
        arguments = times_the_power(ours, correction)
        arguments.update(input_axes=[], output_axes=[])
        yield Misuse("wrong_fans", factor, message, "bias_initializer", arguments, factor**-0.5)


def _excess(ours: Any, seen: Fans, true: Fans) -> float:
    """How many times the intended power an initializer gives, if it sees these fans."""
    return 1 / power_correction(ours, seen, true)
