"""An evaluation in the terminal and as a figure."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.ticker import PercentFormatter
from rich.console import Console, Group, RenderableType
from rich.table import Column, Table
from rich.text import Text

from factorize.questions.asking import Writers
from factorize.questions.evaluate.result import DENSE, Evaluation, Figures, Judged
from factorize.render.console import note
from factorize.render.figures import RIVAL_STYLES, figure_writers, layer_axis, plain_frame
from factorize.render.tables import number_column, plain_table
from factorize.session import Session

# Each figure's header, name and format.
_FIT = [("non-zeros", "l0", ".1f"), ("unexplained", "fvu", ".3f"), ("refitted", "fvu_refit", ".3f")]
_LOSS = [
    ("rise", "loss_rise", ".2f"),
    ("refitted", "loss_rise_refit", ".2f"),
    ("recovered", "loss_recovered", ".0%"),
    ("refitted", "loss_recovered_refit", ".0%"),
]
_FACTORS = [("dead", "dead", "d"), ("dense", "dense", "d"), ("duplicates", "duplicates", "d")]
_FACTORS += [("violation", "worst_violation", ".3f")]


def _rows(found: Evaluation) -> list[tuple[str, Judged]]:
    rows: list[tuple[str, Judged]] = [(str(layer.layer), layer) for layer in found.layers]
    return rows + [("all", found)] * (len(rows) > 1)


def _figure_table(found: Evaluation, figures: list[tuple[str, str, str]]) -> Table:
    """Return a table by layer. Each cell has the dictionary's figure, then PCA's and random atoms'."""
    rows = _rows(found)
    table = plain_table(number_column("layer"), *(Column(f" {header}", no_wrap=True) for header, _, _ in figures))
    columns = []
    for _, name, form in figures:
        values = [[getattr(rival, name) for rival in (row, row.pca, row.random)] for _, row in rows]
        cells = [["-" if value is None else format(value, form) for value in row] for row in values]
        widths = [max(map(len, part)) for part in zip(*cells, strict=True)]
        columns.append(
            [
                Text.assemble((f" {ours:>{widths[0]}}", "bold"), (f" {pca:>{widths[1]}} {random:>{widths[2]}}", "dim"))
                for ours, pca, random in cells
            ]
        )
    for (name, _), *row in zip(rows, *columns, strict=True):
        table.add_row(name, *row)
    return table


def _word_table(found: Evaluation) -> Table:
    figures = [_FIT[1], *([] if found.loss is None else _LOSS[::2])]
    table = plain_table(*map(number_column, ["layer", *(own for header, _, _ in figures for own in (header, "with"))]))
    for name, row in _rows(found):
        values = ((getattr(row, own), form) for _, key, form in figures for own in (key, f"{key}_word"))
        table.add_row(name, *("-" if value is None else format(value, form) for value, form in values))
    return table


def evaluation_view(found: Evaluation) -> Group:
    outliers = f", less {found.outliers:,} outlier states" if found.outliers else ""
    parts: list[RenderableType] = [
        f"{found.factors:,} factors on {found.tokens:,} {'held-out' if found.held_out else 'given'} tokens{outliers}.",
        Text.assemble(
            "Each figure is the ", ("dictionary's", "bold"), ", then ", ("PCA's and random atoms'", "dim"), "."
        ),
    ]
    sections = {"Variance": _FIT, f"Factors (dense: on over {DENSE:.0%} of states)": _FACTORS}
    if found.loss is not None:
        sections[f"Loss when spliced in (it is {found.loss:.2f} nats, over {found.predictions:,} predictions)"] = _LOSS
    for title, figures in sections.items():
        parts += ["", Text(title, "bold"), _figure_table(found, figures)]
    if found.fvu_word is not None:
        parts += ["", Text("Without the word part, and with it (it is no factor)", "bold"), _word_table(found)]
    return Group(*parts)


def _curves(axes: Axes, found: Evaluation, title: str, solid: str, dashed: str = "", of_factors: bool = False) -> None:
    layers = [layer.layer for layer in found.layers]
    rivals: list[Sequence[Figures]] = [
        found.layers,
        [at.pca for at in found.layers],
        [at.random for at in found.layers],
    ]
    for rows, style in zip(rivals, RIVAL_STYLES, strict=True):
        for name, line in ((solid, "-"), (dashed, "--")):
            if name:
                values = np.array([getattr(row, name) for row in rows], float) / (rows[0].factors if of_factors else 1)
                axes.plot(
                    layers, values, linestyle=line, markersize=3.5, fillstyle="full" if line == "-" else "none", **style
                )
    if getattr(found, word := f"{dashed}_word", None) is not None:
        values = np.array([getattr(row, word) for row in found.layers], float)
        axes.plot(layers, values, linestyle=":", color=RIVAL_STYLES[0]["color"])
    layer_axis(axes, layers, layers)
    plain_frame(axes)
    axes.set_title(title, loc="left", fontsize=10)
    axes.set_ylim(bottom=max(-0.5, min(0, axes.dataLim.y0)))
    if of_factors or "recovered" in solid:
        axes.yaxis.set_major_formatter(PercentFormatter(1))


def evaluation_figure(found: Evaluation, model: str) -> Figure:
    panels: list[tuple] = [("Variance unexplained", "fvu_refit", "fvu")]
    if found.loss is not None:
        panels += [
            ("Rise in loss when spliced in (nats)", "loss_rise_refit", "loss_rise"),
            ("Loss recovered, against the layer's mean", "loss_recovered_refit", "loss_recovered"),
        ]
    panels += [
        ("Non-zeros", "l0"),
        ("Factors that do not fire", "dead", "", True),
        (f"Factors that fire on over {DENSE:.0%} of states", "dense", "", True),
    ]
    figure = Figure((2 * len(panels), 6.5), layout="constrained")
    for axes, panel in zip(figure.subplots(2, len(panels) // 2).flat, panels, strict=True):
        _curves(axes, found, *panel)
    names = (f"{found.factors:,} factors", "PCA", "random atoms")
    keys = [Line2D([], [], label=name, markersize=4, **style) for name, style in zip(names, RIVAL_STYLES, strict=True)]
    keys += [
        Line2D([], [], color="0.3", label="refitted"),
        Line2D([], [], color="0.3", linestyle="--", label="as coded"),
    ]
    keys += [Line2D([], [], color="0.3", linestyle=":", label="with the word part")] * (found.fvu_word is not None)
    figure.legend(handles=keys, loc="outside lower center", ncols=len(keys), frameon=False)
    text = f"{found.tokens:,} {'held-out' if found.held_out else 'given'} tokens"
    figure.suptitle(f"{model}, on {text}", x=0.01, ha="left", parse_math=False)
    return figure


def print_evaluate(screen: Console, _: Session, __: Any, found: Evaluation) -> None:
    screen.print(evaluation_view(found))


def remarks(_: Session, __: Any, found: Evaluation) -> None:
    for warning in found.warnings:
        note(warning, "warning: ", "bold yellow")


def writers(session: Session, _: Any) -> Writers:
    return figure_writers(lambda found: evaluation_figure(found, session.model_name))
