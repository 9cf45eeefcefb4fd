"""A study's tables, for the terminal."""

from typing import Any

from rich.console import Console, Group, RenderableType
from rich.table import Column
from rich.text import Text

from factorize.questions.study.views.page import numeric_columns
from factorize.render.tables import number_column, plain_table
from factorize.render.text import printable

_ROWS = 50


def print_study(screen: Console, _: Any, __: Any, page: Any) -> None:
    """Print the sections and the finding of a page or a draft. Sections that are only a figure are left out."""
    parts: list[RenderableType] = []
    for section in (section for section in page.sections if section.headers):
        kinds = zip(section.headers, numeric_columns(section), strict=True)
        table = plain_table(*(number_column(header) if is_numeric else Column(header) for header, is_numeric in kinds))
        for row in section.rows[:_ROWS]:
            table.add_row(*(Text(printable(text)) for text in row))
        parts += [Text(printable(section.title), "bold"), *[Text(printable(section.note), "dim")] * bool(section.note)]
        parts += [table] * bool(section.rows)
        parts += [Text(f"The first {_ROWS} of {len(section.rows):,}; JSON has all.", "dim")] * (
            len(section.rows) > _ROWS
        )
        parts.append("")
    screen.print(Group(*parts, Text(printable(page.finding), "bold")))
