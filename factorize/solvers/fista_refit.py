"""The torch solver for the codes that `refit_solver.py` defines. It refits all rows of a batch in parallel."""

import torch
from torch import Tensor

from factorize.solvers.fista import FistaSolver
from factorize.solvers.padded_codes import PaddedCodes
from factorize.solvers.refit_solver import DEPENDENT


class FistaRefitSolver(FistaSolver):
    def __init__(self, atoms: Tensor, weights: Tensor, cut: float) -> None:
        super().__init__(atoms)
        self._lasso, self._weights, self._cut = FistaSolver(atoms / weights[:, None]), weights, cut

    def code_batch(self, states: Tensor, penalty: float, tol: float) -> PaddedCodes:
        self._lasso.set_bytes = self.set_bytes
        lasso = self._lasso.code_batch(states, penalty, tol)
        factors, activations = lasso.factors, lasso.activations / self._weights[lasso.factors]
        norms = self._norms[factors]
        products = self._products_with_entries(states, factors) / norms
        floors, remaining = self._cut * penalty * self._weights[factors] * norms, len(states)
        numbers, is_kept = torch.arange(remaining, device=states.device), activations > 0
        while remaining:
            solution, is_strong = torch.empty_like(products), torch.empty_like(is_kept)
            for rows, gram in self.set_grams(factors):
                solution[rows], is_strong[rows] = _least_squares(gram, products[rows], is_kept[rows], floors[rows])
            activations[numbers] = torch.where(is_strong, solution / norms, 0)
            is_done = (is_strong == is_kept).all(1)
            remaining = len(numbers) - int(is_done.sum())
            kept = is_done.to(torch.uint8).argsort(stable=True)[:remaining]
            numbers, factors, norms, products, floors, is_kept = (
                part[kept] for part in (numbers, factors, norms, products, floors, is_strong)
            )
        return PaddedCodes(lasso.factors, activations, lasso.violation)

    def _products_with_entries(self, states: Tensor, factors: Tensor) -> Tensor:
        batch_rows = max(1, self.set_bytes // (states.itemsize * factors.shape[1] * states.shape[1]))
        parts = zip(factors.split(batch_rows), states.split(batch_rows), strict=True)
        return torch.cat([(torch.embedding(self.atoms, own) @ state[:, :, None])[:, :, 0] for own, state in parts])


def _least_squares(gram: Tensor, products: Tensor, is_kept: Tensor, floors: Tensor) -> tuple[Tensor, Tensor]:
    """Return the least-squares fit on the kept entries, and a mask of the entries that are still kept after it."""
    gram *= is_kept[:, :, None] & is_kept[:, None, :]
    gram.diagonal(dim1=1, dim2=2).fill_(1 + DEPENDENT * torch.finfo(gram.dtype).eps)
    lower, failure = torch.linalg.cholesky_ex(gram)  # unlike `cholesky`, this does not synchronise with the device
    halfway = torch.linalg.solve_triangular(lower, (products * is_kept)[:, :, None], upper=False)
    solution = torch.linalg.solve_triangular(lower.mT, halfway, upper=True)[:, :, 0]
    # A failure gives the first atom that depends on earlier ones, counted from 1. Then only that atom is dropped.
    places = torch.arange(1, gram.shape[1] + 1, device=gram.device)
    return solution, is_kept & torch.where(failure[:, None] == 0, solution > floors, places != failure[:, None])
