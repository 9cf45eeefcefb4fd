"""From a treebank's sentences to those that a study can use, and to their trees."""

import numpy as np

from factorize.corpus.sentences import Sentence
from factorize.errors import FactorizeError
from factorize.questions.study.subject import Subject
from factorize.questions.study.trees import Tree
from factorize.store.arrays import bounds_of


def with_trees(sentences: list[Sentence], where: str) -> tuple[list[Sentence], int]:
    """And how many have none."""
    kept = [sentence for sentence in sentences if sentence.parents() is not None]
    if not kept:
        raise FactorizeError(f"{where} has no trees: its HEAD column, the seventh, is empty. Give a parsed treebank.")
    return kept, len(sentences) - len(kept)


def spans_of(sentences: list[Sentence]) -> list[tuple[str, int, int]]:
    return [(sentence.text, word.start, word.end) for sentence in sentences for word in sentence.words]


def with_every_word(subject: Subject, sentences: list[Sentence]) -> list[Sentence]:
    """Those of which the tokenizer drops no word."""
    dropped = np.split(
        subject.align(spans_of(sentences)).window < 0, bounds_of([len(s.words) for s in sentences])[1:-1]
    )
    return [sentence for sentence, words in zip(sentences, dropped, strict=False) if not words.any()]


def wholly_seen(subject: Subject, sentences: list[Sentence]) -> list[Sentence]:
    """The same, with a note on the others."""
    if len(kept := with_every_word(subject, sentences)) < len(sentences):
        subject.note(f"{len(sentences) - len(kept):,} sentence(s) are left out, as the tokenizer drops a word of each.")
    return kept


def trees_of(sentences: list[Sentence]) -> list[Tree]:
    firsts = bounds_of([len(sentence.words) for sentence in sentences]).tolist()
    return [
        Tree(first, np.array(sentence.parents()), np.array([not word.is_punctuation for word in sentence.words]))
        for first, sentence in zip(firsts, sentences, strict=False)
    ]
