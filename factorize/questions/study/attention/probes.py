"""Probes that see only attention between words, beside the structural probe on the same sentences' states."""

import warnings
from collections import Counter, defaultdict
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from itertools import groupby
from tempfile import TemporaryFile
from typing import IO

import numpy as np

from factorize.display import Displayed
from factorize.questions.study.attention.parser import fit_parser, scores
from factorize.questions.study.parsed import trees_of
from factorize.questions.study.splitting import Split, interval
from factorize.questions.study.structural_probe import batches, probed_points
from factorize.questions.study.subject import States, Subject, scratch_writing
from factorize.questions.study.trees import Parse, score, score_points

_ENTRIES, _WORDS = 1 << 28, 50_000  # of the maps and of the sentences that are kept for the probes


@dataclass(frozen=True)
class Parser:
    """Attachment scores without punctuation: `uas` is directed, and the others are of spanning trees."""

    uas: float
    offset: int  # the commonest, from a word to its parent
    offset_uas: float
    uuas: float
    chain_uuas: float
    structural_layer: int
    structural_uuas: float
    gain_interval: list[float]  # of `uuas`, over the structural probe


@dataclass(frozen=True)
class PairProbe:
    pairs: int  # that are scored
    accuracy: float
    baseline: float  # of the commonest answer at each offset between the two words
    always: float  # of the commonest answer


@dataclass(frozen=True)
class Probes(Displayed):
    sentences: int
    held_out_sentences: int
    parser: Parser
    related: PairProbe | None  # None where there is only one answer to learn, or nothing to score
    relation: PairProbe | None


def pair_probe(features: np.ndarray, offsets: np.ndarray, labels: np.ndarray, held_out: np.ndarray) -> PairProbe | None:
    from sklearn.exceptions import ConvergenceWarning
    from sklearn.linear_model import LogisticRegression
    from sklearn.preprocessing import StandardScaler

    known, truth = labels[~held_out], labels[held_out]
    if len(set(known)) < 2 or not len(truth):
        return None
    vectors = StandardScaler().fit(features[~held_out].astype(np.float32)).transform(features.astype(np.float32))
    with warnings.catch_warnings(action="ignore", category=ConvergenceWarning):
        predicted = LogisticRegression(max_iter=200).fit(vectors[~held_out], known).predict(vectors[held_out])
    seen, commonest = defaultdict[int, Counter](Counter), Counter(known).most_common(1)[0][0]
    for offset, label in zip(offsets[~held_out].tolist(), known, strict=True):
        seen[offset][label] += 1
    answers = {offset: counts.most_common(1)[0][0] for offset, counts in seen.items()}
    by_offset = [answers.get(offset, commonest) for offset in offsets[held_out].tolist()]
    return PairProbe(len(truth), *(float(np.mean(truth == guess)) for guess in (predicted, by_offset, commonest)))


