"""New text to codes, by the same steps as a run's corpus took."""

from collections.abc import Iterable
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import pairwise
from typing import TYPE_CHECKING

import numpy as np
from scipy.sparse import csr_matrix, vstack

from factorize.coding.normalization import Normalization
from factorize.corpus.passages import valid_text
from factorize.corpus.reading import read_strings
from factorize.corpus.windows import Window, cut_passages
from factorize.sparse.problem import Solver
from factorize.sparse.solvers import check_codes, make_solver
from factorize.store.dictionary import Dictionary
from factorize.store.layout import cut_shards

if TYPE_CHECKING:
    from factorize.model.transformer import Transformer

_TOKENS_AT_ONCE = 4096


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

    def cut(self, texts: Iterable[str]) -> list[tuple[int, Window]]:
        """The texts' windows, each with its text's number."""
        passages = (replace(passage, text=valid_text(passage.text)) for passage in read_strings(texts))
        cut = cut_passages(passages, self.model.tokenizer, self.window - self.model.special_tokens)
        return [(passage.row, window) for passage, windows in cut for window in windows]

    def encode(self, windows: list[Window], layers: list[int]) -> dict[int, csr_matrix]:
        """For each layer, codes (tokens, factors)."""
        normalization = Normalization.of(self.dictionary.at_layers(layers))
        parts = {layer: [csr_matrix((0, len(self.dictionary.atoms)), dtype=np.float32)] for layer in layers}
        ids = [window.tokens[:, 0] for window in windows]
        for start, end in pairwise(cut_shards(np.array([len(window) for window in ids], int), _TOKENS_AT_ONCE)):
            for place, states in enumerate(self.model.states(ids[start:end], layers)):
                result = self._solver.solve(normalization.apply(states, place), self.dictionary.penalty, self.tol)
                check_codes(result, self.tol)
                parts[layers[place]].append(result.codes)
        return {layer: vstack(codes, format="csr") for layer, codes in parts.items()}
