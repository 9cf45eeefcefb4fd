"""One factor's activation, as a function of a state, or of how present each token of a window is."""

from dataclasses import dataclass

import numpy as np

from factorize.corpus.framed import Ids
from factorize.dictionary.dictionary import Dictionary
from factorize.model.blending import blended_slopes, blended_states
from factorize.model.text_coder import TextCoder

# Weights are differences of activations, which the usual tolerance would blur.
_TOL = 1e-4


@dataclass(frozen=True)
class FactorActivation:
    """One factor's activation at one layer, as a function of raw states (states, width)."""

    dictionary: Dictionary
    factor: int
    layer: int

    def __call__(self, states: np.ndarray) -> np.ndarray:
        return self.dictionary.encode(states, self.layer, _TOL)[:, [self.factor]].toarray()[:, 0]

    def with_gradients(self, states: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        return self.dictionary.derivative(states, self.layer, self.factor, _TOL)


@dataclass(frozen=True)
class Target:
    coder: TextCoder
    ids: Ids
    token: int
    factor: int
    layer: int

    @property
    def _activation(self) -> FactorActivation:
        return FactorActivation(self.coder.dictionary, self.factor, self.layer)

    def _blended(self, presence: np.ndarray) -> np.ndarray:
        return blended_states(self.coder.blending, self.ids, self.token, presence, self.layer)

    def baseline(self) -> tuple[float, float, np.ndarray]:
        """Return the activation, the activation without the token itself, and the *readout*: its gradient by state."""
        states = self._blended(np.arange(len(self.ids)) != np.array([[-1], [self.token]]))
        activations, gradients = self._activation.with_gradients(states)
        return float(activations[0]), float(activations[1]), gradients[:1]

    def activations(self, presence: np.ndarray) -> np.ndarray:
        """Return the activations (rows,) for the tokens' `presence` (rows, tokens)."""
        return self._activation(self._blended(presence))

    def slopes(self, presence: np.ndarray, readout: np.ndarray | None = None) -> np.ndarray:
        """Return the gradient by presence (rows, tokens): of the activation, or of the state along a `readout`."""

        def gradients(states: np.ndarray) -> np.ndarray:
            if readout is not None:
                return np.repeat(readout, len(states), axis=0)
            return self._activation.with_gradients(states)[1]

        return blended_slopes(self.coder.blending, self.ids, self.token, presence, self.layer, gradients)
