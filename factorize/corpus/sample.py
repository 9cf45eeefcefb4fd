"""Sample a run's windows. Each distinct window is kept once with all its sources, up to a limit on tokens.

A window's key is a seeded hash of its content. Equal windows share a key. A window's rank is its key, or else the
hash of its passage, and those of lowest rank are a uniform sample of the whole corpus that one pass can find. Windows
wait in a temporary SQLite file, so memory does not grow with the corpus, and nothing is left behind after a crash.
"""

import hashlib
import json
import sqlite3
from collections.abc import Iterable, Iterator
from contextlib import AbstractContextManager
from dataclasses import dataclass, field
from itertools import accumulate, tee
from typing import Any

import msgspec
import numpy as np

from factorize.corpus.framed import COLUMNS, Framed
from factorize.corpus.passages import Passage
from factorize.corpus.windows import Window
from factorize.errors import FactorizeError


@dataclass(frozen=True)
class SampledWindow(Window):
    """A window that may occur in several passages. Each of its `sources` has its own offset."""

    sources: list[dict[str, Any]] = field(default_factory=list)  # in the corpus's order


def _packed(framed: Framed | None) -> bytes:
    return b"" if framed is None else msgspec.msgpack.encode((framed.table.tobytes(), framed.roles, framed.added))


def _unpacked(packed: bytes) -> Framed | None:
    if not packed:
        return None
    table, roles, added = msgspec.msgpack.decode(packed)
    return Framed(np.frombuffer(table, np.int32).reshape(-1, COLUMNS), tuple(roles), added)


class WindowSample(AbstractContextManager["WindowSample"]):
    """A uniform sample of a corpus's windows. `draws` is the setting `sample`, which says what is kept whole."""

    def __init__(self, max_tokens: int | None, seed: int, draws: str = "windows") -> None:
        self._max_tokens, self._draws = max_tokens, draws
        self._seed = seed.to_bytes(8, "little")
        self._bound = b"\xff" * 17  # no rank from here on can be in the sample
        self._kept_tokens = self._documents = self._passages = self._occurrences = 0
        self.seen_tokens, self.is_sampled, self._has_units = 0, False, False
        self._database = sqlite3.connect("")
        self._database.executescript("""
            PRAGMA journal_mode = OFF;
            CREATE TABLE windows (
                number INTEGER PRIMARY KEY, key BLOB UNIQUE, rank BLOB, length INT, document INT, text BLOB,
                tokens BLOB, framed BLOB);
            CREATE TABLE sources (
                key BLOB, number INT, rank BLOB, document INT, passage INT, source TEXT, PRIMARY KEY (key, number))
                WITHOUT ROWID;
            CREATE TABLE cut_passages (passage INTEGER PRIMARY KEY, windows INT);
        """)

    def __exit__(self, _: object, error: BaseException | None, __: object) -> None:
        self._database.close()
        if isinstance(error, sqlite3.DatabaseError):
            raise FactorizeError(
                f"Cannot keep the corpus's windows in a temporary file: {error}. Free some space, or set TMPDIR to a "
                "folder on a larger disk, and run the same command again."
            ) from None

    def _hash(self, content: bytes) -> bytes:
        return hashlib.blake2b(content, digest_size=16, key=self._seed).digest()

    def _stays_whole(self, passage: Passage, windows: Iterable[Window]) -> tuple[bool, Iterable[Window]]:
        """Say whether a passage is drawn whole, and return its windows again, since some may have been read for that.

        With `auto`, a row that would fill over half of the sample, such as a book, is drawn by windows.
        """
        if self._draws != "auto" or passage.is_paragraph or not self._max_tokens:
            return self._draws == "passages", windows
        windows, ahead = tee(windows)
        totals = accumulate(len(window.tokens) for window in ahead)
        return all(2 * total <= self._max_tokens for total in totals), windows

    def add(self, passage: Passage, windows: Iterable[Window]) -> None:
        is_whole, windows = self._stays_whole(passage, windows)
        self._documents += not passage.continues
        self._passages += 1
        before, has_kept_any = self._occurrences, False
        passage_rank, run = self._hash(passage.text.encode()) if is_whole else None, self._database.execute
        place = {"file": passage.file, "line": passage.line, "row": passage.row}
        keys = {"id": passage.id} | ({} if passage.index is None else {"index": passage.index})
        for window in windows:
            length, text, framed = len(window.tokens), window.text.encode(), _packed(window.framed)
            self.seen_tokens += length
            self._occurrences, self._has_units = self._occurrences + 1, window.is_unit
            key = self._hash(text + framed)
            if (rank := passage_rank or key) >= self._bound:
                continue
            number, document, tokens = self._occurrences, self._documents, window.tokens.astype(np.int32).tobytes()
            row = (number, key, rank, length, document, text, tokens, framed)
            if run("INSERT OR IGNORE INTO windows VALUES (?, ?, ?, ?, ?, ?, ?, ?)", row).rowcount:
                self._kept_tokens += length
            elif self._draws != "windows":  # a window stays for as long as any passage that holds it does
                run("UPDATE windows SET rank = min(rank, ?) WHERE key = ?", (rank, key))
            source = json.dumps({**place, "offset": window.offset, **keys})
            run("INSERT INTO sources VALUES (?, ?, ?, ?, ?, ?)", (key, number, rank, document, self._passages, source))
            has_kept_any = True
            if self._max_tokens and self._kept_tokens > 2 * self._max_tokens:
                self._trim(self._max_tokens)
        if has_kept_any and self._occurrences - before > 1:
            run("INSERT INTO cut_passages VALUES (?, ?)", (self._passages, self._occurrences - before))

    def _trim(self, max_tokens: int) -> None:
        kept = 0
        for rank, length in self._database.execute("SELECT rank, sum(length) FROM windows GROUP BY rank ORDER BY rank"):
            if kept + length > max_tokens:
                self._bound, self.is_sampled = rank, True
                break
            kept += length
        self._kept_tokens = kept
        self._database.execute("DELETE FROM windows WHERE rank >= ?", (self._bound,))
        self._database.execute("DELETE FROM sources WHERE rank >= ?", (self._bound,))

    def finish(self) -> tuple[np.ndarray, np.ndarray]:
        """Make the sample final. Return each window's token count and its document, in the corpus's order."""
        if self._max_tokens:
            self._trim(self._max_tokens)
        if (
            self._draws != "windows" and self.is_sampled
        ):  # the passage in which a window was first seen may have left the sample
            first = "SELECT number, document FROM sources WHERE sources.key = windows.key ORDER BY number LIMIT 1"
            self._database.execute(f"UPDATE windows SET (number, document) = ({first})")
        rows = self._database.execute("SELECT length, document FROM windows ORDER BY number")
        table = np.fromiter(rows, np.dtype((np.int64, 2)))
        return table[:, 0], table[:, 1]

    def partial_marks(self) -> np.ndarray:
        """For each source of each window, in order, say whether the sample lacks another window of its passage."""
        kept = "SELECT passage, count(*) AS kept FROM sources GROUP BY passage"
        partial = f"SELECT passage FROM ({kept}) JOIN cut_passages USING (passage) WHERE kept < windows"
        uses = "windows JOIN sources USING (key) ORDER BY windows.number, sources.number"
        marks = self._database.execute(f"SELECT passage IN ({partial}) FROM {uses}")
        return np.fromiter((mark for (mark,) in marks), bool)

    def __iter__(self) -> Iterator[SampledWindow]:
        query = "SELECT key, text, tokens, framed FROM windows ORDER BY number"
        for key, text, tokens, framed in self._database.execute(query):
            sources = self._database.execute("SELECT source FROM sources WHERE key = ? ORDER BY number", (key,))
            table = np.frombuffer(tokens, np.int32).reshape(-1, 3)
            places = [json.loads(source) for (source,) in sources]
            yield SampledWindow(text.decode(), 0, table, _unpacked(framed), self._has_units, places)


