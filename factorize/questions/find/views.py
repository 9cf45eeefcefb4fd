"""The factors that `find` has found, in the terminal and in a notebook."""

from collections.abc import Sequence
from typing import Any

from rich.console import Console, Group
from rich.table import Column
from rich.text import Text

from factorize.errors import option
from factorize.questions.find.question import FindRequest
from factorize.questions.find.result import FoundFactor
from factorize.render import notebook
from factorize.render.console import note
from factorize.render.tables import activation_text, factor_table, is_coloured, number_column, plain_table
from factorize.render.text import in_context
from factorize.session import Session

_SPANS_SHOWN, _WEAK_MATCH = 3, 0.15


def print_find(screen: Console, _: Session, __: Any, found: Sequence[FoundFactor]) -> None:
    table = factor_table(screen, found, {"match": [f"{factor.score:.2f}" for factor in found]})
    spans = plain_table(number_column("factor"), Column("where it fires", no_wrap=True))
    for factor in found:
        for number, span in enumerate(factor.spans[:_SPANS_SHOWN]):
            line = in_context(span.text, span.start, span.end, min(screen.width - 16, 90), is_coloured(screen))
            spans.add_row(
                "" if number else str(factor.factor), Text.assemble(activation_text(span.activation), " ", line)
            )
    if found:
        screen.print(Group(table, "", spans) if spans.row_count else table)


def remarks(_: Session, request: FindRequest, found: Sequence[FoundFactor]) -> None:
    like, unlike = option("like"), option("unlike")
    if request.like and not found:
        note(f"No factor fires more on the {like} texts than on the {unlike} texts. Give texts that differ.")
    elif not request.like and (not found or found[0].score < _WEAK_MATCH):
        note(f"No factor matches the query well. Try other words, or an example with {like}.")


def found_html(found: Sequence[FoundFactor]) -> str:
    def cell(factor: FoundFactor) -> str:
        fired = (notebook.shaded(span.text[span.start : span.end], 1, True) for span in factor.spans)
        return " ".join([f"{factor.score:.2f}", *fired])

    return notebook.factors_html(found, {"match": [*map(cell, found)]})
