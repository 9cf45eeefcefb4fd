"""The one column, and the threshold on it, that best predict each of several labels by F1. The search is exact."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass

import numpy as np
from scipy.sparse import csr_matrix


@dataclass(frozen=True)
class Threshold:
    """A classifier that answers yes where `sign * column > sign * threshold`."""

    column: int
    sign: int
    threshold: float
    f1: float
    margin: float  # the gap in which the threshold lies, as a share of the column's range

    def answers(self, values: np.ndarray | csr_matrix) -> np.ndarray:
        column = values[:, self.column] if isinstance(values, np.ndarray) else values[:, [self.column]].toarray()[:, 0]
        return self.sign * column.astype(float) > self.sign * self.threshold


# A column's number and sign; the rows that may get a yes, largest first; and their signed values, then the next value.
_Column = tuple[int, int, np.ndarray, np.ndarray]


def _best(columns: Iterable[_Column], truth: np.ndarray) -> list[Threshold | None]:
    """Return each label's best threshold. If several have the same F1, the one with the widest margin wins."""
    positives = truth.sum(axis=1, keepdims=True)
    found: list[Threshold | None] = [None] * len(truth)
    for number, sign, rows, values in columns:
        gaps = -np.diff(values)
        scores = 2 * truth[:, rows].cumsum(axis=1) / (positives + np.arange(1, len(rows) + 1)) * (gaps > 0)
        for label, at in enumerate(scores.argmax(axis=1).tolist()):
            if (f1 := float(scores[label, at])) > 0:
                margin, old = float(gaps[at] / (values[0] - values[-1])), found[label]
                if old is None or (f1, margin) > (old.f1, old.margin):
                    found[label] = Threshold(number, sign, sign * float(values[at] - gaps[at] / 2), f1, margin)
    return found


def best_factors(codes: csr_matrix, truth: np.ndarray) -> list[Threshold | None]:
    """Return the best factor for each label of `truth` (labels, rows), or None if none fires on the label's rows."""

    def columns() -> Iterator[_Column]:
        by_factor = codes.tocsc()
        for factor in np.flatnonzero(np.diff(by_factor.indptr)).tolist():
            entries = slice(*by_factor.indptr[factor : factor + 2])
            order = np.argsort(-by_factor.data[entries])
            yield factor, 1, by_factor.indices[entries][order], np.append(by_factor.data[entries][order], 0.0)

    return _best(columns(), truth)


def best_dimensions(states: np.ndarray, truth: np.ndarray) -> list[Threshold | None]:
    """Return the best dimension for each label. A dimension may answer yes by being high or by being low."""

    def columns() -> Iterator[_Column]:
        for dimension, values in enumerate(states.T):
            order = np.argsort(values)
            for sign, rows in ((1, order[::-1]), (-1, order)):
                yield dimension, sign, rows[:-1], sign * values[rows].astype(float)

    return _best(columns(), truth)
