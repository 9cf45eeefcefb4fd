"""The encoder `refit`: a lasso code, refitted and less its weak activations, as `sparse.refit_solver` defines it.

Its `parameters` are `penalty_weights` (factors,) and `cut`.
"""

from dataclasses import dataclass

import numpy as np

from factorize.dictionary.lasso import LassoEncoder
from factorize.errors import FactorizeError
from factorize.learning.encoder_fitting import make_refit_solver
from factorize.solvers.problem import Solver

_WEIGHTS = (1e-3, 1e3)  # fitted ones lie far inside these limits


@dataclass
class RefitEncoder(LassoEncoder):
    """On its support a code is linear in the state, with the same derivative as a lasso code has."""

    def __post_init__(self) -> None:
        own, (least, most) = self.parameters, _WEIGHTS
        if {name: array.shape for name, array in own.items()} != {"penalty_weights": (len(self.atoms),), "cut": ()} or (
            not least <= own["penalty_weights"].min() <= own["penalty_weights"].max() <= most or own["cut"] < 0
        ):
            raise FactorizeError("The thresholds of the encoder `refit` do not fit its atoms. Make the run again.")

    def _make_solver(self, atoms: np.ndarray, device: str) -> Solver:
        own = self.parameters
        return make_refit_solver(atoms, own["penalty_weights"], self.solver, device, float(own["cut"]))
