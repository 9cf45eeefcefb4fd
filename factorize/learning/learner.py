"""Online dictionary learning: encode a batch, then move each atom towards the residuals of the states that use it.

With the codes and the other atoms fixed, the best update of atom `j` is `pull[j] / curvature[j]`, where
`pull = codes.T @ residual` and the curvature on the unit sphere is about `sum(a ** 2) + penalty * sum(a)`. All
atoms take the same share of that update in parallel. The share is set by the angle through which the median atom
turns, which means the same for any states and penalty. The angle falls to zero during training, which averages out
the batches' noise. No (factors, factors) statistic is kept, so a step costs little more than encoding its batch.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from types import ModuleType

import numpy as np

from factorize.learning.engine import Array, Engine, Moments
from factorize.learning.matching import COLUMN_BLOCK
from factorize.learning.penalty import SLOPE, find_penalty, guess_penalty
from factorize.ranks import ALONE, Ranks
from factorize.solvers.choice import takes_fista
from factorize.solvers.problem import Solver
from factorize.threads import map_blocks

TRIAL_STATES = 256
TURN = 0.35  # the largest angle, in radians, through which the median atom turns in the first step

_MAX_RATE = 2.0
_REVIVE_EVERY = 10
_REVIVE_UNTIL = 0.8  # the share of training in which atoms are revived, so that the last ones have time to converge
_IDLE = 0.05  # an atom is idle below this share of the median atom's energy
_DUPLICATE = 0.95  # cosine


def make_engine(solver: str = "auto", device: str = "cpu") -> Engine:
    if takes_fista(solver, device):
        from factorize.learning.dense_engine import DenseEngine

        return DenseEngine(solver, device)
    return Engine(solver, device)


def unit_rows(rows: np.ndarray) -> np.ndarray:
    """Scale each row to unit length. A zero row stays zero."""
    norms = np.sqrt(np.einsum("ij,ij->i", rows, rows))
    return rows / np.where(norms > 0, norms, 1)[:, None]


def _dots(left: Array, right: Array, library: ModuleType) -> Array:
    return library.einsum("ij,ij->i", left, right)


@dataclass
class LearnerState:
    """The learner's whole state. A checkpoint holds it as NumPy arrays, so that it resumes on any device."""

    atoms: Array  # (factors, width)
    curvature: Array  # (factors,) a running mean
    energy: Array  # (factors,) the sum of squared activations since the last check for idle atoms
    penalty: float
    step: int = 0
    revived: int = 0

    def arrays(self) -> dict[str, np.ndarray]:
        return {name: np.asarray(value) for name, value in vars(self).items()}

    def moved(self, move: Callable[[Array], Array]) -> "LearnerState":
        return replace(self, atoms=move(self.atoms), curvature=move(self.curvature), energy=move(self.energy))


def first_state(
    states: np.ndarray,
    random: np.random.Generator,
    factors: int,
    penalty: float | None,
    sparsity: float | None,
    engine: Engine,
) -> LearnerState:
    """Return the initial state. The last `states` become atoms, and the first ones are used to find the penalty."""
    trial, seeds = states[:TRIAL_STATES], states[-factors:]
    seeds = seeds[np.arange(factors) % len(seeds)]
    # The noise separates equal states, and gives a zero state a direction.
    noise = unit_rows(random.standard_normal(seeds.shape, seeds.dtype))
    atoms = unit_rows(seeds + noise * (0.3 * np.linalg.norm(seeds, axis=1, keepdims=True) + 1e-12))
    if sparsity is not None:
        solver = engine.solver(atoms)
        penalty = find_penalty(solver, trial, sparsity, guess_penalty(trial, atoms, sparsity), 0.1)
    assert penalty is not None
    return LearnerState(atoms, np.zeros(factors, atoms.dtype), np.zeros(factors, atoms.dtype), penalty)


