"""A sentence model, which turns texts into unit vectors with its own pooling, dense layers and prompts."""

import math
import re
from collections.abc import Sequence
from functools import partial
from itertools import chain
from pathlib import Path
from typing import Any

import numpy as np

from factorize.errors import FactorizeError, first_line, setting
from factorize.model.load_errors import quietly
from factorize.model.products import fast_matmul
from factorize.store.arrays import bounds_of
from factorize.store.cache import files_key

_BATCH_TEXTS = 64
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


def _load(name: str, device: str, revision: str | None, dtype: str, trust_remote_code: bool) -> tuple[Any, Path]:
    """Return the model and its folder. A model that does not say how it pools gets the mean of its last states."""
    from sentence_transformers import SentenceTransformer
    from transformers.utils import cached_file

    place = str(Path(name).expanduser()) if name.startswith("~") else name
    try:
        with quietly():
            find = partial(cached_file, place, revision=revision)
            file = find("modules.json", _raise_exceptions_for_missing_entries=False) or find("config.json")
            options: Any = {"revision": revision, "trust_remote_code": trust_remote_code}
            model = SentenceTransformer(
                place, device=device, model_kwargs={"dtype": "float32" if dtype == "auto" else dtype}, **options
            )
            model.encode("A text.", show_progress_bar=False)
            return model, Path(file).parent
    except Exception as error:  # the Hub client, the config, the tokenizer and the weights each have their own
        is_missing = name.startswith(("/", ".", "~")) and not Path(place).exists()
        cause = "there is no such folder." if is_missing else first_line(error)[:200]
        if "trust_remote_code" in str(error):
            cause += f" If you trust its authors, add {setting('trust_remote_code', True)}."
        raise FactorizeError(f"The sentence model {name!r} cannot be loaded: {cause}") from None


class Embedder:
    """`given` is a Hub name, a folder, or a `SentenceTransformer` that the user has loaded."""

    def __init__(
        self,
        given: Any,
        device: str,
        revision: str | None = None,
        dtype: str = "float32",
        trust_remote_code: bool = False,
    ) -> None:
        self.model, self._folder, self.commit = given, None, None
        if isinstance(given, str):
            self.model, self._folder = _load(given, device, revision, dtype, trust_remote_code)
            is_local = Path(given).expanduser().is_dir()
            self.name, self.commit = (str(self._folder.resolve()), None) if is_local else (given, self._folder.name)
        else:
            self.name = "<a loaded SentenceTransformer>"
        name = given if isinstance(given, str) else getattr(given.tokenizer, "name_or_path", "")
        own, is_e5 = self.model.prompts, bool(_E5.search(name))
        usual = own.get(self.model.default_prompt_name) or ""
        passage = own.get("document") or own.get("passage") or own.get("corpus")
        self.prompts = {"query": own.get("query") or usual or "query: " * is_e5}
        self.prompts["document"] = passage or usual or "passage: " * is_e5
        cosines = (queries := self.vectors(_UNRELATED, "query")) @ self.vectors(_UNRELATED, "document").T
        self._baseline, self.width = float(cosines[~np.eye(len(cosines), dtype=bool)].mean()), queries.shape[1]

    @property
    def key(self) -> str:
        """A name for a model that was loaded here, which changes with its files."""
        assert self._folder
        folders = [self._folder, *sorted(part for part in self._folder.iterdir() if part.is_dir())]
        return f"{self.name} {files_key(folders, 'float32')} {self.prompts}"

    def on_usual_scale(self, cosines: np.ndarray) -> np.ndarray:
        """Stretch the cosines of a model that finds all texts alike, so that they mean what the default model's do."""
        return 1 - (1 - cosines) * (1 - _USUAL_BASELINE) / (1 - np.clip(self._baseline, _USUAL_BASELINE, 0.999))

    def _parts(self, text: str, prompt: str) -> list[str]:
        """Halve a text until each part fits the model, which would otherwise cut it short."""
        most = self.model.max_seq_length or math.inf
        # No token is shorter than a byte, so most texts need not be tokenized here.
        if len((prompt + text).encode()) + 8 <= most or len(text) < 2:
            return [text]
        if len(self.model.tokenizer(prompt + text, verbose=False)["input_ids"]) <= most:
            return [text]
        middle = max(text.rfind(" ", len(text) // 4, len(text) // 2 + 1), 0) or len(text) // 2
        return [*self._parts(text[:middle], prompt), *self._parts(text[middle:], prompt)]

    def vectors(self, texts: Sequence[str], task: str) -> np.ndarray:
        """Return the unit vector of each text. That of a long text is the mean of its parts', by their lengths."""
        parts = [self._parts(text, self.prompts[task]) for text in texts]
        flat, options = [*chain(*parts)], {"batch_size": _BATCH_TEXTS, "show_progress_bar": False}
        with fast_matmul(self.model.device):
            vectors = self.model.encode(
                flat, prompt=self.prompts[task], task=task, normalize_embeddings=True, **options
            )
        weights = np.array([max(len(part), 1) for part in flat], np.float32)[:, None]
        sums = np.add.reduceat(vectors * weights, bounds_of([*map(len, parts)])[:-1])
        return sums / np.maximum(np.linalg.norm(sums, axis=1, keepdims=True), 1e-30)

    def of_query(self, query: str) -> np.ndarray:
        return self.vectors([query], "query")[0]

    def __call__(self, texts: Sequence[str]) -> np.ndarray:
        """Return a vector for each text of a corpus (texts, width)."""
        return self.vectors(list(texts), "document") if texts else np.zeros((0, self.width), np.float32)
