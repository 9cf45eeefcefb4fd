"""How well a linear map reads position and distance from vectors, and which factors follow position."""

from dataclasses import dataclass

import numpy as np
from scipy.sparse import csr_matrix

from factorize.studies.geometry import standardized

NEAR = 16  # the farthest apart that a pair is
_MOST_ROWS = 20_000


@dataclass(frozen=True)
class Reading:
    """On held-out rows. The control is the same probe, fitted to shuffled targets."""

    r2: float
    error: float  # the mean absolute one, in positions
    shuffled_r2: float
    shuffled_error: float


def read_out(
    vectors: np.ndarray, targets: np.ndarray, held_out: np.ndarray, random: np.random.Generator
) -> Reading | None:
    """Ridge regression, with its penalty chosen by leaving one training row out. None for too few rows."""
    from sklearn.linear_model import RidgeCV

    train, truth = random.permutation(np.flatnonzero(~held_out))[:_MOST_ROWS], targets[held_out]
    if min(len(train), len(truth)) < 4 or not truth.var():
        return None
    both = np.stack([targets[train], random.permutation(targets[train])], axis=1).astype(float)
    probe = RidgeCV(len(train) * np.logspace(-5, 2, 8), alpha_per_target=True).fit(vectors[train].astype(float), both)
    errors = probe.predict(vectors[held_out]) - truth[:, None]
    (r2, shuffled_r2), (error, shuffled_error) = (
        1 - np.square(errors).mean(axis=0) / truth.var(),
        np.abs(errors).mean(axis=0),
    )
    return Reading(float(r2), float(error), float(shuffled_r2), float(shuffled_error))


def probe_both(
    vectors: np.ndarray, positions: np.ndarray, windows: np.ndarray, held_out: np.ndarray, random: np.random.Generator
) -> tuple[Reading | None, Reading | None]:
    """Position from a vector; and the signed distance of a near pair in one window, from their difference.

    Rows are in order of window and position. Both of a pair are held out, or neither.
    """
    vectors = standardized(vectors, ~held_out)
    first = random.integers(len(vectors), size=min(NEAR * len(vectors), 2 * _MOST_ROWS))
    second = np.clip(first + random.integers(-NEAR, NEAR + 1, len(first)), 0, len(vectors) - 1)
    is_pair = (first != second) & (windows[first] == windows[second]) & (held_out[first] == held_out[second])
    first, second = first[is_pair], second[is_pair]
    return (
        read_out(vectors, positions, held_out, random),
        read_out(vectors[second] - vectors[first], positions[second] - positions[first], held_out[first], random),
    )


def explained_by_position(
    codes: csr_matrix, positions: np.ndarray, held_out: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """For each factor: the R² on held-out rows of its mean at each position on the others; and those means."""
    at = csr_matrix((np.ones(len(positions)), (positions, np.arange(len(positions)))))
    (sums, counts), (test_sums, test_counts) = (
        ((at[:, part] @ codes[part]).toarray(), at[:, part].sum(axis=1).A) for part in (~held_out, held_out)
    )
    means = sums / np.maximum(counts, 1)
    squares = np.bincount(codes[held_out].indices, codes[held_out].data.astype(float) ** 2, codes.shape[1])
    left = squares - (2 * means * test_sums - test_counts * means**2).sum(axis=0)
    variance = squares - test_sums.sum(axis=0) ** 2 / max(test_counts.sum(), 1)
    return np.where(variance > 1e-9, 1 - left / np.maximum(variance, 1e-9), 0), means
