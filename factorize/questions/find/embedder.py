"""A small sentence model, which turns texts into unit vectors: the mean of its last layer's states."""

import hashlib
import os
from collections.abc import Callable, Sequence
from contextlib import suppress
from pathlib import Path

import numpy as np
import torch
from safetensors.numpy import load, save

from factorize.config import PathLike
from factorize.errors import FactorizeError, ModelError, first_line, option
from factorize.model.identity import files_key
from factorize.model.loading import quietly
from factorize.progress import Progress, Report
from factorize.store import cache

DEFAULT_MODEL = "sentence-transformers/all-MiniLM-L6-v2"
MODEL_VARIABLE = "FACTORIZE_EMBEDDING_MODEL"
_LONGEST = 128  # tokens of a text
_BATCH_TOKENS = 2048
_WORTH_KEEPING = 50  # the file is written only for this many new vectors, which take as long to make as it does


def model_name(given: PathLike | None) -> str:
    return os.fspath(given or os.environ.get(MODEL_VARIABLE) or DEFAULT_MODEL)


class Embedder:
    def __init__(self, name: str, device: str) -> None:
        from transformers import AutoModel, AutoTokenizer
        from transformers.utils import cached_file

        place = str(Path(name).expanduser()) if name.startswith("~") else name
        try:
            with quietly():
                folder = Path(cached_file(place, "config.json")).parent
                self._tokenizer = AutoTokenizer.from_pretrained(place, trust_remote_code=False)
                self._model = AutoModel.from_pretrained(place, dtype=torch.float32, trust_remote_code=False)
            self._longest = min(_LONGEST, self._model.config.max_position_embeddings - 2)
            self._model.to(device).eval()
            self.width = self._pooled([self._tokenizer("A text.")["input_ids"]]).shape[1]
        except Exception as error:  # the Hub client, the config, the tokenizer and the weights each have their own
            is_missing = name.startswith(("/", ".", "~")) and not Path(place).exists()
            cause = "there is no such folder." if is_missing else first_line(error)[:200]
            raise ModelError(
                f"`find` needs the sentence model {name!r}, which cannot be loaded: {cause} Check the name and "
                f"the network; or fetch one elsewhere with `hf download {DEFAULT_MODEL} --local-dir DIR`, and name "
                f"that folder in {option('embedding_model')} or in the variable {MODEL_VARIABLE}."
            ) from None
        self.key = f"{name} {files_key([folder], 'float32')}"  # it changes with the model's files

    @torch.inference_mode()
    def _pooled(self, ids: list[list[int]]) -> np.ndarray:
        """Return the unit vector of each row of ids. All rows have the same length, so none is padded."""
        states = self._model(torch.tensor(ids, device=self._model.device)).last_hidden_state
        return torch.nn.functional.normalize(states.mean(dim=1)).cpu().numpy()

    def __call__(self, texts: Sequence[str], advance: Callable[[int], None] = lambda _: None) -> np.ndarray:
        """Return a vector for each text (texts, width). `advance` gets the number of texts in each batch."""
        vectors, by_length = np.zeros((len(texts), self.width), np.float32), dict[int, list[int]]()
        cut = {"truncation": True, "max_length": self._longest, "split_special_tokens": True}
        ids = self._tokenizer(list(texts), **cut)["input_ids"] if texts else []
        for row, own in enumerate(ids):
            by_length.setdefault(len(own), []).append(row)
        for length, rows in by_length.items():
            for first in range(0, len(rows), step := _BATCH_TOKENS // max(length, 1)):
                batch = rows[first : first + step]
                vectors[batch] = self._pooled([ids[row] for row in batch]) if length else 0
                advance(len(batch))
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
