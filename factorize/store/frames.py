"""The part of a text shard that holds framed windows: all that the model saw of each, with roles.

A shard has it only if one of its windows is framed. The others have no rows in it.
"""

from collections.abc import Sequence

import msgspec
import numpy as np

from factorize.corpus.framed import COLUMNS, KEPT, NO_ROLE, ROLE, Framed
from factorize.store.arrays import ArrayFile, Arrays, Strings, bounds_of, pack_strings

_Names = tuple[tuple[str, ...], dict[int, str]]  # a window's roles, and its added tokens by id


def frame_arrays(frames: Sequence[Framed | None]) -> Arrays:
    if all(framed is None for framed in frames):
        return {}
    filled = [Framed(np.zeros((0, COLUMNS), np.int32)) if framed is None else framed for framed in frames]
    return {
        "framed": np.concatenate([framed.table for framed in filled]).astype(np.int32),
        "framed_windows": bounds_of([len(framed.table) for framed in filled]),
        **pack_strings("framed_names", (msgspec.json.encode((f.roles, f.added)).decode() for f in filled)),
    }


class Frames:
    """Windows go by their numbers in the shard. `lengths` are their counts of kept tokens."""

    def __init__(self, file: ArrayFile, lengths: np.ndarray) -> None:
        self._table = file.array("framed", np.int32, (None, COLUMNS), NO_ROLE)
        self._bounds = file.bounds("framed_windows", len(lengths), len(self._table))
        self._names, self._fault = Strings(file, "framed_names", len(lengths)), file.fault
        kept = np.diff(bounds_of(self._table[:, KEPT] != 0)[self._bounds])
        if ((kept != lengths) & (np.diff(self._bounds) > 0)).any() or self._table[:, :ROLE].min(initial=0) < 0:
            raise self._fault("has framed windows that do not agree with its tokens")

    def __getitem__(self, window: int) -> Framed | None:
        if not len(table := self._table[self._bounds[window] : self._bounds[window + 1]]):
            return None
        try:
            roles, added = msgspec.json.decode(self._names[window], type=_Names)
        except msgspec.DecodeError:
            raise self._fault("has malformed names of roles") from None
        if table[:, ROLE].max() >= len(roles):
            raise self._fault("has a token of a role that it does not name")
        return Framed(table, roles, added)
