"""The vectors of a run's texts, kept in the user's cache folder under the texts' hashes. No text is stored."""

import hashlib
from collections.abc import Sequence
from contextlib import suppress

import numpy as np

from factorize.errors import FactorizeError
from factorize.progress import Progress, Report
from factorize.questions.find.embedder import Embedder
from factorize.store.arrays import ArrayFile, pack
from factorize.store.disk import write_file
from factorize.store.results import cache_folder

_WORTH_KEEPING = 50  # the file is written only for this many new vectors, which take as long to make as it does


def cached_vectors(embedder: Embedder, texts: Sequence[str], key: str, report: Report) -> np.ndarray:
    """Return a float16 vector for each text. A cache that cannot be read or written costs only time."""
    path = cache_folder() / "vectors" / f"{hashlib.sha256(f'{key} {embedder.key}'.encode()).hexdigest()[:24]}.h5"
    hashes = np.frombuffer(b"".join(hashlib.sha256(text.encode()).digest()[:8] for text in texts), np.int64)
    vectors, is_known = np.zeros((len(texts), embedder.width), np.float16), np.zeros(len(texts), bool)
    with suppress(OSError, FactorizeError), ArrayFile(path) as file:
        stored = file.array("hashes", np.int64, (None,))
        _, own, theirs = np.intersect1d(hashes, stored, return_indices=True)
        vectors[own], is_known[own] = file.array("vectors", np.float16, (len(stored), embedder.width))[theirs], True
    missing, done = np.flatnonzero(~is_known).tolist(), 0

    def advance(count: int) -> None:
        nonlocal done
        done += count
        report(Progress("embed", done, len(missing), "texts"))

    if len(missing) < _WORTH_KEEPING:
        vectors[missing] = embedder([texts[row] for row in missing])
        return vectors
    vectors[missing] = embedder([texts[row] for row in missing], advance)
    with suppress(FactorizeError):
        write_file(path, *pack({"hashes": hashes, "vectors": vectors}))
    return vectors
