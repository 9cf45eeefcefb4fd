"""The answer of `flag` in the terminal, and as a page."""

from typing import Any

from rich.console import Console
from rich.text import Text

from factorize.errors import option
from factorize.questions.flag.question import FlagRequest
from factorize.questions.flag.result import Flags
from factorize.render.console import note
from factorize.render.elements import Element, card, element, factor_link, own_text, table
from factorize.render.tables import table_of
from factorize.render.text import printable, shortened
from factorize.session import Session

_FACTORS = 6


def _verdict(found: Flags) -> str:
    counts = f"{found.flagged:,} of {len(found.rows):,} rows ({found.flagged / len(found.rows):.1%})"
    return printable(f"{counts} of {found.table} are flagged for {found.about}.")


def _quality(found: Flags, where: str) -> str:
    if found.precision is None:
        return ""
    alone = "" if found.f1_factors is None else f" Without phrases, the F1 is {found.f1_factors:.2f}."
    return f"{where}: precision {found.precision:.2f}, recall {found.recall:.2f}, F1 {found.f1:.2f}.{alone}"


def _leading_phrases(found: Flags) -> str:
    leading = [f"“{phrase}” {weight:+.1f}" for phrase, weight in found.phrases.items() if weight > 0][:_FACTORS]
    return printable(f"Of its {len(found.phrases):,} phrases, these lead: {', '.join(leading)}.") if leading else ""


def answer_page(found: Flags, links: bool) -> Element:
    """Return the page of flags whose detector was not loaded from a file."""
    rows = (
        [factor_link(own.factor, own.layer, links), f"{own.weight:+.2f}", own_text(own.name)] for own in found.factors
    )
    examples = (element("li", element("span.flow", own_text(example))) for example in found.examples)
    return element(
        "article.answer",
        element("h1", own_text(f"Flags in {found.table}")),
        element("p.finding", own_text(f"{_verdict(found)} {_quality(found, 'On held-out rows')}")),
        *(element("p.warning", own_text(remark)) for remark in found.notes),
        found.examples
        and card("Some of the flagged rows", "They are drawn at random.", element("ul.examples", *examples)),
        card("The detector", _leading_phrases(found), table(["#factor", "#weight", "name"], rows)),
    )


def print_flag(screen: Console, _: Session, request: FlagRequest, found: Flags) -> None:
    screen.print(Text(_verdict(found), "bold"))
    if quality := _quality(found, "On this table" if request.detector else "On held-out rows"):
        screen.print(quality)
    shown = found.factors[:_FACTORS]
    rows = ([str(own.factor), f"{own.weight:+.2f}", shortened(own.name, screen.width - 18)] for own in shown)
    screen.print("", table_of(["#factor", "#weight", "name"], rows))
    if rest := len(found.factors) - len(shown):
        screen.print(Text(f"and {rest:,} more", "dim"))
    if phrases := _leading_phrases(found):
        screen.print(Text(phrases))
    if found.examples:
        screen.print("", Text("Some of the flagged rows, at random:", "bold"), sep="\n")
    for example in found.examples:
        screen.print(Text(f"  {shortened(printable(example), screen.width - 2)}"))
    if not request.out:
        note(f"{option('out', 'flagged.csv')} writes every row with its score, its flag and its span.")


def remarks(_: Session, request: Any, found: Flags) -> None:
    for remark in found.notes:
        note(remark, "note: ", "bold yellow")
    for path in (*(request.out or ()), *(request.save or ())):
        note(f"Wrote {path}")
