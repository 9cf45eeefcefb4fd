"""Reif et al.'s experiment: two sentences use a word in different senses, and are joined by "and"."""

from dataclasses import dataclass

import numpy as np

from factorize.display import Displayed
from factorize.learning.learner import unit_rows
from factorize.questions.study.subject import Subject
from factorize.questions.study.tagged import Tagged
from factorize.store.layout import group

_PAIRS = 200

Span = tuple[str, int, int]


@dataclass(frozen=True)
class Leaning:
    ratio: (
        float | None
    )  # of the mean cosines with the matching and the opposing centroid; None unless both are positive
    wrong: float  # the share that is nearer the opposing one


@dataclass(frozen=True)
class Joined(Displayed):
    alone: Leaning
    opposing: Leaning  # joined with the sentence of the other sense
    random: Leaning  # joined with one that does not have the word


@dataclass(frozen=True)
class Pairs:
    rows: np.ndarray  # (2 * pairs,) held-out examples, each followed or led by its partner
    spans: list[Span]  # of those in the joined texts; and then again, joined with a random sentence


def _join(first: Span, second: Span) -> tuple[Span, Span]:
    lead = first[0][: max(first[2], len(first[0].rstrip(" .!?")))] + " and "
    text = lead + second[0]
    return (text, first[1], first[2]), (text, len(lead) + second[1], len(lead) + second[2])


def choose_pairs(subject: Subject, tagged: Tagged) -> Pairs:
    """One for each of some random words. Both senses have a centroid, and all the joined texts fit the model."""
    lexicon, random, spans = tagged.lexicon, subject.random(3), tagged.spans
    held = random.permutation(np.flatnonzero(~lexicon.train & (lexicon.counts[lexicon.senses] > 0)))
    rows, opposing, controls = list[int](), list[Span](), list[Span]()
    by_word = group(lexicon.words[held])
    for number in random.permutation(len(by_word)):
        first, *uses = held[by_word[number][1]].tolist()
        texts = {spans[row][0] for row in (first, *uses)}
        second = next(
            (r for r in uses if lexicon.senses[r] != lexicon.senses[first] and spans[r][0] != spans[first][0]), None
        )
        other = next(
            (spans[row] for row in np.roll(held, random.integers(len(held))) if spans[row][0] not in texts), None
        )
        if second is None or other is None or len(rows) == 2 * _PAIRS:
            continue
        together = _join(spans[first], spans[second])
        apart = _join(spans[first], other)[0], _join(other, spans[second])[1]
        if all(subject.fit([text for text, _, _ in (together[0], *apart)])):
            rows += [first, second]
            opposing += together
            controls += apart
    return Pairs(np.array(rows, int), opposing + controls)


def leanings(tagged: Tagged, pairs: Pairs, states: np.ndarray, joined: np.ndarray) -> Joined:
    """By raw states, as in the paper: a ratio needs cosines that are positive."""
    senses = tagged.lexicon.senses[pairs.rows]
    centroids = unit_rows(tagged.lexicon.centroids(states))
    matching, opposing = centroids[senses], centroids[senses.reshape(-1, 2)[:, ::-1].ravel()]

    def leaning(vectors: np.ndarray) -> Leaning:
        near, far = ((unit_rows(vectors) * side).sum(axis=1) for side in (matching, opposing))
        ratio = float(near.mean() / far.mean()) if min(near.mean(), far.mean()) > 0 else None
        return Leaning(ratio, float(np.mean(near < far)))

    return Joined(leaning(states[pairs.rows]), *map(leaning, np.split(joined, 2)))
