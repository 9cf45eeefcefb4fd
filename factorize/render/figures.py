"""What figures have in common, and how one is saved."""

from collections.abc import Callable, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

from factorize.store.disk import replacing

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure


# Okabe and Ito's colours, which colour-blind readers can tell apart, less the yellow.
COLOURS = ["#0072B2", "#D55E00", "#009E73", "#CC79A7", "#E69F00", "#56B4E9", "#000000"]
ENDINGS = (".png", ".svg", ".pdf", ".jpg", ".jpeg")
# The styles of a result's curve, and of the curves of its two baselines.
RIVAL_STYLES: list[dict[str, Any]] = [{"color": COLOURS[at], "marker": marker} for at, marker in enumerate("os^")]


def layer_axis(axes: "Axes", layers: Sequence[int], positions: Sequence[int]) -> None:
    every = -(-len(layers) // 17)
    axes.set_xticks(positions[::every], [str(layer) for layer in layers[::every]])
    axes.set_xlabel("layer")


def plain_frame(axes: "Axes") -> None:
    axes.grid(axis="y", color="0.9")
    axes.set_axisbelow(True)
    axes.spines[["top", "right"]].set_visible(False)


def save_figure(figure: "Figure", path: Path) -> None:
    with replacing(path) as partial:
        figure.savefig(partial, format=path.suffix[1:].lower(), dpi=150)


def figure_writers(draw: Callable[[Any], "Figure"]) -> dict[str, Callable[[Any, Path], None]]:
    """Return, for each ending of a figure's file, a function that draws an answer and saves it there."""
    return dict.fromkeys(ENDINGS, lambda answer, path: save_figure(draw(answer), path))
