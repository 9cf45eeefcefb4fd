"""Framed windows: the model's whole input for a window, with its special tokens and a mark on each kept token.

A token is *kept* if the run uses its state.
"""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace

import numpy as np

# The columns of a framed window's table. The first three are those of every table of tokens.
ID, START, END, ROLE, SPECIAL, KEPT = range(6)
COLUMNS = 6
NO_ROLE = -1


@dataclass(frozen=True, eq=False)
class Framed:
    """A window with its special tokens. Length and slices count only kept tokens, as an array of their ids would."""

    table: np.ndarray  # (positions, COLUMNS)
    roles: tuple[str, ...] = ()  # the names that the ROLE column indexes
    added: dict[int, str] = field(default_factory=dict)  # by id, the names of special tokens that cover no text
    segments: np.ndarray | None = None  # each position's token type id, unless all are 0. A run never stores them.

    @property
    def ids(self) -> np.ndarray:
        """Return the token id at every position."""
        return self.table[:, ID]

    @property
    def special(self) -> np.ndarray:
        return self.table[:, SPECIAL] != 0

    @property
    def kept(self) -> np.ndarray:
        """Return the positions of the kept tokens."""
        return np.flatnonzero(self.table[:, KEPT])

    def __len__(self) -> int:
        return int(np.count_nonzero(self.table[:, KEPT]))

    def positions_with(self, tokens: slice) -> np.ndarray:
        """Return the positions of a slice of the kept tokens, and of all the tokens that are not kept."""
        remaining = self.table[:, KEPT] == 0
        remaining[self.kept[tokens]] = True
        return np.flatnonzero(remaining)

    def __getitem__(self, tokens: slice) -> "Framed":
        return self.only(self.positions_with(tokens))

    def only(self, positions: np.ndarray) -> "Framed":
        """Return the window with only some of its positions, which are given as indexes or as a mask."""
        segments = None if self.segments is None else self.segments[positions]
        return replace(self, table=self.table[positions], segments=segments)

    def changed(self, column: int, values: np.ndarray) -> "Framed":
        """Return a copy with other values in one column."""
        table = self.table.copy()
        table[:, column] = values
        return replace(self, table=table)

    def role_at(self, position: int) -> str | None:
        return None if (role := self.table[position, ROLE]) == NO_ROLE else self.roles[role]

    def added_at(self, position: int) -> str | None:
        """Return the name of a special token that was added around the text, and None for any other token."""
        id, start, end = self.table[position, :ROLE].tolist()
        return self.added.get(id) if start == end else None


@dataclass(frozen=True, eq=False)
class UnitText(Framed):
    """A sentence or a passage as input to a model that gives one state for all of it. Its table has one row."""

    text: str = ""


# A window as input to the model. A plain array of ids gets the tokenizer's usual special tokens around it.
Ids = np.ndarray | Framed


def kept_ids(window: Ids) -> np.ndarray:
    return window.ids[window.kept] if isinstance(window, Framed) else window


def frame(tokens: np.ndarray, prefix: Sequence[int], suffix: Sequence[int]) -> Framed:
    """Add special tokens, which cover no text, around a table of tokens. It may have only the first columns."""
    table = np.zeros((len(prefix) + len(tokens) + len(suffix), COLUMNS), np.int32)
    inner = slice(len(prefix), len(prefix) + len(tokens))
    table[:, ROLE], table[:, SPECIAL] = NO_ROLE, 1
    table[inner, SPECIAL], table[inner, KEPT] = 0, 1
    table[inner, : tokens.shape[1]] = tokens
    table[: inner.start, ID], table[inner.stop :, ID] = prefix, suffix
    table[inner.stop :, START] = table[inner.stop :, END] = table[:, END].max(initial=0)
    return Framed(table)