class Learner:
    """Learns all atoms together. With a `sparsity`, it adapts the penalty to it; otherwise the penalty is fixed.

    With several `ranks`, each gets its own part of a batch, and all make the same update.
    """

    _turn = TURN

    def __init__(self, state: LearnerState, sparsity: float | None, engine: Engine, ranks: Ranks = ALONE) -> None:
        self.state, self._sparsity, self._engine, self._ranks = state.moved(engine.to_device), sparsity, engine, ranks

    @property
    def step(self) -> int:
        return self.state.step

    @property
    def revived(self) -> int:
        return self.state.revived

    def snapshot(self) -> LearnerState:
        return self.state.moved(self._engine.to_host)

    def so_far(self) -> tuple[np.ndarray, float]:
        """Return the current atoms and penalty."""
        return self._engine.to_host(self.state.atoms), self.state.penalty

    def solver(self) -> Solver:
        return self._engine.solver(self.state.atoms)

    def learn(self, states: Array, steps: int | None, weights: Array | None = None) -> None:
        """Take one of `steps` steps, or of an unknown number. The batch may be on the host or the engine's device.

        `weights` correct for non-uniform sampling of the batch. They are used only to count its non-zeros.
        """
        state, weights = self.state, np.ones(len(states)) if weights is None else weights
        moments, residual = self._engine.moments(self.solver(), states, weights, state.penalty)
        self._ranks.add_up(*vars(moments).values())
        count, nonzeros, weight = moments.counts.tolist()
        if count:
            self._move_atoms(moments, count, 1 - state.step / steps if steps else 1 / math.sqrt(1 + state.step / 10))
            self._adapt_penalty(nonzeros / weight, count, residual, steps)
        state.step += 1
        state.energy += moments.energy
        if state.step % _REVIVE_EVERY == 0:
            if not steps or state.step <= _REVIVE_UNTIL * steps:
                self._revive(residual)
            if self._ranks.size > 1:  # this also undoes any drift between machines that round differently
                self._ranks.copy_from_leader(state.atoms, state.curvature)
                state.penalty, state.revived = self._ranks.lead(lambda: (state.penalty, state.revived))

    def _adapt_penalty(self, nonzeros: float, count: float, residual: Array, steps: int | None) -> None:
        """Set the next penalty, given the mean `nonzeros` of all ranks' `count` states, and this rank's `residual`."""
        if self._sparsity is not None:
            self.state.penalty *= min(max(nonzeros / self._sparsity, 0.5), 2) ** (-0.7 / SLOPE)

    def _move_atoms(self, moments: Moments, count: float, pace: float) -> None:
        state, library = self.state, self._engine.library
        curvature = moments.energy + state.penalty * moments.total
        state.curvature = 0.8 * state.curvature + 0.2 * curvature
        # The lower bound keeps a rare atom from being moved far by the one or two states that used it.
        curvature = library.maximum(curvature, state.curvature) + 0.02 * curvature.mean() + 1e-30
        # Activations are never negative, so all atoms would move towards the mean residual together, and overshoot it
        # by a factor of the number of non-zeros in a code. So that move is divided among them.
        crowding = ((moments.total**2 / curvature).sum() / count).clip(min=1)
        shared = (1 - 1 / crowding) / count * moments.residual

        def project_pull(rows: slice) -> Array:
            """Project each atom's pull onto the tangent plane of the unit sphere, and return its length."""
            pull, atoms = moments.pull[rows], state.atoms[rows]
            pull -= moments.total[rows, None] * shared
            pull -= _dots(pull, atoms, library)[:, None] * atoms
            return _dots(pull, pull, library) ** 0.5

        turn = library.quantile(library.concatenate(self._by_blocks(project_pull)) / curvature, 0.5)
        rates = pace * self._turn / turn.clip(min=self._turn / _MAX_RATE) / curvature

        def step(rows: slice) -> None:
            updated = moments.pull[rows]
            updated *= rates[rows, None]
            updated += state.atoms[rows]
            updated *= (_dots(updated, updated, library) ** -0.5)[:, None]

        self._by_blocks(step)
        state.atoms = moments.pull

    def _by_blocks(self, work: Callable[[slice], Array]) -> list[Array]:
        """Call `work` on all atoms. On a CPU, threads take blocks that are small enough to stay in their caches."""
        count = len(self.state.atoms)
        return map_blocks(work, count, 128, None) if self._engine.library is np else [work(slice(0, count))]

    def _revive(self, residual: Array) -> None:
        """Replace the leader's idle and duplicate atoms with the batch's largest residuals.

        A random atom would stay unused, and a whole state would compete with the atoms that already explain it.
        """
        state, engine = self.state, self._engine
        spare = self._ranks.lead(self._spare)
        if len(spare):
            worst = engine.library.argsort(-_dots(residual, residual, engine.library), stable=True)[: len(spare)]
            if offered := self._ranks.gather(engine.to_host(residual[worst])):
                largest = np.concatenate(offered)
                errors = _dots(largest, largest, np)
                largest = largest[np.argsort(-errors, stable=True)[: min(len(spare), np.count_nonzero(errors))]]
                chosen = engine.to_device(spare[: len(largest)])
                state.atoms[chosen] = engine.to_device(unit_rows(largest))
                state.curvature[chosen] *= 0
                state.revived += len(largest)
        state.energy *= 0

    def _spare(self) -> np.ndarray:
        """Return the numbers of the atoms that are idle, or are near-duplicates of a more active atom."""
        engine, energy = self._engine, self._engine.to_host(self.state.energy)
        spare, order = energy <= _IDLE * np.median(energy), np.argsort(-energy, stable=True)
        atoms = self.state.atoms[engine.to_device(order)]

        def repeats(rows: slice) -> Array:
            found = engine.library.zeros_like(atoms[rows, 0], dtype=bool)
            for first in range(0, rows.stop, COLUMN_BLOCK):
                near = atoms[rows] @ atoms[first : min(first + COLUMN_BLOCK, rows.stop)].T > _DUPLICATE
                found |= engine.library.tril(near, rows.start - first - 1).any(1)
            return found

        blocks = map_blocks(repeats, len(atoms), *((256, None) if engine.library is np else (4096, 1)))
        spare[order] |= engine.to_host(engine.library.concatenate(blocks))
        return np.flatnonzero(spare)
