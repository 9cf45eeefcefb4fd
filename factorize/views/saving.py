"""A figure to a file."""

from pathlib import Path

from matplotlib.figure import Figure

from factorize.config import PathLike
from factorize.errors import FactorizeError
from factorize.store.disk import replacing, require_place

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
