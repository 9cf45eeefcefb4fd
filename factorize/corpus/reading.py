"""A corpus as one stream of passages, whatever it is made of, and the fingerprint of its content."""

import hashlib
import json
import math
import os
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import replace
from itertools import tee
from pathlib import Path
from typing import Any

from factorize.config import PathLike, Settings
from factorize.corpus.chats import is_chat
from factorize.corpus.files import find_files, kind, read_blocks, read_lines, reading
from factorize.corpus.passages import Passage, valid_text
from factorize.corpus.records import read_jsonl, read_parquet, text_and_id
from factorize.corpus.tables import read_table
from factorize.corpus.treebanks import read_conllu
from factorize.errors import FactorizeError, warn

_MANY_LINES = 1000


def read_text(path: Path, settings: Settings) -> Iterator[Passage]:
    if settings.split == "line":
        lines = enumerate(read_lines(path, settings.encoding), 1)
        blocks = ((number, line.removesuffix("\n")) for number, line in lines if not line.isspace())
    else:
        blocks = (block for block in read_blocks(path, settings.encoding))
    for row, (line, text) in enumerate(blocks):
        if row == 0 and text.count("\n") > _MANY_LINES:
            warn(f"{path} opens with a passage of over {_MANY_LINES:,} lines. If each line is one, use --split line.")
        yield Passage(text, str(path), row, line)


_READERS = {"text": read_text, "table": read_table, "jsonl": read_jsonl, "parquet": read_parquet, "conllu": read_conllu}


def read_file(path: Path, settings: Settings) -> Iterator[Passage]:
    with reading(path, settings.encoding):
        yield from _READERS[kind(path)](path, settings)


def _plain(item: Any) -> Any:
    """An Arrow scalar's value; and None for pandas' two ways to mark a gap."""
    item = item.as_py() if hasattr(item, "as_py") else item
    return None if (isinstance(item, float) and math.isnan(item)) or type(item).__name__ == "NAType" else item


def _items(texts: Iterable[Any]) -> Iterable[Any]:
    if not isinstance(texts, Iterable):
        raise FactorizeError(f"texts must be a string or an iterable of strings; got {type(texts).__name__}.")
    if isinstance(texts, Mapping) or hasattr(type(texts), "columns"):  # its items would be its columns or splits
        raise FactorizeError(f"texts is a whole {type(texts).__name__}. Give one column or split of it: texts[NAME].")
    return [texts] if isinstance(texts, str) else texts


def read_strings(texts: Iterable[Any], settings: Settings | None = None) -> Iterator[Passage]:
    """Strings, chats, or rows with a text column, as a Hugging Face dataset has. A missing text keeps its row."""
    for row, item in enumerate(_items(texts)):
        if isinstance(item, Mapping) and set(item) == {"role", "content"} and not (settings and settings.text_column):
            raise FactorizeError(f"Item {row:,} of texts is one message. Give a list of chats, as in [messages].")
        text, key = item, None
        if isinstance(item, Mapping):
            text, key = text_and_id(item, settings or Settings(), f"Item {row:,} of texts")
        if not isinstance(text := _plain(text), str | None) and not is_chat(text):
            raise FactorizeError(f"texts must hold strings; item {row:,} is of type {type(text).__name__}.")
        yield Passage("", None, row, id=key).holding(text, item if isinstance(item, Mapping) else {})


class Corpus:
    """Files or strings. Strings may come from a generator, so a corpus is read through at most once.

    Chats are refused unless it `takes_chats`, since only a reader that knows of them gives them their template.
    """

    def __init__(
        self, paths: PathLike | Iterable[PathLike] | None, texts: Iterable[Any] | None, takes_chats: bool = False
    ) -> None:
        if (paths is None) == (texts is None):
            raise FactorizeError("Give a corpus either as paths or as texts=[...], and not both.")
        self._texts, self._takes_chats = texts, takes_chats
        self.files = [] if paths is None else find_files([paths] if isinstance(paths, str | os.PathLike) else paths)
        self._digest = hashlib.sha256()

    def starts_with_chat(self, settings: Settings) -> bool:
        """Say whether the strings, or any of the files, begin with a chat."""
        streams: Iterable[Iterable[Passage]] = (read_file(file, settings) for file in self.files if file.is_file())
        if self._texts is not None:
            self._texts, ahead = tee(_items(self._texts))
            streams = [read_strings(ahead, settings)]
        firsts = (next((passage for passage in stream if passage.text), None) for stream in streams)
        return any(first and first.chat for first in firsts)

    def check(self, settings: Settings) -> None:
        """Read the start of each file, so that a missing column or a wrong encoding shows before long work."""
        plain = [file for file in self.files if file.is_file()]
        starts = [any(passage.text.strip() for passage in read_file(file, settings)) for file in plain]
        if self.files and len(starts) == len(self.files) and not any(starts):
            raise self.empty()

    def empty(self) -> FactorizeError:
        where = f"in {self.files[0]}" if len(self.files) == 1 else "in any of its files" if self.files else "in texts"
        return FactorizeError(f"The corpus is empty: there is no text {where}. Give one that has some.")

    def passages(self, settings: Settings) -> Iterator[Passage]:
        """The passages that are not blank."""
        if self._texts is not None:
            stream = read_strings(self._texts, settings)
        else:
            stream = (passage for file in self.files for passage in read_file(file, settings))
        for passage in stream:
            if passage.chat and not self._takes_chats:
                raise FactorizeError(f"{passage.place} is a chat, and this command reads plain text alone.")
            if passage.text and not passage.text.isspace():
                text = valid_text(passage.text)
                content = text.encode()
                self._digest.update(json.dumps([len(content), passage.id, passage.continues]).encode() + content)
                yield passage if text is passage.text else replace(passage, text=text)

    def fingerprint(self) -> str:
        """Of the texts, ids and document bounds read so far. File names take no part, so a corpus may move."""
        return self._digest.hexdigest()
