"""Tables for the terminal: what they have in common, and those of a run, its factors and their contexts."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from functools import cache, partial
from itertools import accumulate

from rich import box
from rich.console import Console, ConsoleOptions, Group, RenderResult
from rich.table import Column, Table
from rich.text import Text

from factorize.factors.contexts import Context, Located, spelled_out
from factorize.factors.descriptions import Description, credit
from factorize.factors.factor import Factor, WordFactor, describe_factor
from factorize.factors.info import RunInfo, info_rows
from factorize.render.text import in_context, printable, sparkline, words_text
from factorize.session import Session

LABEL_STYLE = "bold italic"
Namer = Callable[[int], Factor | None]  # it gives None for a run that is not encoded yet
_ROLE_CELLS, _NARROWEST_TEXT = 9, 8


class _WholeNumbers(Table):
    """A table that never cuts a number short. If it is too wide, its later columns go into another table below it."""

    def __rich_console__(self, console: Console, options: ConsoleOptions) -> RenderResult:
        widths = []
        for column in self.columns:
            cells = max((console.measure(cell).maximum for cell in column.cells), default=0)
            heading = max(map(len, str(column.header).split()), default=0)
            if column.justify == "right":  # Its heading may wrap, if there is no room for it.
                column.min_width = max(cells, heading)
            widths.append(2 + (column.min_width or max(heading, min(cells, _NARROWEST_TEXT))))
        fitting = max(2, sum(total <= options.max_width + 2 for total in accumulate(widths)))
        if fitting < len(widths):
            for columns in (self.columns[:fitting], [self.columns[0], *self.columns[fitting:]]):
                part = plain_table(*(column.copy() for column in columns))
                for row in zip(*(column.cells for column in columns), strict=True):
                    part.add_row(*row)
                yield part if columns[1] is self.columns[1] else Group("", part)
            return
        numbers = [column for column in self.columns if column.justify == "right"]
        if (
            sum(widths) + sum(max(0, len(str(own.header)) - (own.min_width or 0)) for own in numbers)
            > options.max_width + 2
        ):
            for column in numbers:
                column.width, column.no_wrap = column.min_width, False
        yield from super().__rich_console__(console, options)


def plain_table(*columns: Column) -> Table:
    return _WholeNumbers(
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
    """Return a mark for a factor that fires on a position, since its top words mean little."""
    return Text("(position) " * factor.positional, "dim")


def description_text(found: Description) -> Text:
    """Return a description with its score in front, where the score stays if the line is cut."""
    if found.text is None:
        return Text(found.text_or_lack, "dim")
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


def context_line(console: Console, context: Located, cells: int) -> Text:
    """Return a context as one line. A token of a chat has its role in front."""
    role = Text(printable(context.role)[:_ROLE_CELLS], "magenta") if context.role else Text()
    if role:
        role.truncate(_ROLE_CELLS if cells > 60 else 4, overflow="crop", pad=True)
        role.append(" ")
    line = in_context(*spelled_out(context), cells - role.cell_len, is_coloured(console))
    return Text.assemble(role, line, no_wrap=True, overflow="crop")


def source_text(context: Located) -> Text:
    where = context.source.place
    return Text(printable(where if len(where) <= 22 else "…" + where[-21:]), style="dim")


def factor_heading(factor: Factor, layers: Sequence[int]) -> Text:
    heading = Text.assemble((f"factor {factor.factor}", "bold"), "  ")
    if factor.label:
        heading.append(label_text(factor.label)).append("  ")
    if factor.tier is not None:
        heading.append(f"tier {factor.tier}  ")
    if factor.level is None:
        return heading.append("never fires on this corpus", "dim")
    curve = Text.assemble((f"{layers[0]} ", "dim"), sparkline(factor.importance), (f" {layers[-1]}", "dim"))
    reach = "" if factor.reach is None else f", reach {factor.reach:g}"
    about = f"  {factor.level}{reach}, peak at layer {factor.peak_layer}, present in {factor.density:.2%}"
    about += ", encodes position" * factor.positional
    if match := factor.best_match:
        about += f", stability {match.cosine:.2f}"
    heading = Text.assemble(heading, curve, about)
    if found := factor.description:
        heading.append(f"\n{printable(found.text_or_lack)}").append(f"  ({printable(credit(found))})", "dim")
        heading.append(f"\n{printable(found.remark)}" * bool(found.remark), "italic")
    return heading


def factor_table(console: Console, factors: Sequence[Factor], more: Mapping[str, list[str]] | None = None) -> Table:
    """Return a table of factors. `more` has the cells of further columns, by their headers."""
    columns: dict[str, Sequence[str | Text]] = {
        "factor": [str(factor.factor) for factor in factors],
        "tier": ["" if factor.tier is None else str(factor.tier) for factor in factors],
        "level": [factor.level or "dead" for factor in factors],
        "reach": ["" if factor.reach is None else f"{factor.reach:g}" for factor in factors],
        "peak": ["" if factor.peak_layer is None else str(factor.peak_layer) for factor in factors],
        "by layer": [sparkline(factor.importance) for factor in factors],
        "fires": [f"{factor.density:.2%}" for factor in factors],
        "stability": [f"{factor.best_match.cosine:.2f}" if factor.best_match else "" for factor in factors],
        "its share": [f"{f.word_share:.0%} at {f.word_layer:>2}" for f in factors if isinstance(f, WordFactor)],
        **(more or {}),
    }
    columns = {header: cells for header, cells in columns.items() if any(cells)}
    room = max(12, console.width - sum(2 + max(map(len, [header, *cells])) for header, cells in columns.items()))
    is_described = any(factor.description for factor in factors)
    table = plain_table(
        *(
            Column(header, no_wrap=True) if header in ("level", "by layer") else number_column(header)
            for header in columns
        ),
        Column("top words, and description" if is_described else "top words"),
    )
    for factor, *cells in zip(factors, *columns.values(), strict=True):
        words = Text.assemble(position_mark(factor), words_text(factor.top_words, factor.top_pieces))
        words = Text.assemble(label_text(factor.label), " ", words) if factor.label else words
        words.truncate(room, overflow="ellipsis")
        if factor.description:
            (below := description_text(factor.description)).truncate(room, overflow="ellipsis")
            words = Text.assemble(words, "\n", below)
        table.add_row(*cells, words)
    return table


def info_table(info: RunInfo) -> Table:
    table = Table.grid(Column(style="bold", no_wrap=True), Column(overflow="fold"), padding=(0, 2))
    for name, value in info_rows(info).items():
        table.add_row(name, Text(printable(value)))
    return table


def factor_sample(console: Console, factor: Factor, contexts: Sequence[Context], layers: Sequence[int]) -> Group:
    words = words_text(factor.top_words, factor.top_pieces)
    return Group(
        factor_heading(factor, layers), words, *(context_line(console, context, console.width) for context in contexts)
    )


def print_heading(screen: Console, session: Session, factor: int) -> None:
    screen.print(factor_heading(describe_factor(session.reader, factor), session.reader.layers))


def namer(session: Session) -> Namer:
    """Return a function that describes a factor by its number. It gives None for a run that is not encoded yet."""
    return cache(partial(describe_factor, session.reader)) if session.folder.is_finished("encode") else lambda _: None
