"""Finding the factors that fire on some example texts and not on others.

A factor's strength in a text is its largest activation there, as a share of its importance at its peak layer, and at
most 1. Its score is its mean strength in the `like` texts minus that in the `unlike` texts. The mean over the `like`
texts is of square roots, and is then squared, so that firing in all of them counts more than firing strongly in one.
"""

from functools import reduce
from operator import add

import numpy as np
from scipy.sparse import csc_matrix, vstack

from factorize.corpus.words import trim
from factorize.errors import FactorizeError, option
from factorize.model.text_coder import TextCoder
from factorize.questions.find.result import Span
from factorize.store.reader import Reader

_ROUNDING = 1e-3  # a smaller score may come from the solver's tolerance alone


class _Example:
    def __init__(self, reader: Reader, coder: TextCoder, text: str) -> None:
        if not (windows := [window for _, window in coder.cutter.texts([text])]):
            cure = f"Give {option('like')} and {option('unlike')} some words."
            raise FactorizeError(f"The example {text[:40]!r} has no tokens. {cure}")
        self._text = text
        self._spans = [
            [window.offset + at for at in trim(window.text, start, end)]
            for window in windows
            for _, start, end in window.tokens.tolist()
        ]
        peaks = np.array(reader.layers)[reader.table.importance.argmax(axis=1)]
        parts: dict[int, list[csc_matrix]] = {layer: [] for layer in np.unique(peaks).tolist()}
        for layer, states in coder.normalized_states(windows, list(parts)):
            codes = coder.dictionary.encode_normalized(states).multiply(peaks == layer)
            parts[layer].append(codes.multiply(~coder.dictionary.outliers(states, layer)[:, None]))
        self._codes = reduce(add, (vstack(own, "csc") for own in parts.values()))  # (tokens, factors)
        self.largest = self._codes.max(axis=0).toarray()[0]

    def span(self, factor: int) -> Span:
        start, end = self._spans[self._codes[:, factor].toarray().argmax()]
        return Span(self._text, start, end, float(self.largest[factor]))


class Contrast:
    def __init__(self, reader: Reader, coder: TextCoder, like: list[str], unlike: list[str]) -> None:
        self._like, others = ([_Example(reader, coder, text) for text in texts] for texts in (like, unlike))
        importance = np.maximum(reader.table.importance.max(axis=1), np.finfo(np.float32).tiny)
        liked, unliked = ([np.minimum(e.largest, importance) / importance for e in own] for own in (self._like, others))
        self.has_like, self.scores = bool(like), np.zeros(reader.factors)
        self.scores += np.mean(np.sqrt(liked), axis=0) ** 2 if like else 0
        self.scores -= np.mean(unliked, axis=0) if unlike else 0
        self.scores[np.abs(self.scores) < _ROUNDING] = 0

    def spans(self, factor: int) -> list[Span]:
        """Return where the factor fires in each `like` text, if it does."""
        return [example.span(factor) for example in self._like if example.largest[factor] > 0]
