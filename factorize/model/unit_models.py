"""Models that give one state for a whole sentence or passage."""

import hashlib
import re
from abc import abstractmethod
from collections.abc import Callable, Sequence
from functools import cached_property
from tempfile import TemporaryFile
from threading import Lock
from typing import Any, cast

import numpy as np
import torch
from msgspec.structs import replace

from factorize.corpus.framed import Ids, UnitText
from factorize.corpus.passages import Passage
from factorize.corpus.windows import cut_texts
from factorize.corpus.words import UNSPACED
from factorize.errors import FactorizeError, option, setting, warn
from factorize.model.embedder import Embedder
from factorize.model.state_model import StateModel
from factorize.model.transformer import Transformer
from factorize.store.manifest import ModelIdentity

_TEXTS_PER_BATCH = 2048  # This many are sorted by length together, so little is padding.
_ANY_WINDOW = 1 << 20
MULTILINGUAL = "sentence-transformers/paraphrase-multilingual-MiniLM-L12-v2"
_WORDS = re.compile(rf"[{UNSPACED}]|(?<![@#/\w])[^\W{UNSPACED}]+").findall
_FEWEST_TEXTS, _FEWEST_WORDS = 20, 4
_MOST_PIECES, _MOST_STRANGE = 1.9, 0.1  # tokens to a word in a known language; the share of texts that may have more
_SAME_EMBEDDING = 0.99  # the least cosine of two embeddings that differ by rounding alone


def _hash(content: bytes) -> str:
    return hashlib.sha256(content).hexdigest()


class UnitModel(StateModel):
    special_tokens, max_window, reads_text = 0, _ANY_WINDOW, True

    def note(self, text: str, passage: Passage) -> None:
        """Take from a passage what its `text` alone does not tell. Only given embeddings need anything."""

    def _token_ids(self, texts: list[str]) -> tuple[list[Any], int | None]:
        """Return each text's token ids, and the id of an unknown token. A model without a tokenizer gives none."""
        return [], None

    def check_language(self, texts: list[str]) -> None:
        """Warn if the tokenizer breaks many texts into bits, as it does in a language that the model lacks."""
        words = [[word for word in _WORDS(text[:300]) if not word.isdigit()] for text in texts]
        words = [own for own in words if len(own) >= _FEWEST_WORDS]
        ids, unknown = self._token_ids([*map(" ".join, words)]) if len(words) >= _FEWEST_TEXTS else ([], None)
        pairs = zip(words, map(np.asarray, ids), strict=False)
        strange = sum(len(own) > _MOST_PIECES * len(some) or np.mean(own == unknown) > 0.2 for some, own in pairs)
        if strange > _MOST_STRANGE * len(words):
            warn(
                f"Many texts seem to be in a language that {self.name} does not know, so their factors may tell "
                f"little but their language. For other languages than English, use {setting('model', MULTILINGUAL)}."
            )

    @abstractmethod
    def states_of(self, texts: list[str], layers: Sequence[int]) -> torch.Tensor:
        """Return the float32 states (layers, texts, width), on the host."""

    def read(
        self,
        windows: Sequence[Ids],
        layers: Sequence[int],
        take: Callable[[int, torch.Tensor, torch.Tensor], object],
        advance: Callable[[int], None] = lambda _: None,
        *,
        in_bulk: bool = False,
    ) -> None:
        texts = [window.text for window in cast(Sequence[UnitText], windows)]
        for batch in torch.tensor([*map(len, texts)]).argsort(stable=True).split(_TEXTS_PER_BATCH) if texts else ():
            for layer_index, states in enumerate(self.states_of([texts[at] for at in batch.tolist()], layers)):
                take(layer_index, batch, self.finite(states, layers[layer_index]))
            advance(len(batch))


class MeanStates(UnitModel):
    """The mean state of a text's tokens, without the special ones. A long text is read in windows."""

    def __init__(self, model: Transformer, window: int) -> None:
        self.model, self.name, self.dtype, self.depth, self.width = (
            model,
            model.name,
            model.dtype,
            model.depth,
            model.width,
        )
        self.special_tokens, self.max_window, self._window = model.special_tokens, model.max_window, window

    @property
    def identity(self) -> ModelIdentity:
        return replace(self.model.identity, states="mean")

    def _token_ids(self, texts: list[str]) -> tuple[list[Any], int | None]:
        return [table[:, 0] for table in self.model.tokenizer(texts)], self.model.tokenizer.unknown

    def states_of(self, texts: list[str], layers: Sequence[int]) -> torch.Tensor:
        blank = [np.array([self.model.tokenizer.blank])]  # for a text of characters that the tokenizer drops
        cut = cut_texts(texts, self.model.tokenizer, self._window - self.special_tokens)
        ids = [[window.ids for window in own] or blank for own in cut]
        counts = torch.tensor([sum(map(len, own)) for own in ids])
        owners = torch.arange(len(texts)).repeat_interleave(counts)
        # Parallel passes finish in any order. In float64, that order does not show in the float32 result.
        sums, lock = torch.zeros(len(layers), len(texts), self.width, dtype=torch.float64), Lock()

        def add(layer_index: int, tokens: torch.Tensor, states: torch.Tensor) -> None:
            with lock:
                sums[layer_index].index_add_(0, owners[tokens], states.cpu().double())

        self.model.read([window for own in ids for window in own], layers, add, in_bulk=True)
        return (sums / counts[:, None]).float()


