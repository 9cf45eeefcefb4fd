"""The paper's encoder, whose code is the solution of the non-negative lasso that `solvers/problem.py` defines."""

from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

import numpy as np

from factorize.dictionary.encoder import Encoder
from factorize.solvers.choice import make_solver, takes_fista
from factorize.solvers.problem import Solver, SparseCodes, checked_codes

if TYPE_CHECKING:
    from torch import Tensor

# A caller who uses float64, for example for finite differences, needs the exact optimum.
_FLOAT64_TOL = 1e-12


@dataclass
class LassoEncoder(Encoder):
    _solvers: dict[Any, Any] = field(default_factory=dict)

    def _solver_for(self, dtype: Any, device: str) -> Any:
        if (key := (np.dtype(dtype), device)) not in self._solvers:
            self._solvers[key] = self._make_solver(self.atoms.astype(dtype, copy=False), device)
        return self._solvers[key]

    def _make_solver(self, atoms: np.ndarray, device: str) -> Solver:
        return make_solver(atoms, self.solver, device)

    def _stays_on_device(self, states: "Tensor") -> bool:
        """Say whether the solver is FISTA, which works on the states' device. The others work on the host."""
        return takes_fista(self.solver, states.device.type)

    def encode_array(self, states: np.ndarray, tol: float) -> SparseCodes:
        return self._solver_for(self.atoms.dtype, self.device).solve(states, self.penalty, tol)

    def encode_to_host(self, states: "Tensor", tol: float) -> SparseCodes:
        if not self._stays_on_device(states):
            return self.encode_array(states.numpy(force=True), tol)
        return self._solver_for(self.atoms.dtype, self.device).code(states, self.penalty, tol).to_host(len(self.atoms))

    def encode_tensor(self, states: "Tensor", tol: float) -> "Tensor":
        from factorize.dictionary.derivative import CodesOnSupport

        return CodesOnSupport.apply(states, self.atoms_like(states), lambda given: self._solve_tensor(given, tol))

    def _solve_tensor(self, states: "Tensor", tol: float) -> "Tensor":
        dtype, tol = (np.float64, min(tol, _FLOAT64_TOL)) if states.itemsize == 8 else (np.float32, tol)
        solver = self._solver_for(dtype, str(states.device))
        if self._stays_on_device(states):
            padded = solver.code(states, self.penalty, tol)
            if not (padded.violation <= self.tol).all():
                checked_codes(padded.to_host(len(self.atoms)), self.tol)
            return padded.dense(len(self.atoms))
        found = solver.solve(states.numpy(force=True), self.penalty, tol)
        return states.new_tensor(checked_codes(found, self.tol).toarray())
