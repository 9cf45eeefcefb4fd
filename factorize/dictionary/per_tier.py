"""The encoder `per-tier`: each tier has a lasso code of the whole state, so a text has broad and narrow factors.

Each tier's activations are divided by the number of tiers, so a code rebuilds the mean of the tiers' reconstructions.
Its violation is the largest of theirs. The `parameters` are `tier_sizes` and `tier_weights`, each (tiers,). A tier's
penalty is its weight times the dictionary's.
"""

from dataclasses import dataclass, replace
from typing import TYPE_CHECKING

import numpy as np

from factorize.dictionary.dictionary import Dictionary
from factorize.dictionary.encoder import Encoder, Parameters
from factorize.dictionary.lasso import LassoEncoder
from factorize.errors import FactorizeError
from factorize.learning.tiers import tier_sparsities
from factorize.solvers.problem import SparseCodes

if TYPE_CHECKING:
    from torch import Tensor


def _atoms_by_tier(atoms: np.ndarray, parameters: Parameters) -> list[np.ndarray]:
    return np.split(atoms, np.cumsum(parameters["tier_sizes"].astype(int))[:-1])


def _side_by_side(tiers: list[SparseCodes]) -> SparseCodes:
    from scipy.sparse import hstack

    codes = hstack([tier.codes for tier in tiers], "csr")
    codes.data /= len(tiers)
    return SparseCodes(codes, np.max([tier.violation for tier in tiers], axis=0))


@dataclass
class PerTierEncoder(Encoder):
    codes_each_tier = True

    def __post_init__(self) -> None:
        sizes, weights = (self.parameters.get(name, np.zeros(0)) for name in ("tier_sizes", "tier_weights"))
        is_sound = sizes.ndim == 1 and sizes.shape == weights.shape and sizes.astype(int).sum() == len(self.atoms)
        if not (is_sound and sizes.min() >= 1 and weights.min() > 0):
            raise FactorizeError("The tiers of the encoder `per-tier` do not fit its atoms. Make the run again.")
        self._tiers = [
            LassoEncoder(atoms, self.penalty * weight, self.solver, self.tol, self.device, {})
            for atoms, weight in zip(_atoms_by_tier(self.atoms, self.parameters), weights.tolist(), strict=True)
        ]

    @classmethod
    def initial_parameters(cls, factors: int) -> Parameters:
        return {"tier_sizes": np.array([factors], np.float32), "tier_weights": np.ones(1, np.float32)}

    @classmethod
    def fit(
        cls, dictionary: Dictionary, states: np.ndarray, sparsity: float | None, within: float
    ) -> tuple[float, Parameters]:
        own = dictionary.parameters or cls.initial_parameters(len(dictionary.atoms))
        if sparsity is None:
            return dictionary.penalty, own
        tiers = _atoms_by_tier(dictionary.atoms, own)
        starts = zip(tiers, own["tier_weights"].tolist(), tier_sparsities(sparsity, [*map(len, tiers)]), strict=True)
        penalties = [
            LassoEncoder.fit(
                replace(dictionary, atoms=atoms, penalty=dictionary.penalty * weight), states, wanted, within
            )[0]
            for atoms, weight, wanted in starts
        ]
        return penalties[-1], own | {"tier_weights": (np.array(penalties) / penalties[-1]).astype(np.float32)}

    def encode_array(self, states: np.ndarray, tol: float) -> SparseCodes:
        return _side_by_side([tier.encode_array(states, tol) for tier in self._tiers])

    def encode_to_host(self, states: "Tensor", tol: float) -> SparseCodes:
        return _side_by_side([tier.encode_to_host(states, tol) for tier in self._tiers])

    def encode_tensor(self, states: "Tensor", tol: float) -> "Tensor":
        import torch

        return torch.cat([tier.encode_tensor(states, tol) for tier in self._tiers], dim=1) / len(self._tiers)
