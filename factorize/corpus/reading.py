"""Read a corpus of any format as one stream of passages, and compute the fingerprint of its content."""

import hashlib
import json
import os
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from itertools import islice, repeat, tee
from pathlib import Path
from typing import Any

from factorize.config import PathLike, Settings
from factorize.corpus.columnar import read_columnar
from factorize.corpus.columns import Column, as_key, from_record, refuse_columns, with_text_column
from factorize.corpus.embeddings import Embeddings
from factorize.corpus.fasta import read_fasta
from factorize.corpus.files import TABLES, format_of, named_files, refuse_idle_settings
from factorize.corpus.json_files import read_json
from factorize.corpus.passages import Passage, valid_text
from factorize.corpus.plain import read_text
from factorize.corpus.tables import read_table
from factorize.corpus.treebanks import read_sentences
from factorize.errors import FactorizeError, option

_SHOWN, _SHOWN_CHARACTERS = 3, 100


def read_file(path: Path, settings: Settings, beside: Sequence[Column] = (), whole: bool = False) -> Iterator[Passage]:
    """Yield a file's passages, including blank ones. Each has its cells in the extra columns `beside`.

    With `whole`, the row of a table also has its `record`.
    """
    format = format_of(path, settings.format)
    if format in TABLES:
        yield from read_table(path, settings, beside, whole)
    elif format == "json":
        yield from read_json(path, settings, beside, whole)
    elif format in ("parquet", "arrow"):
        yield from read_columnar(format.title(), path, settings, beside, whole)
    elif beside:
        raise FactorizeError(
            f"{path} is not read as a table, so it has no column for {beside[0].flag}. If it is a table, set "
            f"{option('format')} to csv, tsv or jsonl."
        )
    elif format == "fasta":
        yield from read_fasta(path, settings)
    elif format == "conllu":
        yield from (passage for passage, _ in read_sentences(path, settings))
    else:
        yield from read_text(path, settings)


def _items(texts: Iterable[Any]) -> Iterable[Any]:
    if not isinstance(texts, Iterable):
        raise FactorizeError(f"texts must be a string or an iterable of strings; got {type(texts).__name__}.")
    if isinstance(texts, Mapping) or hasattr(type(texts), "columns"):  # its items would be its columns or splits
        raise FactorizeError(f"texts is a whole {type(texts).__name__}. Give one column or split of it: texts[NAME].")
    return [texts] if isinstance(texts, str) else texts


def _labels(texts: Any) -> Iterable[Any]:
    """Return the index labels of a pandas Series, or an endless None if the index is only the row numbers."""
    index = getattr(texts, "index", None)
    is_plain = not hasattr(index, "nlevels") or (getattr(index, "start", None), getattr(index, "step", None)) == (0, 1)
    return repeat(None) if is_plain or index is None else map(as_key, index)


def read_strings(
    texts: Iterable[Any], settings: Settings | None = None, beside: Sequence[Column] = (), whole: bool = False
) -> Iterator[Passage]:
    """Yield passages from strings, chats, or rows such as a Hugging Face dataset's. A missing text keeps its row."""
    settings = settings or Settings(text_column=None, id_column=None)
    for row, (item, index) in enumerate(zip(_items(texts), _labels(texts), strict=False)):
        if not isinstance(item, Mapping):
            refuse_columns(item, settings, f"Item {row:,} of texts")
            yield Passage("", None, row, index=index).holding(item, {})
            continue
        if set(item) == {"role", "content"} and not settings.text_column:
            raise FactorizeError(f"Item {row:,} of texts is one message. Give a list of chats, as in [messages].")
        own = with_text_column(settings, [*map(str, item)], f"Item {row:,} of texts", beside)
        passage = Passage("", None, row, index=index, origin=f"rows, column {own.text_column!r}")
        yield from_record(passage, item, own, beside, whole)


