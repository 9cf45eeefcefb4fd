"""What the factors' score is compared with: as many words, the whole state, the controls, and a shuffled target."""

import numpy as np
from scipy.sparse import csr_matrix
from sklearn.feature_extraction.text import CountVectorizer

from factorize.corpus.words import split_words
from factorize.questions.relate import scores
from factorize.questions.relate.coded_table import CodedTable
from factorize.questions.relate.halves import Halves
from factorize.questions.relate.table import Table

_SHUFFLES = 3


def _words_of(text: str) -> list[str]:
    return [word.lower() for start, end in split_words(text) if (word := text[start:end].strip())]


def by_words(halves: Halves, table: Table, count: int) -> tuple[list[str], np.ndarray]:
    """Choose words as factors are chosen, and return them with their predictions."""
    counter = CountVectorizer(analyzer=_words_of, dtype=np.float32)
    choosing, scored = ([table.passages[at].text for at in own.texts] for own in (halves.choosing, halves.scored))
    features = counter.fit_transform(choosing).sqrt()
    columns = halves.select(features, count).columns
    predicted = halves.predict(features, counter.transform(scored).sqrt(), columns)
    return counter.get_feature_names_out()[columns].tolist(), predicted


def state_score(halves: Halves, coded: CodedTable, layer: int) -> float:
    choosing, scored = (coded.states(units.texts, layer) for units in (halves.choosing, halves.scored))
    return halves.score(scores.predict(choosing, halves.outcome, scored))


def controls_score(halves: Halves) -> float:
    choosing, scored = np.split(halves.controls_of(halves.choosing, halves.scored), [len(halves.choosing)])
    return halves.score(scores.predict(choosing, halves.outcome, scored))


def shuffled_score(halves: Halves, choosing: csr_matrix, scored: csr_matrix, count: int, seed: int) -> float:
    """Shuffle the outcome in each part, choose factors for that, and score them. Return the mean of a few tries."""
    random, found = np.random.default_rng(seed), []
    for _ in range(_SHUFFLES):
        outcome, scored_outcome = random.permutation(halves.outcome), random.permutation(halves.scored_outcome)
        columns = halves.select(choosing, count, outcome).columns
        predicted = scores.predict(choosing[:, columns].toarray(), outcome, scored[:, columns].toarray())
        found.append(scores.score(predicted, scored_outcome, halves.target.kind))
    return float(np.mean(found))
