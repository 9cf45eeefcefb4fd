"""The learner's engine on a torch device: atoms, codes and sums stay there, and only batches of states go in."""

from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from factorize.learning.engine import Array, Moments
from factorize.solvers.fista import FistaSolver
from factorize.solvers.fista_refit import FistaRefitSolver
from factorize.transfers import upload


@dataclass(frozen=True)
class DenseEngine:
    device: str
    library = torch

    def to_device(self, array: np.ndarray) -> Tensor:
        return upload(array, self.device)

    def to_host(self, array: Tensor) -> np.ndarray:
        return array.to("cpu", copy=True).numpy()

    def solver(self, atoms: Tensor) -> FistaSolver:
        return FistaSolver(atoms)

    def refit_solver(self, atoms: Tensor, weights: np.ndarray | None, cut: float) -> FistaSolver:
        own = atoms.new_ones(len(atoms)) if weights is None else self._like(weights, atoms)
        return FistaRefitSolver(atoms, own, cut)

    def _like(self, given: Array, atoms: Tensor) -> Tensor:
        return (self.to_device(given) if isinstance(given, np.ndarray) else given).to(atoms.dtype)

    def residual(self, solver: FistaSolver, states: Array, penalty: float, tol: float) -> Tensor:
        states = self._like(states, solver.atoms)
        solver.code(states, penalty, tol, residual := torch.empty_like(states))
        return residual

    def moments(
        self, solver: FistaSolver, states: Array, weights: Array, penalty: float, tol: float
    ) -> tuple[Moments, Tensor]:
        states, weights = (self._like(given, solver.atoms) for given in (states, weights))
        codes = solver.code(states, penalty, tol, residual := torch.empty_like(states))
        nonzeros = ((codes.activations > 0).sum(1) * weights).sum()
        counts = torch.stack([weights.new_full((), len(states)), nonzeros, weights.sum()])
        return Moments(*codes.by_factor(len(solver.atoms), residual), residual.sum(0), counts), residual
