"""The user's cache folder. Only its owner can read it, every file has a checksum, and its size is bounded.

All that it holds can be computed again. So a damaged file reads as a missing one, and any file may go at any time.
"""

import hashlib
import json
import os
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path
from typing import Annotated

from platformdirs import user_cache_path

from factorize.config import parse_size
from factorize.display import Displayed
from factorize.docstrings import documented
from factorize.errors import FactorizeError
from factorize.store.disk import cannot_write, write_file

SIZE_VARIABLE, _USUAL_SIZE = "FACTORIZE_CACHE_SIZE", "10GB"
OFFLOADED = "offloaded"  # the weights of a model that is loaded, which go when that model does
# The results of read-only runs are small, and some cost much to make again. So they are the last to be evicted.
_EVICTED_LAST = ("results", "without-text", "models", "corpora")
_CHECKSUM_BYTES = 32


def folder() -> Path:
    return user_cache_path("factorize", appauthor=False)


def private_folder() -> Path:
    """Make the cache folder if it is missing, close it to other users, and return it."""
    try:
        folder().mkdir(0o700, parents=True, exist_ok=True)
        folder().chmod(0o700)
    except OSError as error:
        raise cannot_write(folder(), error) from error
    return folder()


def size_limit() -> int:
    try:
        return parse_size(given := os.environ.get(SIZE_VARIABLE) or _USUAL_SIZE)
    except ValueError as error:
        raise FactorizeError(f"The variable {SIZE_VARIABLE} must be {error}; got {given!r:.40}.") from None


def _checksum(name: str, content: bytes) -> bytes:
    (digest := hashlib.sha256(name.encode())).update(content)
    return digest.digest()


def read(name: str) -> bytes | None:
    """Return a file's content, or None if it is missing or damaged. The file then counts as recently used."""
    path = folder() / name
    try:
        with path.open("rb") as file:
            checksum, content = file.read(_CHECKSUM_BYTES), file.read()
    except OSError:
        return None
    is_sound = checksum == _checksum(name, content)
    with suppress(OSError):
        if is_sound:
            os.utime(path)
        else:
            path.unlink()
    return content if is_sound else None


def write(name: str, content: bytes) -> None:
    """Write a file, or raise a `FactorizeError`. Call `evict` after writing large files."""
    write_file(private_folder() / name, _checksum(name, content), content, mode=0o600)


def _files() -> list[tuple[str, Path, os.stat_result]]:
    """Return each file of the cache, with the name of the part that it belongs to."""
    found = []
    for parent, _, names in os.walk(folder()):
        for path in (Path(parent, name) for name in names):
            with suppress(OSError):  # another process may have evicted it
                found.append((path.relative_to(folder()).parts[0], path, path.lstat()))
    return found


def evict() -> None:
    """Delete the files that were used longest ago, until the cache is within its limit."""
    files = [entry for entry in _files() if entry[0] != OFFLOADED]
    excess = sum(status.st_size for *_, status in files) - size_limit()
    for _, path, status in sorted(files, key=lambda entry: (entry[0] in _EVICTED_LAST, entry[2].st_mtime_ns)):
        if excess <= 0:
            break
        with suppress(OSError):
            path.unlink()
        excess -= status.st_size


class Cache(Displayed):
    """What the cache folder holds, as `cache` finds it.

    >>> factorize.cache().parts
    """

    path: Annotated[str, "The folder."]
    files: Annotated[int, "The number of its files."]
    bytes: Annotated[int, "Their size."]
    limit: Annotated[int, "The size in bytes above which the oldest files are deleted."]
    parts: Annotated[dict[str, int], "The bytes of each kind of file, such as `tables`."]
    freed: Annotated[int, "The bytes that `clear` has freed."]


@documented(
    "The cache as it is afterwards.", "factorize.cache().bytes", clear="Whether all of its files are deleted first."
)
def cache(*, clear: bool = False) -> Cache:
    """Show the cache folder, which holds the codes of tables, the vectors of `find`, and results of read-only runs."""
    limit, freed, parts = size_limit(), 0, dict[str, int]()
    if folder().exists():
        private_folder()
    for _, path, status in _files() if clear else ():
        try:
            path.unlink(missing_ok=True)
        except OSError as error:
            raise FactorizeError(f"Cannot delete {path}: {error.strerror}.") from None
        freed += status.st_size
    for part, _, status in (files := _files()):
        parts[part] = parts.get(part, 0) + status.st_size
    return Cache(str(folder()), len(files), sum(parts.values()), limit, dict(sorted(parts.items())), freed)


def files_key(folders: Iterable[Path], dtype: str) -> str:
    """Return a key for a checkpoint's files as they are now, the dtype and the version of transformers.

    Any write to a file moves its change time, which no program can set back.
    """
    from importlib.metadata import version

    files = [(str(file), file.stat()) for folder in folders for file in sorted(folder.iterdir()) if file.is_file()]
    marks = [(name, about.st_size, about.st_mtime_ns, about.st_ctime_ns, about.st_ino) for name, about in files]
    return hashlib.sha256(json.dumps([marks, dtype, version("transformers")]).encode()).hexdigest()