class Prober:
    """Keeps a sample of a split's sentences: their maps between words and their words' states wait in files."""

    def __init__(self, subject: Subject, split: Split, heads: int, files: tuple[IO[bytes], IO[bytes]]) -> None:
        self._subject, self._heads, self._file = subject, heads, files[0]
        sizes, order = (
            np.array([len(s.words) for s in split.sentences]),
            subject.random(6).permutation(len(split.groups)),
        )
        parts = 2 * split.held_out + split.tuning
        is_kept = (np.cumsum((sizes[order] + 1) ** 2) * heads <= _ENTRIES) & (np.cumsum(sizes[order]) <= _WORDS)
        is_kept[np.unique(parts[order], return_index=True)[1]] = True  # no part may be empty
        # Sentences of one part and length lie together, and so make a batch without padding.
        kept = sorted(order[is_kept].tolist(), key=lambda number: (parts[number], sizes[number], number))
        self._places = {number: place for place, number in enumerate(kept)}
        self._sentences, self._parts, self._groups = [split.sentences[n] for n in kept], parts[kept], split.groups[kept]
        self._trees, self._starts = trees_of(self._sentences), np.cumsum([0, *(sizes[kept] + 1) ** 2]) * heads
        self._states = States(files[1], subject.layers, int(sizes[kept].sum()), subject.model.width)

    def add(self, number: int, maps: np.ndarray, states: np.ndarray) -> None:
        """`maps` (heads, 1 + words, 1 + words), and `states` (layers, words, width)."""
        if (place := self._places.get(number)) is not None:
            self._file.seek(2 * self._starts[place])
            with scratch_writing(self._file):
                self._file.write(maps.transpose(1, 2, 0).astype(np.float16, order="C").tobytes())
            for layer, found in zip(self._subject.layers, states, strict=True):
                self._states.add(layer, np.r_[self._trees[place].rows], found)

    def _batches(self) -> Iterator[tuple[list[int], np.ndarray]]:
        """Places of sentences, with their maps (sentences, 1 + words, 1 + words, heads)."""
        kept = np.memmap(self._file, np.float16, "r")
        for (_, size), group in groupby(
            range(len(self._trees)), lambda at: (self._parts[at], len(self._trees[at]) + 1)
        ):
            places = list(group)
            maps = kept[self._starts[places[0]] : self._starts[places[-1] + 1]]
            yield places, maps.reshape(len(places), size, size, self._heads)

    def _structural(self) -> tuple[int, Parse]:
        """At the layer that does best on the tuning sentences."""
        train, tuning, scored = ([self._trees[at] for at in np.flatnonzero(self._parts == part)] for part in range(3))
        known, found = np.repeat(self._parts < 2, [*map(len, self._trees)]), []
        in_batches = batches(train), batches(tuning)
        for layer in self._subject.each_layer("probe"):
            points = probed_points(self._states[layer], known, *in_batches, self._subject.random(2))
            found.append((score_points(tuning, points).uuas, layer, score_points(scored, points)))
        return max(found, key=lambda entry: entry[0])[1:]

    def _parser(self) -> Parser:
        trees, is_scored = self._trees, self._parts == 2
        known = [
            (maps, np.stack([trees[at].parents for at in of])) for of, maps in self._batches() if not is_scored[of[0]]
        ]
        weights, scored = fit_parser(known), [tree for tree, held in zip(trees, is_scored, strict=True) if held]
        chances = [one for of, maps in self._batches() if is_scored[of[0]] for one in scores(maps, weights).numpy()]
        # The spanning tree takes the likelier direction of each edge.
        parse = score(scored, [np.nan_to_num(-np.maximum(one[:, 1:], one[:, 1:].T), posinf=0) for one in chances])
        counted, parents = (np.concatenate([getattr(tree, key) for tree in trees]) for key in ("scored", "parents"))
        offsets = np.where(parents < 0, 0, parents - np.concatenate([np.arange(len(tree)) for tree in trees]))
        held_out = np.repeat(is_scored, [*map(len, trees)])
        offset = (Counter(offsets[counted & ~held_out & (parents >= 0)].tolist()).most_common(1) or [(1, 0)])[0][0]
        is_right = np.concatenate([one.argmax(axis=1) - 1 for one in chances]) == parents[held_out]
        words, (layer, structural) = max(1, int(counted[held_out].sum())), self._structural()
        return Parser(
            uas=int(is_right[counted[held_out]].sum()) / words,
            offset=offset,
            offset_uas=int((offsets[held_out & counted] == offset).sum()) / words,
            uuas=parse.uuas,
            chain_uuas=score(scored, [tree.chain() for tree in scored]).uuas,
            structural_layer=layer,
            structural_uuas=structural.uuas,
            gain_interval=interval(parse.right - structural.right, parse.edges, self._groups[is_scored]),
        )

    def _pairs(self) -> tuple[PairProbe | None, PairProbe | None]:
        """A pair is its attention both ways. For `related`, each sentence gives as many of each answer."""
        related, relation = (list[tuple[np.ndarray, ...]]() for _ in range(2))
        random = self._subject.random(7)
        for place, maps in (
            (at, one[1:, 1:]) for of, batch in self._batches() for at, one in zip(of, batch, strict=True)
        ):
            tree, words = self._trees[place], self._sentences[place].words
            yes, no = (
                random.permutation(np.argwhere(np.triu(mask))) for mask in (tree.distances == 1, tree.distances > 1)
            )
            below = np.flatnonzero((tree.parents >= 0) & [word.deprel is not None for word in words])
            count, names = min(len(yes), len(no)), np.array([words[at].deprel for at in below], str)
            for listed, (one, other), labels in (
                (related, np.vstack([yes[:count], no[:count]]).T, np.repeat([True, False], count)),
                (relation, (below, tree.parents[below]), names),
            ):
                features = np.hstack([maps[one, other], maps[other, one]])
                listed.append((features, other - one, labels, np.full(len(one), self._parts[place] == 2)))
        first, second = (pair_probe(*map(np.concatenate, zip(*rows, strict=True))) for rows in (related, relation))
        return first, second

    def finish(self) -> Probes:
        return Probes(len(self._trees), int((self._parts == 2).sum()), self._parser(), *self._pairs())


@contextmanager
def probing(subject: Subject, split: Split, heads: int) -> Iterator[Prober]:
    with TemporaryFile() as maps, TemporaryFile() as states:
        yield Prober(subject, split, heads, (maps, states))
