"""Figures of an evaluation, a comparison and probes."""

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.ticker import PercentFormatter

from factorize.questions.evaluate.result import DENSE, Evaluation, Figures
from factorize.questions.probe.scores import Score
from factorize.render.colours import COLOURS
from factorize.render.figures import layer_axis, plain_frame
from factorize.render.text import printable

if TYPE_CHECKING:
    from factorize.questions.compare.comparison import Comparison
    from factorize.questions.probe.measure import Probe

_STYLES: list[dict[str, Any]] = [
    {"color": COLOURS[0], "marker": "o"},
    {"color": COLOURS[1], "marker": "s"},
    {"color": COLOURS[2], "marker": "^"},
]
_MOST_PANELS = 20


def _curves(axes: Axes, found: Evaluation, title: str, solid: str, dashed: str = "", of_factors: bool = False) -> None:
    layers = [layer.layer for layer in found.layers]
    rivals: list[Sequence[Figures]] = [
        found.layers,
        [at.pca for at in found.layers],
        [at.random for at in found.layers],
    ]
    for rows, style in zip(rivals, _STYLES, strict=True):
        for name, line in ((solid, "-"), (dashed, "--")):
            if name:
                values = np.array([getattr(row, name) for row in rows], float) / (rows[0].factors if of_factors else 1)
                axes.plot(
                    layers, values, linestyle=line, markersize=3.5, fillstyle="full" if line == "-" else "none", **style
                )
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
    keys = [Line2D([], [], label=name, markersize=4, **style) for name, style in zip(names, _STYLES, strict=True)]
    keys += [
        Line2D([], [], color="0.3", label="refitted"),
        Line2D([], [], color="0.3", linestyle="--", label="as coded"),
    ]
    figure.legend(handles=keys, loc="outside lower center", ncols=len(keys), frameon=False)
    text = f"{found.tokens:,} {'held-out' if found.held_out else 'given'} tokens"
    figure.suptitle(f"{model}, on {text}", x=0.01, ha="left", parse_math=False)
    return figure


def comparison_figure(found: "Comparison") -> Figure:
    figure = Figure((10, 4.2), layout="constrained")
    left, right = figure.subplots(1, 2)
    cosines, correlations, best = np.array(
        [(m.cosine, m.correlation, m.activation_correlation) for m in found.matches]
    ).T
    curves = {"by atoms (cosine)": cosines, "by activations (correlation)": best}
    for (name, values), colour in zip(curves.items(), COLOURS, strict=False):
        left.ecdf(values, complementary=True, color=colour, label=name)
    left.set(xlabel="threshold", ylabel="factors that recur", xlim=(0, 1.01), ylim=(0, 1.01))
    left.yaxis.set_major_formatter(PercentFormatter(1))
    left.legend(frameon=False, loc="lower left")
    right.scatter(cosines, correlations, s=5, color=COLOURS[0], alpha=0.4, linewidths=0)
    right.set(xlabel="cosine with its match", ylabel="correlation with that match", xlim=(0, 1.01))
    for axes in (left, right):
        axes.axvline(found.threshold, color="0.5", linestyle=":")
        plain_frame(axes)
    figure.suptitle(printable(f"{found.run} against {found.other}"), x=0.01, ha="left", parse_math=False)
    return figure


def probe_figure(probes: Sequence["Probe"]) -> Figure:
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
        for (name, scores), style in zip(rivals.items(), _STYLES, strict=True):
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
