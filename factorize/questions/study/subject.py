"""What all studies share: the model under study, the reading of its states, and the fields of every result."""

import tempfile
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import IO, Any

import numpy as np
import torch
from scipy.sparse import csr_matrix, identity, vstack

from factorize.dictionary.normalization import Normalization
from factorize.errors import FactorizeError, option, warn
from factorize.learning.learner import unit_rows
from factorize.model.alignment import Alignment, align
from factorize.model.text_coder import TextCoder
from factorize.model.transformer import Transformer
from factorize.progress import Progress, Report, counter
from factorize.store.reader import Reader

_LONGEST = 4096  # the most tokens in a sentence, for a model that states no lower limit
_CODING_BATCH = 8192  # states


@contextmanager
def scratch_writing(file: IO[bytes]) -> Iterator[None]:
    """Flush a temporary file after a write, and turn a full disk into an error with a remedy."""
    try:
        yield
        file.flush()
    except OSError as error:
        raise FactorizeError(
            f"Cannot keep the states in {tempfile.gettempdir()}: {error.strerror}. Set TMPDIR to a folder with "
            f"more free space, or lower {option('max_tokens')}."
        ) from None


class States:
    """The states of several layers. They are kept in a temporary file, so that memory holds one layer at a time."""

    def __init__(self, file: IO[bytes], layers: list[int], count: int, width: int) -> None:
        self._file, self._shape = file, (count, width)
        self._parts: dict[int, list[tuple[int, np.ndarray]]] = {layer: [] for layer in layers}

    def add(self, layer: int, rows: np.ndarray, states: np.ndarray) -> None:
        self._parts[layer].append((self._file.tell(), rows))
        with scratch_writing(self._file):
            self._file.write(np.ascontiguousarray(states).ravel().data)

    def __getitem__(self, layer: int) -> np.ndarray:
        """Read one layer's raw states, as float32 (count, width)."""
        states = np.empty(self._shape, np.float32)
        for offset, rows in self._parts[layer]:
            self._file.seek(offset)
            part = self._file.read(4 * len(rows) * self._shape[1])
            states[rows] = np.frombuffer(part, np.float32).reshape(len(rows), self._shape[1])
        return states


@dataclass(frozen=True)
class Subject:
    """The model under study, with the layers to study and, if a run was given, that run's dictionary."""

    model: Transformer
    layers: list[int]
    window: int  # tokens in a window of plain text; a treebank's sentences are never cut
    seed: int
    report: Report
    reader: Reader | None = None
    coder: TextCoder | None = None
    notes: list[str] = field(default_factory=list)
    limit: int = _LONGEST

    def heading(self, study: str) -> dict[str, Any]:
        """Return the fields of `Study`, with which every result starts."""
        run = self.reader and self.reader.folder.name
        return {"study": study, "model": self.model.name, "run": run, "notes": self.notes}

    def note(self, message: str) -> None:
        self.notes.append(message)
        warn(message)

    def random(self, purpose: int) -> np.random.Generator:
        return np.random.default_rng([self.seed, purpose])

    @property
    def longest(self) -> int:
        """The most tokens that a sentence may have, special ones included."""
        return min(self.model.max_window, self.limit)

    def fit(self, texts: list[str]) -> list[bool]:
        """Return for each text whether it is short enough for the model to read it whole."""
        limit = self.longest - self.model.special_tokens
        # No token has 100 characters. Cutting first saves memory: a tokenizer needs hundreds of times a text's size.
        short = [text.strip()[: 100 * limit + 1] for text in texts]
        tables = (table for at in range(0, len(short), 1000) for table in self.model.tokenizer(short[at : at + 1000]))
        return [len(table) <= limit and len(text) <= 100 * limit for text, table in zip(short, tables, strict=True)]

    def align(self, spans: Sequence[tuple[str, int, int]], window: int | None = None) -> Alignment:
        """Find the token of each span: its first piece, or in a causal model its last, which has seen all of it."""
        return align(self.model, window or self.longest, spans, "last" if self.model.causal else "first")

    @contextmanager
    def states(
        self, task: str, windows: list[np.ndarray], tokens: np.ndarray | None = None, framed: bool = False
    ) -> Iterator[States]:
        """Read a state for each of `tokens`, or for all. Tokens are numbered across the windows, and may repeat."""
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

    def each(self, task: str, items: list[int], unit: str = "layers") -> Iterator[int]:
        """Yield the items, and report the progress through them."""
        for done, item in enumerate(items):
            self.report(Progress(task, done, len(items), unit))
            yield item
        self.report(Progress(task, len(items), len(items), unit))

    def codes(self, states: np.ndarray, layer: int) -> csr_matrix | None:
        """Encode raw states, or return None if the layer has no dictionary. An outlier's code is left empty."""
        if self.coder is None or layer not in self.coder.dictionary.layers:
            return None
        dictionary, parts = self.coder.dictionary, []
        for start in range(0, len(states), _CODING_BATCH):
            part = dictionary.normalize(states[start : start + _CODING_BATCH], layer)
            ordinary = ~dictionary.outliers(part, layer)  # an outlier would fire most factors
            codes = dictionary.encode_normalized(part[ordinary], layer)
            parts.append(identity(len(part), np.float32, "csr")[:, ordinary] @ codes)
        return vstack(parts, format="csr").sorted_indices()


def standardized(states: np.ndarray, fitted: np.ndarray | slice = slice(None)) -> np.ndarray:
    """Standardise states by the `fitted` rows. Outliers are scaled down, so that one cannot outweigh all others."""
    normalization = Normalization.fit([states[fitted]], "standardize")
    found = normalization.apply(states, 0)
    outliers = normalization.outliers(found, 0)
    found[outliers] = unit_rows(found[outliers]) * np.sqrt(found.shape[1])
    return found


def plane(points: np.ndarray) -> np.ndarray:
    """Project points on their two leading principal components, and return (points, 2)."""
    left, sizes, _ = np.linalg.svd(points - points.mean(axis=0), full_matrices=False)
    return np.pad(left[:, :2] * sizes[:2], ((0, 0), (0, max(0, 2 - len(sizes)))))
