"""The *word part* of a state: what its token alone accounts for, of all that the factors leave.

A state is its factors, its word part and a remainder. Most of what sparse codes miss at early layers only spells out
which token it is. A token's *own state* has that: it is the model's state for the token with no text around it.
The word part is the own state, less its part in the span of the code's atoms, times the multiple that best fits the
residual. It is found after the code and changes nothing in it.
"""

from collections.abc import Iterable
from threading import Lock
from typing import TYPE_CHECKING

import numpy as np

from factorize.dictionary.dictionary import Dictionary

if TYPE_CHECKING:
    from scipy.sparse import csr_matrix

    from factorize.model.transformer import Transformer

_TYPICAL_TOKENS = 128  # whose mean own state is what all tokens have in common
_KEPT_NUMBERS = 1 << 26
_ROUNDING = 1e-6  # Under this share of its squared length, an own state lies within the span.


class WordParts:
    def __init__(self, model: "Transformer", dictionary: Dictionary) -> None:
        self._model, self._dictionary, self._lock = model, dictionary, Lock()
        self._own: dict[int, np.ndarray] = {}  # by token: (layers, width), raw
        self._mean: np.ndarray | None = None
        self._before: list[int] = []

    def _states(self, ids: Iterable[int]) -> np.ndarray:
        """Return own states (tokens, layers, width)."""
        windows, skipped = [np.array([*self._before, id]) for id in ids], len(self._before)
        return self._model.states(windows, self._dictionary.layers).swapaxes(0, 1)[skipped :: skipped + 1]

    def _find_mean(self) -> np.ndarray:
        """Return the mean own state. If a model gives its first token a huge state, a line break takes that place."""
        ordinary, normalization = self._model.tokenizer.ordinary(), self._dictionary.normalization
        typical, every = ordinary[:: -(-len(ordinary) // _TYPICAL_TOKENS)], np.arange(len(self._dictionary.layers))
        if not normalization.outliers(normalization.apply(mean := self._states(typical).mean(0), every), every).any():
            return mean
        self._before = self._model.tokenizer(["\n"])[0][:, 0].tolist()
        return self._states(typical).mean(0)

    def directions(self, ids: list[int], layer: int) -> np.ndarray:
        """Return the own states of some tokens as differences from the mean one, on the normalised scale."""
        dictionary, at = self._dictionary, self._dictionary.layers.index(layer)
        with self._lock:
            if self._mean is None:
                self._mean = self._find_mean()
            if len(self._own) * dictionary.mean.size > _KEPT_NUMBERS:
                self._own = {id: self._own[id].copy() for id in ids if id in self._own}
            if missing := sorted({*ids} - {*self._own}):
                self._own |= zip(missing, self._states(missing), strict=True)
            own = np.stack([self._own[id][at] for id in ids])
            return dictionary.normalize(own, layer) - dictionary.normalize(self._mean[[at]], layer)

    def of(self, ids: np.ndarray, states: np.ndarray, codes: "csr_matrix", layer: int) -> np.ndarray:
        """Return the word parts (states, width) of normalised `states`, which have these token `ids` and `codes`."""
        from factorize.solvers.refit import outside_supports

        if not len(ids):
            return np.zeros_like(states)
        own, atoms = self.directions(ids.tolist(), layer), self._dictionary.atoms
        outside = outside_supports(own, atoms, codes)
        squares, fits = (np.einsum("ij,ij->i", outside, other) for other in (outside, states - codes @ atoms))
        is_new = squares > _ROUNDING * np.einsum("ij,ij->i", own, own)
        return outside * np.divide(fits, squares, out=np.zeros_like(fits), where=is_new)[:, None]
