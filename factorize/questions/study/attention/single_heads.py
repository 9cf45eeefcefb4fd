"""Single heads as predictors of a word's parent in the dependency tree, and of a mention's antecedent."""

from collections import Counter, defaultdict
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from itertools import groupby

import numpy as np

from factorize.corpus.treebanks import Sentence, Word
from factorize.model.attention import Attention
from factorize.questions.study.attention.inputs import find_words, most_attended, read_maps
from factorize.questions.study.subject import Subject

DIRECTIONS = ("dependent", "parent")
UNLABELLED = "(unlabelled)"
KINDS = ("all", "pronoun", "proper", "nominal")

HeadName = Callable[[int], tuple[int, int]]  # gives a head's layer and its number in that layer


@dataclass(frozen=True)
class Relation:
    relation: str
    edges: int  # the number that are scored
    layer: int
    head: int
    direction: str  # which of the two words attends to the other
    accuracy: float
    offset: int  # the commonest offset from the dependent to its parent
    baseline: float  # the accuracy of that offset


class RelationCounts:
    """Counts, for each relation, how often each head is right in each direction, and how often each offset is."""

    def __init__(self) -> None:
        self.right: dict[str, np.ndarray] = {}
        self.offsets: dict[str, Counter[int]] = defaultdict(Counter)

    def add(self, sentence: Sentence, maps: np.ndarray) -> None:
        """Count one sentence, given its `maps` (heads, words, words)."""
        predicted = most_attended(maps, ~np.eye(len(sentence.words), dtype=bool))
        for place, (word, parent) in enumerate(zip(sentence.words, sentence.parents() or [], strict=True)):
            if parent >= 0:
                name = word.deprel or UNLABELLED
                right = np.array([predicted[:, place] == parent, predicted[:, parent] == place], int)
                self.right[name] = right + self.right.get(name, 0)
                self.offsets[name][parent - place] += 1


def relation_heads(choosing: RelationCounts, scoring: RelationCounts, name: HeadName) -> list[Relation]:
    """Choose and score the best head for each relation that both parts have. The commonest relation comes first."""
    found = []
    for relation in sorted(choosing.right.keys() & scoring.right.keys()):
        direction, head = divmod(int(choosing.right[relation].argmax()), choosing.right[relation].shape[1])
        offsets, scored = choosing.offsets[relation], scoring.offsets[relation]
        offset, edges = max(sorted(offsets), key=offsets.__getitem__), scored.total()
        accuracy = int(scoring.right[relation][direction, head]) / edges
        baseline = scored[offset] / edges
        found.append(Relation(relation, edges, *name(head), DIRECTIONS[direction], accuracy, offset, baseline))
    return sorted(found, key=lambda entry: -entry.edges)


@dataclass(frozen=True)
class Choice:
    """The head that is best on all mentions, with its accuracy on one kind of mention."""

    layer: int
    head: int
    accuracy: float
    accuracies: list[float]  # the accuracy of every head, layer by layer


@dataclass(frozen=True)
class Antecedents:
    kind: str
    mentions: int  # the number that have an antecedent in their window
    among_mentions: Choice  # the head chooses among the head words of earlier mentions, as the baselines do
    among_words: Choice  # the head chooses among all other words
    nearest: float
    same_word: float  # the accuracy of the nearest mention with the same head word, or else the nearest


@dataclass
class Stretch:
    """Consecutive sentences, joined into one text."""

    text: str = ""
    spans: list[tuple[int, int]] = field(default_factory=list)  # the span of each word
    heads: dict[int, tuple[Word, set[str]]] = field(default_factory=dict)  # mentions' head words and entities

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
        """Yield each head word that has an antecedent, all earlier head words, and those that are its antecedents."""
        places = sorted(self.heads)
        for count, place in enumerate(places):
            if right := [other for other in places[:count] if self.heads[other][1] & self.heads[place][1]]:
                yield place, places[:count], right


def stretches(subject: Subject, sentences: list[Sentence]) -> list[Stretch]:
    """Join each document's sentences into stretches of up to a window, and return those that have an anaphor."""
    found, limit = [], subject.window - subject.model.special_tokens
    for _, group in groupby(sentences, lambda sentence: (sentence.file, sentence.document)):
        document, size = list(group), limit
        for sentence, tokens in zip(document, subject.model.tokenizer([f" {s.text}" for s in document]), strict=True):
            if (size := size + len(tokens)) > limit:
                found.append(Stretch())
                size = len(tokens)
            found[-1].append(sentence)
    fits = subject.fit([stretch.text for stretch in found])
    return [stretch for stretch, fit in zip(found, fits, strict=True) if fit and any(stretch.anaphors())]


def _kind(word: Word) -> str:
    return {"PRON": "pronoun", "DET": "pronoun", "PROPN": "proper"}.get(word.upos or "", "nominal")


class AntecedentCounts:
    """Counts, for each kind of mention, how often each head and each baseline finds an antecedent."""

    def __init__(self, heads: int) -> None:
        self.right = {kind: np.zeros((2, heads), int) for kind in KINDS}
        self.counts = {kind: Counter[str]() for kind in KINDS}

    def add(self, stretch: Stretch, maps: np.ndarray) -> None:
        """Count one stretch, given its `maps` (heads, words, words)."""
        forms, words = [stretch.text[start:end].casefold() for start, end in stretch.spans], np.arange(maps.shape[1])
        for place, earlier, antecedents in stretch.anaphors():
            candidates = np.stack([np.isin(words, earlier), words != place])
            right = np.isin(most_attended(maps[:, [place, place]], candidates), antecedents).T
            same = [other for other in earlier if forms[other] == forms[place]] or earlier
            baselines = {"nearest": int(earlier[-1] in antecedents), "same_word": int(same[-1] in antecedents)}
            for kind in ("all", _kind(stretch.heads[place][0])):
                self.right[kind] += right
                self.counts[kind].update(baselines, mentions=1)


def antecedent_heads(choosing: AntecedentCounts, scoring: AntecedentCounts, name: HeadName) -> list[Antecedents]:
    """Choose the best heads on all mentions of one part, and score them on each kind of mention of the other."""
    best, found = choosing.right["all"].argmax(axis=1).tolist(), []
    for kind, counts in scoring.counts.items():
        if total := counts["mentions"]:
            accuracies = (scoring.right[kind] / total).tolist()
            first, second = (Choice(*name(head), row[head], row) for row, head in zip(accuracies, best, strict=True))
            nearest, same_word = counts["nearest"] / total, counts["same_word"] / total
            found.append(Antecedents(kind, total, first, second, nearest, same_word))
    return found


def count_antecedents(subject: Subject, attention: Attention, parts: list[list[Stretch]]) -> list[AntecedentCounts]:
    """Run the model on the stretches, and return the counts of each part."""
    counted = [AntecedentCounts(attention.heads) for _ in parts]
    found = [(stretch, counts) for part, counts in zip(parts, counted, strict=True) for stretch in part]
    worded = find_words(subject, [(stretch.text, stretch.spans) for stretch, _ in found])
    for number, maps, _ in read_maps(subject, attention, "coref", [one.input for one in worded]):
        one, (stretch, counts) = worded[number], found[number]
        counts.add(stretch, one.between_words(maps, attention.framed(one.input)[1])[:, 1:, 1:])
    return counted
