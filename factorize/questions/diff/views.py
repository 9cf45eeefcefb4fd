"""What differs between two models: in the terminal, and as a page."""

from collections.abc import Iterator
from typing import Any

from rich.console import Console, Group, RenderableType
from rich.text import Text

from factorize.questions.asking import Writers
from factorize.questions.diff.result import ChangedContext, ChangedFactor, ModelDifference
from factorize.render.elements import Element, card, element, factor_link, own_text, page_writer, table
from factorize.render.tables import is_coloured, table_of
from factorize.render.text import in_context, printable

_LAYER_HEADINGS = ["#layer", "#FVU", "#other", "#non-zeros", "#other", "#typical", "#changed", ""]
_FIT = (
    "FVU is the share of the variance that the dictionary leaves unexplained. The other model's figures stand beside "
    "the run's own. Then come the typical change of a factor, and how many have changed."
)
_KINDS = {"grew": "Grew", "shrank": "Shrank", "moved": "Moved to other tokens"}
_POOR = "the fit is too poor to tell"


def title(found: ModelDifference) -> str:
    return printable(f"From {found.model} to {found.other_model}")


def verdict(found: ModelDifference) -> str:
    counts = [len({own.factor for own in found.factors if own.kind == kind and own.is_reliable}) for kind in _KINDS]
    poor = ", ".join(str(own.layer) for own in found.layers if not own.is_reliable)
    said = "{:,} factors grew, {:,} shrank and {:,} moved, at some layer.".format(*counts)
    return (said if any(counts) else "No factor is seen to have changed.") + f" At layer {poor}, {_POOR}." * bool(poor)


def _layer_rows(found: ModelDifference) -> list[list[str]]:
    def cell(value: float | None, form: str) -> str:
        return "-" if value is None else format(value, form)

    return [
        [
            str(own.layer),
            cell(own.fvu, ".3f"),
            cell(own.other_fvu, ".3f"),
            cell(own.l0, ".0f"),
            cell(own.other_l0, ".0f"),
            f"{own.typical_change:+.2f}",
            f"{own.changed:,}",
            _POOR * (not own.is_reliable),
        ]
        for own in found.layers
    ]


def _sections(found: ModelDifference) -> Iterator[tuple[str, list[ChangedFactor]]]:
    """Yield the changed factors of each kind, each at its leading layer. Layers that cannot tell are left out."""
    for kind, heading in _KINDS.items():
        firsts: dict[int, ChangedFactor] = {}
        for own in found.factors:
            if own.kind == kind and own.is_reliable:
                firsts.setdefault(own.factor, own)
        if firsts:
            yield f"{heading}: {len(firsts):,} factor(s)", [*firsts.values()]


def _figures(own: ChangedFactor) -> str:
    return (
        f"layer {own.layer}; mean {own.mean:.2g} → {own.other_mean:.2g}; "
        + "change {:+.2f} ({:+.2f} to {:+.2f}); ".format(own.change, *own.interval)
        + "correlation {:.2f} ({:.2f} to {:.2f})".format(own.correlation, *own.correlation_interval)
    )


def _step(context: ChangedContext) -> str:
    return f"{context.activation:4.1f} → {context.other_activation:4.1f}"


def print_diff(screen: Console, _: Any, __: Any, found: ModelDifference) -> None:
    about = Text(printable(f"On {found.tokens:,} tokens of {found.corpus}. {_FIT}"))
    parts: list[RenderableType] = [Text(title(found), "bold"), about, "", table_of(_LAYER_HEADINGS, _layer_rows(found))]
    for heading, factors in _sections(found):
        parts += ["", Text(heading, "bold")]
        for own in (own for own in factors if own.contexts):
            parts += [Text.assemble((f"{own.factor} ", "bold"), printable(own.name)), Text(f"  {_figures(own)}", "dim")]
            for c in own.contexts[:2]:
                line = in_context(c.text, c.start, c.end, min(screen.width - 16, 84), is_coloured(screen))
                parts.append(Text.assemble((f"  {_step(c)} ", "green"), line, no_wrap=True))
    screen.print(Group(*parts, "", Text(verdict(found))))


def _factor(own: ChangedFactor, links: bool) -> list[Element]:
    def row(context: ChangedContext) -> Element:
        text, start, end = printable(context.text), context.start, context.end
        marked = element("span.flow", text[:start], element("mark.raises", text[start:end]), text[end:], dir="auto")
        return element("li", element("span.chip", _step(context)), marked)

    heading = element("h3", factor_link(own.factor, own.layer, links), " ", own_text(own.name))
    return [heading, element(".note", _figures(own)), element("ul.examples", *map(row, own.contexts))]


def _section(heading: str, factors: list[ChangedFactor], links: bool) -> Element:
    """Return the leading factors with their contexts, and then a table of the others."""
    leading = (part for own in factors if own.contexts for part in _factor(own, links))
    rows = [
        [
            factor_link(own.factor, own.layer, links),
            own_text(own.name),
            str(own.layer),
            f"{own.change:+.2f}",
            f"{own.correlation:.2f}",
        ]
        for own in factors
        if not own.contexts
    ]
    others = table(["#factor", "name", "#layer", "#change", "#correlation"], rows)
    return card(
        heading, "", *leading, rows and element("details", element("summary", f"The other {len(rows):,}"), others)
    )


def answer_page(found: ModelDifference, links: bool) -> Element:
    return element(
        "article.answer",
        element("h1", own_text(title(found))),
        element("p.note", own_text(f"On {found.tokens:,} tokens of {found.corpus}.")),
        element("p.finding", verdict(found)),
        card("The fit, by layer", _FIT, table(_LAYER_HEADINGS, _layer_rows(found))),
        *(_section(heading, factors, links) for heading, factors in _sections(found)),
    )


def writers(*_: Any) -> Writers:
    return {".html": page_writer(title, answer_page)}
