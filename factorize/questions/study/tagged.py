"""The sense-tagged words of a treebank, as the examples of a lexicon."""

from dataclasses import dataclass

import numpy as np

from factorize.corpus.sentences import Sentence, Word
from factorize.errors import FactorizeError
from factorize.model.alignment import Alignment
from factorize.questions.study.centroids import Lexicon
from factorize.questions.study.splitting import Split
from factorize.questions.study.subject import Subject

_FEWEST = 10  # held-out uses of ambiguous words


@dataclass(frozen=True)
class Tagged:
    """Of the words that have several senses in the part that is learned from. No other word's state matters."""

    spans: list[tuple[str, int, int]]
    aligned: Alignment
    lexicon: Lexicon
    names: np.ndarray  # of the senses
    groups: np.ndarray
    tuning: np.ndarray
    others: int  # held-out uses of all the other words
    others_right: int  # those whose word has one learned sense, which is theirs


def _headword(sentence: Sentence, word: Word) -> str:
    """With its part of speech, so that the most frequent sense is not beaten by telling a noun from a verb."""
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
    if (kept & scored).sum() < _FEWEST:
        raise FactorizeError(
            f"Only {(kept & scored).sum()} held-out word(s) have a lemma with several values of Sense in the other "
            f"sentences, and a classifier needs {_FEWEST}. Give more tagged text."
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
