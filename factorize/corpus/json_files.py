"""Read JSON Lines as a stream, and any other JSON file as a whole."""

import json
import re
from collections.abc import Iterator, Sequence
from itertools import chain
from pathlib import Path
from typing import Any

from factorize.config import Settings
from factorize.corpus.columns import Column, from_record, refuse_columns, with_text_column
from factorize.corpus.passages import MAX_CHARACTERS, Passage, too_long
from factorize.corpus.streams import read_parts
from factorize.errors import FactorizeError, first_line, option
from factorize.progress import size_text

_MEMORY_PER_BYTE = 10  # A parsed JSON file takes up to about this many times its size in memory.
_NOT_SPACE = re.compile(r"[^ \t\n\r]")


def _parse_lines(lines: Iterator[tuple[int, str]], path: Path) -> Iterator[tuple[int, Any]]:
    for number, line in lines:
        if len(line) > MAX_CHARACTERS:
            raise too_long(f"{path}, line {number:,},")
        try:
            if not line.isspace():
                yield number, json.loads(line)
        except (ValueError, RecursionError) as error:
            raise FactorizeError(
                f"{path}, line {number:,} is not JSON ({first_line(error)}). JSON Lines has one whole object on each "
                "line."
            ) from None


def _read_whole(parts: Iterator[str], path: Path) -> str:
    """Join the parts of a JSON file. A file that may not fit in memory when it is parsed is refused."""
    import psutil

    limit = psutil.virtual_memory().total // _MEMORY_PER_BYTE
    kept, size, size_on_disk = [], 0, path.stat().st_size
    for part in parts:
        if max(size := size + len(part), size_on_disk) > limit:
            raise FactorizeError(
                f"{path} is JSON of over {size_text(limit)}, which is too large to read whole on this machine. Save it "
                "as JSON Lines, which may have any size: `jq -c '.[]' FILE > FILE.jsonl` converts an array."
            )
        kept.append(part)
    return "".join(kept)


def _parse_whole(text: str, is_array: bool, path: Path, line: int) -> list[Any]:
    """Return the items of an array, or objects that follow each other as jq prints them. `text` starts on `line`."""
    try:
        if is_array:
            return json.loads(text)
        records, end, decoder = [], 0, json.JSONDecoder()
        while start := _NOT_SPACE.search(text, end):
            record, end = decoder.raw_decode(text, start.start())
            records.append(record)
        return records
    except (ValueError, RecursionError) as error:
        line += getattr(error, "lineno", 1) - 1
        raise FactorizeError(
            f"{path}, line {line:,} is not JSON ({getattr(error, 'msg', first_line(error))}). The file must hold one "
            "complete array, or an object for each record."
        ) from None


def _records(path: Path, encoding: str) -> tuple[str, Iterator[tuple[int | None, Any]]]:
    """Return the name of the file's layout, and its records. A record of JSON Lines comes with its line number."""
    parts = read_parts(path, encoding)
    line, first = next(((number, part) for number, part in enumerate(parts, 1) if not part.isspace()), (1, "\n"))
    if (is_array := first.lstrip().startswith("[")) or first.strip() == "{":
        records = _parse_whole(_read_whole(chain([first], parts), path), is_array, path, line)
        return "JSON", ((None, record) for record in records)
    return "JSON Lines", _parse_lines(enumerate(chain([first], parts), line), path)


def _with_wrapping_hint(record: dict[str, Any], error: FactorizeError) -> FactorizeError:
    lists = (name for name, value in record.items() if isinstance(value, list) and value and isinstance(value[0], dict))
    if (name := next(lists, None)) is None:
        return error
    return FactorizeError(f"{error} If the records are the items of {name[:40]!r}, save that list alone.")


def read_json(path: Path, settings: Settings, beside: Sequence[Column] = (), whole: bool = False) -> Iterator[Passage]:
    (layout, records), asked = _records(path, settings.encoding), settings
    for row, (line, record) in enumerate(records):
        passage = Passage("", str(path), row, line, origin=layout)
        if isinstance(record, str | list | None):  # a text or a chat that is not inside an object
            refuse_columns(record, asked, passage.place)
            yield passage.holding(record, {})
        elif isinstance(record, dict):
            if set(record) >= {"role", "content"} and "text" not in record and settings.text_column is None:
                raise FactorizeError(
                    f'{passage.place} is one message of a chat. Put each chat in an object, as {{"messages": [...]}}; '
                    f"or read each message as plain text, with {option('text_column', 'content')}."
                )
            try:
                # The first record sets the text column, so a later record with only an id is not read as text.
                settings = with_text_column(settings, list(record), passage.place, beside)
                passage = Passage("", str(path), row, line, origin=f"{layout}, field {settings.text_column!r}")
                passage = from_record(passage, record, settings, beside, whole)
            except FactorizeError as error:
                raise (error if row else _with_wrapping_hint(record, error)) from None
            yield passage
        else:
            raise FactorizeError(f"{passage.place} is not an object or a string. Each record must be one of those.")
