"""Figures of importance by layer."""

from collections.abc import Sequence

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from factorize.factors.factor import Factor
from factorize.render.figures import COLOURS, layer_axis, plain_frame
from factorize.render.tables import factor_name

_MARKERS = "os^Dv"
_LEGEND_ROWS = 21


def _draw_curves(axes: Axes, factors: Sequence[Factor], layers: Sequence[int]) -> None:
    for number, factor in enumerate(factors):
        colour, marker = COLOURS[number % len(COLOURS)], _MARKERS[number % len(_MARKERS)]
        label = f"{factor.factor}: {factor_name(factor, 30, 3).plain or 'dead'}"
        axes.plot(layers, factor.importance, color=colour, marker=marker, markersize=4, label=label)
    layer_axis(axes, layers, layers)
    axes.set_ylabel("importance")
    axes.set_ylim(bottom=0)
    plain_frame(axes)
    columns = -(-len(factors) // _LEGEND_ROWS)
    legend = axes.legend(loc="upper left", bbox_to_anchor=(1, 1), frameon=False, fontsize=9, ncols=columns)
    for text in legend.get_texts():
        text.set_parse_math(False)


def curves_figure(factors: Sequence[Factor], layers: Sequence[int], model: str) -> Figure:
    figure = Figure((6 + 2.5 * -(-len(factors) // _LEGEND_ROWS), 4.5), layout="constrained")
    axes = figure.subplots()
    _draw_curves(axes, factors, layers)
    axes.set_title(f"Importance by layer in {model}", loc="left", parse_math=False)
    return figure


def overview_figure(importance: np.ndarray, examples: Sequence[Factor], layers: Sequence[int], model: str) -> Figure:
    """Every live factor's curve as a row of a heat map, beside a few drawn out."""
    figure = Figure((12, 4.5), layout="constrained")
    left, right = figure.subplots(1, 2, width_ratios=(4, 5))
    live = importance[importance.any(axis=1)]
    relative = live / live.max(axis=1, keepdims=True)
    centres = relative @ np.arange(len(layers)) / relative.sum(axis=1)
    rows = relative[np.lexsort((centres, relative.argmax(axis=1)))] if len(live) else np.zeros((1, len(layers)))
    image = left.imshow(rows, aspect="auto", interpolation="nearest", cmap="viridis", vmin=0, vmax=1)
    figure.colorbar(image, label="importance, as a share of its peak")
    layer_axis(left, layers, range(len(layers)))
    left.yaxis.set_major_locator(MaxNLocator(integer=True))
    left.set_ylabel("factors, sorted by peak layer")
    left.set_title(f"{len(live):,} factors of {model}", loc="left", parse_math=False)
    if examples:
        _draw_curves(right, examples, layers)
    right.set_title("Strong factors from each depth", loc="left")
    return figure
