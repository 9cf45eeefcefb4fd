"""The answer of `flag` in the terminal."""

from typing import Any

from rich.console import Console
from rich.text import Text

from factorize.errors import option
from factorize.questions.flag.question import FlagRequest
from factorize.questions.flag.result import Flags
from factorize.render.console import note
from factorize.render.tables import table_of
from factorize.render.text import printable, shortened
from factorize.session import Session

_FACTORS = 6


def print_flag(screen: Console, _: Session, request: FlagRequest, found: Flags) -> None:
    counts = f"{found.flagged:,} of {len(found.rows):,} rows ({found.flagged / len(found.rows):.1%})"
    screen.print(Text(printable(f"{counts} of {found.table} are flagged for {found.about}."), "bold"))
    if found.precision is not None:
        where = "On this table" if request.detector else "On held-out rows"
        alone = "" if found.f1_factors is None else f" Without phrases, the F1 is {found.f1_factors:.2f}."
        screen.print(f"{where}: precision {found.precision:.2f}, recall {found.recall:.2f}, F1 {found.f1:.2f}.{alone}")
    shown = found.factors[:_FACTORS]
    rows = ([str(own.factor), f"{own.weight:+.2f}", shortened(own.name, screen.width - 18)] for own in shown)
    screen.print("", table_of(["#factor", "#weight", "name"], rows))
    if rest := len(found.factors) - len(shown):
        screen.print(Text(f"and {rest:,} more", "dim"))
    if leading := [f"“{phrase}” {weight:+.1f}" for phrase, weight in found.phrases.items() if weight > 0][:_FACTORS]:
        screen.print(Text(printable(f"Of its {len(found.phrases):,} phrases, these lead: {', '.join(leading)}.")))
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
