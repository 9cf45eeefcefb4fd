"""The two parts of a table, ready for choosing columns on one and scoring them on the other."""

from functools import cached_property

import numpy as np
from scipy.linalg import orth
from scipy.sparse import csr_matrix

from factorize.questions.relate import scores
from factorize.questions.relate.controls import Controls
from factorize.questions.relate.outcome import UsableRows
from factorize.questions.relate.result import NUMBER
from factorize.questions.relate.selection import Selection, select
from factorize.questions.relate.units import Units

MOST_UNITS = 20_000  # that choose, and that are scored: more would hardly change a choice or a score


def standardized(outcome: np.ndarray) -> np.ndarray:
    """Scale each column to a variance of one, so that a rare class weighs as much as a common one."""
    return outcome / np.where((spread := outcome.std(axis=0)) > 0, spread, 1)


class Halves:
    """`lengths` (texts, measures) has each text's length in several measures."""

    def __init__(self, rows: UsableRows, choosing: Units, testing: Units, lengths: np.ndarray) -> None:
        self.target, self._lengths = rows.target, lengths
        self._is_number = np.array([control.kind == NUMBER for control in rows.controls], bool)
        self.choosing, self.testing, self.scored = choosing[:MOST_UNITS], testing, testing[:MOST_UNITS]
        self.outcome, self.scored_outcome = self.choosing.outcome.toarray(), self.scored.outcome.toarray()
        self._controls = Controls(*self._control_values(self.choosing), standardized(self.outcome))

    def _control_values(self, units: Units) -> tuple[np.ndarray, np.ndarray]:
        numbers = np.column_stack([self._lengths[units.texts], units.controls[:, self._is_number]])
        return numbers, units.controls[:, ~self._is_number]

    def controls_of(self, *parts: Units) -> np.ndarray:
        """Return the controls' columns for the units of some parts, one part below the other."""
        return self._controls.design(*map(np.concatenate, zip(*map(self._control_values, parts), strict=True)))

    @cached_property
    def basis(self) -> np.ndarray:
        """Orthonormal columns that span the controls of the units that choose."""
        return orth(self.controls_of(self.choosing), 1e-8)

    def select(self, features: csr_matrix, count: int, outcome: np.ndarray | None = None) -> Selection:
        """Choose columns of `features`, which has a row for each unit that chooses."""
        outcome = standardized(self.outcome if outcome is None else outcome)
        return select(features, outcome, self.basis, self.choosing.clusters, count)

    def predict(self, choosing: csr_matrix, scored: csr_matrix, columns: list[int]) -> np.ndarray:
        return scores.predict(choosing[:, columns].toarray(), self.outcome, scored[:, columns].toarray())

    def score(self, predicted: np.ndarray) -> float:
        return scores.score(predicted, self.scored_outcome, self.target.kind)