def _first_reaching(lengths: np.ndarray, target: float) -> int:
    return int(np.searchsorted(np.cumsum(lengths), target)) + 1


def choose_held_out(lengths: np.ndarray, documents: np.ndarray, seed: int) -> np.ndarray:
    """Return a mask of held-out windows: whole documents or, if those are few and huge, contiguous blocks.

    It takes a tenth of a small corpus and a twentieth of a larger one, up to 50,000 tokens. Something is always
    left to train on, so a corpus of one window has none held out.
    """
    total = lengths.sum()
    target = min(total / 10, max(5_000, total / 20), 50_000)
    groups = np.unique(documents, return_inverse=True)[1]
    sizes = np.bincount(groups, lengths)
    largest = min(total / 5, 10 * target)
    if sizes[sizes > largest].sum() > total / 2:
        groups = np.unique((np.cumsum(lengths) - lengths) // max(1, target // 4), return_inverse=True)[1]
        sizes, largest = np.bincount(groups, lengths), total / 2
    order = np.random.default_rng([seed, 0]).permutation(np.flatnonzero(sizes <= largest))
    return np.isin(groups, order[: _first_reaching(sizes[order], target)])


def choose_stored(lengths: np.ndarray, held_out: np.ndarray, tokens: int, seed: int) -> np.ndarray:
    """Return a mask of random windows with at most `tokens` in total. Up to about a tenth are held-out ones."""
    if lengths.sum() <= tokens:
        return np.ones(len(lengths), bool)
    order = np.random.default_rng([seed, 1]).permutation(len(lengths))
    held, training = order[held_out[order]], order[~held_out[order]]
    order = np.concatenate([held[: _first_reaching(lengths[held], tokens / 10)], training])
    stored = np.zeros(len(lengths), bool)
    stored[order[np.cumsum(lengths[order]) <= tokens]] = True
    return stored
