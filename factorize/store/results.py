"""Results that are worked out after the four stages, and kept so that they need not be again.

A file's name is a hash of all that its entries depend on, so a result is never read for another dictionary or
other settings. For a read-only run they go to the user's cache folder.
"""

import hashlib
import json
from collections import ChainMap
from collections.abc import Callable, Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Generic

import msgspec
from platformdirs import user_cache_path

from factorize.config import Settings
from factorize.errors import FactorizeError, warn
from factorize.store.dictionary import DICTIONARY
from factorize.store.disk import inside
from factorize.store.documents import read_document
from factorize.store.entries import Entry, EntryFile
from factorize.store.folder import Folder
from factorize.store.layout import LAYOUT
from factorize.store.parts import RESULTS


@dataclass(frozen=True)
class ResultKind(Generic[Entry]):
    """One kind of stored result. The feature that makes the result defines its kind.

    A new field with a default keeps the `version`. Raise it when stored entries would be wrong or unreadable.
    """

    name: str
    version: int
    entry: type[Entry]
    run_settings: Callable[[Folder], dict[str, Any]] = lambda _: {}  # what else of the run its entries depend on
    has_text: bool = False  # whether its entries quote the corpus


class _ResultFile(msgspec.Struct):
    version: int
    entries: dict[str, Any]


def cache_folder() -> Path:
    return user_cache_path("factorize", appauthor=False)


def _stored_headers(folder: Folder, kind: str) -> Iterator[tuple[int, dict[str, Any]]]:
    """Yield the version and settings that each readable file of a kind states. The file may be another run's."""
    for root in (folder.path, cache_folder()):
        for path in sorted((root / RESULTS / kind).glob("*.json")):
            with suppress(OSError, ValueError, TypeError, KeyError):
                document = read_document(inside(root, f"{RESULTS}/{kind}/{path.name}"))
                yield document["version"], dict(document["settings"])


class Results(Generic[Entry]):
    """The entries of one kind that a run has stored for some `settings`."""

    def __init__(self, folder: Folder, kind: ResultKind[Entry], settings: Mapping[str, Any] | None = None) -> None:
        self._folder, self.kind, self.settings = folder, kind, {**kind.run_settings(folder), **(settings or {})}
        header = {
            "kind": kind.name,
            "version": kind.version,
            "dictionary": folder.checksum_of("train", DICTIONARY),
            "model": folder.manifest.model.weights,
            "corpus": folder.manifest.corpus.fingerprint,
            "windows": folder.checksum_of("collect", LAYOUT),
            "settings": self.settings,
        }
        if (encoder := folder.settings("train").encoder) != Settings.encoder:
            header["encoder"] = encoder
        self.key = hashlib.sha256(json.dumps(header, sort_keys=True).encode()).hexdigest()[:24]
        self._unstored: dict[int, Entry] = {}  # those that the disk had no room for
        name = f"{RESULTS}/{kind.name}/{self.key}.json"
        self._own, self._cached = (EntryFile(root, name, header, kind.entry) for root in (folder.path, cache_folder()))

    def _files(self) -> list[EntryFile[Entry]]:
        """The one to write to comes first. A run that can be written keeps all its results with it."""
        return [self._own] if self._folder.is_writable() else [self._cached, self._own]

    def read(self) -> Mapping[int, Entry]:
        if self.kind.has_text and not self._folder.has("text"):  # the cache may have those of the run that it is from
            return {}
        return ChainMap(self._unstored, *(file.read() for file in self._files()))  # type: ignore[arg-type]

    def add(self, entries: Mapping[int, Entry]) -> None:
        self._files()[0].change(entries)
        self._unstored = {number: entry for number, entry in self._unstored.items() if number not in entries}

    def keep(self, entries: Mapping[int, Entry], what: str) -> None:
        """`add`, for results that are worth showing even where they cannot be stored."""
        try:
            self.add(entries)
        except FactorizeError as error:
            self._unstored |= entries
            warn(f"{what} not kept. {error}")


def results_of_kind(folder: Folder, kind: ResultKind[Entry]) -> list[Results[Entry]]:
    """Return the results of a kind and its version, whatever their settings, that belong to the run as it is now."""
    found = (Results(folder, kind, settings) for _, settings in _stored_headers(folder, kind.name))
    return [results for results in found if results.read()]


def keep_answer(folder: Folder, kind: ResultKind[Entry], question: list[Any], answer: Entry) -> None:
    """Keep the answer to a question, in place of any earlier answer to it. The question itself is not stored."""
    settings = {"question": hashlib.sha256(json.dumps(question).encode()).hexdigest()}
    Results(folder, kind, settings).keep({0: answer}, "The answer is")


def stored_answers(folder: Folder, kind: ResultKind[Entry]) -> dict[str, Entry]:
    """Return the answers that are kept, each by a name that stays the same."""
    return {f"{kind.name}-{own.key[:8]}": own.read()[0] for own in results_of_kind(folder, kind) if 0 in own.read()}


def all_results(folder: Folder) -> Iterator[Results[Any]]:
    """Yield the run's results of every kind and version, also of unknown ones. Their entries are plain JSON."""
    for name in sorted(
        {path.name for root in (folder.path, cache_folder()) for path in (root / RESULTS).glob("[a-z]*")}
    ):
        for version, settings in _stored_headers(folder, name):
            if (results := Results(folder, ResultKind(name, version, object), settings)).read():
                yield results


def unreadable_results(folder: Folder) -> Iterator[str]:
    for path in sorted(folder.path.glob(f"{RESULTS}/*/*.json")):
        name = path.relative_to(folder.path).as_posix()
        try:
            msgspec.convert(read_document(inside(folder.path, name)), _ResultFile)
        except (OSError, ValueError):
            yield name
