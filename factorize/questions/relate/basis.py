"""The space that the controls span, and what is left of a column once they are held fixed."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from scipy.linalg import orth
from scipy.sparse import csr_matrix

MOST_DENSE_CLASSES = 200  # A control with more classes gets sparse columns, so that it may have any number.


@dataclass(frozen=True)
class Basis:
    """Orthonormal columns with a row for each unit: `dense` ones, and a `sparse` one for each class of one control."""

    dense: np.ndarray
    sparse: csr_matrix

    @classmethod
    def of(cls, columns: np.ndarray, classes: np.ndarray | None = None) -> "Basis":
        """Return a basis of some columns (units, columns), and of the `classes` (units,) of a control that has many."""
        if classes is None:
            return cls(orth(columns, 1e-8), csr_matrix((len(columns), 0)))
        _, numbers, sizes = np.unique(classes, return_inverse=True, return_counts=True)
        sparse = csr_matrix((sizes[numbers] ** -0.5, (np.arange(len(numbers)), numbers)))
        return cls(orth(columns - sparse @ (sparse.T @ columns), 1e-8), sparse)

    @property
    def size(self) -> int:
        return self.dense.shape[1] + self.sparse.shape[1]

    def residual(self, values: np.ndarray) -> np.ndarray:
        """Return the part of some values (units, ...) that the basis does not explain."""
        return values - self.dense @ (self.dense.T @ values) - self.sparse @ (self.sparse.T @ values)

    def explained(self, rows: Any) -> np.ndarray:
        """Return the sum of squares that the basis explains of each row of a dense or sparse matrix (rows, units)."""
        return np.square(rows @ self.dense).sum(axis=1) + csr_matrix(rows @ self.sparse).power(2).sum(axis=1).A1

    def with_column(self, column: np.ndarray) -> "Basis":
        """Return the basis with one more column, which must be a residual."""
        return replace(self, dense=np.column_stack([self.dense, column / np.linalg.norm(column)]))
