"""How well a linear map reads position and distance from vectors, and which factors follow position."""

from dataclasses import dataclass

import numpy as np
from scipy.sparse import csr_matrix

from factorize.questions.study.geometry import standardized
from factorize.questions.study.splitting import hold_out

NEAR = 16  # the farthest apart that a pair is
_MOST_PAIRS = 50_000


@dataclass(frozen=True)
class Reading:
    """On held-out rows. The control is the same probe, fitted to shuffled targets."""

    r2: float
    error: float  # the mean absolute one, in positions
    shuffled_r2: float
    shuffled_error: float


def read_out(
    vectors: np.ndarray, targets: np.ndarray, parts: np.ndarray, random: np.random.Generator
) -> Reading | None:
    """Ridge regression on the rows of part 0, with its penalty chosen on part 1, scored on part 2. None if too few."""
    (train, tuning, scored), truth = (np.flatnonzero(parts == part) for part in range(3)), targets[parts == 2]
    if min(len(train), len(tuning), len(scored)) < 2 or not truth.var():
        return None
    centre, mean = vectors[train].mean(axis=0), targets[train].mean()
    given, wanted = (
        vectors[train] - centre,
        np.stack([targets[train], random.permutation(targets[train])], axis=1) - mean,
    )
    variances, axes = np.linalg.eigh((given.T @ given).astype(float))
    along = axes.T @ (given.T @ wanted.astype(np.float32))
    # (penalties, width, 2), from almost none to one under which only the mean is left
    weights = axes @ (along / (np.abs(variances)[:, None] + len(train) * np.logspace(-4, 4, 9)[:, None, None]))
    missed = np.square((vectors[tuning] - centre) @ weights + mean - targets[tuning, None]).sum(axis=1)
    errors = (vectors[scored] - centre) @ weights[missed.argmin(axis=0), :, [0, 1]].T + mean - truth[:, None]
    r2, error = (1 - np.square(errors).mean(axis=0) / truth.var()).tolist(), np.abs(errors).mean(axis=0).tolist()
    return Reading(r2[0], error[0], r2[1], error[1])


def three_parts(groups: np.ndarray, random: np.random.Generator) -> np.ndarray:
    """For `read_out`, in whole groups."""
    parts = 2 * hold_out(groups, random).astype(int)
    parts[parts == 0] = hold_out(groups[parts == 0], random, 0.2)
    return parts


def probe_both(
    vectors: np.ndarray, positions: np.ndarray, windows: np.ndarray, parts: np.ndarray, random: np.random.Generator
) -> tuple[Reading | None, Reading | None]:
    """Position from a vector; and the signed distance of a near pair in one window, from their difference.

    Rows are in order of window and position. Both of a pair are in one part.
    """
    vectors = standardized(vectors, parts == 0)
    first = random.integers(len(vectors), size=min(2 * NEAR * len(vectors), _MOST_PAIRS))
    second = np.clip(first + random.integers(-NEAR, NEAR + 1, len(first)), 0, len(vectors) - 1)
    is_pair = (first != second) & (windows[first] == windows[second]) & (parts[first] == parts[second])
    first, second = first[is_pair], second[is_pair]
    return (
        read_out(vectors, positions, parts, random),
        read_out(vectors[second] - vectors[first], positions[second] - positions[first], parts[first], random),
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
