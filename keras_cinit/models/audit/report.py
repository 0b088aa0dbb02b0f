"""An audit's result as a table, as HTML, as a plot and as a dict."""

import dataclasses
import html
import io
import math
from typing import Any, NamedTuple

import rich.box
import rich.console
import rich.table
import rich.text

from keras_cinit.models.audit.finding import Finding
from keras_cinit.models.structure.inventory import NORMALIZATION

_HEADINGS = ("layer", "kernel", "fans", "power", "He", "Glorot", "output", "gradient")

_LEGEND = "power: the mean of |w|^2, beside what He and Glorot would give."
_LEGEND_WITH_DATA = "output, gradient: their powers at the layer, before its activation."

# The report is all ASCII, so that it prints into a file in any encoding, as on Windows.
_RULE_UNDER_HEADINGS = rich.box.Box("    \n    \n -- \n" + "    \n" * 5, ascii=True)


class Row(NamedTuple):
    """One kernel. A complex one's shape and fans count complex units."""

    name: str
    shape: tuple[int, ...]
    complex: bool
    fan_in: float
    fan_out: float
    power: float
    he_power: float
    glorot_power: float
    output_power: float | None
    gradient_power: float | None


@dataclasses.dataclass(frozen=True, repr=False)
class Report:
    """What :func:`audit` saw. It prints as a table, and shows as one in a notebook.

    >>> from keras_cinit import audit
    >>> dense = keras.layers.Dense(1, kernel_initializer="ones", name="sum")
    >>> audit(keras.Sequential([keras.Input((8,)), dense]))
    layer  kernel    fans  power    He  Glorot
    ------------------------------------------
    sum    8x1     8 -> 1      1  0.25   0.222
    power: the mean of |w|^2, beside what He and Glorot would give.
    <BLANKLINE>
    No findings.
    To check signals and gradients too, pass data: audit(model, x).
    """

    #: One named tuple for each kernel: ``name``, ``shape``, ``complex``, ``fan_in``,
    #: ``fan_out``, ``power``, ``he_power``, ``glorot_power``, ``output_power`` and
    #: ``gradient_power``.
    layers: list[Row]
    #: The faults. Empty for a sound model.
    findings: list[Finding]
    #: The other layers with weights, each with the reason that it has no row.
    skipped: dict[str, str]
    #: Whether signals and gradients were checked.
    with_data: bool

    def to_dict(self) -> dict[str, Any]:
        """Return the report in the types of strict JSON, in which NaN and infinity become None."""
        return {
            "layers": [_json_ready(row._asdict()) for row in self.layers],
            "findings": [_json_ready(vars(finding)) for finding in self.findings],
            "skipped": dict(self.skipped),
            "with_data": self.with_data,
        }

    def plot(self, ax: Any = None) -> Any:
        """Plot power against depth, on ``ax`` if given, and return the figure.

        This needs matplotlib, which the ``plots`` extra installs.
        """
        from matplotlib import pyplot, ticker

        if ax is None:
            _, ax = pyplot.subplots(layout="constrained")
        depths = range(1, len(self.layers) + 1)
        curves = {"weights / He's": [row.power / row.he_power for row in self.layers]}
        if self.with_data:
            curves["output"] = [row.output_power or math.nan for row in self.layers]
            curves["gradient"] = [row.gradient_power or math.nan for row in self.layers]
        for label, powers in curves.items():
            ax.plot(depths, powers, marker=".", label=label)
        ax.axhline(1, color="grey", linewidth=0.5)
        ax.set(xlabel="kernel, by depth", ylabel="power", yscale="log")
        ax.xaxis.set_major_locator(ticker.MaxNLocator(integer=True))
        ax.legend()
        return ax.figure

    def _cells(self) -> list[list[str]]:
        """The table, with its headings first."""
        table = [list(_HEADINGS)]
        for row in self.layers:
            shape = "x".join(map(str, row.shape)) + " complex" * row.complex
            powers = ("" if power is None else f"{power:.3g}" for power in row[-5:])
            table.append([row.name, shape, f"{row.fan_in:g} -> {row.fan_out:g}", *powers])
        return [cells if self.with_data else cells[:-2] for cells in table]

    def _legend(self) -> list[str]:
        return [_LEGEND, _LEGEND_WITH_DATA][: 1 + self.with_data]

    def _verdict(self) -> list[str]:
        lines = [str(finding) for finding in self.findings] or ["No findings."]
        unchecked = {name: why for name, why in self.skipped.items() if why != NORMALIZATION}
        lines += [f"Not checked: the weights of {name}. {why}." for name, why in unchecked.items()]
        if not self.layers:
            lines.append("The model has no kernels of a known kind.")
        if not self.with_data:
            lines.append("To check signals and gradients too, pass data: audit(model, x).")
        return lines

    def __repr__(self) -> str:
        headings, *rows = self._cells()
        table = rich.table.Table(
            *headings,
            box=_RULE_UNDER_HEADINGS,
            show_edge=False,
            pad_edge=False,
            collapse_padding=True,
        )
        for column in table.columns[2:]:
            column.justify = "right"
        for cells in rows:
            table.add_row(*map(rich.text.Text, cells))
        text = io.StringIO()
        # Wide enough that no name or figure is ever cut.
        plain = rich.console.Console(file=text, width=1000, force_jupyter=False, color_system=None)
        plain.print(table)
        return "\n".join([text.getvalue() + "\n".join(self._legend()), "", *self._verdict()])

    def _repr_html_(self) -> str:
        def tags(tag: str, texts: list[str]) -> str:
            return "".join(f"<{tag}>{html.escape(text)}</{tag}>" for text in texts)

        headings, *rows = self._cells()
        body = "".join(f"<tr>{tags('td', cells)}</tr>" for cells in rows)
        table = f"<table><thead><tr>{tags('th', headings)}</tr></thead>{body}</table>"
        return tags("p", self._verdict()) + table + tags("p", self._legend())


def _json_ready(fields: dict[str, Any]) -> dict[str, Any]:
    def convert(value: Any) -> Any:
        if isinstance(value, float) and not math.isfinite(value):
            return None
        return list(value) if isinstance(value, tuple) else value

    return {name: convert(value) for name, value in fields.items()}
