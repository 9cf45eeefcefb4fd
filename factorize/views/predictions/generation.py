"""Steered generation and its sweep, for the terminal."""

from rich.console import Group, RenderableType
from rich.text import Text

from factorize.analysis.steering import Steering, SweepScore
from factorize.views.tables import table_of
from factorize.views.text import printable

_HEADINGS = ["#add", "#effect", "#loss", "#repeats", "#random: effect", "#loss", "#repeats", "a continuation"]
_KEY = (
    "The unchanged model reads the continuations. The effect is the factor's mean activation there. A higher loss, or "
    "more repeats, is damage to fluency."
)
_EXAMPLE = 44  # characters


def _cells(score: SweepScore) -> list[str]:
    if score.loss is None:
        return ["-"] * 3
    return [f"{score.effect:.2f}", f"{score.loss:.2f}", f"{score.repeats:.0%}"]


def generation_view(found: Steering) -> RenderableType:
    parts: list[RenderableType] = []
    if said := found.generation:
        for heading, text in (("Without steering", said.plain), ("With steering", said.steered)):
            lines = "\n".join(map(printable, text.strip().splitlines())) or "(The model ends the text at once.)"
            parts += ["", Text(heading, "bold"), Text(lines)]
    if found.sweep:
        rows = (
            [f"{p.add:g}", *_cells(p.factor), *_cells(p.random), " ".join(p.factor.example.split())[:_EXAMPLE]]
            for p in found.sweep
        )
        parts += ["", table_of(_HEADINGS, rows), Text(_KEY, "dim")]
    return Group(*parts)
