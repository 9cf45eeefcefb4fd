"""The figures of the study of attention."""

from collections.abc import Callable, Mapping, Sequence

import numpy as np
from matplotlib.axes import Axes
from matplotlib.collections import LineCollection
from matplotlib.colors import to_rgb
from matplotlib.figure import Figure

from factorize.questions.study.attention.habits import TARGETS, Habit
from factorize.questions.study.attention.links import Links
from factorize.questions.study.attention.relations import Relation
from factorize.questions.study.attention.writers import Writers
from factorize.questions.study.views.parts import by_layer, panels, pieces, slanted_ticks
from factorize.render.colours import COLOURS
from factorize.render.text import printable

_NAMED_HEADS = 200  # with more, names would hide the map


def _by_layer(axes: Axes, heads: list[Habit], names: Mapping[str, str], part: Callable = lambda habit: habit) -> None:
    """A dot for each head, and a line through each layer's mean."""
    layers, means = np.array([habit.layer for habit in heads]), dict[str, list[float]]()
    for key, label in names.items():
        values = np.array([getattr(part(habit), key) for habit in heads], float)
        if np.isfinite(values).all():
            shift = 0.12 * (len(means) - (len(names) - 1) / 2)
            axes.scatter(layers + shift, values, 6, COLOURS[len(means)], alpha=0.45, linewidths=0)
            means[label] = values.reshape(layers.max(), -1).mean(axis=1).tolist()
    by_layer(axes, list(range(1, layers.max() + 1)), means)


def habits_figure(heads: list[Habit]) -> Figure:
    titles = ["Attention, by kind of token", "Attention, by place", "Entropy, in nats"]
    has_gradients = heads[0].gradients is not None
    figure, each = panels(*titles, *["Size of the loss's gradient by attention"] * has_gradients, columns=2)
    kinds = dict(zip(TARGETS, ("first position", "separator", "punctuation", "other"), strict=True))
    _by_layer(each[0], heads, {key: label for key, label in kinds.items() if key != "other"})
    _by_layer(each[1], heads, {key: f"{key} token" for key in ("previous", "same", "next")})
    _by_layer(each[2], heads, {"entropy": "from any token", "first_entropy": "from the first position"})
    if has_gradients:
        _by_layer(each[3], heads, kinds, lambda habit: habit.gradients)
    return figure


def distances_figure(heads: list[Habit], distances: list[list[float]]) -> Figure:
    figure, (flat, matrix) = panels("The heads, placed by their distances", "Jensen-Shannon distances", height=4.8)
    points, layers = np.array([habit.point for habit in heads]), [habit.layer for habit in heads]
    figure.colorbar(
        flat.scatter(points[:, 0], points[:, 1], 28, layers, cmap="viridis"), ax=flat, label="layer", shrink=0.7
    )
    for habit, point in zip(heads if len(heads) <= _NAMED_HEADS else [], points, strict=False):
        flat.annotate(f"{habit.layer}-{habit.head}", point, (0, 3), textcoords="offset points", ha="center", fontsize=5)
    flat.set_aspect("equal")
    flat.set_axis_off()
    ends = (0.5, layers[-1] + 0.5)
    figure.colorbar(matrix.imshow(distances, "magma", extent=(*ends, *ends[::-1])), ax=matrix, shrink=0.7)
    matrix.set(xlabel="layer", ylabel="layer")
    matrix.grid(False)
    return figure


def _paired_bars(axes: Axes, names: Sequence[str], series: Mapping[str, Sequence[float]]) -> None:
    for shift, colour, (label, values) in zip((-0.2, 0.2), (COLOURS[0], "0.65"), series.items(), strict=True):
        axes.bar(np.arange(len(names)) + shift, values, 0.4, color=colour, label=label)
    slanted_ticks(axes, names)
    axes.figure.legend(frameon=False, fontsize=8, ncols=2, loc="outside upper right")


def relations_figure(relations: list[Relation]) -> Figure:
    figure, [axes] = panels("Accuracy, by relation", height=4)
    ranked = sorted(relations, key=lambda entry: entry.baseline - entry.accuracy)
    series = {"best head": [at.accuracy for at in ranked], "best offset": [at.baseline for at in ranked]}
    _paired_bars(axes, [f"{at.relation[:14]} {at.layer}-{at.head}" for at in ranked], series)
    return figure


def writers_figure(found: list[Writers]) -> Figure:
    figure, [axes] = panels("Share of a factor's activation that is lost without three heads", height=3.4)
    series = {"the leading ones": [at.leading for at in found], "random ones": [at.random for at in found]}
    _paired_bars(axes, [str(at.factor) for at in found], series)
    axes.set(xlabel="factor", xlim=(-0.7, max(len(found), 10) - 0.3))
    return figure


def links_figure(found: Links) -> Figure:
    """Each token on the left attends to those on the right. Links to special tokens are grey."""
    columns, titles = min(4, len(found.heads)), (f"Head {head.layer}-{head.head}" for head in found.heads)
    figure, each = panels(*titles, columns=columns, height=0.6 + 0.19 * len(found.pieces))
    figure.set_figwidth(max(4, 2.75 * columns))
    for axes, head in zip(each, found.heads, strict=True):
        colours = [(*to_rgb("0.8" if found.special[to] else COLOURS[0]), min(share, 1)) for _, to, share in head.links]
        axes.add_collection(
            LineCollection([[(0, a), (1, b)] for a, b, _ in head.links], colors=colours, linewidths=1.4)
        )
        for place, piece in enumerate(found.pieces):
            for x, side in ((-0.04, "right"), (1.04, "left")):
                axes.text(x, place, printable(pieces([piece[:14]])), ha=side, va="center", fontsize=8, parse_math=False)
        axes.set(xlim=(-0.7, 1.7), ylim=(len(found.pieces) - 0.5, -0.5))
        axes.set_axis_off()
    return figure
