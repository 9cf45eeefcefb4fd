"""What the terminal's tables have in common."""

from collections.abc import Callable, Iterable, Sequence

from rich import box
from rich.console import Console
from rich.table import Column, Table
from rich.text import Text

from factorize.factors.descriptions import NO_RULE, Description
from factorize.factors.factor import Factor
from factorize.render.text import printable, words_text

LABEL_STYLE = "bold italic"
Namer = Callable[[int], Factor | None]  # it gives None for a run that is not encoded yet


def plain_table(*columns: Column) -> Table:
    return Table(
        *columns, box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False, padding=(0, 1, 0, 0), header_style="bold"
    )


def number_column(header: str) -> Column:
    return Column(header, justify="right", no_wrap=True)


def table_of(headings: Sequence[str], rows: Iterable[Sequence[str]]) -> Table:
    """Return a table of plain text. A heading that starts with `#` is that of a column of numbers."""
    table = plain_table(*(number_column(name[1:]) if name.startswith("#") else Column(name) for name in headings))
    for row in rows:
        table.add_row(*(Text(printable(cell)) for cell in row))
    return table


def is_coloured(console: Console) -> bool:
    return console.color_system is not None and not console.no_color


def label_text(label: str) -> Text:
    return Text(f"“{printable(label)}”", LABEL_STYLE)


def position_mark(factor: Factor) -> Text:
    """The top words of such a factor mean little."""
    return Text("(position) " * factor.positional, "dim")


def description_text(found: Description) -> Text:
    """The score comes first, so that it stays when a line is cut."""
    if found.text is None:
        return Text(NO_RULE, "dim")
    return Text.assemble((f"{printable(found.by)[-16:]} {found.score:.2f}: ", "dim"), printable(found.text))


def factor_name(factor: Factor, cells: int, words: int = 5) -> Text:
    """Return a factor's label, or else its description, or else its top words."""
    if factor.label:
        name = label_text(factor.label)
    elif factor.description and factor.description.text:
        name = description_text(factor.description)
    else:
        name = words_text(factor.top_words[:words], factor.top_pieces[:words])
    name = Text.assemble(position_mark(factor), name)
    name.truncate(cells, overflow="ellipsis")
    return name


def piece_text(piece: str, cells: int = 20) -> Text:
    shown = words_text(*[[piece.strip() or piece]] * 2)
    shown.truncate(cells, overflow="ellipsis")
    return shown


def activation_text(activation: float) -> Text:
    return Text(f"{activation:5.{1 if activation < 999 else 0}f}", "green")


def numbered_name(number: int | None, name: Namer, cells: int) -> Text:
    """Return a factor's number and its name, or a dash for None."""
    factor = None if number is None else name(number)
    return Text.assemble(f"{'-' if number is None else number:>5} ", factor_name(factor, cells) if factor else "")
