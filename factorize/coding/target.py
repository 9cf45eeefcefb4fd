"""One factor's activation, as a function of a state, or of how present each token of a window is."""

from dataclasses import dataclass

import numpy as np
from scipy.sparse import csr_matrix

from factorize.coding.coder import Coder
from factorize.model.fading import faded_slopes, faded_states
from factorize.sparse.derivative import activation_gradients

# Weights are differences of activations, which the usual tolerance would blur.
_TOL = 1e-4


@dataclass(frozen=True)
class Gauge:
    """Of raw states."""

    coder: Coder
    factor: int
    layer: int

    def codes(self, states: np.ndarray) -> csr_matrix:
        return self.coder.solve(self.coder.normalize(states, self.layer), min(_TOL, self.coder.tol))

    def activations(self, codes: csr_matrix) -> np.ndarray:
        return codes[:, [self.factor]].toarray()[:, 0]

    def of(self, states: np.ndarray) -> np.ndarray:
        return self.activations(self.codes(states))

    def gradients(self, codes: csr_matrix) -> np.ndarray:
        """(states, width): the activation's derivative by the state."""
        return activation_gradients(self.coder.dictionary.atoms, codes, self.factor) / self.coder.scale(self.layer)


@dataclass(frozen=True)
class Target:
    coder: Coder
    ids: np.ndarray
    token: int
    factor: int
    layer: int

    @property
    def _gauge(self) -> Gauge:
        return Gauge(self.coder, self.factor, self.layer)

    def _faded(self, presence: np.ndarray) -> np.ndarray:
        return faded_states(self.coder.model, self.ids, self.token, presence, self.layer)

    def baseline(self) -> tuple[float, float, np.ndarray]:
        """The activation; that without the token itself; and the *readout*, its derivative by the real state."""
        codes = self._gauge.codes(self._faded(np.arange(len(self.ids)) != np.array([[-1], [self.token]])))
        return float(codes[0, self.factor]), float(codes[1, self.factor]), self._gauge.gradients(codes[0])

    def activations(self, presence: np.ndarray) -> np.ndarray:
        """(rows,), for `presence` (rows, tokens)."""
        return self._gauge.of(self._faded(presence))

    def slopes(self, presence: np.ndarray, readout: np.ndarray | None = None) -> np.ndarray:
        """(rows, tokens): the exact derivative of `activations`, or else of the state along a fixed `readout`."""

        def gradients(states: np.ndarray) -> np.ndarray:
            if readout is not None:
                return np.repeat(readout, len(states), axis=0)
            return self._gauge.gradients(self._gauge.codes(states))

        return faded_slopes(self.coder.model, self.ids, self.token, presence, self.layer, gradients)
