"""Results that are computed after the four stages, and stored so that they need not be computed again.

A file's name is a hash of all that its entries depend on, so a result is never read for another dictionary or
other settings. The results of a read-only run go to the user's cache folder.
"""

import hashlib
import json
from collections import ChainMap
from collections.abc import Callable, Container, Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Generic, Literal

import msgspec

from factorize.errors import FactorizeError, warn
from factorize.store import cache
from factorize.store.dictionary import DICTIONARY
from factorize.store.disk import cannot_write, inside
from factorize.store.entries import Entry, EntryFile, read_document
from factorize.store.folder import Folder
from factorize.store.layout import LAYOUT
from factorize.store.parts import LABELS, RESULTS
from factorize.store.versions import UNNAMED_ENCODER


def with_all_layers(entry: Entry, run: Folder, export: Folder) -> Entry | None:
    """Give an entry only to an export that has all the run's layers. With fewer, peaks and totals are other ones."""
    return entry if export.layers == run.layers else None


@dataclass(frozen=True)
class ResultKind(Generic[Entry]):
    """One kind of stored result. The question that makes the result defines its kind.

    `quotes` says whose text its entries hold. An exported run never gets the text that a user gave to a question, and
    gets the corpus's only if it has the corpus. `for_export` then returns each entry as the export gets it, or None.

    A new field with a default keeps the `version`. Raise it when stored entries would be wrong or unreadable.
    """

    name: str
    version: int
    entry: type[Entry]
    quotes: Literal["nobody", "corpus", "user"]
    run_settings: Callable[[Folder], dict[str, Any]] = lambda _: {}  # what else of the run its entries depend on
    for_export: Callable[[Any, Folder, Folder], Any] = with_all_layers


class _ResultFile(msgspec.Struct):
    version: int
    entries: dict[str, Any]


def _cache_of(folder: Folder) -> Path:
    """Return where a read-only run's results go. An export without text must not see those of the run it is from."""
    return cache.folder() if folder.has("corpus") else cache.folder() / "without-text"


class _CachedEntries(EntryFile[Entry]):
    """The results of a read-only run, in the cache. They have a checksum, and a damaged file counts as an empty one."""

    def _load(self) -> dict[int, Entry]:
        with suppress(OSError, ValueError, TypeError, KeyError, AttributeError):
            content = read_document(self.path)
            if content.get("sha256") in (None, _checksum(content["entries"])):  # the releases up to 1.1.0 wrote none
                return super()._load()
        return {}

    def _document(self, entries: dict[int, Entry]) -> dict[str, Any]:
        return super()._document(entries) | {"sha256": _checksum(entries)}

    def change(self, changes: Mapping[int, Entry | None]) -> Mapping[int, Entry]:
        cache.private_folder()
        return super().change(changes)


def _checksum(entries: Mapping[Any, Any]) -> str:
    return hashlib.sha256(json.dumps(entries, default=vars).encode()).hexdigest()


def _key_of(header: Mapping[str, Any]) -> str:
    return hashlib.sha256(json.dumps(header, sort_keys=True).encode()).hexdigest()[:24]


