"""Embeddings that the user already has: in a column of the table, in a `.npy` file, or as an array."""

import os
from collections.abc import Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np

from factorize.corpus.columns import Column, MissingColumnError
from factorize.corpus.passages import Passage
from factorize.errors import FactorizeError, first_line, option

MOST_DIMENSIONS = 1 << 14


def _matrix(given: Any) -> np.ndarray:
    try:
        if isinstance(given, str | os.PathLike):
            matrix = np.load(Path(given).expanduser(), mmap_mode="r", allow_pickle=False)
        else:
            matrix = np.asarray(given.numpy(force=True) if hasattr(given, "requires_grad") else given)
    except (OSError, ValueError, TypeError, EOFError) as error:
        raise FactorizeError(f"Cannot read {option('embeddings')} as an array: {first_line(error)}") from None
    if getattr(matrix, "ndim", 0) != 2 or matrix.dtype.kind not in "fiu":
        raise FactorizeError(
            f"{option('embeddings')} must be an array of numbers with a row for each row of the table. Save one with "
            "`numpy.save(path, numpy.stack(vectors))`."
        )
    return matrix


def _parsed(cell: Any, place: str) -> np.ndarray:
    """Read a list of numbers. A table may hold it as text: as JSON, or as NumPy prints it."""
    if isinstance(cell, MissingColumnError):
        raise FactorizeError(f"{cell} The name of a file of embeddings must end in .npy.")
    if isinstance(cell, str) and "..." in cell:
        raise FactorizeError(
            f"{place}: the embedding was saved with '...' in place of most of its numbers. Save the table as Parquet, "
            "or the embeddings as a .npy file."
        )
    with suppress(ValueError, TypeError):
        numbers = cell.strip(" \n[](){}").replace(",", " ").split() if isinstance(cell, str) else cell
        if (vector := np.asarray(numbers, np.float32)).ndim == 1 and len(vector):
            return vector
    raise FactorizeError(f"{place}: the embedding must be a list of numbers; got {cell!r:.40}.")


def _checked(vector: np.ndarray, place: str) -> np.ndarray:
    if not 2 <= len(vector) <= MOST_DIMENSIONS:
        raise FactorizeError(f"{place}: an embedding needs 2 to {MOST_DIMENSIONS:,} numbers; got {len(vector):,}.")
    if not (np.isfinite(vector).all() and vector.any()):
        raise FactorizeError(f"{place}: the embedding is all zeros, or has a gap. Embed that row, or leave it out.")
    return vector


@dataclass(frozen=True)
class Embeddings:
    """Where the embeddings of a table's rows are: in a `column`, or else in the rows of a `matrix`."""

    column: Column | None = None
    matrix: np.ndarray | None = None

    @classmethod
    def of(cls, given: Any) -> "Embeddings":
        """Take a column's name, the path of a `.npy` file, or an array."""
        if isinstance(given, str) and not given.lower().endswith(".npy"):
            return cls(Column(given, option("embeddings")))
        return cls(
            matrix=_matrix(given[0] if isinstance(given, list) and isinstance(given[0], str | os.PathLike) else given)
        )

    @property
    def columns(self) -> list[Column]:
        """The columns to read after all others."""
        return [self.column] if self.column else []

    def attach(self, passages: Iterable[Passage]) -> Iterator[Passage]:
        """Give each passage that has a text its vector. The passages must be all rows of the table, blank ones too."""
        rows = 0
        for rows, passage in enumerate(passages, 1):
            has_text = bool(passage.text.strip())
            if self.matrix is None:
                *cells, cell = passage.cells or (None,)
                passage = replace(passage, cells=tuple(cells))
                vector = _parsed(cell, passage.place) if has_text else None
            elif rows > len(self.matrix):
                continue  # The rest is only counted, for the message below.
            else:
                vector = self.matrix[rows - 1] if has_text else None
            yield passage if vector is None else replace(passage, vector=_checked(vector, passage.place))
        if self.matrix is not None and rows != len(self.matrix):
            raise FactorizeError(
                f"The table has {rows:,} rows, and {option('embeddings')} has {len(self.matrix):,}. Give one embedding "
                "for each row, in the same order, also for a row without text."
            )
