"""Where one of our initializers was given to a layer that misleads it, and what to give instead.

Our own layers adapt an initializer to their weights. Those of Keras and keras-complex pass it
nothing but a variable's shape.
"""

import math
from collections.abc import Iterator
from typing import Any, NamedTuple

from keras_cinit.fans import compute_fans, power_correction, times_the_power
from keras_cinit.initializers.fan_scaled import FanScaledInitializer
from keras_cinit.models.diagnosis.fault import Fault
from keras_cinit.models.structure.keras_layers import initializer_attribute
from keras_cinit.models.structure.kernels import Kernel


class Misuse(NamedTuple):
    fault: Fault
    # The layer's attribute, and the arguments that its initializer should have had.
    attribute: str
    arguments: dict[str, Any]


def misuses(kernel: Kernel, gain: float = 1.0) -> Iterator[Misuse]:
    """``gain`` is the kernel's own, from which the one that was meant follows."""
    layer, spec, shape = kernel.layers[0], kernel.spec, kernel.geometry.shape
    if hasattr(layer, "layer_spec"):
        return
    attribute = initializer_attribute(layer, kernel.variables[0].name)
    if isinstance(ours := getattr(layer, attribute, None), FanScaledInitializer):
        fitting = [spec.storage] if spec.storage else ["part", "real", "imag"]
        if len(kernel.variables) > len(kernel.layers):  # one initializer, called twice
            fitting = ["part"]
        if ours.storage not in fitting:
            text = f"its {{}} weights need storage={fitting[0]!r}, and had {ours.storage!r}"
            fault = Fault("wrong_storage", text, math.prod(shape), kernel)
            yield Misuse(fault, attribute, {"storage": fitting[0]})
        if spec.input_axes is not None and spec.strides:  # An einsum layer passes its axes itself.
            axes = {"input_axes": spec.input_axes, "output_axes": spec.output_axes}
            seen = compute_fans(shape, ours.input_axes, ours.output_axes)
            if (excess := 1 / power_correction(ours, seen, compute_fans(shape, **axes))) != 1:
                text = "the kernel's shape misled its initializer, to {:.3g} times the power"
                fault = Fault("wrong_fans", text, excess, kernel, gain=gain / excess)
                yield Misuse(fault, attribute, axes)
    ours = getattr(layer, "bias_initializer", None)
    if isinstance(ours, FanScaledInitializer) and spec.bias is not None and ours.input_axes is None:
        fans = kernel.geometry.fans
        if (excess := 1 / power_correction(ours, compute_fans(spec.bias.shape), fans)) != 1:
            text = "the bias took its own length for the fan-in, and has {:.3g} times the power"
            # With no axes the fans are 1, so that the gain alone holds the layer's.
            arguments = times_the_power(ours, power_correction(ours, (1, 1), fans))
            arguments.update(input_axes=[], output_axes=[])
            yield Misuse(
                Fault("wrong_fans", text, excess, kernel, "bias"), "bias_initializer", arguments
            )
