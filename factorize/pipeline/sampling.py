"""Drawing normalised states from a run's stored ones, for training and for judging it."""

from collections.abc import Iterator
from itertools import chain, starmap

import numpy as np

from factorize.dictionary.normalization import Normalization
from factorize.learning.engine import Array
from factorize.pipeline.on_device import DeviceNormalization
from factorize.ranks import Ranks
from factorize.store.states import StateStore, unpack
from factorize.threads import one_ahead

_NORMALIZATION_TOKENS = 16_384
_RESERVED_TOKENS = 4096
_READ_BYTES = 128 << 20  # a reading maps most pages of the stored states, however few rows it takes from them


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


class Batches:
    """The batches of training. Each depends on the seed and its number alone."""

    def __init__(
        self, store: StateStore, tokens: TrainingTokens, normalization: Normalization, seed: int, device: str
    ) -> None:
        self._store, self._tokens, self._normalization, self._seed = store, tokens, normalization, seed
        self._device = None if device == "cpu" else DeviceNormalization(normalization, device)

    def __call__(self, numbers: range, count: int, ranks: Ranks) -> Iterator[tuple[Array, Array]]:
        """Yield this rank's part of each batch, less its outliers, with the weights that undo the draw's bias.

        Several batches are read at once, which is quicker for each row. Another thread reads while the caller learns.
        """
        at_once = max(1, _READ_BYTES * ranks.size // (2 * self._store.width * count))
        parts = (
            self._read(numbers[first : first + at_once], count, ranks) for first in range(0, len(numbers), at_once)
        )
        return one_ahead(starmap(self._unpack, chain.from_iterable(one_ahead(parts))))

    def _read(self, numbers: range, count: int, ranks: Ranks) -> Iterator[tuple[np.ndarray, ...]]:
        def choose(number: int) -> list[np.ndarray]:
            random = np.random.default_rng([self._seed, number])
            stored_tokens, chances = self._tokens.draw(random, count)
            layer_indexes = random.integers(len(self._normalization.mean), size=count)
            return [part[ranks.rank :: ranks.size] for part in (layer_indexes, stored_tokens, 1 / chances)]

        layer_indexes, stored_tokens, weights = map(np.concatenate, zip(*map(choose, numbers), strict=True))
        parts = *self._store.read_packed(layer_indexes, stored_tokens), layer_indexes, weights
        return zip(*(np.split(part, len(numbers)) for part in parts), strict=True)

    def _unpack(
        self, halves: np.ndarray, exponents: np.ndarray, layer_indexes: np.ndarray, weights: np.ndarray
    ) -> tuple[Array, Array]:
        if device := self._device:
            normalized, outliers = device.apply(device.unpack(halves, exponents), layer_indexes)
            kept = (~outliers).nonzero()[:, 0]
            return normalized[kept], device.upload(weights)[kept]
        states = unpack(halves, exponents, self._normalization, layer_indexes)
        ordinary = ~self._normalization.outliers(states, layer_indexes)
        return (states, weights) if ordinary.all() else (states[ordinary], weights[ordinary])


def fit_normalization(store: StateStore, stored_tokens: np.ndarray, layers: int, method: str) -> Normalization:
    layer_states = (store.read(layer_index, stored_tokens) for layer_index in range(layers))
    return Normalization.fit(one_ahead(layer_states), method)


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
