"""The learner's engine for a torch device. Atoms, codes and sums stay there, and only batches of states are sent."""

import numpy as np
import torch
from torch import Tensor

from factorize.devices import upload
from factorize.learning.engine import Array, Engine, Moments
from factorize.learning.penalty import LEARNING_TOL
from factorize.solvers.fista import FistaSolver
from factorize.solvers.padded_codes import PaddedCodes
from factorize.solvers.problem import Solver


class DenseEngine(Engine):
    library = torch

    def to_device(self, array: np.ndarray) -> Tensor:
        return upload(array, self.device)

    def rough_solver(self, atoms: Tensor) -> Solver:
        return self.solver(atoms)

    def encode(self, solver: FistaSolver, states: Array, penalty: float) -> tuple[PaddedCodes, Tensor]:
        states = self.to_device(states).to(solver.atoms.dtype)
        residual = torch.empty_like(states)
        return solver.code(states, penalty, LEARNING_TOL, residual), residual

    def moments(self, solver: FistaSolver, states: Array, weights: Array, penalty: float) -> tuple[Moments, Tensor]:
        codes, residual = self.encode(solver, states, penalty)
        weights = self.to_device(weights).to(residual.dtype)
        nonzeros = ((codes.activations > 0).sum(1) * weights).sum()
        counts = torch.stack([weights.new_full((), len(states)), nonzeros, weights.sum()])
        return Moments(*codes.by_factor(len(solver.atoms), residual), residual.sum(0), counts), residual
