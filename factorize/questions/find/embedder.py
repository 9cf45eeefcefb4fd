"""A sentence model, which turns texts into unit vectors with its own pooling, dense layers and prompts."""

import hashlib
import math
import os
import re
from collections.abc import Callable, Sequence
from contextlib import suppress
from itertools import chain
from pathlib import Path
from typing import Any

import numpy as np
from safetensors.numpy import load, save

from factorize.config import PathLike
from factorize.errors import FactorizeError, ModelError, first_line, option
from factorize.model.identity import files_key
from factorize.model.loading import quietly
from factorize.progress import Progress, Report
from factorize.store import cache
from factorize.store.arrays import bounds_of

DEFAULT_MODEL = "sentence-transformers/all-MiniLM-L6-v2"
MODEL_VARIABLE = "FACTORIZE_EMBEDDING_MODEL"
_BATCH_TEXTS, _TEXTS_PER_REPORT = 64, 512
_E5 = re.compile(r"e5-(small|base|large)(?!.*instruct)", re.IGNORECASE)  # Only their cards state their prompts.
# Texts that have nothing to do with each other. Their mean cosine is 0.18 for the default model, and 0.76 for e5.
_UNRELATED = [
    "river",
    "because",
    "tax law",
    "yellow",
    "a sad song",
    "seventeen",
    "cooking rice",
    "old engines",
    "sister",
]
_USUAL_BASELINE = 0.18
_WORTH_KEEPING = 50  # the file is written only for this many new vectors, which take as long to make as it does


def model_name(given: PathLike | None) -> str:
    return os.fspath(given or os.environ.get(MODEL_VARIABLE) or DEFAULT_MODEL)


def _load(name: str, device: str) -> tuple[Any, Path]:
    """Return the model and its folder. A model that does not say how it pools gets the mean of its last states."""
    from sentence_transformers import SentenceTransformer
    from transformers.utils import cached_file

    place = str(Path(name).expanduser()) if name.startswith("~") else name
    try:
        with quietly():
            absent_is_none = {"_raise_exceptions_for_missing_entries": False}
            folder = Path(
                cached_file(place, "modules.json", **absent_is_none) or cached_file(place, "config.json")
            ).parent
            model = SentenceTransformer(
                place, device=device, trust_remote_code=False, model_kwargs={"dtype": "float32"}
            )
            model.encode("A text.", show_progress_bar=False)
            return model, folder
    except Exception as error:  # the Hub client, the config, the tokenizer and the weights each have their own
        is_missing = name.startswith(("/", ".", "~")) and not Path(place).exists()
        cause = "there is no such folder." if is_missing else first_line(error)[:200]
        raise ModelError(
            f"`find` needs the sentence model {name!r}, which cannot be loaded: {cause} Check the name and "
            f"the network; or fetch one elsewhere with `hf download {DEFAULT_MODEL} --local-dir DIR`, and name "
            f"that folder in {option('embedding_model')} or in the variable {MODEL_VARIABLE}."
        ) from None


class Embedder:
    def __init__(self, name: str, device: str) -> None:
        self._model, folder = _load(name, device)
        own, is_e5 = self._model.prompts, bool(_E5.search(name))
        usual = own.get(self._model.default_prompt_name) or ""
        passage = own.get("document") or own.get("passage") or own.get("corpus")
        self._prompts = {"query": own.get("query") or usual or "query: " * is_e5}
        self._prompts["document"] = passage or usual or "passage: " * is_e5
        cosines = (queries := self._vectors(_UNRELATED, "query")) @ self._vectors(_UNRELATED, "document").T
        self._baseline, self.width = float(cosines[~np.eye(len(cosines), dtype=bool)].mean()), queries.shape[1]
        folders = [folder, *sorted(part for part in folder.iterdir() if part.is_dir())]
        self.key = f"{name} {files_key(folders, 'float32')} {self._prompts}"  # it changes with the model's files

    def on_usual_scale(self, cosines: np.ndarray) -> np.ndarray:
        """Stretch the cosines of a model that finds all texts alike, so that they mean what the default model's do."""
        return 1 - (1 - cosines) * (1 - _USUAL_BASELINE) / (1 - np.clip(self._baseline, _USUAL_BASELINE, 0.999))

    def _parts(self, text: str, prompt: str) -> list[str]:
        """Halve a text until each part fits the model, which would otherwise cut it short."""
        most = self._model.max_seq_length or math.inf
        # No token is shorter than a byte, so most texts need not be tokenized here.
        if len((prompt + text).encode()) + 8 <= most or len(text) < 2:
            return [text]
        if len(self._model.tokenizer(prompt + text, verbose=False)["input_ids"]) <= most:
            return [text]
        middle = max(text.rfind(" ", len(text) // 4, len(text) // 2 + 1), 0) or len(text) // 2
        return [*self._parts(text[:middle], prompt), *self._parts(text[middle:], prompt)]

    def _vectors(self, texts: Sequence[str], task: str) -> np.ndarray:
        """Return the unit vector of each text. That of a long text is the mean of its parts', by their lengths."""
        parts = [self._parts(text, self._prompts[task]) for text in texts]
        flat, options = [*chain(*parts)], {"batch_size": _BATCH_TEXTS, "show_progress_bar": False}
        vectors = self._model.encode(flat, prompt=self._prompts[task], task=task, normalize_embeddings=True, **options)
        weights = np.array([max(len(part), 1) for part in flat], np.float32)[:, None]
        sums = np.add.reduceat(vectors * weights, bounds_of([*map(len, parts)])[:-1])
        return sums / np.maximum(np.linalg.norm(sums, axis=1, keepdims=True), 1e-30)

    def of_query(self, query: str) -> np.ndarray:
        return self._vectors([query], "query")[0]

    def __call__(self, texts: Sequence[str], advance: Callable[[int], None] = lambda _: None) -> np.ndarray:
        """Return a vector for each text that is searched (texts, width). `advance` gets the count of each batch."""
        vectors, order = np.zeros((len(texts), self.width), np.float32), np.argsort([*map(len, texts)], kind="stable")
        for first in range(0, len(texts), _TEXTS_PER_REPORT):
            rows = order[first : first + _TEXTS_PER_REPORT].tolist()
            vectors[rows] = self._vectors([texts[row] for row in rows], "document")
            advance(len(rows))
        return vectors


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
        cache.write(name, save({"hashes": hashes, "vectors": vectors}))
    cache.evict()
    return vectors