class Corpus:
    """A corpus of files or strings. The strings may come from a generator, so a corpus is read at most once.

    Chats are refused unless `takes_chats` is set, since the caller must apply the chat template to them.
    """

    def __init__(
        self,
        paths: PathLike | Iterable[PathLike] | None,
        texts: Iterable[Any] | None,
        takes_chats: bool = False,
        embeddings: Embeddings | None = None,
    ) -> None:
        if (paths is None) == (texts is None):
            raise FactorizeError("Give a corpus either as paths or as texts=[...], and not both.")
        self._texts, self._takes_chats, self.embeddings = texts, takes_chats, embeddings
        self._beside = embeddings.columns if embeddings else []
        self.names = {} if paths is None else named_files([paths] if isinstance(paths, str | os.PathLike) else paths)
        self.files = list(self.names)
        self._begun: Iterator[Passage] | None = None  # all the passages, once `head` has read the first of them
        self._digest, self._first, self._origins = hashlib.sha256(), list[Passage](), Counter[str]()

    def check(self, settings: Settings) -> bool:
        """Read the start of each file, so that a missing column or a wrong encoding shows before long work.

        Returns whether any of the files, or the strings, begin with a chat.
        """
        refuse_idle_settings(self.files, settings)
        if self._texts is not None:
            return any(passage.chat for passage in self.head(settings, 1))
        readers = (read_file(file, settings, self._beside) for file in self.files if file.is_file())
        starts = [next((passage for passage in passages if passage.text.strip()), None) for passages in readers]
        if self.files and len(starts) == len(self.files) and not any(starts):
            raise self.empty()
        return any(start and start.chat for start in starts)

    def head(self, settings: Settings, count: int) -> list[Passage]:
        """Return the first passages that are not blank. `passages` still yields them."""
        self._begun, ahead = tee(self._stream(settings))
        return [*islice((passage for passage in ahead if passage.text.strip()), count)]

    def empty(self) -> FactorizeError:
        where = f"in {self.files[0]}" if len(self.files) == 1 else "in any of its files" if self.files else "in texts"
        return FactorizeError(f"The corpus is empty: there is no text {where}. Give one that has some.")

    def _stream(self, settings: Settings) -> Iterator[Passage]:
        begun, self._begun = self._begun, None
        return begun or (self.embeddings.attach if self.embeddings else iter)(self._read(settings))

    def _read(self, settings: Settings) -> Iterator[Passage]:
        if self._texts is not None:
            yield from read_strings(self._texts, settings, self._beside)
        for file, name in self.names.items():
            passages = read_file(file, settings, self._beside)
            yield from passages if name == str(file) else (replace(passage, file=name) for passage in passages)

    def passages(self, settings: Settings) -> Iterator[Passage]:
        """Yield the passages that are not blank."""
        for passage in self._stream(settings):
            if passage.chat and not self._takes_chats:
                raise FactorizeError(f"{passage.place} is a chat, and this command reads plain text alone.")
            if passage.text and not passage.text.isspace():
                text = valid_text(passage.text)
                content = text.encode()
                self._digest.update(json.dumps([len(content), passage.id, passage.continues]).encode() + content)
                self._digest.update(b"" if passage.vector is None else passage.vector.astype("<f4").tobytes())
                self._origins[passage.origin + ", as chats" * bool(passage.chat)] += 1
                self._first += [passage] * (len(self._first) < _SHOWN)
                yield passage if text is passage.text else replace(passage, text=text)

    def fingerprint(self) -> str:
        """Hash the texts, ids and document bounds read so far. File names are left out, so a corpus may move."""
        return self._digest.hexdigest()

    def summary(self) -> list[str]:
        """Return a few lines that say how the passages so far were read, and show the first ones."""
        source = f"{len(self.files):,} files" if self.files[1:] else next(iter(self.names.values()), "Python")
        ways = [f"{count:,} of " * (len(self._origins) > 1) + origin for origin, count in self._origins.most_common(5)]
        lines = [f"Read {self._origins.total():,} passage(s) from {source}: {'; '.join(ways)}. The first are:"]
        for passage in self._first:
            said = passage.chat.outline(_SHOWN_CHARACTERS) if passage.chat else passage.text
            lines.append(f"  {said[:_SHOWN_CHARACTERS]!r}" + "..." * (len(said) > _SHOWN_CHARACTERS))
        return lines
