"""Writing a table's rows with their flags, part by part. The file appears only when it is whole."""

import csv
import json
import math
import re
from collections.abc import Callable, Iterator, Mapping
from contextlib import ExitStack, contextmanager
from itertools import chain
from pathlib import Path
from typing import Any

from factorize.errors import FactorizeError, first_line, option
from factorize.render.text import spreadsheet_cell
from factorize.store.disk import replacing

ENDINGS = (".csv", ".tsv", ".jsonl", ".parquet")
Write = Callable[[list[Mapping[Any, Any]], list[dict[str, Any]]], None]  # It takes some rows, and their new cells.
# A number, and a text that only starts with a handle, are no formulas. So they stay as the table had them.
_IS_HARMLESS = re.compile(
    r"[-+]?[\d.,]+(?:[eE][-+]?\d+)?%?\Z|@\w+(?![\w(])(?!.*(?:\|.*!|\w\([^)]*[\"&]))", re.DOTALL
).match
_NEW_TYPES = {"score": "float64", "flagged": "bool", "start": "int64", "end": "int64", "message": "int64"}


def _plain(value: Any) -> Any:
    """Return a value that JSON can hold. NaN stands for a gap."""
    value = value.tolist() if hasattr(value, "tolist") else value
    if isinstance(value, Mapping):
        return {str(key): _plain(own) for key, own in value.items()}
    if isinstance(value, list | tuple):
        return [*map(_plain, value)]
    is_gap = (isinstance(value, float) and not math.isfinite(value)) or type(value).__name__ in ("NAType", "NaTType")
    return None if is_gap else value


def _csv_cell(value: Any) -> Any:
    if isinstance(value := _plain(value), dict | list):
        return json.dumps(value, ensure_ascii=False, default=str)
    return (
        value
        if isinstance(value, str) and _IS_HARMLESS(value[:2000]) and len(value) < 2000
        else spreadsheet_cell(value)
    )


class _Table:
    """A file that is being written. The first part settles its columns, unless it is JSON Lines."""

    def __init__(self, path: Path, ending: str, stack: ExitStack) -> None:
        self._path, self._ending, self._stack = path, ending, stack
        self._names: list[Any] = []
        self._writer: Any = None
        self._prefix = ""  # of the new columns, if the table has one of their names already

    def _start(self, records: list[Mapping[Any, Any]], added: list[dict[str, Any]]) -> None:
        self._names = [*dict.fromkeys(chain(*records))]
        while {str(name).casefold() for name in self._names} & {self._prefix + name for name in (*_NEW_TYPES, "span")}:
            self._prefix += "flag_"
        self._new = [*dict.fromkeys(chain(*added))]
        if self._ending != ".parquet":
            self._file = self._stack.enter_context(self._path.open("w", encoding="utf-8", errors="replace", newline=""))
        if self._ending in (".csv", ".tsv"):
            self._writer = csv.writer(self._file, delimiter="\t" if self._ending == ".tsv" else ",")
            self._writer.writerow(map(_csv_cell, [*self._names, *(self._prefix + name for name in self._new)]))

    def _write_parquet(self, records: list[Mapping[Any, Any]], added: list[dict[str, Any]]) -> None:
        import pyarrow as pa
        from pyarrow.parquet import ParquetWriter

        try:
            columns = {
                str(name): pa.array([row.get(name) for row in records], from_pandas=True) for name in self._names
            }
            for name in self._new:
                columns[self._prefix + name] = pa.array(
                    [row.get(name) for row in added], _NEW_TYPES.get(name, "string")
                )
            part = pa.table(columns)
            if self._writer is None:
                schema = pa.schema(own.with_type(pa.string()) if own.type == pa.null() else own for own in part.schema)
                self._writer = self._stack.enter_context(ParquetWriter(self._path, schema))
            self._writer.write_table(part.cast(self._writer.schema))
        except (pa.ArrowException, UnicodeError) as error:
            raise FactorizeError(
                f"A column has values of several types, which Parquet cannot hold ({first_line(error)[:100]}). Give "
                f"{option('out')} as a .jsonl file."
            ) from None

    def write(self, records: list[Mapping[Any, Any]], added: list[dict[str, Any]]) -> None:
        if not self._names:
            self._start(records, added)
        late = {*chain(*records)} - {*self._names}
        if clashing := late if self._ending != ".jsonl" else late & {self._prefix + name for name in self._new}:
            raise FactorizeError(
                f"The column {min(map(str, clashing))!r} first occurs late in the table, when the columns of "
                f"{option('out')} are settled. Give the first row that column too."
            )
        if self._ending == ".parquet":
            self._write_parquet(records, added)
            return
        for record, new in zip(records, added, strict=True):
            if self._ending == ".jsonl":
                row = {**record, **{self._prefix + name: value for name, value in new.items()}}
                self._file.write(json.dumps(_plain(row), ensure_ascii=False, default=str) + "\n")
            else:
                self._writer.writerow(map(_csv_cell, [*map(record.get, self._names), *map(new.get, self._new)]))


@contextmanager
def writing(paths: list[Path]) -> Iterator[Write]:
    """Yield a function that adds rows to each of the files."""
    with ExitStack() as stack:
        tables = [_Table(stack.enter_context(replacing(path)), path.suffix.lower(), stack) for path in paths]

        def write(records: list[Mapping[Any, Any]], added: list[dict[str, Any]]) -> None:
            for table in tables:
                table.write(records, added)

        yield write
