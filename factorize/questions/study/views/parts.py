"""What the studies' tables and figures are made of."""

import io
from base64 import b64encode
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from factorize.factors.factor import Factor
from factorize.questions.study.pages import Page, Section, Study
from factorize.questions.study.predictors import Predictor
from factorize.render.colours import COLOURS
from factorize.render.figures import layer_axis, plain_frame
from factorize.render.tables import factor_name
from factorize.render.text import printable

Namer = Callable[[int], Factor | None]  # None for a run that is not encoded

_MARKERS = "os^Dv"


@dataclass(frozen=True)
class Draft:
    finding: str
    sections: list[Section]
    figures: Mapping[str, Callable[[], Figure]]  # drawn only for a page

    def page(self, found: Study, about: str) -> Page:
        figures = {}
        for name, draw in self.figures.items():
            draw().savefig(content := io.BytesIO(), format="png", dpi=130)
            figures[name] = b64encode(content.getvalue()).decode()
        return Page(found.study, about, self.finding, found.notes, self.sections, figures)


def cell(value: Any, form: str = ".2f") -> str:
    return "-" if value is None else format(value, form)


def span(values: Sequence[float], form: str = "+.3f") -> str:
    return " to ".join(format(value, form) for value in values)


def ranges(numbers: Sequence[int]) -> str:
    """Such as `0, 2-5`."""
    runs = np.split(np.array(numbers), np.flatnonzero(np.diff(numbers) != 1) + 1)
    return ", ".join(f"{run[0]}-{run[-1]}" if len(run) > 1 else str(run[0]) for run in runs if len(run))


def pieces(texts: Iterable[str]) -> str:
    return " ".join(text if text.strip() else repr(text) for text in texts)


def named(factor: int, name: Namer) -> list[str]:
    """The cells under `factor` and `top words`."""
    return [str(factor), factor_name(found, 36, 4).plain if (found := name(factor)) else ""]


def predictor_section(title: str, note: str, heading: str, found: Sequence[Predictor], name: Namer) -> Section:
    rows = [
        [at.label, str(at.examples), str(at.layer), cell(at.f1), cell(at.always), *named(at.factor, name)]
        for at in found
    ]
    note = note if rows else "No label has enough examples, with it and without it, to choose a factor and score it."
    return Section(title, note, [heading, "held out", "layer", "F1", "always", "factor", "top words"], rows)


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
    axes.set_xticks(
        range(len(names)), labels, rotation=70, ha="right", rotation_mode="anchor", fontsize=8, parse_math=False
    )


def by_layer(
    axes: Axes,
    layers: list[int],
    curves: Mapping[str, Sequence[Any]],
    levels: dict[str, float | None] | None = None,
) -> None:
    """`levels` are baselines, which are the same at every layer."""
    for number, (label, values) in enumerate(curves.items()):
        style: dict[str, Any] = {"color": COLOURS[number % len(COLOURS)], "marker": _MARKERS[number % len(_MARKERS)]}
        axes.plot(layers, np.array(values, float), markersize=3.5, label=label, **style)
    for label, level in (levels or {}).items():
        if level is not None:
            axes.axhline(level, color="0.35", linestyle="--", linewidth=1, label=label)
    layer_axis(axes, layers, layers)
    if axes.get_legend_handles_labels()[0]:
        axes.legend(edgecolor="none", framealpha=0.85, fontsize=8)
