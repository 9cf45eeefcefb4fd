"""The encoder `refit`: a lasso code that is refitted and loses its weak activations (`solvers/refit_solver.py`).

Its `parameters` are `penalty_weights` (factors,) and `cut`.
"""

from dataclasses import dataclass

import numpy as np

from factorize.dictionary.dictionary import Dictionary
from factorize.dictionary.encoder import Parameters
from factorize.dictionary.lasso import LassoEncoder
from factorize.errors import FactorizeError
from factorize.learning.penalty import WEIGHT_STATES, fit_weighted_penalty
from factorize.solvers.choice import CUT, make_refit_solver
from factorize.solvers.problem import Solver

_WEIGHTS = (1e-3, 1e3)  # fitted weights lie far inside these limits


@dataclass
class RefitEncoder(LassoEncoder):
    """On its support, a refitted code is linear in the state and has the same derivative as a lasso code."""

    is_refitted, fit_states = True, WEIGHT_STATES

    def __post_init__(self) -> None:
        own, (least, most) = self.parameters, _WEIGHTS
        if {name: array.shape for name, array in own.items()} != {"penalty_weights": (len(self.atoms),), "cut": ()} or (
            not least <= own["penalty_weights"].min() <= own["penalty_weights"].max() <= most or own["cut"] < 0
        ):
            raise FactorizeError("The thresholds of the encoder `refit` do not fit its atoms. Make the run again.")

    @classmethod
    def initial_parameters(cls, factors: int) -> Parameters:
        return {"penalty_weights": np.ones(factors, np.float32), "cut": np.array(CUT, np.float32)}

    @classmethod
    def fit(
        cls, dictionary: Dictionary, states: np.ndarray, sparsity: float | None, within: float
    ) -> tuple[float, Parameters]:
        penalty, weights = fit_weighted_penalty(
            dictionary.atoms, states, sparsity, dictionary.penalty, dictionary.solver, dictionary.device, within
        )
        return penalty, cls.initial_parameters(len(weights)) | {"penalty_weights": weights}

    def _make_solver(self, atoms: np.ndarray, device: str) -> Solver:
        own = self.parameters
        return make_refit_solver(atoms, own["penalty_weights"], self.solver, device, float(own["cut"]))
