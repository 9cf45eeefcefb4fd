"""Word senses (Reif et al. 2019): a nearest-centroid classifier on states, in a subspace of them, and on codes.

The study also repeats their experiment in which two sentences use a word in different senses and are joined by "and".
"""

from contextlib import ExitStack
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
from scipy.linalg import eigh
from scipy.sparse import csr_matrix, issparse
from sklearn.preprocessing import normalize

from factorize.corpus.treebanks import Sentence, Word
from factorize.display import Displayed
from factorize.errors import FactorizeError
from factorize.learning.learner import unit_rows
from factorize.model.alignment import Alignment
from factorize.questions.study.pages import Study
from factorize.questions.study.predictors import Predictor, predictors
from factorize.questions.study.splitting import Split, interval
from factorize.questions.study.subject import Subject, standardized
from factorize.questions.study.word_map import WordMap
from factorize.store.arrays import spans
from factorize.store.layout import group

_COSINE_BATCH = 20_000
_SHRINKAGE = 0.1  # the share by which the within-sense scatter is shrunk towards a sphere
_FEWEST_AMBIGUOUS = 10  # held-out uses of ambiguous words
_JOINED_PAIRS = 200
_RANKS = (8, 32, 128)

Span = tuple[str, int, int]


@dataclass(frozen=True)
class Lexicon:
    """Examples of word senses, and their classifier. The senses of one word have consecutive numbers."""

    senses: np.ndarray  # (examples,)
    word_of: np.ndarray  # (senses,) the word of each sense, ascending
    train: np.ndarray  # (examples,) a mask of the training examples

    @cached_property
    def counts(self) -> np.ndarray:
        return np.bincount(self.senses[self.train], minlength=len(self.word_of))

    @cached_property
    def words(self) -> np.ndarray:
        return self.word_of[self.senses]

    @cached_property
    def choices(self) -> np.ndarray:
        """For each example (examples,), the number of senses that its word has in the training examples."""
        return np.bincount(self.word_of, self.counts > 0).astype(int)[self.words]

    def centroids(self, vectors: Any) -> Any:
        """Return each sense's mean training vector (senses, width). The result is sparse if `vectors` is."""
        rows = np.flatnonzero(self.train)
        weights = (1 / self.counts[self.senses[rows]]).astype(np.float32)
        return csr_matrix((weights, (self.senses[rows], rows)), (len(self.word_of), len(self.senses))) @ vectors

    def answers(self, rows: np.ndarray, vectors: Any = None) -> np.ndarray:
        """Return for each row the sense with the nearest centroid by cosine, or -1 for a word that was never seen.

        In a tie, or without `vectors`, the most frequent sense wins.
        """
        learned = np.flatnonzero(self.counts)
        firsts = np.searchsorted(self.word_of[learned], self.words[rows])
        asked, offered = np.repeat(np.arange(len(rows)), self.choices[rows]), learned[spans(firsts, self.choices[rows])]
        scores = np.zeros(len(asked))
        if vectors is not None:
            centroids = normalize(self.centroids(vectors))
            for start in range(0, len(asked), _COSINE_BATCH):
                part = slice(start, start + _COSINE_BATCH)
                ours, theirs = vectors[rows[asked[part]]], centroids[offered[part]]
                scores[part] = np.ravel((ours.multiply(theirs) if issparse(ours) else ours * theirs).sum(axis=1))
        order, found = np.lexsort((-offered, self.counts[offered], scores, asked)), np.full(len(rows), -1)
        best = order[np.diff(asked[order], append=len(rows)) > 0]
        found[asked[best]] = offered[best]
        return found

    def right(self, rows: np.ndarray, vectors: Any = None) -> np.ndarray:
        return self.answers(rows, vectors) == self.senses[rows]

    def sense_directions(self, vectors: np.ndarray) -> np.ndarray:
        """Return the directions (width, width) that best separate the senses of a word, the best first.

        This is Fisher's discriminant, with both scatter matrices summed over all words.
        """
        rows = np.flatnonzero(self.train & (self.choices > 1))
        of_senses = self.centroids(vectors)[self.senses[rows]]
        of_words = Lexicon(self.words, np.arange(self.word_of[-1] + 1), self.train).centroids(vectors)[self.words[rows]]
        between, within = ((gaps.T @ gaps).astype(float) for gaps in (of_senses - of_words, vectors[rows] - of_senses))
        sphere = np.eye(len(within)) * (np.trace(within) / len(within) or 1)
        return eigh(between, (1 - _SHRINKAGE) * within + _SHRINKAGE * sphere)[1][:, ::-1].astype(np.float32)


@dataclass(frozen=True)
class Tagged:
    """The uses of words that have several senses in the training sentences. No other word's state is needed."""

    spans: list[tuple[str, int, int]]
    aligned: Alignment
    lexicon: Lexicon
    names: np.ndarray  # the name of each sense
    groups: np.ndarray
    tuning: np.ndarray
    others: int  # the number of held-out uses of all other tagged words
    others_right: int  # how many of those have the one sense that their word has in training


