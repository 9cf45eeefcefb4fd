"""The vectors of the texts that `find` searches, which are kept in the user's cache."""

import hashlib
import os
from collections.abc import Sequence
from contextlib import suppress

import numpy as np
from safetensors.numpy import load, save

from factorize.config import PathLike
from factorize.errors import FactorizeError, ModelError, option
from factorize.model.embedder import Embedder
from factorize.progress import Progress, Report
from factorize.store import cache

DEFAULT_MODEL = "sentence-transformers/all-MiniLM-L6-v2"
MODEL_VARIABLE = "FACTORIZE_EMBEDDING_MODEL"
_TEXTS_PER_REPORT = 512
_WORTH_KEEPING = 50  # the file is written only for this many new vectors, which take as long to make as it does


def model_name(given: PathLike | None) -> str:
    return os.fspath(given or os.environ.get(MODEL_VARIABLE) or DEFAULT_MODEL)


def load_embedder(name: str, device: str) -> Embedder:
    try:
        return Embedder(name, device)
    except FactorizeError as error:
        raise ModelError(
            f"A query in words needs a sentence model. {error} Check the name and the network; or fetch one elsewhere "
            f"with `hf download {DEFAULT_MODEL} --local-dir DIR`, and name that folder in "
            f"{option('embedding_model')} or in the variable {MODEL_VARIABLE}."
        ) from None


def cached_vectors(embedder: Embedder, texts: Sequence[str], key: str, report: Report) -> np.ndarray:
    """Return a float16 vector for each text. A cache that cannot be read or written costs only time."""
    name = f"vectors/{hashlib.sha256(f'{key} {embedder.key}'.encode()).hexdigest()[:24]}"
    hashes = np.frombuffer(b"".join(hashlib.sha256(text.encode()).digest()[:8] for text in texts), np.int64)
    vectors, is_known = np.zeros((len(texts), embedder.width), np.float16), np.zeros(len(texts), bool)
    if content := cache.read(name):
        stored = load(content)
        distinct, firsts = np.unique(stored["hashes"], return_index=True)
        is_known = np.isin(hashes, distinct)
        vectors[is_known] = stored["vectors"][firsts[distinct.searchsorted(hashes[is_known])]]
    missing = sorted(np.flatnonzero(~is_known).tolist(), key=lambda row: len(texts[row]))  # A batch then pads little.
    if len(missing) < _WORTH_KEEPING:
        vectors[missing] = embedder([texts[row] for row in missing])
        return vectors
    try:
        for first in range(0, len(missing), _TEXTS_PER_REPORT):
            rows = missing[first : first + _TEXTS_PER_REPORT]
            vectors[rows], is_known[rows] = embedder([texts[row] for row in rows]), True
            report(Progress("embed", first + len(rows), len(missing), "texts"))
    finally:  # The next query goes on where a cancelled one has stopped.
        with suppress(FactorizeError):
            cache.write(name, save({"hashes": hashes[is_known], "vectors": vectors[is_known]}))
    cache.evict()
    return vectors
