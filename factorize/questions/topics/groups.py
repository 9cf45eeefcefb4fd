"""The groups that `topics` compares: the values, the ranges or the periods of a column of the run's own table.

A run holds no other column than the text, so the table is read again. Each row's text shows that it is the same table.
"""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from factorize.arguments import Files
from factorize.corpus.columns import Column
from factorize.corpus.passages import valid_text
from factorize.errors import FactorizeError, option
from factorize.questions.topics.rows import ROW_BITS, Rows, checksum
from factorize.store.corpus_places import remembered_corpus
from factorize.store.folder import Folder
from factorize.tables.kinds import DATE, NUMBER
from factorize.tables.table import Cells, cell_spelling, open_rows
from factorize.tables.variables import CellFormat, Variable, read_variable

_MOST_GROUPS, _MOST_PERIODS, _RANGES = 24, 40, 8
# Each length of a period, in days or as NumPy's unit. The shortest that gives few enough periods is taken.
_PERIODS = (("h", 1), ("h", 6), ("D", 1), ("W", 1), ("M", 1), ("M", 3), ("Y", 1), ("Y", 5), ("Y", 10), ("Y", 100))
_THURSDAY = 3  # NumPy's weeks start on that day, and ours on Monday.


@dataclass(frozen=True)
class Groups:
    column: str
    names: list[str]
    of_rows: np.ndarray  # (rows,) the number of each row's group, or -1
    is_ordered: bool
    notes: list[str]


def _own_files(folder: Folder) -> Files:
    for files in (remembered_corpus(folder.manifest.corpus), folder.manifest.corpus.files):
        if files and all(Path(file).is_file() for file in files):
            return Files(files)
    where = next((f"is not at {file} any more" for file in folder.manifest.corpus.files), "was not a file")
    raise FactorizeError(
        f"{option('by')} reads a column of the run's table, which {where}. Give it as {option('table')}."
    )


def _read_cells(folder: Folder, rows: Rows, table: Any, column: Column) -> Cells:
    settings = folder.settings("collect")
    name, passages = open_rows(_own_files(folder) if table is None else table, settings, [column])
    files, spellings, cells = dict[str | None, int](), dict[str, int](), np.full(len(rows.keys), -1)
    for passage in passages:
        key = (files.setdefault(passage.file, len(files)) << ROW_BITS) + passage.row
        if (at := rows.keys.searchsorted(key)) < len(cells) and rows.keys[at] == key:
            offset, length, expected = rows.checks[at].tolist()
            if checksum(valid_text(passage.words)[offset : offset + length]) != expected:
                break
            cells[at] = spellings.setdefault(
                cell_spelling(next(iter(passage.cells), None), column, passage), len(spellings)
            )
    if (cells < 0).any():
        raise FactorizeError(
            f"{name} does not have the texts of {folder.name} in the same rows, so it has changed since the run was "
            f"made. Give the original as {option('table')}, or make a new run."
        )
    return Cells(column, [*spellings], cells)


def _periods(days: np.ndarray) -> tuple[list[str], np.ndarray]:
    hours = np.floor(days * 24 + 1e-6).astype("datetime64[h]")
    for unit, size in _PERIODS[2 * bool((days % 1 == 0).all()) :]:
        shift = np.timedelta64(_THURSDAY * (unit == "W"), "D")
        numbers = (hours + shift).astype(f"datetime64[{unit}]").astype(np.int64) // size
        if np.ptp(numbers) < _MOST_PERIODS:
            break
    places = numbers - numbers.min()  # A period without rows is a group too, so that time runs evenly.
    starts = (np.arange(numbers.min(), numbers.max() + 1) * size).astype(f"datetime64[{unit}]")
    names = np.datetime_as_string(starts - shift if unit == "W" else starts)
    return [name.replace("T", " ") + ":00" * (unit == "h") for name in names.tolist()], places


def _ranges(values: np.ndarray) -> tuple[list[str], np.ndarray]:
    distinct, places = np.unique(values, return_inverse=True)
    if len(distinct) <= _MOST_GROUPS:
        return [f"{value:.12g}" for value in distinct], places
    cuts = np.quantile(values, np.arange(1, _RANGES) / _RANGES, method="lower")
    places = np.unique(np.searchsorted(cuts, values), return_inverse=True)[1]
    ends = ((values[places == at].min(), values[places == at].max()) for at in range(places.max() + 1))
    return [f"{low:.6g}" + f" to {high:.6g}" * bool(low < high) for low, high in ends], places


def _classes(variable: Variable, values: np.ndarray) -> tuple[list[str], np.ndarray]:
    """Return the largest classes. If there are too many, the others are one more group."""
    counts = np.bincount(values.astype(int), minlength=len(variable.classes))
    shown = np.argsort(-counts, kind="stable")[: _MOST_GROUPS - (len(counts) > _MOST_GROUPS)]
    places = np.full(len(counts), len(shown))
    places[shown] = np.arange(len(shown))
    others = [f"{len(counts) - len(shown):,} others"] * (len(counts) > len(shown))
    return [*(variable.classes[at] for at in shown), *others], places[values.astype(int)]


def read_groups(folder: Folder, rows: Rows, table: Any, by: str, format: CellFormat) -> Groups:
    variable = read_variable(_read_cells(folder, rows, table, Column(by, option("by"))), None, format)
    has_value, of_rows = ~np.isnan(variable.values), np.full(len(rows.keys), -1)
    if len(np.unique(values := variable.values[has_value])) < 2:
        raise FactorizeError(f"The column {by!r} has under two values, so there is nothing to compare. Choose another.")
    if variable.kind != NUMBER:
        names, of_rows[has_value] = _classes(variable, values)
    else:
        names, of_rows[has_value] = (_periods if variable.unit == DATE else _ranges)(values)
    notes = [f"{(~has_value).sum():,} row(s) have no value in {by!r}, so they are in no group."] * (not has_value.all())
    return Groups(by, names, of_rows, variable.kind == NUMBER, notes)
