"""Undoing absorption inside a tier, where freezing cannot prevent it.

An atom that leans towards a much more frequent one has most likely absorbed it: it is its own feature plus the other's,
and fires in the other's place. Without that part, the two fire together.
"""

import math

import numpy as np

from factorize.learning.learner import unit_rows
from factorize.threads import map_blocks

_MORE_FREQUENT = 1.5  # times
_DEVIATIONS = 2  # by which the two counts must also differ
_OVER_CHANCE = 1.2  # times the largest cosine that as many random directions would have
_DUPLICATE = 0.95  # cosine, above which what is left of an atom would be noise


def without_absorbed(atoms: np.ndarray, tiers: np.ndarray, fired: np.ndarray) -> np.ndarray:
    """Return unit atoms, each less its part along the nearest more frequent atom of its own or an earlier tier.

    `fired` has the number of states of a sample on which each factor fired.
    """
    least = _OVER_CHANCE * math.sqrt(4 * math.log(len(atoms)) / atoms.shape[1])

    def mend(rows: slice) -> np.ndarray:
        own = fired[rows, None]
        is_general = (fired > _MORE_FREQUENT * own) & (fired - own > _DEVIATIONS * np.sqrt(fired + own))
        cosines = (atoms[rows] @ atoms.T) * (is_general & (tiers <= tiers[rows, None]))
        nearest, cosine = cosines.argmax(axis=1), cosines.max(axis=1, keepdims=True)
        return unit_rows(atoms[rows] - cosine * ((cosine > least) & (cosine < _DUPLICATE)) * atoms[nearest])

    return np.concatenate(map_blocks(mend, len(atoms), 256, None))
