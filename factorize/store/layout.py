"""The division of a run's tokens into windows, and of its windows into shards. All are in the corpus's order."""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from factorize.store.arrays import Arrays, bounds_of, spans
from factorize.store.folder import Folder

LAYOUT = "windows.h5"
_SPREAD_TOKENS = 500_000
_TRUSTED_TOKENS = 1_000_000  # A claim of up to this many tokens cannot exhaust memory, so it is not checked.


def shard_name(kind: str, shard: int) -> str:
    return f"{kind}/{shard:05}.h5"


def layer_name(kind: str, layer: int) -> str:
    return f"{kind}/layer-{layer:02}.h5"


def cut_shards(lengths: np.ndarray, shard_tokens: int) -> np.ndarray:
    """Group consecutive windows into shards of about `shard_tokens` tokens, and return the shards' bounds."""
    shards = bounds_of(lengths)[:-1] // shard_tokens
    return np.append(np.flatnonzero(np.diff(shards, prepend=-1)), len(lengths))


def count_shards(folder: Folder) -> int:
    """Return the number of text shards that the layout plans. They need not be written yet."""
    with folder.read(LAYOUT) as file:
        return len(file.dataset("shard_bounds", (None,))) - 1


@dataclass(frozen=True)
class Layout:
    lengths: np.ndarray  # (windows,) tokens in each
    held_out: np.ndarray  # (windows,) bool
    stored: np.ndarray  # the numbers of the windows whose states are stored, ascending
    shard_bounds: np.ndarray  # of the text and code shards, in windows
    state_bounds: np.ndarray  # of the state shards, in entries of `stored`

    @classmethod
    def load(cls, folder: Folder, as_planned: bool = False) -> "Layout":
        """Read a run's layout. A pruned run lists no stored windows unless `as_planned`, so the model gives states."""
        corpus, window = folder.manifest.corpus, folder.stage("collect").settings["window"]
        with folder.read(LAYOUT) as file:
            lengths = file.array("lengths", np.int32, (corpus.windows,), 1, window)
            stored = file.array("stored", np.int64, (None,), 0, len(lengths) - 1)
            layout = cls(
                lengths,
                file.array("held_out", bool, lengths.shape),
                stored,
                file.bounds("shard_bounds", None, len(lengths), step=1),
                file.bounds("state_bounds", None, len(stored), step=1),
            )
            if not 0 < layout.tokens == corpus.tokens or (np.diff(stored) < 1).any():
                raise file.fault("has other windows than its run")
            text_sizes = (path.stat().st_size for path in folder.path.glob("text/*.h5") if path.is_file())
            if layout.tokens > _TRUSTED_TOKENS and folder.has("text") and layout.tokens > sum(text_sizes):
                raise file.fault("claims more tokens than the run's text files can hold")
        if as_planned or folder.has("states"):
            return layout
        return replace(layout, stored=stored[:0], state_bounds=layout.state_bounds[:1])

    def arrays(self) -> Arrays:
        return {
            "lengths": self.lengths.astype(np.int32),
            "held_out": self.held_out.astype(np.uint8),
            "stored": self.stored,
            "shard_bounds": self.shard_bounds,
            "state_bounds": self.state_bounds,
        }

    @cached_property
    def token_bounds(self) -> np.ndarray:
        return bounds_of(self.lengths)

    @property
    def tokens(self) -> int:
        return int(self.token_bounds[-1])

    @property
    def shards(self) -> int:
        return len(self.shard_bounds) - 1

    @property
    def state_shards(self) -> int:
        return len(self.state_bounds) - 1

    def spread_shards(self) -> range:
        """Return all shards or, for a large corpus, enough evenly spaced ones for one factor's statistics."""
        return range(0, self.shards, -(-self.tokens // _SPREAD_TOKENS))

    def shard_of(self, window: int) -> int:
        return int(self.shard_bounds.searchsorted(window, "right")) - 1

    def windows_of(self, shard: int) -> np.ndarray:
        return np.arange(self.shard_bounds[shard], self.shard_bounds[shard + 1])

    def stored_in(self, state_shard: int) -> np.ndarray:
        return self.stored[self.state_bounds[state_shard] : self.state_bounds[state_shard + 1]]

    def first_token(self, shard: int) -> int:
        return int(self.token_bounds[self.shard_bounds[shard]])

    def tokens_in(self, shard: int) -> int:
        return self.first_token(shard + 1) - self.first_token(shard)

    def tokens_of(self, windows: np.ndarray) -> np.ndarray:
        return spans(self.token_bounds[windows], self.lengths[windows])

    def window_of(self, tokens: np.ndarray) -> np.ndarray:
        return np.searchsorted(self.token_bounds, tokens, "right") - 1

    def by_shard(self, windows: np.ndarray) -> list[tuple[int, np.ndarray]]:
        """Return each shard that holds some of `windows`, with the indexes into `windows` of those that it holds."""
        return group(np.searchsorted(self.shard_bounds, windows, "right") - 1)


def group(keys: np.ndarray) -> list[tuple[int, np.ndarray]]:
    """Return each distinct key in ascending order, with the indexes at which it occurs."""
    order = np.argsort(keys, kind="stable")
    distinct, firsts = np.unique(keys[order], return_index=True)
    return list(zip(distinct.tolist(), np.split(order, firsts[1:]), strict=False))
