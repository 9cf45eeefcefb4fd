"""Probes in the terminal and as a figure."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from matplotlib.figure import Figure
from rich.console import Console, Group, RenderableType
from rich.table import Column, Table
from rich.text import Text

from factorize.questions.asking import Writers
from factorize.questions.probe.measure import LayerProbe, Probe
from factorize.questions.probe.scores import Score
from factorize.render.figures import COLOURS, RIVAL_STYLES, figure_writers, layer_axis, plain_frame
from factorize.render.tables import Namer, namer, number_column, numbered_name, plain_table
from factorize.render.text import printable
from factorize.session import Session

_LABELS_BY_LAYER = 2


def _probe_table(first: list[Column], rows: list[tuple[list, LayerProbe]], name: Namer, cells: int) -> Table:
    headers = ("above", "prec.", "recall", "F1 (95% interval)", "1 dim.", "logistic")
    table = plain_table(*first, *map(number_column, headers), Column("factor", no_wrap=True))
    for start, at in rows:
        f1 = Text.assemble((f"{at.f1:.2f}", "bold"), " ({:.2f}-{:.2f})".format(*at.f1_interval))
        own: list[str | Text] = [
            "-" if at.threshold is None else f"{at.threshold:.2f}",
            f"{at.precision:.2f}",
            f"{at.recall:.2f}",
            f1,
        ]
        table.add_row(
            *start, *own, f"{at.dimension.f1:.2f}", f"{at.logistic.f1:.2f}", numbered_name(at.factor, name, cells)
        )
    return table


def probes_view(console: Console, probes: Sequence[Probe], name: Namer) -> Group:
    """Show one or two labels layer by layer, or else each label at its best layer."""
    parts: list[RenderableType] = [f"Chosen on {probes[0].train:,} examples, and scored on {probes[0].test:,} others."]
    if len(probes) > _LABELS_BY_LAYER:
        first = [Column("label", no_wrap=True, max_width=14), *map(number_column, ("always", "layer"))]
        rows = [
            ([Text(printable(probe.label)), f"{probe.always.f1:.2f}", str(at.layer)], at)
            for probe in probes
            for at in probe.layers
            if at.layer == probe.best_layer
        ]
        return Group(*parts, "", _probe_table(first, rows, name, max(1, console.width - 97)))
    for probe in probes:
        about = f": {probe.test_positives:,} of {probe.test:,}. The majority answer has F1 {probe.majority.f1:.2f}"
        about += "." if probe.majority.recall else f", and always answering yes {probe.always.f1:.2f}."
        rows = [([f"{'*' * (at.layer == probe.best_layer)}{at.layer}"], at) for at in probe.layers]
        table = _probe_table([number_column("layer")], rows, name, max(1, console.width - 72))
        parts += ["", Text.assemble((printable(probe.label), "bold"), about), table]
    return Group(*parts, Text("* the best layer on the examples that chose", "dim"))


_MOST_PANELS = 20


def probe_figure(probes: Sequence[Probe]) -> Figure:
    shown = probes[:_MOST_PANELS]
    columns = min(len(shown), 4)
    rows = -(-len(shown) // columns)
    figure = Figure((max(7, 3.8 * columns), 0.8 + 2.9 * rows), layout="constrained")
    for number, probe in enumerate(shown, 1):
        axes, layers = figure.add_subplot(rows, columns, number), [at.layer for at in probe.layers]
        rivals: dict[str, Sequence[Score]] = {
            "one factor": probe.layers,
            "one dimension": [at.dimension for at in probe.layers],
            "logistic regression": [at.logistic for at in probe.layers],
        }
        for (name, scores), style in zip(rivals.items(), RIVAL_STYLES, strict=True):
            axes.plot(layers, [score.f1 for score in scores], label=name, markersize=3.5, **style)
        axes.fill_between(
            layers, *np.array([at.f1_interval for at in probe.layers]).T, color=COLOURS[0], alpha=0.15, lw=0
        )
        axes.axhline(probe.always.f1, color="0.4", linestyle=":", label="always yes")
        axes.set_title(printable(probe.label[:30]), loc="left", parse_math=False)
        axes.set(ylabel="F1", ylim=(0, 1.02))
        layer_axis(axes, layers, layers)
        plain_frame(axes)
    figure.legend(*axes.get_legend_handles_labels(), loc="outside lower center", ncols=4, frameon=False)
    if len(shown) < len(probes):
        figure.suptitle(f"The first {len(shown)} of {len(probes)} labels", x=0.01, ha="left")
    return figure


def print_probe(screen: Console, session: Session, _: Any, probes: Sequence[Probe]) -> None:
    screen.print(probes_view(screen, probes, namer(session)))


def writers(*_: Any) -> Writers:
    return figure_writers(probe_figure)
