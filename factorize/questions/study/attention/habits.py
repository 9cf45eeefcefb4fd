"""What each head does on any text: where it attends, how widely, and how much it differs from the other heads."""

import unicodedata
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cache

import numpy as np

from factorize.corpus.framed import kept_ids
from factorize.model.attention import Attention, Input
from factorize.model.head import pose
from factorize.progress import counter
from factorize.questions.study.subject import Subject

TARGETS = ("first", "separator", "punctuation", "other")
_COMPARED_ENTRIES = 1 << 17  # entries of each head's maps that are sampled for the distances between heads
_GRADIENT_TOKENS = 4000
_MEANS = ("previous", "same", "next", "first", "separator", "punctuation", "entropy")


@dataclass(frozen=True)
class Gradients:
    """The mean size of the loss's derivative by an attention weight, for each kind of token that is attended to."""

    first: float | None
    separator: float | None
    punctuation: float | None
    other: float | None


@dataclass(frozen=True)
class Habit:
    """Where one head attends, as means over the ordinary tokens. Entropies are in nats."""

    layer: int
    head: int
    previous: float
    same: float
    next: float
    first: float  # attention to the first position, which is [CLS] or a similar token if the model has one
    separator: float | None  # None for a model without a separator
    punctuation: float
    entropy: float
    first_entropy: float | None  # of the first position's attention; None for a causal model, where it sees only itself
    gradients: Gradients | None  # None for a model without an output head
    point: list[float]  # its coordinates in the map of the heads' distances


def _entropy_terms(weights: np.ndarray) -> np.ndarray:
    terms = np.log(weights + np.float32(1e-30))
    terms *= weights
    return -terms.sum(axis=-1)


def jensen_shannon(columns: np.ndarray, rows: int) -> np.ndarray:
    """Return the Jensen-Shannon distances (heads, heads). Each head's row joins `rows` distributions end to end."""
    mixed = np.zeros((len(columns), len(columns)))
    for start in range(0, columns.shape[1], 1024):
        halves = columns[:, start : start + 1024] / 2
        for head, half in enumerate(halves):
            mixed[head, head:] += _entropy_terms(halves[head:] + half)
    mixed, own = mixed + np.triu(mixed, 1).T, mixed.diagonal()
    return np.sqrt(np.maximum(mixed - (own + own[:, None]) / 2, 0) / rows)


def _map_of(distances: np.ndarray) -> np.ndarray:
    from sklearn.manifold import smacof

    if not distances.any():
        return np.zeros((len(distances), 2))
    return smacof(distances, n_init=4, random_state=0, eps=1e-6, normalized_stress=False)[0]


class Habits:
    """Sums the heads' habits over inputs, which may be added in any order."""

    def __init__(self, subject: Subject, attention: Attention, inputs: Sequence[Input]) -> None:
        self._subject, self._attention, self._inputs = subject, attention, inputs
        self._sums = np.zeros((8, attention.heads))  # a row for each of `_MEANS`, and one for the first entropy
        self.tokens, self._has_separator = 0, False
        self._compared: dict[int, np.ndarray] = {}
        entries = sum(len(given.ids) * (len(given.ids) + subject.model.special_tokens) for given in inputs)
        self._compared_share = _COMPARED_ENTRIES / entries
        piece = subject.model.tokenizer.piece
        self._is_punctuation: Callable[[int], bool] = cache(
            lambda id: {unicodedata.category(letter)[0] for letter in piece(id).strip()} == {"P"}
        )

    def _kinds(self, given: Input) -> tuple[np.ndarray, np.ndarray]:
        """Return a mask of the ordinary positions, and a mask for each of `TARGETS`."""
        ids, special = self._attention.framed(given)
        positions = np.arange(len(ids))
        marks = np.array([*map(self._is_punctuation, ids.tolist())]) & ~special
        separator = special & (positions >= len(self._subject.model.tokenizer.prefix))
        return ~special, np.stack([positions == 0, separator, marks, ~special & ~marks & (positions > 0)])

    def add(self, number: int, maps: np.ndarray) -> None:
        ordinary, targets = self._kinds(self._inputs[number])
        sources, rows = np.flatnonzero(ordinary), maps[:, ordinary]
        for sums, step in zip(self._sums, (-1, 0, 1), strict=False):
            inside = sources[(sources + step >= 0) & (sources + step < len(ordinary))]
            sums += maps[:, inside, inside + step].sum(axis=1)
        self._sums[3:6] += targets[:3] @ rows.sum(axis=1).T
        self._sums[6] += _entropy_terms(rows).sum(axis=1)
        self._sums[7] += _entropy_terms(maps[:, 0])
        self.tokens += len(sources)
        self._has_separator |= bool(targets[1].any())
        drawn = np.random.default_rng([self._subject.seed, number]).random(len(sources)) < self._compared_share
        self._compared[number] = rows[:, drawn]

    def distances(self) -> np.ndarray:
        parts = [self._compared[number] for number in sorted(self._compared)]
        columns = np.hstack([part.reshape(len(part), -1) for part in parts])
        return jensen_shannon(columns, max(1, sum(part.shape[1] for part in parts)))

    def _prediction_task(self, given: Input) -> tuple[Input, np.ndarray, np.ndarray]:
        places, seen = np.delete(np.arange(len(given.ids)), given.between), kept_ids(given.ids).copy()
        masked, asked, answers = pose(self._subject.model, seen[places])
        seen[places] = kept_ids(masked)
        return Input(seen, given.between), places[asked], answers

    def gradients(self) -> list[Gradients]:
        """Return each head's gradients, on a sample of the inputs. The model must have an output head."""
        order = self._subject.random(5).permutation(len(self._inputs))
        sizes = np.array([len(self._inputs[number].ids) for number in order])
        inputs = [self._inputs[number] for number in order[np.cumsum(sizes) - sizes < _GRADIENT_TOKENS]]
        sums, counts = np.zeros((self._attention.heads, len(TARGETS))), np.zeros(len(TARGETS))
        advance = counter(self._subject.report, "loss", sum(len(given.ids) for given in inputs))
        for number, slopes in self._attention.loss_gradients(inputs, self._prediction_task):
            ordinary, targets = self._kinds(inputs[number])
            seen = ordinary[:, None] & (np.tri(len(ordinary), dtype=bool) | (not self._subject.model.causal))
            sums += (np.abs(slopes) * seen).sum(axis=1) @ targets.T
            counts += targets @ seen.sum(axis=0)
            advance(len(inputs[number].ids))
        return [Gradients(*(float(a / b) if b else None for a, b in zip(row, counts, strict=True))) for row in sums]

    def listed(self, distances: np.ndarray, gradients: list[Gradients] | None) -> list[Habit]:
        found, points = [], _map_of(distances).tolist()
        for head, sums in enumerate(self._sums.T):
            means = dict(zip(_MEANS, (sums[:7] / self.tokens).tolist(), strict=True))
            means["separator"] = means["separator"] if self._has_separator else None
            means["first_entropy"] = None if self._subject.model.causal else float(sums[7] / len(self._inputs))
            gradient = gradients[head] if gradients else None
            found.append(Habit(*self._attention.name(head), **means, gradients=gradient, point=points[head]))
        return found
