"""Read state shards, which are float16: `state = states[layer, token] * 2 ** exponents[layer, token]`.

Each state has its own power of two, so float16 neither overflows (T5 passes 65,504) nor loses small states.
A shard is mapped into memory only while rows are copied from it, because its pages count as the process's memory.
"""

import mmap
import os
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import Any

import numpy as np
from numba import njit

from factorize.dictionary.normalization import Normalization
from factorize.errors import FactorizeError
from factorize.store.arrays import bounds_of
from factorize.store.folder import Folder
from factorize.store.layout import Layout, group, shard_name
from factorize.store.text import MOST_ID
from factorize.threads import map_blocks

MASKED_STATES = "states/masked.h5"
LARGEST_EXPONENT = 14  # a stored state's largest coordinate is just under 2 ** this
_SCATTERED = 16  # If rows are on average further apart than this, the disk's read-ahead is mostly wasted.
_THREADED_ROWS = 8192


def bytes_per_token(layers: int, width: int) -> int:
    return layers * (2 * width + 1) + 4


@dataclass(frozen=True)
class _Shard:
    path: Path
    offset: int  # of the states in the file
    exponents: np.ndarray  # (layers, tokens)
    ids: np.ndarray  # (tokens,)

    def copy_rows(self, positions: np.ndarray, halves: np.ndarray, rows: np.ndarray) -> None:
        """Copy the states at `positions`, which are flat indexes into (layers, tokens), to `rows` of `halves`."""
        size = self.offset + self.exponents.size * halves[0].nbytes
        with self.path.open("rb") as file:
            if os.fstat(file.fileno()).st_size < size:
                raise FactorizeError(f"{self.path} has been cut short. `factorize verify` says how to rebuild it.")
            mapped = mmap.mmap(file.fileno(), size, access=mmap.ACCESS_READ)  # it is closed with its last reference
        if np.ptp(positions) > _SCATTERED * len(positions) and hasattr(mmap, "MADV_RANDOM"):
            mapped.madvise(mmap.MADV_RANDOM)
        states = np.frombuffer(mapped, np.int16, offset=self.offset).reshape(-1, halves.shape[1])
        _copy_rows(states, positions, halves.view(np.int16), rows)


@njit(nogil=True, cache=True)
def _copy_rows(source: Any, positions: Any, target: Any, rows: Any) -> None:
    for number in range(len(rows)):
        own, theirs = target[rows[number]], source[positions[number]]
        for dimension in range(len(own)):
            own[dimension] = theirs[dimension]


@njit(nogil=True, cache=True)
def _unpack(bits: Any, powers: Any, layer_indexes: Any, mean: Any, scale: Any, out: Any) -> None:
    """Convert float16 bits to normalised float32 states, since numba has no float16.

    The bits of a float16, shifted into a float32, give the same number times 2 ** -112.
    """
    wide = np.empty(bits.shape[1], np.int32)
    small = wide.view(np.float32)
    inverse = np.float32(1) / scale
    for row in range(len(bits)):
        source, target, power = bits[row], out[row], powers[row]
        centre, factor = mean[layer_indexes[row]], inverse[layer_indexes[row]]
        for dimension in range(len(wide)):
            wide[dimension] = (np.int32(source[dimension]) << 13) & ~0x70000000
        for dimension in range(len(wide)):
            state = small[dimension] * np.float32(2.0**112) * power
            target[dimension] = (state - centre[dimension]) * factor[dimension]


def unpack(
    halves: np.ndarray, exponents: np.ndarray, normalization: Normalization | None, layer_indexes: np.ndarray | int
) -> np.ndarray:
    """Return stored states in float32. Any `normalization` is applied in the same pass over them."""
    if normalization and normalization.is_centred:
        return normalization.apply(unpack(halves, exponents, None, 0), layer_indexes)
    out, powers = np.empty(halves.shape, np.float32), np.exp2(exponents.astype(np.float32))
    if normalization is None:
        zeros, layer_indexes = np.zeros((1, halves.shape[1]), np.float32), 0
        normalization = Normalization(zeros, zeros + 1, zeros[:, 0])
    rows = np.full(len(out), layer_indexes, np.int64)
    _unpack(halves.view(np.int16), powers, rows, normalization.mean, normalization.scale, out)
    return out


class StateStore:
    """A reader of the stored states. The stored tokens are numbered from 0, across all stored windows.

    Any states of the mask token come after those. They belong to no window, and serve training alone.
    """

    def __init__(self, folder: Folder, layout: Layout) -> None:
        self._folder, self._layout = folder, layout
        self.width: int = folder.width
        self.window_bounds = bounds_of(layout.lengths[layout.stored])
        bounds, summary = self.window_bounds[layout.state_bounds], folder.manifest.stages.collect.summary
        self._shard_bounds = np.append(bounds, bounds[-1] + (summary.masked_tokens if summary else 0))
        self._shard = cache(self._open_shard)

    def _open_shard(self, shard: int) -> _Shard:
        name = MASKED_STATES if shard == self._layout.state_shards else shard_name("states", shard)
        shape = len(self._folder.layers), int(np.diff(self._shard_bounds)[shard])
        with self._folder.read(name) as file:
            if (states := file.dataset("states", (*shape, self.width))).dtype != "<f2":
                raise file.fault("does not hold float16 states")
            exponents, ids = file.array("exponents", np.int8, shape), file.array("ids", np.int32, shape[1:], 0, MOST_ID)
            return _Shard(self._folder.locate(name), states.id.get_offset(), exponents, ids)

    def token_ids(self) -> np.ndarray:
        return np.concatenate([self._shard(shard).ids for shard in range(self._layout.state_shards)])

    def masked_tokens(self) -> np.ndarray:
        return np.arange(*self._shard_bounds[-2:])

    def held_out(self) -> np.ndarray:
        """Return a mask of the stored tokens that are held out."""
        return np.repeat(self._layout.held_out[self._layout.stored], np.diff(self.window_bounds))

    def read(
        self, layer_indexes: np.ndarray | int, stored_tokens: np.ndarray, normalization: Normalization | None = None
    ) -> np.ndarray:
        """Return each stored token's state at the layer of that index, raw or normalised."""
        layer_indexes = np.broadcast_to(layer_indexes, stored_tokens.shape)
        return unpack(*self.read_packed(layer_indexes, stored_tokens), normalization, layer_indexes)

    def read_packed(self, layer_indexes: np.ndarray, stored_tokens: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return states in float16, as they are stored, with their exponents. Shards are read in parallel."""
        halves, exponents = np.empty((len(stored_tokens), self.width), "<f2"), np.empty(len(stored_tokens), np.int8)
        numbers = np.searchsorted(self._shard_bounds, stored_tokens, "right") - 1
        groups = [(self._shard(number), rows, self._shard_bounds[number]) for number, rows in group(numbers)]

        def read_shards(some: slice) -> None:
            for shard, rows, first in groups[some]:
                places = layer_indexes[rows], stored_tokens[rows] - first
                exponents[rows] = shard.exponents[places]
                shard.copy_rows(np.ravel_multi_index(places, shard.exponents.shape), halves, rows)

        map_blocks(read_shards, len(groups), 1, None if len(stored_tokens) > _THREADED_ROWS else 1)
        return halves, exponents
