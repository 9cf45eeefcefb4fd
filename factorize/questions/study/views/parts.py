"""Helpers for the studies' tables and figures."""

import io
from base64 import b64encode
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from factorize.questions.study.pages import Page, Section, Study
from factorize.questions.study.predictors import Predictor
from factorize.render.figures import COLOURS, layer_axis, plain_frame
from factorize.render.tables import Namer, factor_name
from factorize.render.text import printable

SMALL_TEXT: dict[str, Any] = {"fontsize": 8, "parse_math": False}  # a dollar sign in a user's text starts no formula
_MARKERS = "os^Dv"


@dataclass(frozen=True)
class Draft:
    """A study's finding and sections. Its figures are drawn only when a page is made."""

    finding: str
    sections: list[Section] = field(default_factory=list)
    figures: dict[str, Callable[[], Figure]] = field(default_factory=dict)

    def add(self, section: Section, draw: Callable[[], Figure] | None = None) -> None:
        """Add a section, and the function that draws the figure which the section names."""
        self.sections.append(section)
        if draw:
            self.figures[section.figure] = draw

    def add_predictors(self, label: str, note: str, found: Sequence[Predictor], name: Namer) -> None:
        """Add a section with the best factor for each label. `label` says what the labels are, such as "sense"."""
        forms = {"label": "", "examples": "", "layer": "", "f1": ".2f", "always": ".2f"}
        if not (rows := [cells(at, **forms) + named(at.factor, name) for at in found]):
            note = "No label has enough examples, with it and without it, to choose a factor and score it."
        headers = [label, "held out", "layer", "F1", "always", "factor", "top words"]
        self.add(Section(f"The factor for each {label}", note, headers, rows))

    def page(self, found: Study, about: str) -> Page:
        figures = {}
        for name, draw in self.figures.items():
            draw().savefig(content := io.BytesIO(), format="png", dpi=130)
            figures[name] = b64encode(content.getvalue()).decode()
        return Page(found.study, about, self.finding, found.notes, self.sections, figures)


def cell(value: Any, form: str = ".2f") -> str:
    """Format a value for a table. None becomes a dash, and a list is an interval."""
    if isinstance(value, list):
        return " to ".join(format(end, form) for end in value)
    return "-" if value is None else format(value, form)


def cells(entry: object, **forms: str) -> list[str]:
    """Format some fields of `entry`, as in `cells(layer, accuracy=".3f")`. The entry or a field may be None."""
    return [cell(entry and getattr(entry, name), form) for name, form in forms.items()]


def ranges(numbers: Sequence[int]) -> str:
    """Write ascending numbers as ranges, such as `0, 2-5`."""
    runs = np.split(np.array(numbers), np.flatnonzero(np.diff(numbers) != 1) + 1)
    return ", ".join(f"{run[0]}-{run[-1]}" if len(run) > 1 else str(run[0]) for run in runs if len(run))


def pieces(texts: Iterable[str]) -> str:
    return " ".join(text if text.strip() else repr(text) for text in texts)


def named(factor: int, name: Namer) -> list[str]:
    """Return the cells for the columns `factor` and `top words`."""
    return [str(factor), factor_name(found, 36, 4).plain if (found := name(factor)) else ""]


def panels(*titles: str, columns: int | None = None, height: float = 3.3) -> tuple[Figure, list[Axes]]:
    columns = columns or len(titles)
    rows = -(-len(titles) // columns)
    figure = Figure((11, height * rows), layout="constrained")
    found = [figure.add_subplot(rows, columns, number) for number in range(1, len(titles) + 1)]
    for axes, title in zip(found, titles, strict=True):
        axes.set_title(title, loc="left", fontsize=10, parse_math=False)
        plain_frame(axes)
    return figure, found


def slanted_ticks(axes: Axes, names: Sequence[str]) -> None:
    labels = [printable(name[:20]) for name in names]
    axes.set_xticks(range(len(names)), labels, rotation=70, ha="right", rotation_mode="anchor", **SMALL_TEXT)


def by_layer(axes: Axes, layers: list[int], curves: Mapping[str, Sequence], levels: dict | None = None) -> None:
    """Plot some curves over the layers. `levels` has baselines by label, which are the same at every layer."""
    for number, (label, values) in enumerate(curves.items()):
        style: dict[str, Any] = {"color": COLOURS[number % len(COLOURS)], "marker": _MARKERS[number % len(_MARKERS)]}
        axes.plot(layers, np.array(values, float), markersize=3.5, label=label, **style)
    for label, level in (levels or {}).items():
        if level is not None:
            axes.axhline(level, color="0.35", linestyle="--", linewidth=1, label=label)
    layer_axis(axes, layers, layers)
    if axes.get_legend_handles_labels()[0]:
        axes.legend(edgecolor="none", framealpha=0.85, fontsize=8)
