"""Learning in tiers: general atoms first, and each later tier from the residuals of the tiers before it.

The lasso's shrinkage leaves a part of a general feature in every residual, which pulls specific atoms towards that
feature until they have *absorbed* it. Here the earlier tiers are frozen and their codes are refitted, so no such part
is left. The final phase undoes absorption inside a tier, where freezing cannot prevent it. It then lets all atoms
adjust to each other for a few steps, with refitted codes, which have no such pull.
"""

import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from factorize.devices import on_host
from factorize.learning.engine import Array, Engine, Moments
from factorize.learning.learner import TRIAL_STATES, TURN, Learner, LearnerState, first_state, unit_rows
from factorize.learning.penalty import LEARNING_TOL, WEIGHT_STATES, fit_weighted_penalty
from factorize.learning.tiers import Phase, batch_numbers
from factorize.ranks import ALONE, Ranks
from factorize.solvers.problem import Solver
from factorize.threads import map_blocks

_RISING = 0.6  # the share of a tier's steps in which its penalty rises
_FEWEST_NONZEROS = 0.5
# A tier of this many atoms, of this width, learns from rough codes. Narrower atoms are too alike for that.
_ROUGH_FACTORS, _ROUGH_WIDTH = 1024, 256
_FINISH_PACE = 0.5
_MOST_COUNTED = 32_768  # the most states on which the factors' firing frequencies are counted
_MORE_FREQUENT = 1.5  # an absorbed atom fires at least this many times as often as the atom that absorbed it
_DEVIATIONS = 2  # the two counts must also differ by this many standard deviations
_OVER_CHANCE = 1.2  # their cosine must be this many times the largest cosine among as many random directions
_DUPLICATE = 0.95  # above this cosine, only noise would be left of the atom

# A source of batches. It takes their numbers, their size, and the ranks that share them. It yields this rank's states
# of each batch with their weights, on the host or on the engine's device.
Draw = Callable[[range, int, Ranks], Iterator[tuple[Array, Array]]]


@dataclass(frozen=True)
class _Schedule:
    deviations: tuple[float, float]  # the first and the last penalty, in standard deviations of the noise
    turn: float


# A small tier takes many cheap steps. Larger steps, and a low penalty at first, let it escape from a poor start.
_EARLIER_TIERS, _LAST_TIER = _Schedule((2.0, 2.4), 2 * TURN), _Schedule((3.2, 3.2), TURN)


@dataclass
class TieredState:
    """The whole state of a `TieredLearner`, as a checkpoint holds it."""

    phase: int
    learning: LearnerState  # for the atoms that are being updated; its step counts from the start of the phase
    frozen: np.ndarray  # (atoms of the earlier tiers, width)
    frozen_penalty: float
    weights: np.ndarray  # (atoms being updated,) the weights of their penalties; all 1 until the final phase

    def arrays(self) -> dict[str, np.ndarray]:
        own = {name: np.asarray(value) for name, value in vars(self).items() if name != "learning"}
        return own | self.learning.arrays()


class _TierLearner(Learner):
    """Learns one tier. Its penalty follows the noise level, as long as codes keep from `least` to `most` non-zeros."""

    def __init__(
        self, state: LearnerState, engine: Engine, ranks: Ranks, least: float, most: float, schedule: _Schedule
    ) -> None:
        super().__init__(state, None, engine, ranks)
        self._least, self._most, self._turn, self._deviations = least, most, schedule.turn, schedule.deviations

    def solver(self) -> Solver:
        factors, width = self.state.atoms.shape
        is_rough = factors >= _ROUGH_FACTORS and width >= _ROUGH_WIDTH
        return self._engine.rough_solver(self.state.atoms) if is_rough else super().solver()

    def _adapt_penalty(self, nonzeros: float, count: float, residual: Array, steps: int | None) -> None:
        state, squares = self.state, np.array([float(residual.ravel() @ residual.ravel())])
        self._ranks.add_up(squares)
        # Shrinkage leaves about one penalty in the residual for each non-zero, which must not count as noise.
        noise = math.sqrt(max(squares[0] / count - state.penalty**2 * nonzeros, 0) / residual.shape[1])
        wanted = noise * float(np.interp(state.step, [0, _RISING * (steps or 1)], self._deviations))
        lowest, highest = (min(max(nonzeros / bound, 0.5), 2) ** 0.5 for bound in (self._most, self._least))
        state.penalty = max(min(max(wanted, lowest * state.penalty), highest * state.penalty), 1e-30)


class _Finisher(Learner):
    """Runs the final phase, in which all atoms take small steps based on refitted codes."""

    def __init__(self, state: LearnerState, sparsity: float, engine: Engine, ranks: Ranks, weights: np.ndarray) -> None:
        super().__init__(state, sparsity, engine, ranks)
        self._weights = weights

    def solver(self) -> Solver:
        return self._engine.refit_solver(self.state.atoms, self._weights)

    def _move_atoms(self, moments: Moments, count: float, pace: float) -> None:
        super()._move_atoms(moments, count, _FINISH_PACE * pace)

    def _revive(self, residual: Array) -> None:
        """Revive no atoms. A new atom would have no time to converge, and would not belong to its tier."""


