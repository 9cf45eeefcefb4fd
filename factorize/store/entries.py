"""A run's JSON files. They may be a stranger's, and several processes may read and change one together."""

import json
import math
from collections.abc import Mapping
from pathlib import Path
from typing import Annotated, Any, Generic, TypeVar

import msgspec
from msgspec import Meta

from factorize.errors import FactorizeError
from factorize.store.disk import cannot_write, inside, write_file

MOST_BYTES = 64_000_000  # a manifest of 400,000 shards, or results for the most factors that a run may have

Count = Annotated[int, Meta(ge=0, le=2**63 - 1)]
Entry = TypeVar("Entry")

_LOCK_SECONDS = 60


def _finite(text: str) -> float:
    if not math.isfinite(number := float(text)):
        raise ValueError(f"{text[:20]} is not a finite number")
    return number


def read_document(path: Path) -> Any:
    """Return the content of a JSON file. Raises OSError or ValueError.

    Python's own parser reads it, because msgspec's refuses the lone surrogates that a file's name may hold.
    """
    if path.stat().st_size > MOST_BYTES or not path.is_file():
        raise ValueError(f"it is not a plain file of up to {MOST_BYTES // 10**6} MB")
    try:
        return json.loads(path.read_bytes(), parse_float=_finite, parse_constant=_finite)
    except RecursionError:
        raise ValueError("it is nested too deeply") from None


class EntryFile(Generic[Entry]):
    """The file holds `header` and `entries`. Each entry is checked against the type `entry`, and converted to it.

    A change replaces the whole file under a lock, so readers need none and no writer undoes another.
    """

    def __init__(self, root: Path, name: str, header: dict[str, Any], entry: type[Entry], mode: int = 0o666) -> None:
        self._mode = mode
        self._root, self._name, self.path, self._header, self._entry = root, name, root / name, header, entry
        self._seen: tuple[object, dict[int, Entry]] = (None, {})

    def read(self) -> Mapping[int, Entry]:
        """Return the present entries. The file is parsed again only if it has changed."""
        try:
            found = self.path.stat()
        except OSError:
            return {}
        stamp, seen = (found.st_ino, found.st_mtime_ns, found.st_size), self._seen  # another thread may replace it
        if stamp != seen[0]:
            self._seen = seen = (stamp, self._load())
        return seen[1]

    def _load(self) -> dict[int, Entry]:
        inside(self._root, self._name)
        try:
            content = read_document(self.path)
            if (version := content["version"]) == self._header["version"]:
                return {int(n): msgspec.convert(entry, self._entry) for n, entry in content["entries"].items()}
        except FileNotFoundError:
            return {}
        except (OSError, ValueError, TypeError, KeyError, AttributeError, OverflowError) as error:
            raise FactorizeError(
                f"{self.path} is damaged ({type(error).__name__}: {error!s:.120}). Repair it, or move it away."
            ) from None
        raise FactorizeError(f"{self.path} has version {version!r:.20}, which needs a newer factorize. Upgrade it.")

    def _document(self, entries: dict[int, Entry]) -> dict[str, Any]:
        return {**self._header, "entries": entries}

    def change(self, changes: Mapping[int, Entry | None]) -> Mapping[int, Entry]:
        """Change some entries, where None removes one. Return the entries as they were before."""
        from filelock import FileLock

        lock = inside(self._root, str(Path(self._name).with_name(f".{self.path.stem}.lock")))
        try:
            lock.parent.mkdir(parents=True, exist_ok=True)
            with FileLock(lock, timeout=_LOCK_SECONDS, poll_interval=0.01):
                before = self._load()
                entries = {n: entry for n, entry in sorted({**before, **changes}.items()) if entry is not None}
                content = json.dumps(self._document(entries), default=vars, allow_nan=False)
                if len(content) > MOST_BYTES:
                    raise FactorizeError(f"{self.path} would pass {MOST_BYTES // 10**6} MB, so it stays as it is.")
                write_file(self.path, content.encode(), mode=self._mode)
        except OSError as error:
            raise cannot_write(self.path, error) from error
        self._seen = (None, {})
        return before
