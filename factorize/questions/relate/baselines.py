"""What the factors' score is compared with: words, and factors that are chosen for a shuffled outcome."""

import numpy as np
from scipy.sparse import csr_matrix
from sklearn.feature_extraction.text import CountVectorizer, TfidfTransformer
from sklearn.linear_model import Ridge

from factorize.corpus.words import split_words
from factorize.questions.relate.halves import Halves, score
from factorize.tables.table import Table

_SHUFFLES = 3
_PENALTIES = (0.3, 1, 3, 10)
_MOST_OUTCOMES = 20  # the classes on which the penalty is chosen


def _words_of(text: str) -> list[str]:
    return [word.lower() for start, end in split_words(text) if (word := text[start:end].strip())] or [""]


class WordBaselines:
    def __init__(self, halves: Halves, table: Table) -> None:
        self._halves, self._counter = halves, CountVectorizer(analyzer=_words_of, dtype=np.float32)
        choosing, scored = ([table.passages[at].words for at in own.texts] for own in (halves.choosing, halves.scored))
        self._choosing, self._scored = self._counter.fit_transform(choosing), self._counter.transform(scored)

    def few_words(self, count: int) -> tuple[list[str], np.ndarray]:
        """Choose words as factors are chosen, and return them with their predictions."""
        choosing, scored = self._choosing.sqrt(), self._scored.sqrt()
        columns = self._halves.select(choosing, count).columns
        predicted = self._halves.predict(choosing[:, columns].toarray(), scored[:, columns].toarray())
        return self._counter.get_feature_names_out()[columns].tolist(), predicted

    def all_words(self) -> np.ndarray:
        """Return the predictions of a ridge regression on TF-IDF. A quarter of the choosing half picks its penalty."""
        weigher, outcome = TfidfTransformer(sublinear_tf=True).fit(self._choosing), self._halves.outcome
        choosing, scored = (weigher.transform(own).astype(np.float64) for own in (self._choosing, self._scored))
        (fitted, tried), some = np.split(np.arange(len(outcome)), [len(outcome) * 3 // 4]), outcome[:, :_MOST_OUTCOMES]

        def error(penalty: float) -> float:
            predicted = Ridge(penalty).fit(choosing[fitted], some[fitted]).predict(choosing[tried])
            return float(np.square(predicted.reshape(len(tried), -1) - some[tried]).sum())

        return Ridge(min(_PENALTIES, key=error)).fit(choosing, outcome).predict(scored).reshape(scored.shape[0], -1)


def shuffled_score(halves: Halves, choosing: csr_matrix, scored: csr_matrix, count: int, seed: int) -> float:
    """Shuffle the outcome in each part, choose factors for that, and score them. Return the mean of a few tries."""
    random, found = np.random.default_rng(seed), []
    for _ in range(_SHUFFLES):
        outcome, scored_outcome = random.permutation(halves.outcome), random.permutation(halves.scored_outcome)
        columns = halves.select(choosing, count, outcome).columns
        predicted = halves.predict(choosing[:, columns].toarray(), scored[:, columns].toarray(), outcome)
        found.append(score(predicted, scored_outcome, halves.target.kind))
    return float(np.mean(found))
