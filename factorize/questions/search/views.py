"""The contexts that `search` has found, in the terminal and in a notebook."""

from collections import Counter
from collections.abc import Sequence
from typing import Any

from rich.console import Console
from rich.table import Column, Table
from rich.text import Text

from factorize.factors.factor import describe_factor
from factorize.questions.search.question import Match
from factorize.render import notebook
from factorize.render.console import note
from factorize.render.tables import context_line, factor_table, number_column, plain_table, source_text
from factorize.session import Session

_SHARED_SHOWN = 3


def match_table(console: Console, matches: Sequence[Match]) -> Table:
    with_sources = console.width >= 120
    cells = max(20, console.width - 7 - 18 - 24 * with_sources)
    columns = [
        number_column("score"),
        Column(f"layer {matches[0].layer}", width=cells),
        Column("shared factors", no_wrap=True),
    ]
    table = plain_table(*columns, *([Column("source", no_wrap=True)] if with_sources else []))
    for match in matches:
        shared = " ".join(str(entry.factor) for entry in match.factors[:_SHARED_SHOWN])
        row = [
            Text(f"{match.score:.3f}", style="green"),
            context_line(console, match, cells),
            Text(shared, style="cyan"),
        ]
        table.add_row(*row, *([source_text(match)] if with_sources else []))
    return table


def print_search(screen: Console, session: Session, _: Any, matches: list[Match]) -> None:
    if not matches:
        note("No indexed context matches at that layer.")
        return
    shown = Counter(entry.factor for match in matches for entry in match.factors[:_SHARED_SHOWN])
    commonest = [describe_factor(session.reader, factor) for factor, _ in shown.most_common(6)]
    screen.print(match_table(screen, matches), "", factor_table(screen, commonest))


def matches_html(matches: Sequence[Match]) -> str:
    return notebook.contexts_html(matches, figure=("cosine", "score"))
