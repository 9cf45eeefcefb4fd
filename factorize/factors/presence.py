"""When a factor counts as *present*. Weaker activations help to rebuild a state, but say little about its text."""

from typing import TYPE_CHECKING, Any

import numpy as np

from factorize.store.reader import Reader

if TYPE_CHECKING:
    from scipy.sparse import csr_matrix

# The shares of a factor's importance. A token's code has some fifty activations, most of which mean nothing alone.
_OF_A_UNIT, _OF_A_TOKEN = 0.25, 0.4


def thresholds_for(importance: np.ndarray, unit: str) -> np.ndarray:
    """Return the least activation at which factors of some importance are present. It is infinite for a dead one."""
    return np.where(importance > 0, importance * (_OF_A_TOKEN if unit == "token" else _OF_A_UNIT), np.inf).astype("f4")


def presence_thresholds(reader: Reader, layer: int | None = None) -> np.ndarray:
    """Return each factor's threshold (factors,) at a layer, or else at its own peak layer."""
    importance = reader.table.importance
    own = importance.max(axis=1) if layer is None else importance[:, reader.layers.index(layer)]
    return thresholds_for(own, reader.folder.unit)


def strengths_of(codes: Any, thresholds: np.ndarray) -> "csr_matrix":
    """Return sparse codes (rows, factors) as multiples of their thresholds, without the activations under those."""
    strengths = codes.tocsr(copy=True)
    strengths.data /= thresholds[strengths.indices]
    strengths.data[strengths.data < 1] = 0
    strengths.eliminate_zeros()
    return strengths
