"""The two controls that a dictionary is judged by: random atoms and PCA, each with as many non-zeros."""

from dataclasses import dataclass
from typing import Self

import numpy as np
from scipy.sparse import csr_matrix

from factorize.dictionary.fit import Reconstruction
from factorize.learning.penalty import find_penalty, guess_penalty
from factorize.solvers.problem import Solver


@dataclass(frozen=True)
class RandomAtoms:
    """The lasso on random atoms. The layers share one solver, and each has its own penalty."""

    solver: Solver
    atoms: np.ndarray
    penalty: float
    tol: float

    @classmethod
    def at_sparsity(cls, solver: Solver, atoms: np.ndarray, trial: np.ndarray, sparsity: float, tol: float) -> Self:
        """Make the control with the penalty that gives the `trial` states `sparsity` non-zeros on average."""
        if not sparsity:
            return cls(solver, atoms, 1 + 2 * float(np.linalg.norm(trial, axis=1).max(initial=0)), tol)
        start = guess_penalty(trial, atoms, sparsity)
        return cls(solver, atoms, find_penalty(solver, trial, sparsity, start, 0.01), tol)

    def __call__(self, states: np.ndarray) -> Reconstruction:
        found = self.solver.solve(states, self.penalty, self.tol, residual := np.empty_like(states))
        return Reconstruction.of(states, found, residual, self.atoms)


def random_atoms(factors: int, width: int) -> np.ndarray:
    atoms = np.random.default_rng([0, factors, width]).standard_normal((factors, width), np.float32)
    return atoms / np.linalg.norm(atoms, axis=1, keepdims=True)


class Covariance:
    """The mean and the scatter matrix of states that come in batches."""

    def __init__(self, width: int) -> None:
        self.count, self.mean, self._scatter = 0, np.zeros(width), np.zeros((width, width), np.float32)

    def add(self, states: np.ndarray) -> None:
        if len(states):
            step, share = states.mean(axis=0, dtype=np.float64) - self.mean, len(states) / (self.count + len(states))
            centred = states - (self.mean + step).astype(np.float32)
            self._scatter += centred.T @ centred + self.count * share * np.outer(step, step)
            self.count, self.mean = self.count + len(states), self.mean + share * step

    def components(self) -> np.ndarray:
        """Return the principal components as rows (width, width), the largest first."""
        return np.ascontiguousarray(np.linalg.eigh(self._scatter)[1].T[::-1])


@dataclass(frozen=True)
class SparsePca:
    """PCA as a sparse code: each state keeps its own largest coefficients, which beats any fixed few components.

    It is the lasso on the components and their negatives. They are orthogonal, so it takes `penalty` off the size
    of each coefficient, and refitting gives it back.
    """

    mean: np.ndarray
    components: np.ndarray
    penalty: float

    @classmethod
    def at_sparsity(cls, covariance: Covariance, trial: np.ndarray, sparsity: float) -> "SparsePca":
        mean, components = covariance.mean.astype(np.float32), covariance.components()
        sizes = np.abs((trial - mean) @ components.T)
        cut = float(np.quantile(sizes, max(0, 1 - sparsity / len(mean)))) if len(trial) else 0.0
        # Repeated states put the quantile on a coefficient itself, where rounding would decide if that is kept.
        return cls(mean, components, cut * (1 - 1e-4))

    def __call__(self, states: np.ndarray) -> Reconstruction:
        coefficients = (states - self.mean) @ self.components.T
        codes = np.maximum(np.hstack([coefficients, -coefficients]) - self.penalty, 0)
        shrunk = codes[:, : len(self.mean)] - codes[:, len(self.mean) :]
        plain, refitted = (kept @ self.components + self.mean for kept in (shrunk, coefficients * (shrunk != 0)))
        return Reconstruction(csr_matrix(codes), plain, refitted)