class SentenceEmbeddings(UnitModel):
    """A sentence model's own embedding, at unit length. It counts as the state of the model's last layer."""

    def __init__(self, embedder: Embedder) -> None:
        self.embedder, self.name, self.width = embedder, embedder.name, embedder.width
        self.dtype = str(next(embedder.model.parameters()).dtype).removeprefix("torch.")
        config = getattr(embedder.model.transformers_model, "config", None)
        self.depth = getattr(config, "num_hidden_layers", 0) or 1

    @cached_property
    def identity(self) -> ModelIdentity:
        model = self.embedder.model
        # The pooler is not used, and is drawn at random where a checkpoint has none.
        weights = (own for name, own in model.named_parameters() if ".pooler." not in name)
        hashes = sorted(_hash(own.detach().float().cpu().contiguous().numpy().tobytes()) for own in weights)
        vocabulary = repr(sorted(model.tokenizer.get_vocab().items()))
        poolings = [str(part.pooling_mode) for part in model if hasattr(part, "pooling_mode")]
        config = {"pooling": " ".join(poolings), "prompt": self.embedder.prompts["document"]}
        content = _hash("".join(hashes).encode()), _hash(vocabulary.encode()), config
        return ModelIdentity(
            self.name, self.embedder.commit, *content, self.depth, self.width, False, states="embedding"
        )

    def _token_ids(self, texts: list[str]) -> tuple[list[Any], int | None]:
        if not callable(tokenizer := self.embedder.model.tokenizer):
            return [], None
        return tokenizer(texts, add_special_tokens=False, verbose=False)["input_ids"], tokenizer.unk_token_id

    def states_of(self, texts: list[str], layers: Sequence[int]) -> torch.Tensor:
        return torch.from_numpy(self.embedder(texts))[None]


class GivenEmbeddings(UnitModel):
    """The embeddings that came with some passages, at unit length. They wait in a file that has no name."""

    name, dtype, depth, reads_text = "<given embeddings>", "float32", 1, False

    def __init__(self, width: int) -> None:
        self.width, self._places = width, dict[bytes, int]()

    @cached_property
    def _file(self) -> Any:
        return TemporaryFile()

    def __del__(self) -> None:
        if "_file" in vars(self):
            self._file.close()

    @property
    def identity(self) -> ModelIdentity:
        return ModelIdentity(self.name, None, _hash(b""), _hash(b""), {}, 1, self.width, False, states="given")

    def _key(self, text: str) -> bytes:
        return hashlib.blake2b(text.encode(), digest_size=16).digest()

    def _vector(self, place: int) -> np.ndarray:
        self._file.seek(place * 4 * self.width)
        return np.frombuffer(self._file.read(4 * self.width), np.float32)

    def note(self, text: str, passage: Passage) -> None:
        """Remember a passage's embedding, if it has one, as that of its `text`."""
        if passage.vector is None:
            return
        if len(passage.vector) != self.width:
            raise FactorizeError(
                f"{passage.place}: the embedding has {len(passage.vector):,} numbers, and the first has "
                f"{self.width:,}. Give embeddings of one model."
            )
        vector = np.asarray(passage.vector, np.float64)
        vector, count = (vector / np.linalg.norm(vector)).astype(np.float32), len(self._places)
        if (place := self._places.setdefault(self._key(text), count)) == count:
            self._file.seek(place * 4 * self.width)
            self._file.write(vector.tobytes())
        elif vector @ self._vector(place) < _SAME_EMBEDDING:
            warn(
                "Some rows have the same text but other embeddings, and all of them get the first one. Check that the "
                "embeddings are in the order of the rows, and are made from this column."
            )

    def states_of(self, texts: list[str], layers: Sequence[int]) -> torch.Tensor:
        if missing := next((text for text in texts if self._key(text) not in self._places), None):
            raise FactorizeError(
                f"The run was made from given embeddings, so it has no model that could embed {missing[:40]!r}. "
                f"`relate` and `flag` take new rows with their {option('embeddings')}."
            )
        return torch.from_numpy(np.stack([self._vector(self._places[self._key(text)]) for text in texts]))[None]
