"""Names for factors of sentences and passages: a key phrase, and a short sentence that is typical of the factor.

Both are found on one part of the texts, and scored on the other. The score asks what a reader could do with the name
alone: the held-out texts are ranked by the words that they share with it, and as many are taken as have the factor.
The share of those that really have it is precision, recall and F1 at once.
"""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cache

import numpy as np
from scipy import stats
from scipy.sparse import csc_matrix
from sklearn.feature_extraction.text import CountVectorizer, TfidfVectorizer

from factorize.corpus.sentences import split_sentences
from factorize.corpus.terms import MOST_CHARACTERS
from factorize.corpus.words import is_unspaced
from factorize.factors.descriptions import BY_PHRASE, Description
from factorize.questions.describe.phrases import is_negated, phrases, stems, with_direction
from factorize.questions.describe.rules import other_factor

MOST_TEXTS = 30_000
# A name is shown if its score is this far above guessing, and chance would reach that score this seldom.
_LEAST_LEAD, _CHANCE = 0.15, 0.02
_WORTH_OF_A_WORD = 1.3  # A phrase with one more word says more, so it wins even if its F-score is this much lower.
_SECOND_PHRASE = 0.55  # the share of the first phrase's score that a second one needs
_CANDIDATES, _SENTENCES = 40, 80  # the phrases and the sentences among which a name is chosen
_KEY_LETTERS = 12  # of the key phrase, which a sentence should have
_SHORT, _LONGEST = 50, 130  # characters of a sentence: from the first on, its length counts against it
_ADDRESS = re.compile(
    r"^(?:RT )?(?:[.\"“]?@\w+:?\s+)++(?!(?:is|are|was|has|have)\b)|\s*https?://\S+|^[-*•\d]+[.)]? +(?=[A-Z])"
)


@dataclass(frozen=True)
class Pile:
    """Some texts with the strength of each factor in them. A strength is 0, or else at least 1, where it is present."""

    texts: Sequence[str]
    strengths: csc_matrix  # (texts, factors)
    is_held_out: np.ndarray

    def having(self, factor: int, held_out: bool) -> tuple[np.ndarray, np.ndarray]:
        """Return the texts of one part in which a factor is present, the strongest first, and its strengths there."""
        entries = slice(*self.strengths.indptr[factor : factor + 2])
        rows, strengths = self.strengths.indices[entries], self.strengths.data[entries]
        order = np.argsort(-strengths, kind="stable")
        order = order[self.is_held_out[rows[order]] == held_out]
        return rows[order], strengths[order]


def _shortened(sentence: str) -> str:
    sentence = " ".join(sentence.split())
    return sentence if len(sentence) <= _LONGEST else sentence[:_LONGEST].rsplit(" ", 1)[0] + "…"


