"""The factors that `find` has found, in the terminal and in a notebook."""

from collections.abc import Sequence

from rich.console import Console, Group, RenderableType
from rich.table import Column
from rich.text import Text

from factorize.questions.find.result import FoundFactor
from factorize.render.factors import factor_table
from factorize.render.tables import activation_text, is_coloured, number_column, plain_table
from factorize.render.text import in_context

_SPANS_SHOWN = 3


def found_view(console: Console, found: Sequence[FoundFactor]) -> RenderableType:
    table = factor_table(console, found, {"match": [f"{factor.score:.2f}" for factor in found]})
    spans = plain_table(number_column("factor"), Column("where it fires", no_wrap=True))
    for factor in found:
        for number, span in enumerate(factor.spans[:_SPANS_SHOWN]):
            line = in_context(span.text, span.start, span.end, min(console.width - 16, 90), is_coloured(console))
            spans.add_row(
                "" if number else str(factor.factor), Text.assemble(activation_text(span.activation), " ", line)
            )
    return Group(table, "", spans) if spans.row_count else table
