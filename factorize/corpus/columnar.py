"""Read Parquet and Arrow files. Each row is a passage, and keeps its pandas index if the file has one."""

from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import IO, Any

from factorize.config import Settings
from factorize.corpus.chats import BESIDE_A_CHAT
from factorize.corpus.columns import Column, as_key, find_beside, from_record, split_field, with_text_column
from factorize.corpus.passages import MAX_CHARACTERS, Passage, too_long
from factorize.corpus.streams import check_inflation, open_seekable
from factorize.errors import FactorizeError, first_line, option

_BATCH_BYTES, _BATCH_ROWS = 50_000_000, 256
_UNNAMED_INDEX = "__index_level_0__"

# A function that takes column names, and yields batches of rows with those columns.
Batches = Callable[[list[str]], Iterator[Any]]


def _parquet(file: IO[bytes], path: Path) -> tuple[Any, Batches]:
    from pyarrow.parquet import ParquetFile

    # Without a buffer a whole row group is read into memory, and pandas puts a million rows in one.
    table = ParquetFile(file, buffer_size=1 << 20, pre_buffer=False)

    def batches(columns: list[str]) -> Iterator[Any]:
        """Yield batches that fit in memory even if one huge value, which is stored once, repeats in every row."""
        starts, unpacked, packed = tuple(f"{name}." for name in columns), 0, file.seek(0, 2)
        for number in range(table.num_row_groups):
            group = table.metadata.row_group(number)
            chunks = (group.column(column) for column in range(group.num_columns))
            size = sum(
                chunk.total_uncompressed_size for chunk in chunks if f"{chunk.path_in_schema}.".startswith(starts)
            )
            if size > 4 * MAX_CHARACTERS * max(group.num_rows, 1):
                raise too_long(str(path))
            check_inflation(unpacked := unpacked + size, packed, path)
            rows = min(max(1 + _BATCH_BYTES // max(size, 1), 1), _BATCH_ROWS)
            yield from table.iter_batches(rows, [number], columns, use_threads=False)

    return table.schema_arrow, batches


def _arrow(file: IO[bytes], path: Path) -> tuple[Any, Batches]:
    """Open an Arrow file in either layout: a stream, as `datasets` writes, or Feather, which has a footer."""
    from pyarrow import ipc

    has_footer, packed = file.read(6) == b"ARROW1", file.seek(0, 2)
    file.seek(0)
    reader = ipc.open_file(file) if has_footer else ipc.open_stream(file)

    def batches(columns: list[str]) -> Iterator[Any]:
        unpacked = 0
        for batch in map(reader.get_batch, range(reader.num_record_batches)) if has_footer else reader:
            check_inflation(unpacked := unpacked + batch.nbytes, packed, path)
            batch.validate(full=True)
            yield from (batch.select(columns).slice(at, _BATCH_ROWS) for at in range(0, len(batch), _BATCH_ROWS))

    return reader.schema, batches


def _index_of(schema: Any) -> tuple[list[str], range | None]:
    """Return the columns that hold a pandas index, or else the index as a range. Plain row numbers give neither."""
    try:
        levels = list((schema.pandas_metadata or {}).get("index_columns", [_UNNAMED_INDEX]))
        span = next((range(at["start"], at["stop"], at["step"]) for at in levels if isinstance(at, dict)), None)
    except (ValueError, TypeError, KeyError, AttributeError):  # Another tool has written metadata under pandas' key.
        return [], None
    columns = [level for level in levels if isinstance(level, str) and level in schema.names]
    return columns, None if span is None or (span.start, span.step) == (0, 1) else span


def _passages(
    schema: Any, batches: Batches, path: Path, settings: Settings, layout: str, beside: Sequence[Column], whole: bool
) -> Iterator[Passage]:
    names, (index, span) = schema.names, _index_of(schema)
    others = [name for name in names if name not in index]
    settings = with_text_column(settings, others if len(others) == 1 + len(beside) else names, str(path), beside)
    fields = [(settings.text_column, option("text_column")), (settings.id_column, option("id_column"))]
    fields += [(c.name, c.flag) for c in beside if not c.is_optional or find_beside(names, c, str(path)) is not None]
    wanted = [names[split_field(names, field, flag, str(path))[0]] for field, flag in fields if field]
    wanted = [*names] if whole else wanted
    wanted += [*index, *(name for name in BESIDE_A_CHAT if name in names)]
    records = (record for batch in batches(list(dict.fromkeys(wanted))) for record in batch.to_pylist())
    origin = f"{layout}, column {settings.text_column!r}"
    for row, record in enumerate(records):
        levels = tuple(record[name] for name in index) or (span and row < len(span) and (span[row],)) or (None,)
        key = as_key(levels[0] if len(levels) == 1 else levels)
        yield from_record(Passage("", str(path), row, index=key, origin=origin), record, settings, beside, whole)


def read_columnar(
    layout: str, path: Path, settings: Settings, beside: Sequence[Column] = (), whole: bool = False
) -> Iterator[Passage]:
    """Yield a passage for each row of a file. `layout` is "Parquet" or "Arrow"."""
    import pyarrow

    try:
        with open_seekable(path) as file:
            schema, batches = (_parquet if layout == "Parquet" else _arrow)(file, path)
            yield from _passages(schema, batches, path, settings, layout, beside, whole)
    except (pyarrow.ArrowException, UnicodeError) as error:
        raise FactorizeError(f"Cannot read {path} as {layout}: {first_line(error)}") from None
