"""The panels of the figure that `benchmarks.paper` draws."""

import numpy as np
from matplotlib.axes import Axes

from factorize import Factor
from factorize.render.figures import COLOURS, layer_axis, plain_frame


def draw_shapes(shapes: Axes, peaks: Axes, factors: list[Factor], layers: list[int]) -> None:
    """The curves by where they peak, and how many peak where: without a gap there, two shapes would be one."""
    for colour, name, levels in zip(COLOURS, ("low", "mid and high"), (("low",), ("mid", "high")), strict=False):
        curves = np.array([factor.importance for factor in factors if factor.level in levels])
        lower, median, upper = np.quantile(curves / curves.max(axis=1, keepdims=True), [0.25, 0.5, 0.75], axis=0)
        shapes.plot(layers, median, color=colour, label=name)
        shapes.fill_between(layers, lower, upper, color=colour, alpha=0.2, linewidth=0)
    shapes.set(ylabel="importance, as a share of its peak", ylim=(0, 1.02))
    shapes.set_title("Median curves, with quartiles", loc="left")
    below = np.zeros(len(layers))
    for colour, level in zip(COLOURS, ("low", "mid", "high", "mid-high"), strict=False):
        counts = np.array([sum(f.level == level and f.peak_layer == layer for f in factors) for layer in layers])
        if counts.any():
            peaks.bar(layers, counts, bottom=below, color=colour, label=f"{level}: {counts.sum():,}")
        below += counts
    peaks.set_ylabel("factors")
    peaks.set_title("Where importance peaks", loc="left")
    for axes in (shapes, peaks):
        layer_axis(axes, layers, layers)
        plain_frame(axes)
        axes.legend(frameon=False)


def draw_senses(axes: Axes, factor: int, layers: list[int], label: str, values: np.ndarray, has: np.ndarray) -> None:
    jitter = np.random.default_rng(0).uniform(-0.15, 0.15, values.shape)
    for colour, name, mask, side in ((COLOURS[3], label, has, -0.2), ("0.35", "other senses", ~has, 0.2)):
        places = np.arange(len(layers))[:, None] + side + jitter
        axes.scatter(places[:, mask], values[:, mask], 8, colour, alpha=0.6, linewidths=0, label=name)
    layer_axis(axes, layers, range(len(layers)))
    plain_frame(axes)
    axes.set_ylabel("activation")
    axes.set_title(f"Factor {factor} on each use of the word", loc="left")
    axes.legend(frameon=False, loc="lower left", markerscale=2)
