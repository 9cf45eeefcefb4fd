"""A run, its factors and their contexts in the terminal."""

from collections.abc import Sequence
from typing import TYPE_CHECKING

from rich.console import Console, Group, RenderableType
from rich.table import Column
from rich.text import Text

from factorize.factors.contexts import Context
from factorize.factors.family import Family
from factorize.render.factors import _line, _place, factor_table
from factorize.render.tables import (
    activation_text,
    plain_table,
)

if TYPE_CHECKING:
    pass


def family_view(console: Console, found: Family, count: int) -> Group:
    """Return a table of the factor's parents and one of its children, each of at most `count` rows."""
    parts: list[RenderableType] = []
    for title, relatives in (("It fires under", found.parents), ("These fire under it", found.children)):
        if shown := relatives[:count]:
            table = factor_table(console, shown, {"share": [f"{other.share:.0%}" for other in shown]})
            more = f" ({count} of {len(relatives):,}; -n shows more)" * (len(relatives) > count)
            parts += ["", Text.assemble((title, "bold"), more), table]
    if not parts and found.factor.tier is not None:
        parts = ["", Text("It has no parents and no children.", "dim")]
    return Group(*parts)


_NARROWEST_COLUMN = 36


def context_tables(console: Console, contexts: Sequence[Context], layers: Sequence[int]) -> RenderableType:
    """One layer with its sources, or several side by side, as many in a row as fit."""
    lists = {layer: [context for context in contexts if context.layer == layer] for layer in layers}
    across = max(1, min(len(layers), console.width // _NARROWEST_COLUMN))
    with_sources = len(layers) == 1 and console.width >= 100
    cells = (console.width - 24 * with_sources + 2) // across - 8
    tables: list[RenderableType] = []
    for first in range(0, len(layers), across):
        row_layers = layers[first : first + across]
        columns = [Column(f"layer {layer}", width=cells + 6) for layer in row_layers]
        table = plain_table(*columns, *([Column("source", no_wrap=True)] if with_sources else []))
        for rank in range(max(1, *(len(lists[layer]) for layer in row_layers))):
            row = []
            for found in (lists[layer] for layer in row_layers):
                if rank < len(found):
                    parts = (activation_text(found[rank].activation), " ", _line(console, found[rank], cells))
                    row.append(Text.assemble(*parts, no_wrap=True, overflow="crop"))
                else:
                    row.append(Text("" if rank else "silent at this layer", style="dim"))
            table.add_row(*row, *([_place(contexts[rank])] if with_sources and contexts else []))
        tables += ["", table] if tables else [table]
    return Group(*tables)
