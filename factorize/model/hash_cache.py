"""Cache the hashes of a model's weights for as long as its files are unchanged."""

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
    """Return a key for a checkpoint's files as they are now, the dtype and the version of transformers.

    Any write to a file moves its change time, which no program can set back.
    """
    files = [(str(file), file.stat()) for folder in folders for file in sorted(folder.iterdir()) if file.is_file()]
    marks = [(name, about.st_size, about.st_mtime_ns, about.st_ctime_ns, about.st_ino) for name, about in files]
    return hashlib.sha256(json.dumps([marks, dtype, version("transformers")]).encode()).hexdigest()


def cached_hashes(key: str, compute: Callable[[], Hashes]) -> Hashes:
    """Return the cached hashes for `key`, or compute and cache them. A failure of the cache is ignored."""
    path = cache_folder() / "weights" / f"{key}.json"
    with suppress(OSError, msgspec.DecodeError):
        return msgspec.json.decode(path.read_bytes(), type=tuple[Hash, WeightHashes])
    hashes = compute()
    with suppress(OSError):
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(msgspec.json.encode(hashes))
    return hashes
