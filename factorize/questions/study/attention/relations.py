"""Single heads as predictors of dependency relations."""

from collections import Counter, defaultdict
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from factorize.corpus.sentences import Sentence
from factorize.questions.study.attention.inputs import most_attended

DIRECTIONS = ("dependent", "parent")
UNLABELLED = "(unlabelled)"


@dataclass(frozen=True)
class Relation:
    relation: str
    edges: int  # that are scored
    layer: int
    head: int
    direction: str  # which of the two words attends to the other
    accuracy: float
    offset: int  # the commonest, from the dependent to its parent
    baseline: float  # the accuracy of that offset


class RelationCounts:
    """For each relation: how often each head is right in each direction, and how often each offset is."""

    def __init__(self) -> None:
        self.right: dict[str, np.ndarray] = {}
        self.offsets: dict[str, Counter[int]] = defaultdict(Counter)

    def add(self, sentence: Sentence, maps: np.ndarray) -> None:
        """`maps` (heads, words, words)"""
        predicted = most_attended(maps, ~np.eye(len(sentence.words), dtype=bool))
        for place, (word, parent) in enumerate(zip(sentence.words, sentence.parents() or [], strict=True)):
            if parent >= 0:
                name = word.deprel or UNLABELLED
                right = np.array([predicted[:, place] == parent, predicted[:, parent] == place], int)
                self.right[name] = right + self.right.get(name, 0)
                self.offsets[name][parent - place] += 1


def best_heads(
    choosing: RelationCounts, scoring: RelationCounts, name: Callable[[int], tuple[int, int]]
) -> list[Relation]:
    """Of the relations that both have, the commonest first."""
    found = []
    for relation in sorted(choosing.right.keys() & scoring.right.keys()):
        direction, head = divmod(int(choosing.right[relation].argmax()), choosing.right[relation].shape[1])
        offsets, scored = choosing.offsets[relation], scoring.offsets[relation]
        offset, edges = max(sorted(offsets), key=offsets.__getitem__), scored.total()
        accuracy = int(scoring.right[relation][direction, head]) / edges
        found.append(
            Relation(relation, edges, *name(head), DIRECTIONS[direction], accuracy, offset, scored[offset] / edges)
        )
    return sorted(found, key=lambda entry: -entry.edges)
