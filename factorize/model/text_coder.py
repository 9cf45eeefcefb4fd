"""New text to codes, by the same steps as a run's corpus took."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import pairwise
from typing import TYPE_CHECKING

import numpy as np

from factorize.corpus.windows import Window
from factorize.corpus.words import trim
from factorize.dictionary.dictionary import Dictionary
from factorize.errors import FactorizeError, option, warn
from factorize.model.cutting import Cutter, Cutting
from factorize.model.word_part import WordParts
from factorize.store.layout import cut_shards

if TYPE_CHECKING:
    from scipy.sparse import csr_matrix

    from factorize.model.attention import Attention
    from factorize.model.components import Components
    from factorize.model.spans import SpanReader
    from factorize.model.transformer import Transformer

_BATCH_TOKENS = 4096


def token_at(text: str, tokens: np.ndarray, position: int) -> int | None:
    """Return the first of `tokens` (tokens, 3) that covers the character at `position` of `text`."""
    spans = (trim(text, start, end) for _, start, end in tokens.tolist())
    return next((token for token, (start, end) in enumerate(spans) if start <= position < end), None)


@dataclass(frozen=True)
class Coder:
    """The way in which a run cuts text for its model, and a dictionary. It serves tokens, sentences and passages."""

    cutter: Cutting
    dictionary: Dictionary

    def for_typed_text(self, start_token: bool = True) -> "Coder":
        """Return the coder for the text of a question. A sentence or a passage is read just as the corpus was."""
        if not start_token:
            raise FactorizeError(f"{option('start_token', False)} is for a run of tokens. Leave it out.")
        return self

    def windows_of(self, text: str) -> list[Window]:
        return [window for _, window in self.cutter.texts([text])]

    def find(self, text: str, position: int) -> tuple[Window, int]:
        """Return the window that holds the character at `position`, and the index of its token in that window."""
        for window in self.windows_of(text):
            if (token := token_at(window.text, window.tokens, position - window.offset)) is not None:
                return window, token
        raise FactorizeError("The model's tokenizer makes no ordinary token there. Choose another word.")

    def normalized_states(self, windows: list[Window], layers: list[int]) -> Iterator[tuple[int, np.ndarray]]:
        """Stretch by stretch of the windows' tokens: each layer, with its states."""
        ids = [window.ids for window in windows]
        for start, end in pairwise(cut_shards(np.array([len(window) for window in ids], int), _BATCH_TOKENS)):
            for layer, states in zip(layers, self.cutter.model.states(ids[start:end], layers), strict=True):
                yield layer, self.dictionary.normalize(states, layer)

    def encode(self, windows: list[Window], layers: list[int]) -> dict[int, "csr_matrix"]:
        """Return the codes (tokens, factors) of each layer."""
        return self.encode_with_outliers(windows, layers)[0]

    def code_of(self, window: Window, token: int, layer: int) -> np.ndarray:
        """Return the dense code (factors,) of one token of a window."""
        return self.encode([window], [layer])[layer][token].toarray()[0]

    def encode_with_outliers(
        self, windows: list[Window], layers: list[int]
    ) -> tuple[dict[int, "csr_matrix"], dict[int, np.ndarray]]:
        """Return each layer's codes (tokens, factors), and each layer's mask (tokens,) of outliers."""
        from scipy.sparse import csr_matrix, vstack

        parts = {layer: [csr_matrix((0, len(self.dictionary.atoms)), dtype=np.float32)] for layer in layers}
        masks = {layer: [np.zeros(0, bool)] for layer in layers}
        for layer, states in self.normalized_states(windows, layers):
            masks[layer].append(self.dictionary.outliers(states, layer))
            parts[layer].append(self.dictionary.encode_normalized(states, layer))
        codes = {layer: vstack(own, format="csr") for layer, own in parts.items()}
        return codes, {layer: np.concatenate(own) for layer, own in masks.items()}


@dataclass(frozen=True)
class TextCoder(Coder):
    """The coder of a run of tokens."""

    cutter: Cutter

    @property
    def model(self) -> "Transformer":
        return self.cutter.model

    @cached_property
    def _typed(self) -> "TextCoder":
        return replace(self, cutter=self.cutter.for_typed_text())

    def for_typed_text(self, start_token: bool = True) -> "TextCoder":
        """Return the coder for the text of a question. See `Cutter.for_typed_text`."""
        return self._typed if start_token else replace(self, cutter=self.cutter.for_typed_text(start_token))

    @cached_property
    def blending(self) -> "Transformer":
        """Return the model, after a check that its tokens can be faded out."""
        from factorize.model.blending import check_blending

        check_blending(self.model)
        return self.model

    @cached_property
    def word_parts(self) -> WordParts:
        return WordParts(self.model, self.dictionary)

    @cached_property
    def spans(self) -> "SpanReader":
        from factorize.model.spans import SpanReader

        return SpanReader(self.model)

    @cached_property
    def attention(self) -> "Attention":
        from factorize.model.attention import Attention

        return Attention(self.model)

    @cached_property
    def components(self) -> "Components":
        from factorize.model.components import Components

        return Components(self.attention)

    def windows_of(self, text: str) -> list[Window]:
        """Return the windows of a question's text, after a warning if the model cannot see all of it at once."""
        if later := (windows := super().windows_of(text))[1:]:
            starts = ", ".join(f"“{window.text[:20]}…”" for window in later[:3])
            warn(
                f"The text is longer than this run's window of {self.cutter.window} tokens, so it is cut into parts, "
                f"and a token sees only its own. There are {len(later)} more, which begin {starts}."
            )
        return windows
