"""Drawing normalised states from a run's stored ones, for training and for judging it."""

import numpy as np

from factorize.dictionary.normalization import Normalization
from factorize.store.states import StateStore

_NORMALIZATION_TOKENS = 16_384
_RESERVED_TOKENS = 4096


class TrainingTokens:
    """The numbers of the stored tokens that are not held out, and how often each is drawn.

    With `reserve`, a few are never drawn. The penalty is settled on those: atoms fit the states that they were
    trained on with fewer non-zeros than new ones, and held-out passages must take no part in training.
    """

    def __init__(self, store: StateStore, weighting: float, data_seed: int, reserve: bool) -> None:
        stored_tokens = np.random.default_rng([data_seed, 2]).permutation(np.flatnonzero(~store.held_out()))
        self.sample = np.sort(stored_tokens[:_NORMALIZATION_TOKENS])
        spared = min(len(stored_tokens) // 20, _RESERVED_TOKENS) if reserve else 0
        self.reserved = np.sort(stored_tokens[:spared]) if spared else self.sample
        self._drawable = np.sort(stored_tokens[spared:])
        ids = store.token_ids()[self._drawable]
        self._cumulative = np.append(0, np.cumsum(np.bincount(ids)[ids].astype(np.float64) ** -weighting))

    def draw(self, random: np.random.Generator, count: int) -> tuple[np.ndarray, np.ndarray]:
        """Ascending stored_tokens, and their chances, which are in proportion to the token's `count ** -weighting`."""
        points = np.sort(random.random(count)) * self._cumulative[-1]
        drawn = np.searchsorted(self._cumulative[:-1], points, "right") - 1
        return self._drawable[drawn], self._cumulative[drawn + 1] - self._cumulative[drawn]


def fit_normalization(store: StateStore, stored_tokens: np.ndarray, layers: int, method: str) -> Normalization:
    return Normalization.fit((store.read(layer_index, stored_tokens) for layer_index in range(layers)), method)


def read_ordinary(
    store: StateStore, normalization: Normalization, layer_indexes: np.ndarray | int, stored_tokens: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Normalised states less the outliers, and the mask of those that are left."""
    states = store.read(layer_indexes, stored_tokens, normalization)
    ordinary = ~normalization.outliers(states, layer_indexes)
    return states if ordinary.all() else states[ordinary], ordinary


def read_layers(
    store: StateStore, normalization: Normalization, stored_tokens: np.ndarray, states: int
) -> list[np.ndarray]:
    """About `states` in all, as each layer's own even sample of `stored_tokens`."""
    layers, random = len(normalization.mean), np.random.default_rng(0)
    count = min(len(stored_tokens), max(states // layers, 2))
    return [
        read_ordinary(store, normalization, at, np.sort(random.choice(stored_tokens, count, replace=False)))[0]
        for at in range(layers)
    ]
