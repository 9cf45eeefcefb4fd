"""A map of one word's uses at each layer, with their clusters."""

from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np

from factorize.corpus.words import word_starts
from factorize.display import Displayed
from factorize.errors import FactorizeError, option
from factorize.learning.learner import unit_rows
from factorize.questions.browse.atom_map import embed
from factorize.questions.study.predictors import Predictor, predictors
from factorize.questions.study.splitting import hold_out
from factorize.questions.study.subject import Subject, standardized

_FEWEST_USES, _MOST_USES = 5, 400
_MOST_CLUSTERS = 6
_SHOWN = 110  # characters that an excerpt shows on each side of the word
_SEEN = 20_000  # characters that are kept for the model on each side, which is more than any window

# A text, and the senses of its tagged words by their start.
Tagged = tuple[str, dict[int, str]]


@dataclass(frozen=True)
class Use:
    text: str  # an excerpt
    start: int
    end: int
    sense: str | None


class WordLayer(Displayed):
    layer: int
    points: list[list[float]]  # the coordinates of each use, from 0 to 1
    clusters: list[int]  # the cluster of each use; 0 is the largest
    silhouette: float | None
    agreement: float | None  # the adjusted Rand index between clusters and tagged senses, which is 0 by chance
    factors: list[Predictor] | None  # the best factor for each cluster


class WordMap(Displayed):
    word: str
    found: int  # the number of uses in the text, of which `uses` is a sample
    uses: list[Use]
    layers: list[WordLayer]


def _excerpt(use: Use, margin: int) -> Use:
    first = max(0, use.start - margin)
    return Use(use.text[first : use.end + margin], use.start - first, use.end - first, use.sense)


def _sample_uses(texts: Iterable[Tagged], word: str, random: np.random.Generator) -> tuple[list[Use], int]:
    """Return a reservoir sample of a word's uses, and the total number of uses."""
    kept, count = list[Use](), 0
    for text, senses in texts:
        for start in word_starts(text, word):
            count += 1
            if (place := count - 1 if count <= _MOST_USES else int(random.integers(count))) < _MOST_USES:
                kept[place : place + 1] = [_excerpt(Use(text, start, start + len(word), senses.get(start)), _SEEN)]
    return list(dict.fromkeys(kept)), count


def cluster(directions: np.ndarray) -> tuple[np.ndarray, float | None]:
    """Cluster by k-means, with the k that has the best silhouette. Return the clusters and that silhouette."""
    from sklearn.cluster import KMeans
    from sklearn.metrics import silhouette_score

    most = min(_MOST_CLUSTERS, len(directions) - 1, len(np.unique(directions.round(3), axis=0)))
    tries = [KMeans(count, n_init=4, random_state=0).fit_predict(directions) for count in range(2, most + 1)]
    if not tries:
        return np.zeros(len(directions), int), None
    score, found = max(((float(silhouette_score(directions, labels)), labels) for labels in tries), key=lambda t: t[0])
    return np.argsort(np.argsort(-np.bincount(found), kind="stable"))[found], score


def _map_layer(subject: Subject, uses: list[Use], layer: int, states: np.ndarray) -> WordLayer:
    from sklearn.metrics import adjusted_rand_score

    # States may differ only by rounding, as at layer 0 without positions. Standardising would magnify that noise.
    is_flat = states.std(axis=0).max() <= 1e-5 * np.abs(states).max()
    directions = np.zeros_like(states) if is_flat else unit_rows(standardized(states))
    (clusters, silhouette), tagged = cluster(directions), [row for row, use in enumerate(uses) if use.sense]
    senses, codes = [uses[row].sense for row in tagged], subject.codes(states, layer)
    agreement = float(adjusted_rand_score(senses, clusters[tagged])) if len(set(senses)) > 1 else None
    held_out = hold_out(np.arange(len(uses)), subject.random(5), 0.5)
    factors = None if codes is None else predictors(codes, layer, clusters.astype(str), held_out)
    points = np.full((len(uses), 2), 0.5) if is_flat else embed(directions).astype(float).round(3)
    return WordLayer(layer, points.tolist(), clusters.tolist(), silhouette, agreement, factors)


def map_word(subject: Subject, texts: Iterable[Tagged], word: str, window: int) -> WordMap:
    uses, count = _sample_uses(texts, word, subject.random(4))
    has_token = subject.align([(use.text, use.start, use.end) for use in uses], window).window >= 0
    if len(uses := [uses[row] for row in np.flatnonzero(has_token)]) < _FEWEST_USES:
        raise FactorizeError(
            f"The text has {len(uses)} distinct use(s) of {word!r} that the model sees, and a map needs "
            f"{_FEWEST_USES}. Give more text, or another {option('word')}."
        )
    aligned = subject.align([(use.text, use.start, use.end) for use in uses], window)
    with subject.states("uses", aligned.windows, aligned.rows) as states:
        layers = [_map_layer(subject, uses, layer, states[layer]) for layer in subject.each("map", subject.layers)]
    return WordMap(word, count, [_excerpt(use, _SHOWN) for use in uses], layers)