def _headword(sentence: Sentence, word: Word) -> str:
    """Return a word's lemma and part of speech, so that telling nouns from verbs does not count as finding senses."""
    return f"{(word.lemma or sentence.form(word)).casefold()}\t{word.upos or (word.xpos or '')[:2]}"


def _numbered(keys: list) -> tuple[list, np.ndarray]:
    numbers = {key: number for number, key in enumerate(sorted(set(keys)))}
    return list(numbers), np.array([numbers[key] for key in keys], int)


def tagged_words(subject: Subject, split: Split) -> Tagged:
    uses = [(n, sentence, word) for n, sentence in enumerate(split.sentences) for word in sentence.words if word.sense]
    spans = [(sentence.text, word.start, word.end) for _, sentence, word in uses]
    if (dropped := subject.align(spans).window < 0).any():
        subject.note(f"{dropped.sum():,} tagged word(s) are left out, as the tokenizer drops them.")
    pairs, senses = _numbered([(_headword(sentence, word), word.sense) for _, sentence, word in uses])
    numbers, word_of = np.array([number for number, _, _ in uses], int), _numbered([word for word, _ in pairs])[1]
    train, scored = ~split.held_out[numbers] & ~dropped, split.held_out[numbers] & ~dropped
    whole = Lexicon(senses, word_of, train)
    kept, others = (whole.choices > 1) & ~dropped, np.flatnonzero(scored & (whole.choices <= 1))
    if (kept & scored).sum() < _FEWEST_AMBIGUOUS:
        raise FactorizeError(
            f"Only {(kept & scored).sum()} held-out word(s) have a lemma with several values of Sense in the other "
            f"sentences, and a classifier needs {_FEWEST_AMBIGUOUS}. Give more tagged text."
        )
    spans = [spans[row] for row in np.flatnonzero(kept)]
    return Tagged(
        spans=spans,
        aligned=subject.align(spans),
        lexicon=Lexicon(senses[kept], word_of, train[kept]),
        names=np.array([sense for _, sense in pairs], object),
        groups=split.groups[numbers[kept]],
        tuning=split.tuning[numbers[kept]],
        others=len(others),
        others_right=int(whole.right(others).sum()),
    )


@dataclass(frozen=True)
class Leaning:
    ratio: float | None  # the mean cosine with the matching centroid over the opposing; None unless both are positive
    wrong: float  # the share of uses that are nearer the opposing centroid


class Joined(Displayed):
    alone: Leaning
    opposing: Leaning  # joined with the sentence of the other sense
    random: Leaning  # joined with a sentence that does not have the word


@dataclass(frozen=True)
class Pairs:
    rows: np.ndarray  # (2 * pairs,) held-out examples; the two of a pair are neighbours
    spans: list[Span]  # those examples joined with each other, and then each joined with a random sentence


def _join(first: Span, second: Span) -> tuple[Span, Span]:
    lead = first[0][: max(first[2], len(first[0].rstrip(" .!?")))] + " and "
    text = lead + second[0]
    return (text, first[1], first[2]), (text, len(lead) + second[1], len(lead) + second[2])


def choose_pairs(subject: Subject, tagged: Tagged) -> Pairs:
    """Choose a pair of uses for each of some random words. Both senses have a centroid, and the joined texts fit."""
    lexicon, random, spans = tagged.lexicon, subject.random(3), tagged.spans
    held = random.permutation(np.flatnonzero(~lexicon.train & (lexicon.counts[lexicon.senses] > 0)))
    rows, opposing, controls = list[int](), list[Span](), list[Span]()
    by_word = group(lexicon.words[held])
    for number in random.permutation(len(by_word)):
        first, *uses = held[by_word[number][1]].tolist()
        texts = {spans[row][0] for row in (first, *uses)}
        other_senses = (row for row in uses if lexicon.senses[row] != lexicon.senses[first])
        second = next((row for row in other_senses if spans[row][0] != spans[first][0]), None)
        rotated = np.roll(held, random.integers(len(held)))
        other = next((spans[row] for row in rotated if spans[row][0] not in texts), None)
        if second is None or other is None or len(rows) == 2 * _JOINED_PAIRS:
            continue
        together = _join(spans[first], spans[second])
        apart = _join(spans[first], other)[0], _join(other, spans[second])[1]
        if all(subject.fit([text for text, _, _ in (together[0], *apart)])):
            rows += [first, second]
            opposing += together
            controls += apart
    return Pairs(np.array(rows, int), opposing + controls)


def leanings(tagged: Tagged, pairs: Pairs, states: np.ndarray, joined: np.ndarray) -> Joined:
    """Measure how joining moves a word towards the other sense. As in the paper, raw states keep cosines positive."""
    senses = tagged.lexicon.senses[pairs.rows]
    centroids = unit_rows(tagged.lexicon.centroids(states))
    matching, opposing = centroids[senses], centroids[senses.reshape(-1, 2)[:, ::-1].ravel()]

    def leaning(vectors: np.ndarray) -> Leaning:
        near, far = ((unit_rows(vectors) * side).sum(axis=1) for side in (matching, opposing))
        ratio = float(near.mean() / far.mean()) if min(near.mean(), far.mean()) > 0 else None
        return Leaning(ratio, float(np.mean(near < far)))

    return Joined(leaning(states[pairs.rows]), *map(leaning, np.split(joined, 2)))


