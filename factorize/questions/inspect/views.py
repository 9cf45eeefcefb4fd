"""Tokens as sums of factors, for the terminal."""

from collections.abc import Callable, Sequence
from functools import cache, partial
from itertools import groupby
from typing import Any

from rich.console import Console, Group, RenderableType
from rich.table import Column, Table
from rich.text import Text

from factorize.factors.factor import Activation, Factor, describe_factor
from factorize.model.prompts import Seen
from factorize.questions.inspect.question import ComparedToken, InspectedToken, InspectRequest
from factorize.render.tables import activation_text, factor_name, is_coloured, number_column, piece_text, plain_table
from factorize.render.text import in_context, seen_text
from factorize.session import Session

Describe = Callable[[int], Factor]

_TERM_CELLS, _WINDOWS_SHOWN = 30, 5


def _term(entry: Activation, describe: Describe, cells: int, other: float | None = None) -> Text:
    against = ("" if other is None else f" v {other:4.1f}", "dim")
    term = Text.assemble(activation_text(entry.activation), against, (f" {entry.factor:>4} ", "cyan"))
    factor = describe(entry.factor)
    style = "dim" if entry.activation < factor.threshold else ""  # It is not present, so its name may not fit.
    return Text.assemble(term, factor_name(factor, max(cells - term.cell_len, 4)), style=style)


def _unexplained(token: InspectedToken) -> str:
    return f"{token.unexplained:.0%}{' outlier' * token.outlier}"


def _one_state(
    console: Console, token: InspectedToken, describe: Describe, count: int | None, cells: int = 20
) -> Group:
    shown = token.factors[: count or 15]
    about = f" at layer {token.layer}: {len(token.factors)} factors, and {_unexplained(token)} unexplained"
    lines = [_term(entry, describe, console.width) for entry in shown]
    if rest := token.factors[len(shown) :]:
        lines.append(Text(f"{sum(entry.activation for entry in rest):5.1f} in {len(rest)} more", "dim"))
    if token.word_part is not None:
        left = f"with it, {token.unexplained_word:.0%} is unexplained"
        lines.append(Text(f"{token.word_part:5.1f} in the word part, which is no factor; {left}", "dim"))
    return Group(Text.assemble(piece_text(token.piece, cells), about, style="bold"), *lines)


def sums_view(console: Console, tokens: Sequence[InspectedToken], describe: Describe, count: int | None) -> Group:
    """Give each token and layer a row with its strongest `count` factors; by default as many as fit in a line."""
    if len(tokens) == 1:
        return _one_state(console, tokens[0], describe, count)
    piece_cells = max(5, *(piece_text(token.piece, 14).cell_len for token in tokens))
    room = console.width - piece_cells - 39
    across = max(1, min(count or room, room // _TERM_CELLS))
    cells, several_layers = room // across - 2, tokens[0].layer != tokens[1].layer
    tables: list[RenderableType] = []
    for _, of_text in groupby(tokens, lambda token: token.row):
        terms = [Column("" if place else "strongest factors", width=cells, no_wrap=True) for place in range(across)]
        table = plain_table(
            Column("token"), number_column("layer"), *terms, *map(number_column, ("more", "unexplained", "with word"))
        )
        for token in of_text:
            shown, is_first = token.factors[: count or across], token.layer == tokens[0].layer
            if is_first and several_layers and table.row_count:
                table.add_row()
            columns = [Text("\n").join(_term(e, describe, cells) for e in shown[at::across]) for at in range(across)]
            piece = Text.assemble(piece_text(token.piece, 14), style="bold") if is_first else ""
            figures = str(len(token.factors) - len(shown)), _unexplained(token), f"{token.unexplained_word:.0%}"
            table.add_row(piece, str(token.layer), *columns, *figures)
        tables += ["", table] if tables else [table]
    return Group(*tables)


def comparison_view(
    console: Console, tokens: Sequence[ComparedToken], texts: Sequence[str], describe: Describe, count: int | None
) -> Table:
    """Give each text a column with the factors that are stronger there than in the other texts."""
    uses = [[token for token in tokens if token.row == row] for row in range(len(texts))]
    cells = max(12, (console.width - 14) // len(texts) - 2)
    headers = [
        in_context(text, use[0].start, use[0].end, cells, is_coloured(console))
        for text, use in zip(texts, uses, strict=True)
    ]
    columns = [Column(header, width=cells, no_wrap=True) for header in headers]
    table = plain_table(number_column("layer"), number_column("cosine"), *columns)
    for layer in zip(*uses, strict=True):
        lists = [token.distinctive[: count or (2 if len(uses[0]) > 1 else 8)] for token in layer]
        terms = [Text("\n").join(_term(entry, describe, cells, entry.other) for entry in found) for found in lists]
        table.add_row(str(layer[0].layer), f"{max(token.similarity for token in layer):.2f}", *terms)
    return table


def print_inspect(screen: Console, session: Session, request: InspectRequest, tokens: list[Any]) -> None:
    describe, texts = cache(partial(describe_factor, session.reader)), request.texts or []
    if session.folder.unit != "token":  # A sentence needs a line of its own.
        for number, token in enumerate(tokens):
            screen.print(*[""] * (number > 0), _one_state(screen, token, describe, request.n, screen.width // 2))
        return
    coder = session.coder().for_typed_text(request.start_token)
    for _, window in coder.cutter.texts(texts)[:_WINDOWS_SHOWN]:
        screen.print(seen_text(Seen.of(coder.model, window.ids)))
    if request.word is not None and len(texts) > 1:
        screen.print(comparison_view(screen, tokens, texts, describe, request.n))
    else:
        screen.print(sums_view(screen, tokens, describe, request.n))
