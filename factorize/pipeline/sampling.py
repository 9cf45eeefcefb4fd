"""Drawing normalised states from a run's stored ones, for training and for judging it."""

import numpy as np

from factorize.coding.normalization import Normalization, raw_states
from factorize.store.states import StateStore

_NORMALIZATION_TOKENS = 16_384
_RESERVED_TOKENS = 4096


class TrainingTokens:
    """The slots of the stored tokens that are not held out, and how often each is drawn.

    With `reserve`, a few are never drawn. The penalty is settled on those: atoms fit the states that they were
    trained on with fewer non-zeros than new ones, and held-out passages must take no part in training.
    """

    def __init__(self, store: StateStore, weighting: float, data_seed: int, reserve: bool) -> None:
        slots = np.random.default_rng([data_seed, 2]).permutation(np.flatnonzero(~store.held_out()))
        self.sample = np.sort(slots[:_NORMALIZATION_TOKENS])
        spared = min(len(slots) // 20, _RESERVED_TOKENS) if reserve else 0
        self.reserved = np.sort(slots[:spared]) if spared else self.sample
        self._slots = np.sort(slots[spared:])
        ids = store.token_ids()[self._slots]
        self._cumulative = np.append(0, np.cumsum(np.bincount(ids)[ids].astype(np.float64) ** -weighting))

    def draw(self, random: np.random.Generator, count: int) -> tuple[np.ndarray, np.ndarray]:
        """Ascending slots, and their chances, which are in proportion to the token's `count ** -weighting`."""
        points = np.sort(random.random(count)) * self._cumulative[-1]
        drawn = np.searchsorted(self._cumulative[:-1], points, "right") - 1
        return self._slots[drawn], self._cumulative[drawn + 1] - self._cumulative[drawn]


def fit_normalization(store: StateStore, slots: np.ndarray, layers: int, method: str) -> Normalization:
    return Normalization.fit((raw_states(store.read(place, slots)) for place in range(layers)), method)


def read_ordinary(
    store: StateStore, normalization: Normalization, places: np.ndarray | int, slots: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Normalised states less the outliers, and the mask of those that are left."""
    states = normalization.unpack(store.read(places, slots), places)
    ordinary = ~normalization.outliers(states, places)
    return states if ordinary.all() else states[ordinary], ordinary


def read_layers(store: StateStore, normalization: Normalization, slots: np.ndarray, states: int) -> list[np.ndarray]:
    """About `states` in all, as each layer's own even sample of `slots`."""
    layers, random = len(normalization.mean), np.random.default_rng(0)
    count = min(len(slots), max(states // layers, 2))
    return [
        read_ordinary(store, normalization, at, np.sort(random.choice(slots, count, replace=False)))[0]
        for at in range(layers)
    ]