@dataclass(frozen=True)
class Subspace:
    """The classifier's accuracy in three projections of the same rank."""

    rank: int
    learned: float
    pca: float
    random: float


@dataclass(frozen=True)
class SenseLayer:
    """The scores at one layer. Accuracies are over the held-out uses of ambiguous words."""

    layer: int
    accuracy: float
    gain_interval: list[float]  # of the gain in accuracy over the most frequent sense
    f1: float  # the F1 over all held-out tagged words
    subspaces: list[Subspace]
    joined: Joined | None
    codes: float | None  # the accuracy on the run's codes


class SenseStudy(Study):
    """The result of the study of senses. Without sense-tagged text, only `word` is filled."""

    word: WordMap | None
    layers: list[SenseLayer]
    sentences: int = 0
    too_long: int = 0
    tagged: int = 0  # held-out words with a sense
    ambiguous: int = 0  # the tagged words that have several senses in the training sentences
    baseline: float | None = None  # the accuracy of the most frequent sense
    baseline_f1: float | None = None
    best_layer: int | None = None  # chosen without the held-out sentences
    pairs: int = 0
    factors: list[Predictor] | None = None


def _subspaces(tagged: Tagged, vectors: np.ndarray, random: np.random.Generator) -> list[Subspace]:
    lexicon, width = tagged.lexicon, vectors.shape[1]
    scored, train = np.flatnonzero(~lexicon.train), vectors[lexicon.train]
    bases = (
        lexicon.sense_directions(vectors),
        np.linalg.eigh(train.T @ train)[1][:, ::-1],
        random.standard_normal((width, width), np.float32),
    )
    return [
        Subspace(rank, *(float(lexicon.right(scored, vectors @ basis[:, :rank]).mean()) for basis in bases))
        for rank in _RANKS
        if rank < width
    ]


def _sense_factors(tagged: Tagged, codes: csr_matrix, layer: int) -> list[Predictor]:
    """Find the best factor for each sense, among the uses of that sense's word."""
    lexicon, found = tagged.lexicon, []
    for _, rows in group(lexicon.words):
        found += predictors(codes[rows], layer, tagged.names[lexicon.senses[rows]], ~lexicon.train[rows])
    return sorted(found, key=lambda predictor: predictor.always - predictor.f1)


def study_senses(subject: Subject, split: Split | None, word: WordMap | None) -> SenseStudy:
    if split is None:
        return SenseStudy(**subject.heading("senses"), word=word, layers=[])
    tagged = tagged_words(subject, split)
    lexicon, pairs = tagged.lexicon, choose_pairs(subject, tagged)
    scored, tuning = np.flatnonzero(~lexicon.train), np.flatnonzero(tagged.tuning)
    inner, frequent = replace(lexicon, train=lexicon.train & ~tagged.tuning), lexicon.right(scored)

    def f1(right: np.ndarray) -> float:
        """Return the F1. Every word is answered or counts as wrong, so it equals precision and recall."""
        return float((right.sum() + tagged.others_right) / (len(right) + tagged.others))

    layers, tuning_scores = [], []
    best_codes: tuple[int, int, csr_matrix] | None = None
    with ExitStack() as stack:
        kept = stack.enter_context(subject.states("states", tagged.aligned.windows, tagged.aligned.rows))
        if pairs.spans:
            aligned = subject.align(pairs.spans)
            joined = stack.enter_context(subject.states("joined", aligned.windows, aligned.rows))
        else:
            subject.note("No two held-out sentences use a word in different senses and fit the model when joined.")
        for layer in subject.each("measure", subject.layers):
            states = kept[layer]
            vectors, codes = standardized(states, lexicon.train), subject.codes(states, layer)
            right = lexicon.right(scored, vectors)
            tuning_scores.append(inner.right(tuning, vectors).sum())
            if codes is not None:
                tuning_score = int(inner.right(tuning, codes).sum())
                if best_codes is None or tuning_score > best_codes[0]:
                    best_codes = tuning_score, layer, codes
            gain = interval(right.astype(int) - frequent, np.ones(len(right)), tagged.groups[scored])
            subspaces = _subspaces(tagged, vectors, subject.random(2))
            leaning = leanings(tagged, pairs, states, joined[layer]) if pairs.spans else None
            on_codes = None if codes is None else float(lexicon.right(scored, codes).mean())
            layers.append(SenseLayer(layer, float(right.mean()), gain, f1(right), subspaces, leaning, on_codes))
    return SenseStudy(
        **subject.heading("senses"),
        word=word,
        layers=layers,
        sentences=len(split.sentences),
        too_long=split.too_long,
        tagged=len(scored) + tagged.others,
        ambiguous=len(scored),
        baseline=float(frequent.mean()),
        baseline_f1=f1(frequent),
        best_layer=subject.layers[int(np.argmax(tuning_scores))],
        pairs=len(pairs.rows) // 2,
        factors=None if best_codes is None else _sense_factors(tagged, best_codes[2], best_codes[1]),
    )
