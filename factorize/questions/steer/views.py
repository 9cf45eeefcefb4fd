"""The answers of `steer` in the terminal."""

from typing import Any

from rich.console import Console, Group, RenderableType
from rich.table import Column
from rich.text import Text

from factorize.questions.steer.result import Behaviour, Erasure, Method, Steering, SweepScore
from factorize.render.tables import number_column, piece_text, plain_table, print_heading, table_of
from factorize.render.text import printable, seen_text, shortened
from factorize.session import Session

_HEADINGS = ["#add", "#effect", "#fluent", "#loss", "#repeats", "#random: effect", "#fluent", "a continuation"]
_KEY = (
    "The unchanged model reads the continuations. The effect is the factor's mean activation there, and a text that "
    "is not fluent counts as zero."
)
_EXAMPLE = 44  # characters


def _cells(score: SweepScore) -> list[str]:
    if score.loss is None:
        return ["-"] * 4
    return [f"{score.effect:.2f}", f"{score.fluent:.0%}", f"{score.loss:.2f}", f"{score.repeats:.0%}"]


def generation_view(found: Steering) -> RenderableType:
    parts: list[RenderableType] = []
    if said := found.generation:
        for heading, text in (("Without steering", said.plain), ("With steering", said.steered)):
            lines = "\n".join(map(printable, text.strip().splitlines())) or "(The model ends the text at once.)"
            parts += ["", Text(heading, "bold"), Text(lines)]
    if found.sweep:
        rows = (
            [f"{p.add:g}", *_cells(p.factor), *_cells(p.random)[:2], " ".join(p.factor.example.split())[:_EXAMPLE]]
            for p in found.sweep
        )
        parts += ["", table_of(_HEADINGS, rows), Text(_KEY, "dim")]
    return Group(*parts)


_TOKENS_NAMED, _STAND_INS_NAMED = 6, 5


def steering_view(steering: Steering) -> Group:
    changed = sorted((t for t in steering.tokens if t.after != t.before), key=lambda t: -abs(t.after - t.before))
    named = [
        Text.assemble(piece_text(steering.text[t.start : t.end]), (f" {t.before:.2f} → {t.after:.2f}", "green"))
        for t in changed[:_TOKENS_NAMED]
    ]
    more = f" and {len(changed) - len(named)} more" if len(changed) > len(named) else ""
    where = Text.assemble(f"At layer {steering.layer}: ", Text(", ").join(named) or "no activation changes", more)
    table = plain_table(
        Column(steering.target + " token" * (steering.target in ("next", "masked"))),
        *map(number_column, ("before", "after")),
        Column(""),
    )
    largest = max(0.01, *(abs(word.after - word.before) for word in steering.predictions))
    for word in steering.predictions:
        rise = word.after - word.before
        bar = Text(("+" if rise > 0 else "-") * round(20 * abs(rise) / largest))
        bar.stylize("dark_orange" if rise > 0 else "steel_blue1")
        figures = (format(own, "+.3f" if steering.target == "score" else ".1%") for own in (word.before, word.after))
        table.add_row(piece_text(word.piece), *figures, bar)
    moved = ["", f"The prediction moved by {steering.divergence:.3f} nats (KL)."] * (steering.target != "score")
    return Group(seen_text(steering.seen), where, "", table, *moved)


def erasure_view(found: Erasure) -> Group:
    shown = sum(not own.stands_in for own in found.factors) + _STAND_INS_NAMED
    rows = (
        [str(own.factor), shortened(own.name, 44), str(own.layer), f"{own.tokens:,}", "stands in" * own.stands_in]
        for own in found.factors[:shown]
    )
    parts: list[RenderableType] = [table_of(["#erased", "name", "#layer", "#tokens", ""], rows)]
    parts += [f"{len(found.factors) - shown} more factor(s) stand in for them."] * (len(found.factors) > shown)
    parts.append(f"The edited model has {found.remaining:.0%} of their activation on those tokens.")
    parts += ["Its loss on the corpus goes from {:.3f} to {:.3f}.".format(*found.loss)] if found.loss else []
    if found.accuracy:
        rows = (
            [own.group, f"{own.rows:,}", *(f"{x:.1%}" for x in (own.before, own.after, own.random))]
            for own in found.accuracy
        )
        parts += ["", table_of(["accuracy", "#rows", "#before", "#after", "#random erasure"], rows)]
    return Group(*parts, *[Text(printable(f"Wrote {found.saved}"))] * bool(found.saved))


def _method_cells(own: Method) -> list[str]:
    shares = f"{own.success:.0%}", "{:.0%} to {:.0%}".format(*own.interval), f"{own.found:.0%}", f"{own.fluent:.0%}"
    return [
        own.method,
        *shares,
        "-" if own.loss is None else f"{own.loss:.2f}",
        "" if own.layer is None else str(own.layer),
    ]


def behaviour_view(found: Behaviour, width: int) -> Group:
    rows = map(_method_cells, found.methods)
    lines = [f"{factor:>6}  {name}" for factor, name in zip(found.factors, found.names, strict=True)]
    examples = [f"{own.method}: {' '.join(own.example.split())}" for own in found.methods]
    return Group(
        Text(printable(f"Steering towards {found.behaviour}"), "bold"),
        f"Adding {found.add:.3g} to each of these factors at layer {found.layer}:",
        *(Text(shortened(printable(line), width)) for line in lines),
        "",
        table_of(["method", "#success", "#95% interval", "#found", "#fluent", "#loss", "#layer"], rows),
        f"A success is a fluent text with the behaviour. These are shares of {len(found.prompts)} held-out prompts; "
        f"{found.tuning} others chose the settings.",
        "",
        *(Text(shortened(printable(line), 3 * width - 20), "dim") for line in examples),
    )


def print_steer(screen: Console, session: Session, _: Any, found: Steering | Erasure | Behaviour) -> None:
    if not isinstance(found, Steering):
        screen.print(erasure_view(found) if isinstance(found, Erasure) else behaviour_view(found, screen.width))
        return
    if found.erasure:
        screen.print(erasure_view(found.erasure), "")
    for factor in () if found.erasure else found.factors:
        print_heading(screen, session, factor)
    screen.print(steering_view(found))
    if found.generation:
        screen.print(generation_view(found))
