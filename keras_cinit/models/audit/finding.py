"""One fault, and the call that mends it."""

import dataclasses
from typing import Literal

from keras_cinit.models.planning.rules import standing_obstacle
from keras_cinit.models.structure.kernels import Kernel

Kind = Literal[
    "equal_parts",
    "duplicate",
    "symmetric",
    "vanishing",
    "exploding",
    "non_finite",
    "wrong_storage",
    "wrong_fans",
]

REDRAW = "reinitialize(model)"
RESCALE = "calibrate(model, x)"
RESET = 'reinitialize(model, scheme="reset")'
_UNFREEZE = "other weights, or trainable=True and a repair: none touches a frozen layer"


@dataclasses.dataclass(frozen=True)
class Finding:
    """One fault in a model's initialization, as :func:`audit` lists it.

    >>> print(Finding("symmetric", ("dense",), 4, "its 4 units are alike", "reinitialize(model)"))
    symmetric in dense: its 4 units are alike. Mend with reinitialize(model).
    """

    #: ``"equal_parts"``, ``"duplicate"``, ``"symmetric"``, ``"vanishing"``, ``"exploding"``,
    #: ``"non_finite"``, ``"wrong_storage"`` or ``"wrong_fans"``.
    kind: Kind
    #: The names of the layers.
    layers: tuple[str, ...]
    #: The worst power ratio or correlation, or the count of bad values or weights.
    figure: float
    #: The fault in words, with the figure.
    message: str
    #: The call that mends it, or what to change by hand where no call can.
    fix: str

    def __str__(self) -> str:
        names = self.layers
        if len(names) > 5:
            names = (*names[:2], f"{len(names) - 3} more", names[-1])
        return f"{self.kind} in {', '.join(names)}: {self.message}. Mend with {self.fix}."


def redraw_or_why_not(kernel: Kernel) -> str:
    if kernel.is_frozen:
        return _UNFREEZE
    return RESET if standing_obstacle(kernel) else REDRAW
