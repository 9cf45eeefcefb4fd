"""What figures have in common."""

from collections.abc import Sequence
from pathlib import Path

from matplotlib.axes import Axes
from matplotlib.figure import Figure

from factorize.config import PathLike
from factorize.errors import FactorizeError
from factorize.store.disk import replacing, require_place


def layer_axis(axes: Axes, layers: Sequence[int], positions: Sequence[int]) -> None:
    every = -(-len(layers) // 17)
    axes.set_xticks(positions[::every], [str(layer) for layer in layers[::every]])
    axes.set_xlabel("layer")


def plain_frame(axes: Axes) -> None:
    axes.grid(axis="y", color="0.9")
    axes.set_axisbelow(True)
    axes.spines[["top", "right"]].set_visible(False)


_FORMATS = ("png", "svg", "pdf", "jpg", "jpeg")


def figure_path(out: PathLike) -> Path:
    path = Path(out).expanduser()
    require_place(path)
    if path.suffix[1:].lower() not in _FORMATS or path.is_dir():
        raise FactorizeError(f"Cannot draw to {out}. Give --out as a file ending in .png, .svg, .pdf or .jpg.")
    return path


def save_figure(figure: Figure, out: PathLike) -> None:
    path = figure_path(out)
    with replacing(path) as partial:
        figure.savefig(partial, format=path.suffix[1:].lower(), dpi=150)
