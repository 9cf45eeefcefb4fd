"""Probes that see only the attention between words, beside the structural probe on the same sentences' states.

The parser is Clark et al.'s: a softmax of a weighted mix of all heads, in both directions, gives a word's parent. The
special tokens stand for the root, and have their own weights. The loss is convex, so the parser needs no seed.
"""

import warnings
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import groupby
from typing import IO

import numpy as np
import torch

from factorize.display import Displayed
from factorize.questions.study.splitting import Split, interval
from factorize.questions.study.structural_probe import batches, probed_points
from factorize.questions.study.subject import States, Subject, scratch_writing
from factorize.questions.study.trees import Parse, score, score_points, trees_of

_ITERATIONS = 100
_RIDGE = 0.01  # the weight of the ridge penalty, relative to the summed loss of all words
_ENTRIES, _WORDS = 1 << 28, 50_000  # the most entries of maps, and the most words, that are kept for the probes


def scores(maps: np.ndarray, weights: torch.Tensor) -> torch.Tensor:
    """Return each parent's log-probability (sentences, words, 1 + words), from maps with the heads as last axis."""
    mixed = torch.tensor(maps).float() @ weights
    words, root = mixed[:, 1:, 1:, 0] + mixed[:, 1:, 1:, 1].mT, mixed[:, 1:, 0, 2] + mixed[:, 0, 1:, 3]
    words = words.masked_fill(torch.eye(words.shape[1], dtype=torch.bool), -torch.inf)
    return torch.cat([root[..., None], words], dim=2).log_softmax(dim=2)


@torch.enable_grad()
def fit_parser(groups: Sequence[tuple[np.ndarray, np.ndarray]]) -> torch.Tensor:
    """Fit the weights (heads, 4). A group has the maps of sentences of one length, and their parents (-1: the root)."""
    weights = torch.zeros(groups[0][0].shape[-1], 4, requires_grad=True)
    optimizer = torch.optim.LBFGS([weights], max_iter=_ITERATIONS, line_search_fn="strong_wolfe")
    words = sum(parents.size for _, parents in groups)

    def descend(loss: torch.Tensor) -> float:
        (loss / words).backward()
        return loss.item() / words

    def closure() -> float:
        optimizer.zero_grad()
        losses = (-scores(maps, weights).gather(2, torch.tensor(right + 1)[..., None]).sum() for maps, right in groups)
        return descend(_RIDGE * weights.square().sum()) + sum(map(descend, losses))

    optimizer.step(closure)
    return weights.detach()


@dataclass(frozen=True)
class Parser:
    """Attachment scores, without punctuation. `uas` is directed, and the `uuas` scores are of spanning trees."""

    uas: float
    offset: int  # the commonest offset from a word to its parent
    offset_uas: float
    uuas: float
    chain_uuas: float
    structural_layer: int
    structural_uuas: float
    gain_interval: list[float]  # of the gain in `uuas` over the structural probe


@dataclass(frozen=True)
class PairProbe:
    pairs: int  # the number that are scored
    accuracy: float
    baseline: float  # the accuracy of the commonest answer at each offset between the two words
    always: float  # the accuracy of the commonest answer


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
    """Keeps the word maps and states of a sample of sentences in two temporary files, and then fits the probes."""

    def __init__(self, subject: Subject, split: Split, heads: int, files: tuple[IO[bytes], IO[bytes]]) -> None:
        self._subject, self._heads, self._file = subject, heads, files[0]
        sizes = np.array([len(sentence.words) for sentence in split.sentences])
        order = subject.random(6).permutation(len(sizes))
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
        """Keep the `maps` (heads, 1 + words, 1 + words) and `states` (layers, words, width) of a sampled sentence."""
        if (place := self._places.get(number)) is not None:
            self._file.seek(2 * self._starts[place])
            with scratch_writing(self._file):
                self._file.write(maps.transpose(1, 2, 0).astype(np.float16, order="C").tobytes())
            for layer, found in zip(self._subject.layers, states, strict=True):
                self._states.add(layer, np.r_[self._trees[place].rows], found)

    def _batches(self) -> Iterator[tuple[list[int], np.ndarray]]:
        """Yield the indices of each batch's sentences, and their maps (sentences, 1 + words, 1 + words, heads)."""
        kept = np.memmap(self._file, np.float16, "r")
        keys = [(part, len(tree) + 1) for part, tree in zip(self._parts, self._trees, strict=True)]
        for (_, size), group in groupby(range(len(keys)), keys.__getitem__):
            places = list(group)
            maps = kept[self._starts[places[0]] : self._starts[places[-1] + 1]]
            yield places, maps.reshape(len(places), size, size, self._heads)

    def _structural(self) -> tuple[int, Parse]:
        """Return the layer at which the structural probe is best on the tuning sentences, and its held-out parse."""
        train, tuning, scored = ([self._trees[at] for at in np.flatnonzero(self._parts == part)] for part in range(3))
        known, found = np.repeat(self._parts < 2, [*map(len, self._trees)]), []
        in_batches = batches(train), batches(tuning)
        for layer in self._subject.each("probe", self._subject.layers):
            points = probed_points(self._states[layer], known, *in_batches, self._subject.random(2))
            found.append((score_points(tuning, points).uuas, layer, score_points(scored, points)))
        return max(found, key=lambda entry: entry[0])[1:]

    def _parser(self) -> Parser:
        trees, is_scored = self._trees, self._parts == 2
        training = ((places, maps) for places, maps in self._batches() if not is_scored[places[0]])
        known = [(maps, np.stack([trees[at].parents for at in places])) for places, maps in training]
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
        """Fit the two probes on pairs of words, whose features are their attention in both directions."""
        related, relation = (list[tuple[np.ndarray, ...]]() for _ in range(2))
        random = self._subject.random(7)
        sentence_maps = (maps[1:, 1:] for _, batch in self._batches() for maps in batch)
        for place, maps in enumerate(sentence_maps):
            tree, words = self._trees[place], self._sentences[place].words
            # For `related`, each sentence gives as many pairs with an edge as without one.
            yes = random.permutation(np.argwhere(np.triu(tree.distances == 1)))
            no = random.permutation(np.argwhere(np.triu(tree.distances > 1)))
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
