"""One fault, and the call that mends it."""

import dataclasses

from keras_cinit.models.diagnosis.fault import Kind


@dataclasses.dataclass(frozen=True)
class Finding:
    """One fault in a model's initialization, as :func:`audit` lists it.

    >>> print(Finding("symmetric", ("dense",), 4, "its 4 units are alike", "repair(model)"))
    symmetric in dense: its 4 units are alike. Mend with repair(model).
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
