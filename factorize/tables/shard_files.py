"""Where the coded shards of a table are while a question is answered: in the cache, or else in a file with no name."""

import os
from contextlib import AbstractContextManager, suppress
from tempfile import TemporaryFile
from typing import IO

import numpy as np
from safetensors.numpy import load, save

from factorize.errors import FactorizeError, warn
from factorize.store import cache
from factorize.store.arrays import Arrays


class ShardFiles(AbstractContextManager["ShardFiles"]):
    """Named sets of arrays. With `keep`, they are files under the cache's folder `root`, for later questions.

    Arrays that the cache cannot take go to a temporary file. It has no name, so nothing is left of it however the
    process ends. If that disk is full too, they stay in memory.
    """

    def __init__(self, root: str, keep: bool) -> None:
        self._root, self._keep = root, keep
        self._room = cache.size_limit() if keep else 0  # the bytes that this question may still write to the cache
        self._scratch: IO[bytes] | None = None
        self._uncached: dict[str, tuple[int, int] | bytes] = {}  # an offset and a size in the file, or the content

    def __exit__(self, *_: object) -> None:
        if self._scratch:
            self._scratch.close()
        if self._keep:
            cache.evict()

    def cached_names(self) -> set[str]:
        with suppress(OSError):
            return {path.name for path in (cache.folder() / self._root).iterdir()} if self._keep else set()
        return set()

    def read(self, name: str) -> dict[str, np.ndarray] | None:
        """Return some arrays, or None if their file is damaged or has been evicted."""
        if isinstance(found := self._uncached.get(name), tuple):
            assert self._scratch
            self._scratch.seek(found[0])
            return load(self._scratch.read(found[1]))
        content = found or cache.read(f"{self._root}/{name}")
        return load(content) if content else None

    def write(self, name: str, arrays: Arrays, in_cache: bool = True) -> None:
        content = save({key: np.ascontiguousarray(array) for key, array in arrays.items()})
        if in_cache and len(content) <= self._room:
            try:
                cache.write(f"{self._root}/{name}", content)
                self._room -= len(content)
                return
            except FactorizeError as error:
                self._room, cause = 0, getattr(error.__cause__, "strerror", error)
                warn(
                    f"The table's codes are not kept for the next question. Cannot write to {cache.folder()}: {cause}."
                )
        self._uncached[name] = self._to_scratch(content) or content

    def _to_scratch(self, content: bytes) -> tuple[int, int] | None:
        with suppress(OSError):
            self._scratch = self._scratch or TemporaryFile(buffering=0)  # noqa: SIM115 (`__exit__` closes it)
            start = self._scratch.seek(0, os.SEEK_END)
            if self._scratch.write(content) == len(content):
                return start, len(content)
        return None
