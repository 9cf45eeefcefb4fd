"""Single heads as predictors of a mention's antecedent."""

from collections import Counter
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from itertools import groupby

import numpy as np

from factorize.corpus.sentences import Sentence, Word
from factorize.model.attention import Attention
from factorize.progress import counter
from factorize.questions.study.attention.inputs import find_words, most_attended
from factorize.questions.study.subject import Subject

KINDS = ("all", "pronoun", "proper", "nominal")


@dataclass(frozen=True)
class Choice:
    """The best head on all mentions, with its accuracy on one kind."""

    layer: int
    head: int
    accuracy: float
    accuracies: list[float]  # of every head, layer by layer


@dataclass(frozen=True)
class Antecedents:
    kind: str
    mentions: int  # with an antecedent in their window
    among_mentions: Choice  # its prediction is one of the earlier mentions' head words, as the baselines' are
    among_words: Choice  # its prediction is any other word
    nearest: float
    same_word: float  # the nearest mention with the same head word, or else the nearest


@dataclass
class Stretch:
    """Consecutive sentences as one text."""

    text: str = ""
    spans: list[tuple[int, int]] = field(default_factory=list)  # of its words
    heads: dict[int, tuple[Word, set[str]]] = field(default_factory=dict)  # by place: head words, with their entities

    def append(self, sentence: Sentence) -> None:
        shift, first, parents = len(self.text) + bool(self.text), len(self.spans), sentence.parents() or []
        self.text = f"{self.text} {sentence.text}" if self.text else sentence.text
        self.spans += [(shift + word.start, shift + word.end) for word in sentence.words]
        for mention in sentence.mentions:
            inside = {at for at, word in enumerate(sentence.words) if mention.first <= word.number <= mention.last}
            tops = [(sentence.words[at].is_punctuation, at) for at in inside if parents[at] not in inside]
            if tops:
                head = min(tops)[1]
                self.heads.setdefault(first + head, (sentence.words[head], set()))[1].add(mention.entity)

    def anaphors(self) -> Iterator[tuple[int, list[int], list[int]]]:
        """Each head word that has an antecedent, with the earlier head words, and those of its antecedents."""
        places = sorted(self.heads)
        for count, place in enumerate(places):
            if right := [other for other in places[:count] if self.heads[other][1] & self.heads[place][1]]:
                yield place, places[:count], right


def stretches(subject: Subject, sentences: list[Sentence]) -> list[Stretch]:
    """Each of one document and as long as a window allows, or else one sentence. Only those with an anaphor."""
    found, room = [], subject.window - subject.model.special_tokens
    for _, group in groupby(sentences, lambda sentence: (sentence.file, sentence.document)):
        document, size = list(group), room
        for sentence, tokens in zip(document, subject.model.tokenizer([f" {s.text}" for s in document]), strict=True):
            if (size := size + len(tokens)) > room:
                found.append(Stretch())
                size = len(tokens)
            found[-1].append(sentence)
    fits = subject.fit([stretch.text for stretch in found])
    return [stretch for stretch, fit in zip(found, fits, strict=True) if fit and any(stretch.anaphors())]


def _kind(word: Word) -> str:
    return {"PRON": "pronoun", "DET": "pronoun", "PROPN": "proper"}.get(word.upos or "", "nominal")


class AntecedentCounts:
    """For each kind of mention: how often each head is right, among mentions and among words, and each baseline."""

    def __init__(self, heads: int) -> None:
        self.right = {kind: np.zeros((2, heads), int) for kind in KINDS}
        self.counts = {kind: Counter[str]() for kind in KINDS}

    def add(self, stretch: Stretch, maps: np.ndarray) -> None:
        """`maps` (heads, words, words)"""
        forms, words = [stretch.text[start:end].casefold() for start, end in stretch.spans], np.arange(maps.shape[1])
        for place, earlier, antecedents in stretch.anaphors():
            candidates = np.stack([np.isin(words, earlier), words != place])
            right = np.isin(most_attended(maps[:, [place, place]], candidates), antecedents).T
            same = [other for other in earlier if forms[other] == forms[place]] or earlier
            for kind in ("all", _kind(stretch.heads[place][0])):
                self.right[kind] += right
                self.counts[kind].update(
                    mentions=1, nearest=int(earlier[-1] in antecedents), same_word=int(same[-1] in antecedents)
                )


def best_heads(
    choosing: AntecedentCounts, scoring: AntecedentCounts, name: Callable[[int], tuple[int, int]]
) -> list[Antecedents]:
    best, found = choosing.right["all"].argmax(axis=1).tolist(), []
    for kind, counts in scoring.counts.items():
        if total := counts["mentions"]:
            first, second = (
                Choice(*name(h), int(row[h]) / total, (row / total).tolist())
                for row, h in zip(scoring.right[kind], best, strict=True)
            )
            found.append(
                Antecedents(kind, total, first, second, counts["nearest"] / total, counts["same_word"] / total)
            )
    return found


def count_antecedents(subject: Subject, attention: Attention, parts: list[list[Stretch]]) -> list[AntecedentCounts]:
    """One for each part."""
    counted = [AntecedentCounts(attention.heads) for _ in parts]
    found = [(stretch, counts) for part, counts in zip(parts, counted, strict=True) for stretch in part]
    worded = find_words(subject, [(stretch.text, stretch.spans) for stretch, _ in found])
    advance = counter(subject.report, "coref", sum(len(one.input.ids) for one in worded))
    for number, (maps, _) in attention.maps([one.input for one in worded]):
        one, (stretch, counts) = worded[number], found[number]
        counts.add(stretch, one.between_words(maps, attention.framed(one.input)[1])[:, 1:, 1:])
        advance(len(one.input.ids))
    return counted
