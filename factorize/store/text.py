"""Write and read text shards, which hold each window's text, tokens and sources."""

import json
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import PurePath
from typing import Annotated, Any

import msgspec
import numpy as np

from factorize.corpus.framed import COLUMNS, KEPT, NO_ROLE, ROLE, Framed, Ids
from factorize.corpus.windows import Window
from factorize.store.arrays import ArrayFile, Arrays, Strings, bounds_of, pack_strings
from factorize.store.entries import Count
from factorize.store.folder import Folder
from factorize.store.layout import Layout, shard_name

MOST_ID = 1 << 24  # the highest token id allowed; the largest vocabularies have a sixteenth of that
_Names = tuple[tuple[str, ...], dict[int, str]]  # a window's roles, and its added tokens by id


@dataclass(frozen=True)
class Source:
    """Where a window stands in the corpus. Every context has one.

    Attributes
    ----------
    file : str or None
        The file. It is None for text that was given from Python.
    line : int or None
        The line on which the passage starts, from 1. It is None where there are no lines.
    row : int
        The passage's position in its file, from 0. For a pandas frame it goes with `iloc`.
    offset : int
        The window's offset in the passage, in code points.
    id : str, int or None
        The value of the id column.
    index : str, int or None
        The row's label in the pandas frame that was saved or passed, if that has an index of its own.

    Examples
    --------
    >>> run.top_contexts(7)[0].source.row
    """

    file: str | None
    line: Count | None
    row: Count
    offset: Annotated[int, msgspec.Meta(ge=0, lt=2**31)]
    id: str | int | None
    index: str | int | None = None

    @property
    def place(self) -> str:
        """Return a short name for the source: its id, or else its file and line."""
        if self.id is not None:
            return str(self.id)
        name = PurePath(self.file).name if self.file else "text"
        return f"{name}:{self.line}" if self.line else f"{name}[{self.row}]"


def _frame_arrays(frames: Sequence[Framed | None]) -> Arrays:
    """Return the arrays of a shard's framed windows, if it has any. A window that is not framed gets no rows."""
    if all(framed is None for framed in frames):
        return {}
    filled = [Framed(np.zeros((0, COLUMNS), np.int32)) if framed is None else framed for framed in frames]
    return {
        "framed": np.concatenate([framed.table for framed in filled]).astype(np.int32),
        "framed_windows": bounds_of([len(framed.table) for framed in filled]),
        **pack_strings("framed_names", (msgspec.json.encode((f.roles, f.added)).decode() for f in filled)),
    }


class _Frames:
    """A shard's framed windows, indexed from the start of the shard. `lengths` are their counts of kept tokens."""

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


def _as_json(source: dict[str, Any]) -> str:
    return json.dumps({name: value for name, value in source.items() if value is not None or name != "index"})


def text_arrays(windows: Sequence[Window], sources: Sequence[list[dict[str, Any]]]) -> Arrays:
    """Return the arrays of a shard, from its windows and each one's sources."""
    return {
        **pack_strings("text", (window.text for window in windows)),
        "tokens": np.concatenate([window.tokens for window in windows]).astype(np.int32),
        **_frame_arrays([window.framed for window in windows]),
        **pack_strings("sources", (_as_json(source) for window in sources for source in window)),
        "window_sources": bounds_of([len(window) for window in sources]),
    }


class TextShard:
    """One shard of a run's text. Windows and tokens are given by their numbers in the whole run."""

    def __init__(self, folder: Folder, layout: Layout, shard: int) -> None:
        self._layout, self._has_units = layout, folder.unit != "token"
        self._first_window, self.first_token = int(layout.shard_bounds[shard]), layout.first_token(shard)
        windows = int(layout.shard_bounds[shard + 1]) - self._first_window
        with folder.read(shard_name("text", shard)) as file:
            self._texts, self._sources = Strings(file, "text", windows), Strings(file, "sources")
            self._window_sources = file.bounds("window_sources", windows, len(self._sources), step=1).tolist()
            self.tokens = file.array("tokens", np.int32, (layout.tokens_in(shard), 3), 0)
            self._frames = _Frames(file, layout.lengths[layout.windows_of(shard)]) if "framed" in file.names() else None
            self._fault, self.has_indexes = file.fault, self._sources.holds(', "index": ')

    def text(self, window: int) -> str:
        return self._texts[window - self._first_window]

    def window(self, window: int) -> Window:
        """Return a window without its offset, which is in its sources."""
        framed = self._frames[window - self._first_window] if self._frames else None
        start, end = self._layout.token_bounds[window : window + 2] - self.first_token
        return Window(self.text(window), 0, self.tokens[start:end], framed, self._has_units)

    def about(self, window: int, token: int) -> tuple[str | None, str | None]:
        """Return a token's role, and its name if it is a special token that does not appear in the text."""
        if self._frames is None or (framed := self._frames[window - self._first_window]) is None:
            return None, None
        position = framed.kept[token - self._layout.token_bounds[window]]
        return framed.role_at(position), framed.added_at(position)

    def occurrences(self, window: int) -> int:
        return self._window_sources[window - self._first_window + 1] - self._window_sources[window - self._first_window]

    def sources(self, window: int, most: int | None = None) -> list[Source]:
        first = self._window_sources[window - self._first_window]
        numbers = range(first, first + self.occurrences(window))[:most]
        try:
            return [msgspec.convert(json.loads(self._sources[number]), Source) for number in numbers]
        except (ValueError, RecursionError):
            raise self._fault(f"has a malformed source of window {window}") from None


def text_shards(folder: Folder, layout: Layout) -> Iterator[tuple[TextShard, np.ndarray]]:
    """Yield each text shard of a run, with the numbers of its windows."""
    return ((TextShard(folder, layout, shard), layout.windows_of(shard)) for shard in range(layout.shards))


def read_token_ids(folder: Folder, layout: Layout, windows: np.ndarray) -> list[Ids]:
    """Return the token ids of each of `windows`, which must be in ascending order."""
    ids = []
    for shard, places in layout.by_shard(windows):
        folder.require_part("corpus")
        text = TextShard(folder, layout, shard)
        ids += [text.window(window).ids for window in windows[places]]
    return ids


def visit_tokens(
    read_shard: Callable[[int], TextShard], layout: Layout, tokens: np.ndarray
) -> Iterator[tuple[int, TextShard, int, int, int]]:
    """Yield each token's index in `tokens`, its shard, its window, its start and its end, in any order."""
    windows = layout.window_of(tokens)
    for shard, places in layout.by_shard(windows):
        text = read_shard(shard)
        offsets = text.tokens[tokens[places] - text.first_token, 1:].tolist()
        for place, window, (start, end) in zip(places.tolist(), windows[places].tolist(), offsets, strict=True):
            yield place, text, window, start, end
