"""The changed prediction, the steered generation and its sweep, in the terminal."""

from typing import Any

from rich.console import Console, Group, RenderableType
from rich.table import Column
from rich.text import Text

from factorize.questions.steer.steering import Steering, SweepScore
from factorize.render.tables import number_column, piece_text, plain_table, print_heading, table_of
from factorize.render.text import printable, seen_text
from factorize.session import Session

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


_TOKENS_NAMED = 6


def steering_view(steering: Steering) -> Group:
    changed = sorted((t for t in steering.tokens if t.after != t.before), key=lambda t: -abs(t.after - t.before))
    named = [
        Text.assemble(piece_text(steering.text[t.start : t.end]), (f" {t.before:.2f} → {t.after:.2f}", "green"))
        for t in changed[:_TOKENS_NAMED]
    ]
    more = f" and {len(changed) - len(named)} more" if len(changed) > len(named) else ""
    where = Text.assemble(f"At layer {steering.layer}: ", Text(", ").join(named) or "no activation changes", more)
    table = plain_table(Column(f"{steering.target} token"), *map(number_column, ("before", "after")), Column(""))
    largest = max(0.01, *(abs(word.after - word.before) for word in steering.predictions))
    for word in steering.predictions:
        rise = word.after - word.before
        bar = Text(("+" if rise > 0 else "-") * round(20 * abs(rise) / largest))
        bar.stylize("dark_orange" if rise > 0 else "steel_blue1")
        table.add_row(piece_text(word.piece), f"{word.before:.1%}", f"{word.after:.1%}", bar)
    return Group(
        seen_text(steering.seen), where, "", table, "", f"The prediction moved by {steering.divergence:.3f} nats (KL)."
    )


def print_steer(screen: Console, session: Session, _: Any, found: Steering) -> None:
    print_heading(screen, session, found.factor)
    screen.print(steering_view(found))
    if found.generation:
        screen.print(generation_view(found))
