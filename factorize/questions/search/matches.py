"""Finding indexed contexts: near a word in a sentence, or firing several factors together."""

from dataclasses import dataclass

import numpy as np

from factorize.factors.contexts import Located, locate
from factorize.factors.factor import Activation
from factorize.store.reader import Reader


@dataclass(frozen=True)
class Match(Located):
    """A context that `Run.search` has found.

    Attributes
    ----------
    text : str
        The whole window.
    start, end : int
        The token's span in `text`, in code points.
    token, window : int
        The token's row in `run.codes` and `run.tokens`, and the window's row in `run.windows`.
    source : Source
        Where the window first occurs in the corpus.
    occurrences, other_sources : int, list of Source
        How often the corpus has this very window, and the next 20 places.
    layer : int
        The layer.
    role, added_token : str or None
        As in `Context`.
    score : float
        The cosine between the context's code and the query's.
    factors : list
        The factors that it shares with the query, by their part in the score. Each has `factor`, `activation` and
        `label`.

    Examples
    --------
    >>> run.search(factors=7)[0].score
    """

    _html = "factorize.questions.search.views:matches_html"

    score: float
    factors: list[Activation]


def _matches(reader: Reader, layer: int, code: np.ndarray, rows: np.ndarray, scores: np.ndarray) -> list[Match]:
    index, labels, matches = reader.index(layer), reader.labels.read(), []
    for place, theirs, score in zip(
        locate(reader, index.tokens[rows]), index.codes[rows], scores.tolist(), strict=True
    ):
        parts = theirs.data * code[theirs.indices]
        order = np.argsort(-parts, kind="stable")[: np.count_nonzero(parts)]
        entries = zip(theirs.indices[order].tolist(), theirs.data[order].tolist(), strict=True)
        shared = [Activation(factor, activation, labels.get(factor)) for factor, activation in entries]
        matches.append(Match(**place, layer=layer, score=score, factors=shared))
    return matches


def near_code(reader: Reader, code: np.ndarray, layer: int, count: int) -> list[Match]:
    return _matches(reader, layer, code, *reader.index(layer).nearest(code, count))


def firing_together(reader: Reader, factors: list[int], layer: int | None, count: int) -> list[Match]:
    """Find contexts that fire all the factors: by default at the layer where the weakest is nearest its own peak."""
    if layer is None:
        importance = reader.table.importance[factors]
        relative = importance / np.maximum(importance.max(axis=1, keepdims=True), np.finfo(np.float32).tiny)
        layer = reader.layers[int(relative.min(axis=0).argmax())]
    code = np.zeros(reader.factors, np.float32)
    code[factors] = 1
    return _matches(reader, layer, code, *reader.index(layer).firing_all(code, count))
