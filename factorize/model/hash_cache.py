"""The hashes of weights that were read from files, kept for as long as those files are unchanged."""

import hashlib
import json
from collections.abc import Callable, Iterable
from contextlib import suppress
from importlib.metadata import version
from pathlib import Path

import msgspec

from factorize.store.manifest import Hash, WeightHashes
from factorize.store.results import cache_folder

Hashes = tuple[str, WeightHashes]


def files_key(folders: Iterable[Path], dtype: str) -> str:
    """Return a key for a checkpoint's files as they are now, and for what else shapes the loaded weights.

    Any write to a file moves its change time, which no program can set back.
    """
    files = [(str(file), file.stat()) for folder in folders for file in sorted(folder.iterdir()) if file.is_file()]
    marks = [(name, about.st_size, about.st_mtime_ns, about.st_ctime_ns, about.st_ino) for name, about in files]
    return hashlib.sha256(json.dumps([marks, dtype, version("transformers")]).encode()).hexdigest()


def cached_hashes(key: str, compute: Callable[[], Hashes]) -> Hashes:
    """A cache that cannot be read or written costs only time."""
    path = cache_folder() / "weights" / f"{key}.json"
    with suppress(OSError, msgspec.DecodeError):
        return msgspec.json.decode(path.read_bytes(), type=tuple[Hash, WeightHashes])
    hashes = compute()
    with suppress(OSError):
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(msgspec.json.encode(hashes))
    return hashes
