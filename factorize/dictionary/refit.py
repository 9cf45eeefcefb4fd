"""The encoder `refit`: a lasso code less its weak activations, refitted, as `sparse.refit_solver` defines it.

Its `parameters` are `penalty_weights` (factors,) and `cut`.
"""

from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np

from factorize.dictionary.lasso import LassoEncoder
from factorize.errors import FactorizeError
from factorize.sparse.problem import Solver
from factorize.sparse.refit_solver import RefitSolver

if TYPE_CHECKING:
    from torch import Tensor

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
        return RefitSolver(atoms, own["penalty_weights"], self.solver, device, float(own["cut"]))

    def _stays_on_device(self, states: "Tensor") -> bool:
        """Refitting is done on the host, whichever device solves the lasso."""
        return False
