"""Splitting text into a training part and a held-out part, and the interval of a score on the held-out part."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from factorize.corpus.treebanks import Sentence
from factorize.errors import FactorizeError, option
from factorize.questions.study.subject import Subject

Usable = Callable[[list[Sentence]], list[Sentence]]

HELD_OUT = 0.25
FEWEST_SENTENCES = 10
_FEWEST_DOCUMENTS = 8


def hold_out(groups: np.ndarray, random: np.random.Generator, share: float = HELD_OUT) -> np.ndarray:
    """Return a mask of about `share` of the rows, in whole groups. With two groups or more, neither side is empty."""
    _, numbers, sizes = np.unique(groups, return_inverse=True, return_counts=True)
    order = random.permutation(len(sizes))
    count = np.abs(np.cumsum(sizes[order]) - share * len(groups)).argmin() + 1
    return np.isin(numbers, order[: min(count, len(sizes) - 1)])


def grouping(subject: Subject, documents: np.ndarray, unit: str) -> np.ndarray:
    """Return the groups to hold out: the rows' documents, or the single rows if there are too few documents."""
    if len(np.unique(documents)) >= _FEWEST_DOCUMENTS:
        return documents
    if len(np.unique(documents)) < len(documents):
        subject.note(f"With under {_FEWEST_DOCUMENTS} documents, single {unit} are held out, which flatters scores.")
    return np.arange(len(documents))


def interval(gains: np.ndarray, counts: np.ndarray, groups: np.ndarray) -> list[float]:
    """Return the 95% bootstrap interval of `gains.sum() / counts.sum()`. Whole groups are resampled."""
    numbers = np.unique(groups, return_inverse=True)[1] % 2000
    sums = np.stack([np.bincount(numbers, gains), np.bincount(numbers, counts)])
    drawn = sums[:, np.random.default_rng(0).integers(sums.shape[1], size=(1000, sums.shape[1]))].sum(axis=2)
    return np.quantile(drawn[0] / np.maximum(drawn[1], 1), [0.025, 0.975]).tolist()


@dataclass(frozen=True)
class Split:
    """Sentences, split for training, tuning and scoring. Each array has one entry for each sentence."""

    sentences: list[Sentence]
    groups: np.ndarray
    held_out: np.ndarray
    tuning: np.ndarray  # a mask of the training sentences on which layers and other choices are made
    too_long: int


def _sample(subject: Subject, sentences: list[Sentence], words: int) -> list[Sentence]:
    sizes = np.array([len(sentence.words) for sentence in sentences], int)
    if sizes.sum() <= words:
        return sentences
    order = subject.random(0).permutation(len(sentences))
    kept = np.sort(order[np.cumsum(sizes[order]) <= words])
    sample = f"A sample of {len(kept):,} of {len(sentences):,} sentences"
    subject.note(f"{sample} is used. {option('max_tokens')} sets its number of words.")
    return [sentences[number] for number in kept]


def usable_sentences(
    subject: Subject, given: list[Sentence], test: list[Sentence], words: int, usable: Usable
) -> tuple[list[list[Sentence]], int]:
    """Return the usable sentences of `given` and of `test`, and how many were too long. `usable` is a filter."""
    texts, parts, too_long = {sentence.text for sentence in given}, [], 0
    if seen := sum(sentence.text in texts for sentence in test):
        subject.note(f"{seen:,} sentence(s) of {option('test')} are left out, as they are also training sentences.")
    for part in (given, [sentence for sentence in test if sentence.text not in texts]):
        part = _sample(subject, part, words)
        fits = subject.fit([sentence.text for sentence in part])
        parts.append(usable([sentence for sentence, fit in zip(part, fits, strict=True) if fit]))
        too_long += fits.count(False)
    if too_long:
        subject.note(f"{too_long:,} sentence(s) are left out, as they exceed the model's {subject.longest:,} tokens.")
    return parts, too_long


def split_sentences(
    subject: Subject, given: list[Sentence], test: list[Sentence], words: int, usable: Usable = list
) -> Split:
    """Split the usable sentences. `test` is held out; without it, a part of `given` is."""
    parts, too_long = usable_sentences(subject, given, test, words, usable)
    if len(parts[0]) < FEWEST_SENTENCES or (test and not parts[1]):
        counts = f"{len(parts[0])} to learn from" + f" and {len(parts[1])} in {option('test')}" * bool(test)
        raise FactorizeError(f"There are too few usable sentences: {counts}. Give at least 10, and other ones to test.")
    return split_parts(subject, parts, too_long)


def split_parts(subject: Subject, parts: list[list[Sentence]], too_long: int) -> Split:
    sentences, random = parts[0] + parts[1], subject.random(1)
    names = np.array([f"{sentence.document} {sentence.file}" for sentence in sentences])
    documents = np.unique(names, return_inverse=True)[1]
    if parts[1]:
        held_out, groups = np.arange(len(sentences)) >= len(parts[0]), documents
        for side in (held_out, ~held_out):
            if len(np.unique(documents[side])) < _FEWEST_DOCUMENTS:
                groups = np.where(side, len(sentences) + np.arange(len(sentences)), groups)
    else:
        groups = grouping(subject, documents, "sentences")
        held_out = hold_out(groups, random)
    tuning = np.zeros(len(sentences), bool)
    tuning[~held_out] = hold_out(groups[~held_out], random, 0.15)
    return Split(sentences, groups, held_out, tuning, too_long)