class Namer:
    def __init__(self, pile: Pile, layers: Sequence[int]) -> None:
        """`layers` has the layer at which each factor was read."""
        self._pile, self._layers, self._searched = pile, layers, np.flatnonzero(~pile.is_held_out)
        counter = CountVectorizer(analyzer=lambda text: [*phrases(text)] or [""], binary=True, dtype=np.float32)
        self._has_phrase = counter.fit_transform(pile.texts)
        self._phrases, self._counts = counter.get_feature_names_out(), self._has_phrase[self._searched].sum(axis=0).A1
        self._weigher = TfidfVectorizer(analyzer=stems, binary=True, dtype=np.float32)
        self._vectors = self._weigher.fit_transform(pile.texts)
        self._usual, self._held_out = self._vectors.mean(axis=0).A1, self._vectors[pile.is_held_out]
        self._live = np.flatnonzero(np.diff(pile.strengths.indptr))
        self._written, self.named = cache(self._write), cache(self.name)

    def _key_phrases(self, rows: np.ndarray, weights: np.ndarray) -> list[str]:
        """Return the phrase that best tells some texts from the others, and a second one if that adds much."""
        own = self._has_phrase[rows]
        found = np.flatnonzero((hits := own.sum(axis=0).A1) > 1)
        precision, recall = (hits[found] - 1) / self._counts[found], (weights @ own)[found] / weights.sum()
        # A word that is as common in the other texts says nothing, however many have it.
        precision = np.maximum(precision - len(rows) / len(self._searched), 0)
        scores = 2 * precision * recall / (precision + recall)
        best = {self._phrases[found[at]]: scores[at] for at in np.argsort(-scores, kind="stable")[:_CANDIDATES]}
        for phrase in best:
            best[phrase] *= _WORTH_OF_A_WORD ** min(len(stems(phrase)) - 1, 2) / (1 + (len(phrase) < 3) / 2)
        if not (
            ranked := sorted(filter(lambda phrase: phrase and best[phrase], best), key=lambda phrase: -best[phrase])
        ):
            return []
        first, letters = ranked[0], {stem[:3] for stem in stems(ranked[0])}
        others = (own for own in ranked if not letters & {stem[:3] for stem in stems(own)})
        second = [own for own in others if best[own] >= _SECOND_PHRASE * best[first] and own not in first][:1]
        texts = [self._pile.texts[row] for row in rows[:_SENTENCES]]
        return [with_direction(phrase, texts) for phrase in (first, *second)]

    def _sentences(self, rows: np.ndarray, strengths: np.ndarray) -> Iterator[tuple[str, float]]:
        for row, strength in zip(rows[:_SENTENCES], strengths, strict=False):
            text = self._pile.texts[row][:MOST_CHARACTERS]
            yield from (
                (_ADDRESS.sub("", text[start:end]) or text[start:end], strength) for start, end in split_sentences(text)
            )

    def _typical_sentence(self, rows: np.ndarray, strengths: np.ndarray, key: list[str]) -> str:
        """Return a short sentence whose words are common in these texts, and which denies only if most of them do."""
        sentences, own = zip(*self._sentences(rows, strengths), strict=True)
        typical = strengths @ self._vectors[rows] / strengths.sum() - self._usual
        likeness = np.maximum(self._weigher.transform(sentences) @ typical, 1e-6) * np.sqrt(own)
        widths = np.array([len(text) * (1 + 2 * is_unspaced(text[0])) for text in sentences])
        words = np.array([len(text) // 2 if is_unspaced(text[0]) else len(text.split()) for text in sentences])
        scores = likeness * np.minimum(words / 5, 1) ** 2 * np.minimum(_SHORT / widths, 1) ** 0.5
        denies = np.array([*map(is_negated, sentences)])
        has_key = np.array([bool(key) and key[0][:_KEY_LETTERS] in text.lower() for text in sentences])
        most_deny = np.average(denies, weights=likeness) > 0.5
        return _shortened(sentences[np.lexsort([scores * (1 + has_key), denies == most_deny])[-1]])

    def _write(self, factor: int) -> tuple[list[str], str]:
        rows, strengths = self._pile.having(max(factor, 0), False)
        if factor < 0 or len(rows) < 2:
            return [], ""
        key = self._key_phrases(rows, strengths**2)
        return key, self._typical_sentence(rows, strengths, key)

    def _hits(self, key: list[str], sentence: str, has_factor: np.ndarray) -> float:
        """Count the texts that have the factor, among as many held-out ones that are most like a name."""
        likeness = self._held_out @ self._weigher.transform([", ".join(key), sentence]).sum(axis=0).A1
        if not (count := int(has_factor.sum())):
            return 0.0
        last = np.partition(likeness, -count)[-count]
        above, tied = likeness > last, likeness == last
        return float(has_factor[above].sum() + (count - above.sum()) * has_factor[tied].mean())

    def phrase(self, factor: int) -> str:
        """Return a factor's key phrase, whether or not it holds up."""
        return ", ".join(self._written(factor)[0])

    def name(self, factor: int, agreeing: np.ndarray | None = None) -> Description:
        """Name a factor, and score that name beside another factor's. A name that does not hold up has no text.

        `agreeing` is a mask of the texts from which the sentence should be, such as the bad reviews.
        """
        has_factor = np.zeros(len(self._pile.texts), bool)
        has_factor[self._pile.having(factor, True)[0]] = True
        has_factor, (key, sentence) = has_factor[self._pile.is_held_out], self._written(factor)
        rows, strengths = self._pile.having(factor, False)
        if key and agreeing is not None and agreeing[rows].any():
            sentence = self._typical_sentence(rows[agreeing[rows]], strengths[agreeing[rows]], key)
        count, other = int(has_factor.sum()), self._written(other_factor(factor, self._live))
        hits, chance_hits = self._hits(key, sentence, has_factor), self._hits(*other, has_factor)
        score, control = (round(own / max(count, 1), 3) for own in (hits, chance_hits))
        chance = stats.hypergeom.sf(np.floor(hits) - 1, len(has_factor), count, count)
        if not (key and score - count / len(has_factor) >= _LEAST_LEAD and score > control and chance < _CHANCE):
            return Description(None, score, control, BY_PHRASE, self._layers[factor])
        phrase = ", ".join(key)
        text = (
            phrase
            if stems(sentence) == stems(phrase) and len(sentence) < len(phrase) + 3
            else f"{phrase}: “{sentence}”"
        )
        return Description(text, score, control, BY_PHRASE, self._layers[factor], phrase=phrase, sentence=sentence)
