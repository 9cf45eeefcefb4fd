"""What differs between the layers of one dictionary: the penalty, and the factors that are silent.

A layer's code is the encoder's code at the penalty times the layer's *weight*, without the factors that are *silent*
there. A penalty that is `w` times as large gives `w` times the code of the state over `w`. So one solver serves all
layers, and a code keeps its violation.
"""

from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np

from factorize.devices import upload

if TYPE_CHECKING:
    from scipy.sparse import csr_matrix

LayerIndexes = np.ndarray | int  # one for each state, or one for all


@dataclass(frozen=True, eq=False)
class LayerRules:
    weights: np.ndarray  # (layers,) in float32
    silent: np.ndarray  # (layers, factors) bool

    @classmethod
    def weighted(cls, weights: np.ndarray, factors: int) -> "LayerRules":
        """Return rules with these weights, under which no factor is silent."""
        return cls(weights, np.zeros((len(weights), factors), bool))

    def arrays(self) -> dict[str, np.ndarray]:
        return {"layer_weights": self.weights, "silent": self.silent.astype(np.uint8)}

    def at(self, layer_indexes: list[int]) -> "LayerRules":
        return LayerRules(self.weights[layer_indexes], self.silent[layer_indexes])

    def divided(self, states: Any, layer_indexes: LayerIndexes) -> Any:
        """Return normalised states, an array or a tensor, as the encoder must get them."""
        if not isinstance(layer_indexes, np.ndarray):
            return states / float(self.weights[layer_indexes])
        weights = self.weights[layer_indexes, None]
        return states / (weights if isinstance(states, np.ndarray) else upload(weights, states.device))

    def restore_sparse(self, codes: "csr_matrix", layer_indexes: LayerIndexes) -> None:
        """Turn the encoder's codes of `divided` states into the dictionary's, in place."""
        at = np.repeat(layer_indexes, np.diff(codes.indptr)) if np.ndim(layer_indexes) else layer_indexes
        codes.data *= self.weights[at] * ~self.silent[at, codes.indices]
        codes.eliminate_zeros()

    def restore_tensor(self, codes: Any, layer_index: int) -> Any:
        return codes * upload(self.weights[layer_index] * ~self.silent[layer_index], codes.device)
