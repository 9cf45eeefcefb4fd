"""JSON Lines and Parquet: a passage a record."""

import gzip
import json
from collections.abc import Iterator
from contextlib import nullcontext
from pathlib import Path
from typing import Any

from factorize.config import Settings
from factorize.corpus.columns import choose_columns
from factorize.corpus.files import read_lines
from factorize.corpus.passages import Passage
from factorize.errors import FactorizeError, first_line


def _passage(text: Any, key: Any, path: Path, row: int, line: int | None) -> Passage:
    if not isinstance(text, str | None):
        place = f"row {row:,}" if line is None else f"line {line:,}"
        raise FactorizeError(
            f"{path}, {place}: the text is of type {type(text).__name__}, not a string. "
            "Choose a column of strings with --text-column."
        )
    return Passage(text or "", str(path), row, line, key if isinstance(key, str | int | None) else str(key))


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
        text, key = choose_columns(list(record), settings, where)
        values = list(record.values())
        yield _passage(values[text], None if key is None else values[key], path, row, number)


def read_parquet(path: Path, settings: Settings) -> Iterator[Passage]:
    import pyarrow
    from pyarrow.parquet import ParquetFile

    try:
        with gzip.open(path) if path.suffix.lower() == ".gz" else nullcontext(path) as source:
            table = ParquetFile(source)
            names = table.schema_arrow.names
            text, key = (None if n is None else names[n] for n in choose_columns(names, settings, str(path)))
            batches = table.iter_batches(256, columns=list({text, key} - {None}))
            for row, record in enumerate(record for batch in batches for record in batch.to_pylist()):
                yield _passage(record[text], record.get(key), path, row, None)
    except pyarrow.ArrowException as error:
        raise FactorizeError(f"Cannot read {path} as Parquet: {first_line(error)}") from None
