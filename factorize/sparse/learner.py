"""Online dictionary learning: code a batch exactly, then move each atom towards what its states still lack.

With the codes fixed, the best atom `j` alone lies along `pull[j] / curvature[j]` from the present one, where
`pull = codes.T @ residual` and the curvature on the unit sphere is about `sum(a ** 2) + penalty * sum(a)`. All
atoms take the same share of that step at once. The share is set by the angle through which the typical atom
turns, which means the same for any states and penalty, and that angle falls to zero over training, which averages
out the batches' noise. No (factors, factors) statistic is kept, so a step costs little more than coding its batch.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass, fields

import numpy as np

from factorize.config import DEFAULT_SPARSITY
from factorize.errors import FactorizeError
from factorize.sparse.moments import Moments, batch_moments
from factorize.sparse.penalty import SLOPE, find_penalty, guess_penalty
from factorize.sparse.problem import Solver
from factorize.sparse.threads import map_blocks

TRIAL_STATES = 256

_TURN = 0.35  # radians that the typical atom turns in the first step, at most
_MAX_RATE = 2.0
_TOL = 5e-2  # a batch's noise is far larger than the error that this allows
_REVIVE_EVERY = 10
_REVIVE_UNTIL = 0.8  # of training, so that the last atoms revived have time to settle
_IDLE = 0.05  # an atom is idle below this share of the median atom's energy
_DUPLICATE = 0.95  # cosine


def default_batch_size(factors: int) -> int:
    """At the usual sparsity, each atom then meets about a hundred states in a step."""
    return int(np.clip(2 * factors, 512, 32_768))


def default_steps(states: int, batch_size: int) -> int:
    """About one pass over the states."""
    return int(np.clip(states // batch_size, 200, 2000))


def default_sparsity(factors: int, width: int) -> float:
    return float(max(1, min(DEFAULT_SPARSITY, min(factors, width) // 4)))


def check_sparsity(sparsity: float, factors: int, width: int) -> None:
    if sparsity >= min(factors, width) > 1:
        raise FactorizeError(
            f"A sparsity of {sparsity:g} cannot be reached: a code has fewer non-zeros than there are factors "
            f"({factors:,}) or dimensions ({width:,}). Try {default_sparsity(factors, width):g}."
        )


def unit_rows(rows: np.ndarray) -> np.ndarray:
    return rows / np.sqrt(np.einsum("ij,ij->i", rows, rows))[:, None]


@dataclass
class LearnerState:
    """All that a checkpoint needs."""

    atoms: np.ndarray  # (factors, width)
    curvature: np.ndarray  # (factors,) a running mean
    energy: np.ndarray  # (factors,) squared activations since the last revival
    penalty: float
    step: int = 0
    revived: int = 0

    def arrays(self) -> dict[str, np.ndarray]:
        return {field.name: np.array(getattr(self, field.name)) for field in fields(self)}

    @classmethod
    def from_arrays(cls, read: Callable[[str], np.ndarray]) -> "LearnerState":
        arrays = [read(field.name) for field in fields(cls)]
        return cls(*(array if array.ndim else array.item() for array in arrays))  # type: ignore[arg-type]


class Learner:
    """With a `sparsity` the penalty follows it; without, the penalty stays as it starts."""

    def __init__(
        self,
        state: LearnerState,
        sparsity: float | None,
        make_solver: Callable[[np.ndarray], Solver],
        threads: int | None = None,
    ) -> None:
        self.state = state
        self._sparsity, self._make_solver, self._threads = sparsity, make_solver, threads

    @classmethod
    def start(
        cls,
        states: np.ndarray,
        random: np.random.Generator,
        factors: int,
        penalty: float | None,
        sparsity: float | None,
        make_solver: Callable[[np.ndarray], Solver],
        threads: int | None = None,
    ) -> "Learner":
        """Atoms start as the last of `states`, and the first penalty is found on the first `TRIAL_STATES`."""
        trial, seeds = states[:TRIAL_STATES], states[-factors:]
        seeds = seeds[np.arange(factors) % len(seeds)]
        # The noise parts equal states, and gives a zero state a direction.
        noise = unit_rows(random.standard_normal(seeds.shape, seeds.dtype))
        atoms = unit_rows(seeds + noise * (0.3 * np.linalg.norm(seeds, axis=1, keepdims=True) + 1e-12))
        if sparsity is not None:
            penalty = find_penalty(make_solver(atoms), trial, sparsity, guess_penalty(trial, atoms, sparsity), 0.1)
        assert penalty is not None
        zeros = np.zeros(factors, atoms.dtype)
        return cls(LearnerState(atoms, zeros, zeros.copy(), penalty), sparsity, make_solver, threads)

    def learn(self, states: np.ndarray, steps: int | None, weights: np.ndarray | None = None) -> None:
        """One of `steps` steps, or of an unknown number.

        `weights` undo a biased draw of the batch when its non-zeros are counted, and only then.
        """
        state = self.state
        residual = np.empty(states.shape, state.atoms.dtype)
        codes = self._make_solver(state.atoms).solve(states, state.penalty, _TOL, residual).codes
        moments = batch_moments(codes, residual, self._threads)
        self._move_atoms(moments, 1 - state.step / steps if steps else 1 / math.sqrt(1 + state.step / 10))
        if self._sparsity is not None:
            nonzeros = np.average(np.diff(codes.indptr), weights=weights)
            state.penalty *= float(np.clip(nonzeros / self._sparsity, 0.5, 2)) ** (-0.7 / SLOPE)
        state.step += 1
        state.energy = state.energy + moments.energy
        if state.step % _REVIVE_EVERY == 0 and (not steps or state.step <= _REVIVE_UNTIL * steps):
            self._revive(residual)

    def _move_atoms(self, moments: Moments, pace: float) -> None:
        state = self.state
        curvature = moments.energy + state.penalty * moments.total
        state.curvature = 0.8 * state.curvature + 0.2 * curvature
        # The floor keeps a rare atom from being thrown far by the one or two states that it met.
        curvature = np.maximum(curvature, state.curvature) + 0.02 * curvature.mean() + 1e-30
        # Activations are never negative, so all atoms would answer the mean residual together, and overshoot it
        # as many times over as a code has non-zeros. They share it instead.
        crowding = float((moments.total**2 / curvature).sum()) / moments.states
        shared = (1 - 1 / max(crowding, 1)) / moments.states * moments.residual
        pull = moments.pull
        pull -= moments.total[:, None] * shared
        pull -= np.einsum("ij,ij->i", pull, state.atoms)[:, None] * state.atoms
        turn = float(np.median(np.sqrt(np.einsum("ij,ij->i", pull, pull)) / curvature))
        rate = pace * min(_MAX_RATE, _TURN / max(turn, 1e-9))
        pull *= (rate / curvature)[:, None]
        pull += state.atoms
        state.atoms = unit_rows(pull)

    def _revive(self, residual: np.ndarray) -> None:
        """Replace idle and duplicate atoms with what the batch's worst-explained states lack.

        Noise would stay unused, and a whole state would compete with the atoms that already explain it.
        """
        state = self.state
        spare = np.flatnonzero((state.energy <= _IDLE * np.median(state.energy)) | self._duplicates())
        errors = np.einsum("ij,ij->i", residual, residual)
        worst = np.argsort(-errors, kind="stable")[: min(len(spare), np.count_nonzero(errors))]
        spare = spare[: len(worst)]
        state.atoms[spare] = unit_rows(residual[worst])
        state.curvature[spare] = 0
        state.energy = np.zeros_like(state.energy)
        state.revived += len(spare)

    def _duplicates(self) -> np.ndarray:
        """A mask of the atoms that nearly repeat a busier one."""
        order = np.argsort(-self.state.energy, kind="stable")
        atoms = self.state.atoms[order]
        repeats = np.zeros(len(atoms), bool)

        def mark(rows: slice) -> None:
            near = atoms[rows] @ atoms[: rows.stop].T > _DUPLICATE
            repeats[order[rows]] = np.tril(near, rows.start - 1).any(axis=1)

        map_blocks(mark, len(atoms), 256, self._threads)
        return repeats

    def settle(self, states: np.ndarray) -> None:
        """Find the penalty that gives `states` the target sparsity on the present atoms."""
        if self._sparsity is not None:
            solver = self._make_solver(self.state.atoms)
            self.state.penalty = find_penalty(solver, states, self._sparsity, self.state.penalty, 0.005)