class Results(Generic[Entry]):
    """The entries of one kind that a run has stored for some `settings`.

    `notes` are stored with the entries, and are no part of the key. `mode` limits the permissions of their file.
    """

    def __init__(
        self,
        folder: Folder,
        kind: ResultKind[Entry],
        settings: Mapping[str, Any] | None = None,
        notes: Mapping[str, Any] | None = None,
        mode: int = 0o666,
    ) -> None:
        self._folder, self.kind, self.notes = folder, kind, dict(notes or {})
        self.settings = {**kind.run_settings(folder), **(settings or {})}
        header = {
            "kind": kind.name,
            "version": kind.version,
            "dictionary": folder.checksum_of("train", DICTIONARY),
            "model": folder.manifest.model.weights,
            "corpus": folder.manifest.corpus.fingerprint,
            "windows": folder.checksum_of("collect", LAYOUT),
            "settings": self.settings,
        }
        if (encoder := folder.settings("train").encoder) != UNNAMED_ENCODER:
            header["encoder"] = encoder
        if kind.quotes != "nobody" and not folder.has("text"):  # an old export may hold such results of its source
            header["text"] = None
        self.key = _key_of(header)
        header |= {"notes": self.notes} if notes else {}
        self._unstored: dict[int, Entry] = {}  # those for which the disk had no space
        name = f"{RESULTS}/{kind.name}/{self.key}.json"
        self._own = EntryFile(folder.path, name, header, kind.entry, mode)
        self._cached = _CachedEntries(_cache_of(folder), name, header, kind.entry, 0o600)

    def _files(self) -> list[EntryFile[Entry]]:
        """Return the files to read, with the one to write to first. A writable run keeps all its results itself."""
        return [self._own] if self._folder.is_writable() else [self._cached, self._own]

    def read(self) -> Mapping[int, Entry]:
        return ChainMap(self._unstored, *(file.read() for file in self._files()))  # type: ignore[arg-type]

    def add(self, entries: Mapping[int, Entry]) -> None:
        self._files()[0].change(entries)
        self._unstored = {number: entry for number, entry in self._unstored.items() if number not in entries}

    def keep(self, entries: Mapping[int, Entry], what: str) -> None:
        """Add entries, and only warn if they cannot be stored. `what` starts the warning, as in "The map is"."""
        try:
            self.add(entries)
        except FactorizeError as error:
            self._unstored |= entries
            warn(f"{what} not kept. {error}")

    def modified(self) -> float:
        """Return when the stored entries were last written, in seconds since 1970."""
        return next(file.path.stat().st_mtime for file in self._files() if file.path.exists())

    def delete(self) -> None:
        if self._own.path.exists():
            self._folder.require_writable()
        try:
            self._files()[0].path.unlink(missing_ok=True)
        except OSError as error:
            raise cannot_write(self._files()[0].path, error) from error


def is_damaged(folder: Folder, kind: ResultKind, key: str) -> bool:
    """Say whether the run has a file of this key that cannot be read, or does not hold what its name says."""
    try:
        document = read_document(inside(folder.path, f"{RESULTS}/{kind.name}/{key}.json"))
        entries = document.pop("entries")
        for entry in entries.values() if document["version"] == kind.version else ():
            msgspec.convert(entry, kind.entry)
    except (PermissionError, FileNotFoundError):  # The first is for another user's answer about a private file.
        return False
    except (OSError, ValueError, TypeError, KeyError, AttributeError, OverflowError):
        return True
    return _key_of({name: own for name, own in document.items() if name != "notes"}) != key


def damaged_keys(folder: Folder, kind: ResultKind) -> list[str]:
    keys = sorted(path.stem for path in (folder.path / RESULTS / kind.name).glob("*.json"))
    return [key for key in keys if is_damaged(folder, kind, key)]


def delete_damaged(folder: Folder, kind: ResultKind, key: str) -> None:
    folder.require_writable()
    path = inside(folder.path, f"{RESULTS}/{kind.name}") / f"{key}.json"
    try:
        path.unlink(missing_ok=True)
    except OSError as error:
        raise cannot_write(path, error) from error


def results_of_kind(folder: Folder, kind: ResultKind[Entry], without: Container[str] = ()) -> list[Results[Entry]]:
    """Return a kind's results, whatever their settings, that belong to the run as it is now. `without` has keys."""
    found: dict[str, Results[Entry]] = {}
    for root in (folder.path, *[_cache_of(folder)] * (not folder.is_writable())):
        for path in sorted((root / RESULTS / kind.name).glob("*.json")):
            with suppress(OSError, ValueError, TypeError, KeyError):
                document = read_document(inside(root, f"{RESULTS}/{kind.name}/{path.name}"))
                results = Results(folder, kind, dict(document["settings"]), document.get("notes"))
                if results.key == path.stem and path.stem not in without:  # the cache has other runs' files too
                    found[results.key] = results
    return [results for results in found.values() if results.read()]


def unreadable_results(folder: Folder) -> Iterator[str]:
    for path in sorted(folder.path.glob(f"{RESULTS}/*/*.json")):
        name = path.relative_to(folder.path).as_posix()
        try:
            msgspec.convert(read_document(inside(folder.path, name)), _ResultFile)
        except PermissionError:  # it is another user's answer about a private file
            continue
        except (OSError, ValueError):
            yield name


class Labels(EntryFile[str]):
    def __init__(self, folder: Folder) -> None:
        super().__init__(folder.path, LABELS, {"version": 1}, str)

    def _load(self) -> dict[int, str]:
        """JSON can hold a lone surrogate, which could not be printed."""
        return {factor: label.encode(errors="replace").decode() for factor, label in super()._load().items()}
