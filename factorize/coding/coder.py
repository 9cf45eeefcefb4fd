"""New text to codes, by the same steps as a run's corpus took."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import pairwise
from typing import TYPE_CHECKING

import numpy as np
from scipy.sparse import csr_matrix, vstack

from factorize.coding.normalization import Normalization
from factorize.coding.words import trim
from factorize.corpus.passages import valid_text
from factorize.corpus.reading import read_strings
from factorize.corpus.windows import Window, cut_passages
from factorize.errors import FactorizeError
from factorize.sparse.problem import Solver
from factorize.sparse.solvers import check_codes, make_solver
from factorize.store.dictionary import Dictionary
from factorize.store.layout import cut_shards

if TYPE_CHECKING:
    from factorize.model.attention import Attention
    from factorize.model.spans import SpanReader
    from factorize.model.transformer import Transformer

_TOKENS_AT_ONCE = 4096


def token_at(text: str, tokens: np.ndarray, position: int) -> int | None:
    """The first of `tokens` (tokens, 3) that covers the character at `position` of `text`."""
    spans = (trim(text, start, end) for _, start, end in tokens.tolist())
    return next((token for token, (start, end) in enumerate(spans) if start <= position < end), None)


def cut_strings(model: "Transformer", window: int, texts: Iterable[str]) -> list[tuple[int, Window]]:
    """The texts' windows, each with its text's number."""
    passages = (replace(passage, text=valid_text(passage.text)) for passage in read_strings(texts))
    cut = cut_passages(passages, model.tokenizer, window - model.special_tokens)
    return [(passage.row, part) for passage, parts in cut for part in parts]


@dataclass(frozen=True)
class Coder:
    model: "Transformer"
    dictionary: Dictionary
    window: int
    tol: float
    device: str

    @cached_property
    def _solver(self) -> Solver:
        return make_solver(self.dictionary.atoms, "auto", self.device)

    @cached_property
    def spans(self) -> "SpanReader":
        from factorize.model.spans import SpanReader

        return SpanReader(self.model)

    @cached_property
    def attention(self) -> "Attention":
        from factorize.model.attention import Attention

        return Attention(self.model)

    def cut(self, texts: Iterable[str]) -> list[tuple[int, Window]]:
        return cut_strings(self.model, self.window, texts)

    def find(self, text: str, position: int) -> tuple[Window, int]:
        """The window that holds the character at `position`, and the number in it of that character's token."""
        for _, window in self.cut([text]):
            if (token := token_at(window.text, window.tokens, position - window.offset)) is not None:
                return window, token
        raise FactorizeError("The model's tokenizer makes no token there, so there is no state. Choose another word.")

    def normalize(self, states: np.ndarray, layer: int) -> np.ndarray:
        return Normalization.of(self.dictionary).apply(states, self.dictionary.layers.index(layer))

    def scale(self, layer: int) -> np.ndarray:
        return self.dictionary.scale[self.dictionary.layers.index(layer)]

    def solve(self, normalized: np.ndarray, tol: float | None = None) -> csr_matrix:
        result = self._solver.solve(normalized, self.dictionary.penalty, tol or self.tol)
        check_codes(result, self.tol)
        return result.codes

    def normalized_states(self, windows: list[Window], layers: list[int]) -> Iterator[tuple[int, np.ndarray]]:
        """Stretch by stretch of the windows' tokens: each layer, with its states."""
        ids = [window.tokens[:, 0] for window in windows]
        for start, end in pairwise(cut_shards(np.array([len(window) for window in ids], int), _TOKENS_AT_ONCE)):
            for layer, states in zip(layers, self.model.states(ids[start:end], layers), strict=True):
                yield layer, self.normalize(states, layer)

    def encode(self, windows: list[Window], layers: list[int]) -> dict[int, csr_matrix]:
        """For each layer, codes (tokens, factors)."""
        parts = {layer: [csr_matrix((0, len(self.dictionary.atoms)), dtype=np.float32)] for layer in layers}
        for layer, states in self.normalized_states(windows, layers):
            parts[layer].append(self.solve(states))
        return {layer: vstack(codes, format="csr") for layer, codes in parts.items()}
