"""A fault as the tools pass it among themselves: one layer, and what is wrong in it."""

from typing import Literal, NamedTuple

from keras_cinit.models.structure.kernels import Kernel

# A power that changes by a factor outside this range is a fault.
VANISHING, EXPLODING = 1e-4, 1e3

type Kind = Literal[
    "equal_parts",
    "duplicate",
    "symmetric",
    "vanishing",
    "exploding",
    "non_finite",
    "wrong_storage",
    "wrong_fans",
]


class Fault(NamedTuple):
    kind: Kind
    # With a field for the figure. Faults with the same text make one finding.
    text: str
    figure: float
    # A kernel, or the name of a layer that has none.
    culprit: Kernel | str
    # What must change: the kernel's values, its scale alone, or the bias beside it.
    cause: Literal["values", "scale", "bias"] = "values"
    # The gain that a new draw should have, if its user's choice is still known.
    gain: float | None = None
    # What helps, if no repair can.
    remedy: str | None = None

    @property
    def name(self) -> str:
        return self.culprit if isinstance(self.culprit, str) else self.culprit.name
