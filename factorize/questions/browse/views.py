"""A run, its factors and their contexts in the terminal."""

from collections.abc import Sequence
from typing import Any

from rich.console import Console, Group, RenderableType
from rich.table import Column
from rich.text import Text

from factorize.errors import option
from factorize.factors.contexts import Context, top_contexts
from factorize.factors.factor import Factor, describe_factor
from factorize.factors.family import Family
from factorize.factors.info import RunInfo
from factorize.questions.browse.question import FactorsRequest, ShowRequest, TopRequest
from factorize.questions.explain.views import explained_contexts
from factorize.render import tables
from factorize.render.console import ROWS_ON_A_TERMINAL, note
from factorize.session import Session

_NARROWEST_COLUMN = 36


def context_tables(console: Console, contexts: Sequence[Context], layers: Sequence[int]) -> RenderableType:
    """Lay out one layer's contexts with their sources, or several layers side by side, as many in a row as fit."""
    lists = {layer: [context for context in contexts if context.layer == layer] for layer in layers}
    across = max(1, min(len(layers), console.width // _NARROWEST_COLUMN))
    with_sources = len(layers) == 1 and console.width >= 100
    cells = (console.width - 24 * with_sources + 2) // across - 8
    blocks: list[RenderableType] = []
    for first in range(0, len(layers), across):
        row_layers = layers[first : first + across]
        columns = [Column(f"layer {layer}", width=cells + 6) for layer in row_layers]
        table = tables.plain_table(*columns, *([Column("source", no_wrap=True)] if with_sources else []))
        for rank in range(max(1, *(len(lists[layer]) for layer in row_layers))):
            row = []
            for found in (lists[layer] for layer in row_layers):
                if rank < len(found):
                    parts = (
                        tables.activation_text(found[rank].activation),
                        " ",
                        tables.context_line(console, found[rank], cells),
                    )
                    row.append(Text.assemble(*parts, no_wrap=True, overflow="crop"))
                else:
                    row.append(Text("" if rank else "silent at this layer", style="dim"))
            table.add_row(*row, *([tables.source_text(contexts[rank])] if with_sources and contexts else []))
        blocks += ["", table] if blocks else [table]
    return Group(*blocks)


def print_info(screen: Console, _: Session, __: Any, info: RunInfo) -> None:
    screen.print(tables.info_table(info))


def print_factors(screen: Console, _: Session, request: FactorsRequest, found: list[Factor]) -> None:
    if shown := found[: request.n or (ROWS_ON_A_TERMINAL if screen.is_terminal else None)]:
        screen.print(tables.factor_table(screen, shown))
    elif request.word is None:
        note("No factor matches.")
    else:
        note(f"No factor has {request.word!r} among its top contexts. `search` takes any word.")
    if len(shown) < len(found):
        note(f"{len(shown):,} of {len(found):,} factors; {option('n')} shows more.")


def print_show(screen: Console, session: Session, request: ShowRequest, found: Family) -> None:
    reader, count = session.reader, request.n
    contexts = top_contexts(reader, [(request.factor, reader.peak_layer(request.factor))], count)
    screen.print(tables.factor_sample(screen, found.factor, contexts, reader.layers))
    for title, relatives in (("It fires under", found.parents), ("These fire under it", found.children)):
        if shown := relatives[:count]:
            table = tables.factor_table(screen, shown, {"share": [f"{other.share:.0%}" for other in shown]})
            more = f" ({count} of {len(relatives):,}; {option('n')} shows more)" * (len(relatives) > count)
            screen.print(Group("", Text.assemble((title, "bold"), more), table))
    if found.factor.tier is not None and not (found.parents or found.children):
        screen.print(Group("", Text("It has no parents and no children.", "dim")))


def print_top(screen: Console, session: Session, request: TopRequest, contexts: list[Context]) -> None:
    about = describe_factor(session.reader, request.factor)
    tables.print_heading(screen, session, request.factor)
    if request.between and about.top_words and not contexts:
        note("No token has an activation in that band. Give a wider one.")
    elif request.explain and contexts:
        screen.print(explained_contexts(screen, contexts))
    elif about.peak_layer is not None and (contexts or about.top_words):  # an export may have left them out
        screen.print("", context_tables(screen, contexts, request.layer or [about.peak_layer]))
