"""What is studied: a model at some layers, and perhaps a run's dictionary. Also what every result starts with."""

import tempfile
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import IO, Any

import numpy as np
import torch
from scipy.sparse import csr_matrix, identity, vstack

from factorize.errors import FactorizeError, warn
from factorize.model.alignment import Alignment, align
from factorize.model.text_coder import TextCoder
from factorize.model.transformer import Transformer
from factorize.progress import Progress, Report, counter
from factorize.store.reader import Reader

_LONGEST = 4096  # tokens of a sentence, for a model that states no lower limit
_CODED_AT_ONCE = 8192


@contextmanager
def scratch_writing(file: IO[bytes]) -> Iterator[None]:
    try:
        yield
        file.flush()
    except OSError as error:
        raise FactorizeError(
            f"Cannot keep the states in {tempfile.gettempdir()}: {error.strerror}. Set TMPDIR to a folder with "
            "more room, or lower --max-tokens."
        ) from None


class States:
    """Layers wait in a temporary file, so that memory holds one at a time."""

    def __init__(self, file: IO[bytes], layers: list[int], count: int, width: int) -> None:
        self._file, self._shape = file, (count, width)
        self._parts: dict[int, list[tuple[int, np.ndarray]]] = {layer: [] for layer in layers}

    def add(self, layer: int, rows: np.ndarray, states: np.ndarray) -> None:
        self._parts[layer].append((self._file.tell(), rows))
        with scratch_writing(self._file):
            self._file.write(np.ascontiguousarray(states).ravel().data)

    def __getitem__(self, layer: int) -> np.ndarray:
        """float32 (count, width), raw."""
        states = np.empty(self._shape, np.float32)
        for offset, rows in self._parts[layer]:
            self._file.seek(offset)
            part = self._file.read(4 * len(rows) * self._shape[1])
            states[rows] = np.frombuffer(part, np.float32).reshape(len(rows), self._shape[1])
        return states


@dataclass(frozen=True)
class Subject:
    model: Transformer
    layers: list[int]
    window: int  # for plain text; a treebank's sentences are never cut
    seed: int
    report: Report
    reader: Reader | None = None
    coder: TextCoder | None = None
    notes: list[str] = field(default_factory=list)
    limit: int = _LONGEST

    def heading(self, study: str) -> dict[str, Any]:
        """The fields of `Study`."""
        run = self.reader and self.reader.folder.name
        return {"study": study, "model": self.model.name, "run": run, "notes": self.notes}

    def note(self, message: str) -> None:
        self.notes.append(message)
        warn(message)

    def random(self, purpose: int) -> np.random.Generator:
        return np.random.default_rng([self.seed, purpose])

    @property
    def longest(self) -> int:
        """The most tokens of a sentence, special ones included."""
        return min(self.model.max_window, self.limit)

    def fit(self, texts: list[str]) -> list[bool]:
        """Whether the model takes each whole."""
        room = self.longest - self.model.special_tokens
        # No tokenizer's pieces are so long, and it would take a huge text hundreds of times its size.
        short = [text.strip()[: 100 * room + 1] for text in texts]
        tables = (table for at in range(0, len(short), 1000) for table in self.model.tokenizer(short[at : at + 1000]))
        return [len(table) <= room and len(text) <= 100 * room for text, table in zip(short, tables, strict=True)]

    def align(self, spans: Sequence[tuple[str, int, int]], window: int | None = None) -> Alignment:
        """A word is its first piece; in a causal model its last, the only one that has seen all of it."""
        return align(self.model, window or self.longest, spans, "last" if self.model.causal else "first")

    @contextmanager
    def states(
        self, task: str, windows: list[np.ndarray], tokens: np.ndarray | None = None, framed: bool = False
    ) -> Iterator[States]:
        """A row for each of `tokens`, which count through the windows and may repeat; by default for all."""
        total = sum(map(len, windows)) + framed * self.model.special_tokens * len(windows)
        wanted = np.arange(total) if tokens is None else tokens
        rows_of = csr_matrix((np.ones(len(wanted), bool), (wanted, np.arange(len(wanted)))), (total, len(wanted)))
        with tempfile.TemporaryFile() as file:
            found = States(file, self.layers, len(wanted), self.model.width)

            def take(layer_index: int, numbers: torch.Tensor, states: torch.Tensor) -> None:
                entries = rows_of[numbers.numpy()].tocoo()
                found.add(self.layers[layer_index], entries.col, states.cpu().numpy()[entries.row])

            self.model.read(windows, self.layers, take, counter(self.report, task, total), framed)
            yield found

    def each_layer(self, task: str) -> Iterator[int]:
        for done, layer in enumerate(self.layers):
            self.report(Progress(task, done, len(self.layers), "layers"))
            yield layer
        self.report(Progress(task, len(self.layers), len(self.layers), "layers"))

    def codes(self, states: np.ndarray, layer: int) -> csr_matrix | None:
        """None without a dictionary for that layer. An outlier's row is empty, since it fires most factors."""
        if self.coder is None or layer not in self.coder.dictionary.layers:
            return None
        dictionary, parts = self.coder.dictionary, []
        for start in range(0, len(states), _CODED_AT_ONCE):
            part = dictionary.normalize(states[start : start + _CODED_AT_ONCE], layer)
            ordinary = ~dictionary.outliers(part, layer)
            parts.append(
                identity(len(part), np.float32, "csr")[:, ordinary] @ dictionary.encode_normalized(part[ordinary])
            )
        return vstack(parts, format="csr").sorted_indices()
