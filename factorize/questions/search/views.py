"""The contexts that `search` has found, in the terminal."""

from collections import Counter
from collections.abc import Sequence
from typing import TYPE_CHECKING

from rich.console import Console
from rich.table import Column, Table
from rich.text import Text

from factorize.questions.search.matches import Match
from factorize.render.factors import _line, _place
from factorize.render.tables import (
    number_column,
    plain_table,
)

if TYPE_CHECKING:
    pass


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
        row = [Text(f"{match.score:.3f}", style="green"), _line(console, match, cells), Text(shared, style="cyan")]
        table.add_row(*row, *([_place(match)] if with_sources else []))
    return table


def leading_shared(matches: Sequence[Match], count: int) -> list[int]:
    """The shared factors that `match_table` shows most often."""
    shown = Counter(entry.factor for match in matches for entry in match.factors[:_SHARED_SHOWN])
    return [factor for factor, _ in shown.most_common(count)]