class TieredLearner:
    """Learns tiers of atoms for codes with `sparsity` non-zeros. All `ranks` make the same updates."""

    def __init__(
        self,
        phases: list[Phase],
        sparsity: float,
        seed: int,
        engine: Engine,
        ranks: Ranks = ALONE,
        state: TieredState | None = None,
    ) -> None:
        self._phases, self._sparsity, self._seed, self._ranks = phases, sparsity, seed, ranks
        self._engine, self._has_begun = engine, False
        if state is not None:
            self._enter(state)

    @property
    def step(self) -> int:
        """The number of steps taken so far, in all phases together."""
        if not self._has_begun:
            return 0
        return sum(phase.steps for phase in self._phases[: self._state.phase]) + self._learner.step

    @property
    def revived(self) -> int:
        return self._learner.revived

    def snapshot(self) -> TieredState:
        return replace(self._state, learning=self._learner.snapshot())

    def so_far(self) -> tuple[np.ndarray, float]:
        """Return the atoms of all tiers that have begun, and the penalty of the current phase."""
        atoms, penalty = self._learner.so_far()
        return np.concatenate([self._state.frozen, atoms]), penalty

    def run(self, draw: Draw) -> Iterator[None]:
        """Take the remaining steps, and yield after each. Each step of each phase has its own batch number."""
        for number in range(self._state.phase if self._has_begun else 0, len(self._phases)):
            phase, batches = self._phases[number], batch_numbers(self._phases)[number]
            if not self._has_begun or self._state.phase < number:
                self._enter(self._ranks.lead(partial(self._begin, number, draw, batches.start - 1)))
            for states, weights in draw(batches[self._learner.step :], phase.batch_size, self._ranks):
                if self._frozen:
                    states = self._engine.encode(self._frozen, states, self._state.frozen_penalty)[1]
                self._learner.learn(states, phase.steps, weights)
                yield

    def _schedule(self, phase: Phase) -> _Schedule:
        return _LAST_TIER if phase.stop == self._phases[-1].stop else _EARLIER_TIERS

    def _begin(self, number: int, draw: Draw, batch: int) -> TieredState:
        """Return the initial state of a phase. New atoms start as residuals of the earlier tiers."""
        phase, random = self._phases[number], np.random.default_rng([self._seed, 0, number])

        def sample(count: int) -> np.ndarray:
            [(drawn, _)] = draw(range(batch, batch + 1), count, ALONE)
            return random.permutation(on_host(drawn))

        if number == len(self._phases) - 1:
            count = int(np.clip(8 * phase.size, WEIGHT_STATES, _MOST_COUNTED))
            return self._begin_finish(sample(count))
        states = sample(phase.size + 2 * TRIAL_STATES)
        frozen, last_penalty = self.so_far() if number else (states[:0].copy(), 1.0)
        if number:
            self._engine.refit_solver(frozen).solve(states.copy(), last_penalty, LEARNING_TOL, residual=states)
        noise = float(np.sqrt(np.square(states).mean(dtype=np.float64))) or 1.0
        penalty = self._schedule(phase).deviations[0] * noise
        learning = first_state(states, random, phase.size, penalty, None, self._engine)
        learning.revived = self.revived if number else 0
        return TieredState(number, learning, frozen, last_penalty, np.ones(phase.size, np.float32))

    def _begin_finish(self, states: np.ndarray) -> TieredState:
        (atoms, penalty), sizes = self.so_far(), [phase.size for phase in self._phases[:-1]]
        sample, solver, device = states[:WEIGHT_STATES], self._engine.solver_name, self._engine.device
        fitted, weights = fit_weighted_penalty(atoms, sample, self._sparsity, penalty, solver, device, within=0.05)
        fired = self._engine.refit_solver(atoms, weights).solve(states, fitted, LEARNING_TOL).codes.getnnz(axis=0)
        atoms = without_absorbed(atoms, np.repeat(np.arange(len(sizes)), sizes), fired)
        curvature, energy = np.zeros((2, len(atoms)), atoms.dtype)
        learning = LearnerState(atoms, curvature, energy, fitted, revived=self.revived)
        return TieredState(len(sizes), learning, atoms[:0], penalty, weights)

    def _enter(self, state: TieredState) -> None:
        self._state, self._has_begun = state, True
        self._frozen = self._engine.refit_solver(state.frozen) if len(state.frozen) else None
        engine = self._engine
        if state.phase == len(self._phases) - 1:
            self._learner: Learner = _Finisher(state.learning, self._sparsity, engine, self._ranks, state.weights)
            return
        phase, factors = self._phases[state.phase], self._phases[-1].stop
        size = phase.size
        # A tier's codes get at most `sparsity` non-zeros, and at least a third of its proportional share of those.
        least = min(max(self._sparsity * size / factors / 3, _FEWEST_NONZEROS), self._sparsity, size / 4)
        self._learner = _TierLearner(state.learning, engine, self._ranks, least, self._sparsity, self._schedule(phase))


def without_absorbed(atoms: np.ndarray, tiers: np.ndarray, fired: np.ndarray) -> np.ndarray:
    """Subtract from each atom its projection on the nearest more frequent atom of the same or an earlier tier.

    An atom that is close to a much more frequent one has probably absorbed it: it stands for both features, and fires
    in place of the other. After the subtraction, the two fire together. `fired` (factors,) counts the states of a
    sample on which each factor fired. The atoms that are returned have unit length.
    """
    least = _OVER_CHANCE * math.sqrt(4 * math.log(len(atoms)) / atoms.shape[1])

    def repair(rows: slice) -> np.ndarray:
        own = fired[rows, None]
        is_general = (fired > _MORE_FREQUENT * own) & (fired - own > _DEVIATIONS * np.sqrt(fired + own))
        cosines = (atoms[rows] @ atoms.T) * (is_general & (tiers <= tiers[rows, None]))
        nearest, cosine = cosines.argmax(axis=1), cosines.max(axis=1, keepdims=True)
        return unit_rows(atoms[rows] - cosine * ((cosine > least) & (cosine < _DUPLICATE)) * atoms[nearest])

    return np.concatenate(map_blocks(repair, len(atoms), 256, None))
