"""Sampling a run's stored states, for training a dictionary and for measuring it."""

import copy
from collections.abc import Iterator
from itertools import chain, starmap
from typing import Protocol

import numpy as np

from factorize.dictionary.normalization import Normalization
from factorize.learning.engine import Array
from factorize.pipeline.on_device import DeviceNormalization
from factorize.ranks import Ranks
from factorize.store.states import StateStore, unpack
from factorize.threads import prefetched

_NORMALIZATION_TOKENS = 16_384
_RESERVED_TOKENS = 4096
_MASK_WEIGHT = 3  # A mask is drawn this many times as often as another token, since few are stored.
_READ_BYTES = 128 << 20  # reads are large, because even a small one maps most pages of the stored states


class StateSource(Protocol):
    """What training draws from: a run's stored states, or the buffer of a stream."""

    width: int

    def token_ids(self) -> np.ndarray: ...
    def held_out(self) -> np.ndarray: ...
    def masked_tokens(self) -> np.ndarray: ...
    def read_packed(self, layer_indexes: np.ndarray, stored_tokens: np.ndarray) -> tuple[np.ndarray, np.ndarray]: ...


class TrainingTokens:
    """The numbers of the stored tokens that are not held out, and how often each is drawn.

    With `reserve`, a few are never drawn, and the final penalty is found on them. Training states would not do, because
    atoms fit those with fewer non-zeros than new ones. Nor would held-out states, which must remain a test.
    Any stored states of the mask token are drawn too.
    """

    def __init__(self, store: StateSource, weighting: float, data_seed: int, reserve: bool) -> None:
        stored_tokens = np.random.default_rng([data_seed, 2]).permutation(np.flatnonzero(~store.held_out()))
        self.sample = np.sort(stored_tokens[:_NORMALIZATION_TOKENS])
        spared = min(len(stored_tokens) // 20, _RESERVED_TOKENS) if reserve else 0
        self.reserved = np.sort(stored_tokens[:spared]) if spared else self.sample
        self._drawable = np.sort(stored_tokens[spared:])
        ids = store.token_ids()[self._drawable]
        chances = np.bincount(ids)[ids].astype(np.float64) ** -weighting
        if len(masked := store.masked_tokens()):
            self._drawable = np.append(self._drawable, masked)
            chances = np.append(chances, np.full(len(masked), _MASK_WEIGHT * chances.mean()))
        self._cumulative = np.append(0, np.cumsum(chances))

    def draw(self, random: np.random.Generator, count: int) -> tuple[np.ndarray, np.ndarray]:
        """Draw sorted token numbers, and return them with their sampling weights, `token's count ** -weighting`."""
        points = np.sort(random.random(count)) * self._cumulative[-1]
        drawn = np.searchsorted(self._cumulative[:-1], points, "right") - 1
        return self._drawable[drawn], self._cumulative[drawn + 1] - self._cumulative[drawn]


class Batches:
    """The source of training batches. A batch depends only on the seed and on its own number."""

    def __init__(
        self, store: StateSource, tokens: TrainingTokens, normalization: Normalization, seed: int, device: str
    ) -> None:
        self._store, self._tokens, self._normalization, self._seed = store, tokens, normalization, seed
        self._device = None if device == "cpu" else DeviceNormalization(normalization, device)

    def over(self, store: StateSource, tokens: TrainingTokens) -> "Batches":
        """Return batches that are drawn in the same way from other states."""
        other = copy.copy(self)
        other._store, other._tokens = store, tokens
        return other

    def __call__(self, numbers: range, count: int, ranks: Ranks) -> Iterator[tuple[Array, Array]]:
        """Yield this rank's part of each batch, without outliers, and weights that correct for uneven sampling.

        Several batches are read together, which is faster per row. Another thread reads while the caller learns.
        """
        per_read = max(1, _READ_BYTES * ranks.size // (2 * self._store.width * count))
        parts = (
            self._read(numbers[first : first + per_read], count, ranks) for first in range(0, len(numbers), per_read)
        )
        return prefetched(starmap(self._unpack, chain.from_iterable(prefetched(parts))))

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
    return Normalization.fit(prefetched(layer_states), method)


def read_ordinary(
    store: StateStore, normalization: Normalization, layer_indexes: np.ndarray | int, stored_tokens: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Return the normalised states that are not outliers, and the mask that selects them."""
    states = store.read(layer_indexes, stored_tokens, normalization)
    ordinary = ~normalization.outliers(states, layer_indexes)
    return states if ordinary.all() else states[ordinary], ordinary


def read_layers(
    store: StateStore, normalization: Normalization, stored_tokens: np.ndarray, states: int
) -> list[np.ndarray]:
    """Return about `states` normalised states in total, as a separate uniform sample for each layer."""
    layers, random = len(normalization.mean), np.random.default_rng(0)
    count = min(len(stored_tokens), max(states // layers, 2))
    return [
        read_ordinary(store, normalization, at, np.sort(random.choice(stored_tokens, count, replace=False)))[0]
        for at in range(layers)
    ]
