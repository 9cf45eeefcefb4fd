"""One factor's activation on one token, as a function of how present each token of the window is."""

from dataclasses import dataclass

import numpy as np
from scipy.sparse import csr_matrix

from factorize.coding.coder import Coder
from factorize.model.fading import faded_slopes, faded_states
from factorize.sparse.derivative import activation_gradients

# Weights are differences of activations, which the usual tolerance would blur.
_TOL = 1e-4


@dataclass(frozen=True)
class Target:
    coder: Coder
    ids: np.ndarray
    token: int
    factor: int
    layer: int

    def _codes(self, states: np.ndarray) -> csr_matrix:
        return self.coder.solve(self.coder.normalize(states, self.layer), min(_TOL, self.coder.tol))

    def activations(self, presence: np.ndarray) -> np.ndarray:
        """(rows,), for `presence` (rows, tokens)."""
        states = faded_states(self.coder.model, self.ids, self.token, presence, self.layer)
        return self._codes(states)[:, [self.factor]].toarray()[:, 0]

    def slopes(self, presence: np.ndarray) -> np.ndarray:
        """(rows, tokens): the exact derivative of `activations`."""

        def gradients(states: np.ndarray) -> np.ndarray:
            normalized = activation_gradients(self.coder.dictionary.atoms, self._codes(states), self.factor)
            return normalized / self.coder.scale(self.layer)

        return faded_slopes(self.coder.model, self.ids, self.token, presence, self.layer, gradients)
