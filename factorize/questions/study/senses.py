"""Word senses (Reif et al. 2019): a nearest-centroid classifier on states, in a subspace of them, and on codes."""

from contextlib import ExitStack
from dataclasses import dataclass, replace

import numpy as np
from scipy.sparse import csr_matrix

from factorize.questions.study.geometry import standardized
from factorize.questions.study.joining import Joined, choose_pairs, leanings
from factorize.questions.study.pages import Study
from factorize.questions.study.predictors import Predictor, predictors
from factorize.questions.study.splitting import Split, interval
from factorize.questions.study.subject import Subject
from factorize.questions.study.tagged import Tagged, tagged_words
from factorize.questions.study.word_map import WordMap
from factorize.store.layout import group

_RANKS = (8, 32, 128)


@dataclass(frozen=True)
class Subspace:
    """The accuracy in three projections of one rank."""

    rank: int
    learned: float
    pca: float
    random: float


@dataclass(frozen=True)
class SenseLayer:
    """Accuracies are over the held-out uses of ambiguous words."""

    layer: int
    accuracy: float
    gain_interval: list[float]  # over the most frequent sense
    f1: float  # over all held-out tagged words
    subspaces: list[Subspace]
    joined: Joined | None
    codes: float | None  # the accuracy on the run's codes


@dataclass(frozen=True)
class SenseStudy(Study):
    """Without tagged text there is only the `word`."""

    word: WordMap | None
    layers: list[SenseLayer]
    sentences: int = 0
    too_long: int = 0
    tagged: int = 0  # held-out words with a sense
    ambiguous: int = 0  # those whose word has several senses in the other sentences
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
    """Each among the uses of its own word."""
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
        """Every word gets an answer or counts as wrong, so this is also precision and recall."""
        return float((right.sum() + tagged.others_right) / (len(right) + tagged.others))

    layers, merits = [], []
    best_codes: tuple[int, int, csr_matrix] | None = None
    with ExitStack() as stack:
        kept = stack.enter_context(subject.states("states", tagged.aligned.windows, tagged.aligned.rows))
        if pairs.spans:
            aligned = subject.align(pairs.spans)
            joined = stack.enter_context(subject.states("joined", aligned.windows, aligned.rows))
        else:
            subject.note("No two held-out sentences use a word in different senses and fit the model when joined.")
        for layer in subject.each_layer("measure"):
            states = kept[layer]
            vectors, codes = standardized(states, lexicon.train), subject.codes(states, layer)
            right = lexicon.right(scored, vectors)
            merits.append(inner.right(tuning, vectors).sum())
            if codes is not None:
                merit = int(inner.right(tuning, codes).sum())
                best_codes = best_codes if best_codes and best_codes[0] >= merit else (merit, layer, codes)
            layers.append(
                SenseLayer(
                    layer=layer,
                    accuracy=float(right.mean()),
                    gain_interval=interval(right.astype(int) - frequent, np.ones(len(right)), tagged.groups[scored]),
                    f1=f1(right),
                    subspaces=_subspaces(tagged, vectors, subject.random(2)),
                    joined=leanings(tagged, pairs, states, joined[layer]) if pairs.spans else None,
                    codes=None if codes is None else float(lexicon.right(scored, codes).mean()),
                )
            )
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
        best_layer=subject.layers[int(np.argmax(merits))],
        pairs=len(pairs.rows) // 2,
        factors=None if best_codes is None else _sense_factors(tagged, best_codes[2], best_codes[1]),
    )
