"""Whether `repair` may mend a fault, and what helps if it may not."""

from collections.abc import Callable

from keras_cinit.models.diagnosis.fault import Fault
from keras_cinit.models.diagnosis.training import trained
from keras_cinit.models.planning.rules import standing_obstacle
from keras_cinit.models.structure.inventory import Inventory

_BY_HAND = "other weights in that layer, or a layer_spec() method so that a repair can draw them"
_FROZEN = "other weights, or trainable=True and a repair: none touches a frozen layer"
_TRAINED = (
    "scaling the data as in training, or by naming the layer in reinitialize's `layers` to discard "
    "what it has learned: no repair touches a trained layer"
)


def adviser(inventory: Inventory) -> Callable[[Fault], str | None]:
    """Return a function that says what to do by hand about a fault, or None if nothing."""
    is_trained = trained(inventory)

    def by_hand(fault: Fault) -> str | None:
        kernel = fault.culprit
        if fault.remedy:
            return fault.remedy
        if isinstance(kernel, str):
            reset = f'reinitialize(model, scheme="reset", layers=[{kernel!r}])'
            return _BY_HAND if fault.cause == "scale" else reset
        if kernel.is_frozen:
            return _FROZEN
        if any(map(is_trained, kernel.layers)):
            return _TRAINED
        reason = standing_obstacle(kernel)
        return reason and f"other arguments for its initializer: it is {reason}"

    return by_hand
