"""A *concept*: the tokens of the run's corpus on which some factors, or those that stand in for them, are present."""

from dataclasses import dataclass, field

import numpy as np

from factorize.errors import FactorizeError
from factorize.store.reader import Reader

Mark = tuple[int, int]  # a factor, and the layer at which it is read

_FEWEST_TOKENS, _MOST_STAND_INS = 5, 8
# A stand-in has this share of its tokens on or beside the concept's, and as many as this share of the concept's count.
_WITHIN, _COVERED = 0.8, 0.1
_BESIDE = 3  # tokens, so that the other words of a fixed phrase stand in for one of them
_SAME = 0.8  # Two factors that share this much of their tokens need only one direction.
_SIMILAR = 50  # A random factor is drawn from this many whose frequency is nearest.
_CHANCE_OVERLAP = 0.05  # It may have this much more of its tokens in the concept than the corpus has.


@dataclass(frozen=True)
class Concept:
    tokens: dict[Mark, np.ndarray]  # the numbers of the tokens on which each factor is present, ascending
    alike: dict[Mark, np.ndarray] = field(default_factory=dict)  # further factors of nearly the same tokens

    @property
    def all_tokens(self) -> np.ndarray:
        return np.unique(np.concatenate([*self.tokens.values()]))


def firings(reader: Reader, factors: np.ndarray, layer: int) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Return the token, the factor and the activation of some factors' firings, in an even sample of the corpus."""
    parts = []
    for shard in reader.layout.spread_shards():
        tokens, *rest = reader.activations.of_many(factors, layer, shard)
        parts.append((tokens + reader.layout.first_token(shard), *rest))
    tokens, own, activations = map(np.concatenate, zip(*parts, strict=True))
    return tokens, own, activations


def _present(reader: Reader, factors: np.ndarray, layer: int) -> tuple[np.ndarray, np.ndarray]:
    tokens, own, activations = firings(reader, factors, layer)
    is_present = activations >= reader.thresholds[own]
    return tokens[is_present], own[is_present]


def _concept(reader: Reader, marks: list[Mark]) -> Concept:
    return Concept({mark: _present(reader, np.array(mark[:1]), mark[1])[0] for mark in marks})


def find_concept(reader: Reader, marks: list[Mark]) -> Concept:
    """Return the concept of some factors. They come first in it, and then their stand-ins from any layer."""
    given = _concept(reader, marks)
    for (factor, layer), tokens in given.tokens.items():
        if len(tokens) < _FEWEST_TOKENS:
            raise FactorizeError(
                f"Factor {factor} is present on {len(tokens)} token(s) of the run's corpus at layer {layer}, which is "
                "too few to show what to erase. Make a run of texts that have more of it."
            )
    is_marked, covered = np.zeros(reader.layout.tokens, bool), np.zeros((len(reader.layers), reader.factors))
    near = given.all_tokens[:, None] + np.arange(-_BESIDE, _BESIDE + 1)
    is_marked[near[reader.layout.window_of(near) == reader.layout.window_of(given.all_tokens)[:, None]]] = True
    for row, layer in zip(covered, reader.layers, strict=True):
        tokens, factors = _present(reader, np.arange(reader.factors), layer)
        inside, total = (np.bincount(own, minlength=reader.factors) for own in (factors[is_marked[tokens]], factors))
        row[:] = inside * (inside >= _WITHIN * total)
    covered[:, [factor for factor, _ in marks]] = 0
    best, least = covered.max(axis=0), max(_COVERED * len(given.all_tokens), _FEWEST_TOKENS)
    others = np.argsort(-best, kind="stable")[: np.count_nonzero(best >= least)].tolist()
    for mark, own in _concept(reader, [(f, reader.layers[covered[:, f].argmax()]) for f in others]).tokens.items():
        shares = (np.isin(own, known).sum() / max(len(own), len(known)) for known in given.tokens.values())
        if max(shares) >= _SAME:
            given.alike[mark] = own
        elif len(given.tokens) < len(marks) + _MOST_STAND_INS:
            given.tokens[mark] = own
    return given


def random_concept(reader: Reader, like: Concept, seed: int) -> Concept:
    """Return a concept of as many factors, each about as frequent as one of `like`, that have little of its tokens."""
    random, drawn, own = np.random.default_rng(seed), Concept({}), like.all_tokens
    most = _CHANCE_OVERLAP + len(own) / sum(map(reader.layout.tokens_in, reader.layout.spread_shards()))
    for factor, layer in like.tokens:
        counts = reader.table.present[:, reader.layers.index(layer)].astype(np.int64)
        nearest = np.argsort(np.abs(counts - counts[factor]), kind="stable")[:_SIMILAR]
        for mark in ((other, layer) for other in random.permutation(nearest).tolist() if other != factor):
            tokens = _concept(reader, [mark]).tokens[mark]
            if len(tokens) and np.isin(tokens, own).mean() <= most and mark not in drawn.tokens:
                drawn.tokens[mark] = tokens
                break
    if not drawn.tokens:
        raise FactorizeError(
            "No unrelated factor is about as frequent as those to erase, so there is no random erasure."
        )
    return drawn


def sample_of(reader: Reader, windows: np.ndarray, tokens: float, seed: int) -> np.ndarray:
    """Return a seeded sample of some windows, at least one, that has about so many tokens."""
    drawn = np.random.default_rng(seed).permutation(windows)
    return drawn[: 1 + np.searchsorted(np.cumsum(reader.layout.lengths[drawn]), tokens)]


def sampled_windows(reader: Reader) -> np.ndarray:
    """Return the windows that `firings` looks at."""
    return np.concatenate([*map(reader.layout.windows_of, reader.layout.spread_shards())])
