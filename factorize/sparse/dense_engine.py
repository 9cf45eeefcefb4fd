"""The learner's engine on a torch device: atoms, codes and sums stay there, and only batches of states go in."""

from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from factorize.sparse.engine import Moments
from factorize.sparse.fista import FistaSolver


@dataclass(frozen=True)
class DenseEngine:
    device: str
    library = torch

    def to_device(self, array: np.ndarray) -> Tensor:
        return torch.tensor(np.ascontiguousarray(array), device=self.device)

    def to_host(self, array: Tensor) -> np.ndarray:
        return array.to("cpu", copy=True).numpy()

    def solver(self, atoms: Tensor) -> FistaSolver:
        return FistaSolver(atoms)

    def moments(
        self, atoms: Tensor, states: np.ndarray, weights: np.ndarray, penalty: float, tol: float
    ) -> tuple[Moments, Tensor]:
        residual, weight = self.to_device(states).to(atoms.dtype), self.to_device(weights).to(atoms.dtype)
        pull, total, energy = torch.zeros_like(atoms), atoms.new_zeros(len(atoms)), atoms.new_zeros(len(atoms))
        nonzeros = torch.zeros_like(weight)
        for rows, found in self.solver(atoms).batches(residual, penalty, tol):
            residual[rows].addmm_(found.codes, atoms, alpha=-1)
            pull.addmm_(found.codes.T, residual[rows])
            total += found.codes.sum(0)
            energy += found.codes.square().sum(0)
            nonzeros[rows] = found.codes.sign().sum(1)
        counts = torch.stack([weight.new_tensor(len(states)), nonzeros @ weight, weight.sum()])
        return Moments(pull, total, energy, residual.sum(0), counts), residual
