"""A factor's neighbours, and its effect on predictions, for the terminal."""

from rich.console import Console, Group, RenderableType
from rich.table import Column
from rich.text import Text

from factorize.analysis.family import Family
from factorize.analysis.neighbors import Neighbors
from factorize.analysis.steering import Steering
from factorize.views.tables import number_column, piece_text, plain_table
from factorize.views.terminal import factor_table

_TOKENS_NAMED = 6


def neighbors_view(console: Console, found: Neighbors) -> Group:
    cosines = {"cosine": [f"{near.cosine:.2f}" for near in found.direction]}
    together = {
        "corr.": [f"{other.correlation:.2f}" for other in found.together],
        "share": [f"{other.share:.0%}" for other in found.together],
    }
    sections: dict[str, RenderableType | None] = {
        "Near in direction": factor_table(console, found.direction, cosines) if found.direction else None,
    }
    if found.tokens:  # a run may lack its codes
        title = f"Firing with it at layer {found.layer}, over {found.tokens:,} tokens"
        sections[title] = factor_table(console, found.together, together) if found.together else None
    if found.vocabulary is not None:
        words = (Text.assemble(piece_text(word.piece), (f" {word.logit:+.1f}", "dim")) for word in found.vocabulary)
        sections["Words that it promotes, with the rise in their logits"] = Text("  ").join(words)
    return Group(*(part for title, body in sections.items() for part in ("", Text(title, "bold"), body or "none")))


def family_view(console: Console, found: Family, count: int) -> Group:
    """Return a table of the factor's parents and one of its children, each of at most `count` rows."""
    parts: list[RenderableType] = []
    for title, relatives in (("It fires under", found.parents), ("These fire under it", found.children)):
        if shown := relatives[:count]:
            table = factor_table(console, shown, {"share": [f"{other.share:.0%}" for other in shown]})
            more = f" ({count} of {len(relatives):,}; -n shows more)" * (len(relatives) > count)
            parts += ["", Text.assemble((title, "bold"), more), table]
    if not parts and found.factor.tier is not None:
        parts = ["", Text("It has no parents and no children.", "dim")]
    return Group(*parts)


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
    return Group(where, "", table, "", f"The prediction moved by {steering.divergence:.3f} nats (KL).")
