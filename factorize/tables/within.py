"""A part of a table, chosen by conditions such as `stars=1`."""

from contextlib import suppress
from dataclasses import replace

import numpy as np

from factorize.corpus.columns import Column
from factorize.errors import FactorizeError, option, wrong_value
from factorize.tables.table import Cells, Table, plain_spelling

Conditions = dict[Column, list[str]]  # A row must have one of the values in each of the columns.


def parse_conditions(given: list[str]) -> Conditions:
    conditions: Conditions = {}
    for condition in given:
        name, equals, value = condition.partition("=")
        if not (name.strip() and equals) or name.rstrip().endswith(("<", ">", "!")):
            raise wrong_value(
                "within", "a column and one of its values, as in stars=1. Repeat it for more values", condition
            )
        column = next((own for own in conditions if own.name.casefold() == name.strip().casefold()), None)
        conditions.setdefault(column or Column(name.strip(), option("within")), []).append(value.removeprefix("="))
    return conditions


def _key(cell: str) -> str | float:
    """Return what two spellings of one value share, as `1` and `1.0` do."""
    with suppress(ValueError):
        if (spelled := plain_spelling(cell))[-1:].isdigit() and len(spelled) < 15:
            return float(spelled.removesuffix(",0"))
    return plain_spelling(cell).casefold()


def _matching(cells: Cells, values: list[str]) -> np.ndarray:
    keys = [*map(_key, cells.spellings)]
    if absent := [value for value in values if _key(value) not in keys]:
        commonest = ", ".join(repr(cells.spellings[at][:30]) for at in np.argsort(-np.bincount(cells.rows))[:8])
        raise FactorizeError(
            f"No row has {absent[0]!r} in {cells.column.name!r}. Its commonest values are: {commonest}."
        )
    wanted = {*map(_key, values)}
    return np.array([key in wanted for key in keys])[cells.rows]


def rows_within(table: Table, conditions: Conditions) -> Table:
    if not conditions:
        return table
    is_kept = np.all([_matching(table.columns[column], values) for column, values in conditions.items()], axis=0)
    if not is_kept.any():
        raise FactorizeError(f"No row meets all the conditions of {option('within')}. Give fewer.")

    def kept(cells: Cells) -> Cells:
        used, rows = np.unique(cells.rows[is_kept], return_inverse=True)
        return Cells(cells.column, [cells.spellings[at] for at in used], rows)

    used, texts = np.unique(table.texts[is_kept], return_inverse=True)
    columns = {column: kept(cells) for column, cells in table.columns.items()}
    return replace(table, passages=[table.passages[at] for at in used], texts=texts, columns=columns, without_text=0)
