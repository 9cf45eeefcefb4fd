"""Keeping a factor to the layers where it means one thing.

A model may use one direction for two things. In GPT-2, the direction of "high" at layer 0 means "the next word is high"
at layer 11, because the model reads and writes words with one matrix. A refitted code also borrows any atom that leans
towards its state, and does not shrink that activation as the lasso would. Either way the factor fires on other tokens
at one layer than at another. So it is made silent at the layers where it differs from its *home*.
"""

from collections.abc import Iterable, Sequence
from itertools import combinations_with_replacement
from typing import TYPE_CHECKING

import numpy as np

if TYPE_CHECKING:
    from scipy.sparse import csr_matrix

_UNLIKE = 0.6  # the correlation with its home under which a factor means something else at a layer
_STRONG = 0.45  # It is silenced only if it reaches this share of its strength at the layers that are like its home.
_MOST_LOST = 0.001  # The share of a layer's variance that one silenced factor may hold. Above it, the model needs it.
_FEWEST_FIRINGS = 10


class LayerAgreement:
    """Sums that say how alike each factor's activations are at any two layers."""

    def __init__(self, batches: Iterable[Sequence["csr_matrix"]], layers: int, factors: int) -> None:
        """Each batch has the codes of the same tokens at every layer."""
        self._sums, self.largest, self.fired = np.zeros((3, layers, factors), np.float32)
        self._products, self.tokens = np.zeros((layers, layers, factors), np.float32), 0
        for codes in batches:
            self.tokens += codes[0].shape[0]
            for at, own in enumerate(codes):
                self._sums[at] += np.bincount(own.indices, own.data, factors)
                self.fired[at] += np.bincount(own.indices, minlength=factors)
                np.maximum.at(self.largest[at], own.indices, own.data)
            for one, other in combinations_with_replacement(range(layers), 2):
                both = codes[one].multiply(codes[other])
                self._products[one, other] += np.bincount(both.indices, both.data, factors)
                self._products[other, one] = self._products[one, other]

    def mean_squares(self) -> np.ndarray:
        return np.einsum("llf->lf", self._products) / max(self.tokens, 1)

    def deviations(self) -> np.ndarray:
        return np.sqrt(np.maximum(self.mean_squares() - np.square(self._sums / max(self.tokens, 1)), 1e-20))

    def correlations(self, layer_indexes: np.ndarray) -> np.ndarray:
        """Return (layers, factors): how each factor correlates with itself at its own entry of `layer_indexes`."""
        factors, means, deviations = np.arange(len(layer_indexes)), self._sums / max(self.tokens, 1), self.deviations()
        covariances = self._products[layer_indexes, :, factors].T / max(self.tokens, 1)
        covariances -= means * means[layer_indexes, factors]
        return covariances / deviations / deviations[layer_indexes, factors]


def find_silent(agreement: LayerAgreement, squares: np.ndarray) -> np.ndarray:
    """Return where to silence a factor (layers, factors). `squares` (layers, 1) is a state's squared length.

    A factor's home is the layer whose activations account for most of those at all layers. Its peak would not do: a
    word is often strongest at layer 0, where the direction has a meaning that it has at no other layer.
    """
    deviations = agreement.deviations()
    alike = (agreement.correlations(np.full(deviations.shape[1], at)).clip(0) for at in range(len(deviations)))
    homes = (deviations * [(own**2 * deviations).sum(axis=0) for own in alike]).argmax(axis=0)
    is_unlike = agreement.correlations(homes) < _UNLIKE
    is_strong = agreement.largest >= _STRONG * (agreement.largest * ~is_unlike).max(axis=0)
    is_known = agreement.fired[homes, np.arange(len(homes))] >= _FEWEST_FIRINGS
    return is_unlike & is_strong & is_known & (agreement.mean_squares() <= _MOST_LOST * squares)
