"""JSON Lines and Parquet: a passage a record."""

import gzip
import json
from collections.abc import Iterator, Mapping
from contextlib import nullcontext
from dataclasses import replace
from numbers import Integral
from pathlib import Path
from typing import Any

from factorize.config import Settings
from factorize.corpus.chats import BESIDE_A_CHAT, CHAT_COLUMNS
from factorize.corpus.columns import choose_columns
from factorize.corpus.files import read_lines
from factorize.corpus.passages import MAX_CHARACTERS, Passage, too_long, valid_text
from factorize.errors import FactorizeError, first_line

_BATCH_BYTES, _BATCH_ROWS = 50_000_000, 256


def _id(value: Any) -> str | int | None:
    if isinstance(value, Integral) and not isinstance(value, bool):
        return int(value)
    return None if value is None else valid_text(str(value))


def text_and_id(record: Mapping[Any, Any], settings: Settings, where: str) -> tuple[Any, str | int | None]:
    (text, key), values = choose_columns([*map(str, record)], settings, where, CHAT_COLUMNS), list(record.values())
    return values[text], None if key is None else _id(values[key])


def read_jsonl(path: Path, settings: Settings) -> Iterator[Passage]:
    lines = enumerate(read_lines(path, settings.encoding), 1)
    for row, (number, line) in enumerate((number, line) for number, line in lines if not line.isspace()):
        where = f"{path}, line {number:,}"
        if row == 0 and line.strip() in ("[", "{"):
            raise FactorizeError(f"{path} is one JSON document. Save it as JSON Lines, with one object on each line.")
        try:
            record = json.loads(line)
        except (ValueError, RecursionError) as error:
            raise FactorizeError(
                f"{where} is not JSON ({first_line(error)}). JSON Lines has one whole object on each line."
            ) from None
        if isinstance(record, str):
            record = {settings.text_column or "text": record}
        if not isinstance(record, dict):
            raise FactorizeError(f"{where} is not an object. JSON Lines has one whole object on each line.")
        if settings.text_column is None:  # the first record decides, so that a later one's lone id is not its text
            column, _ = choose_columns(list(record), settings, where, CHAT_COLUMNS)
            settings = replace(settings, text_column=list(record)[column])
        text, key = text_and_id(record, settings, where)
        yield Passage("", str(path), row, number, key).holding(text, record)


def _is_in(chunk: Any, columns: list[str]) -> bool:
    """Say whether a chunk belongs to one of the columns. Those of a list of messages have longer paths."""
    return any(chunk.path_in_schema == name or chunk.path_in_schema.startswith(f"{name}.") for name in columns)


def _records(table: Any, columns: list[str], path: Path) -> Iterator[dict[str, Any]]:
    """A value that is stored once may fill every row, so a batch is small enough even if one fills its chunk."""
    for number in range(table.num_row_groups):
        group = table.metadata.row_group(number)
        chunks = (group.column(column) for column in range(group.num_columns))
        size = sum(chunk.total_uncompressed_size for chunk in chunks if _is_in(chunk, columns))
        if size > 4 * MAX_CHARACTERS * max(group.num_rows, 1):
            raise too_long(str(path))
        for batch in table.iter_batches(min(1 + _BATCH_BYTES // max(size, 1), _BATCH_ROWS), [number], columns):
            yield from batch.to_pylist()


def read_parquet(path: Path, settings: Settings) -> Iterator[Passage]:
    import pyarrow
    from pyarrow.parquet import ParquetFile

    try:
        with gzip.open(path) if path.suffix.lower() == ".gz" else nullcontext(path) as source:
            table = ParquetFile(source)
            names = table.schema_arrow.names
            first, second = choose_columns(names, settings, str(path), CHAT_COLUMNS)
            text, key = names[first], None if second is None else names[second]
            is_list = pyarrow.types.is_nested(table.schema_arrow.field(first).type)
            wanted = [name for name in names if name in (text, key) or (is_list and name in BESIDE_A_CHAT)]
            for row, record in enumerate(_records(table, wanted, path)):
                passage = Passage("", str(path), row, None, _id(None if key is None else record[key]))
                yield passage.holding(record[text], record)
    except pyarrow.ArrowException as error:
        raise FactorizeError(f"Cannot read {path} as Parquet: {first_line(error)}") from None
