"""Learning in tiers: general atoms first, and each later tier from what the tiers before it leave.

The lasso's shrinkage leaves a part of a general feature in every residual, and so pulls specific atoms towards it
until they have absorbed it. Here the earlier tiers are frozen and their codes refitted, so nothing of them is left to
absorb. The finish undoes what absorption there is inside a tier, and lets all atoms adjust to each other for a few
steps, from refitted codes, which have no such pull.
"""

import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from factorize.learning.absorption import without_absorbed
from factorize.learning.encoder_fitting import THRESHOLD_STATES, fit_encoder
from factorize.learning.engine import Array, Engine, Moments, on_host
from factorize.learning.learner import TOL, TRIAL_STATES, TURN, Learner, LearnerState, first_state, make_engine
from factorize.learning.sparse_engine import SparseEngine
from factorize.learning.tiers import Phase
from factorize.ranks import ALONE, Ranks
from factorize.solvers.problem import Solver
from factorize.solvers.refit_solver import CUT

_RISING = 0.6  # the share of a tier's steps in which its penalty rises
_FEWEST_NONZEROS = 0.5
_FINISH_PACE = 0.5
_MOST_COUNTED = 32_768  # states, on which the factors' frequencies are compared

# It takes the numbers of some batches, their size, and the ranks that share them. It yields this rank's states of
# each, and their weights, on the host or on the engine's device.
Draw = Callable[[range, int, Ranks], Iterator[tuple[Array, Array]]]


@dataclass(frozen=True)
class _Schedule:
    deviations: tuple[float, float]  # the first and the last penalty, in standard deviations of the noise
    turn: float


# A small tier has many cheap steps. Larger ones, and a low penalty at first, let it leave a poor start.
_EARLIER_TIERS, _LAST_TIER = _Schedule((2.0, 2.4), 2 * TURN), _Schedule((3.2, 3.2), TURN)


@dataclass
class TieredState:
    """All that a checkpoint needs."""

    phase: int
    learning: LearnerState  # of the atoms that move. Its step counts from the start of the phase.
    frozen: np.ndarray  # (atoms of the earlier tiers, width)
    frozen_penalty: float
    weights: np.ndarray  # (atoms that move,) of their penalties; all 1 until the finish

    def arrays(self) -> dict[str, np.ndarray]:
        own = {name: np.asarray(value) for name, value in vars(self).items() if name != "learning"}
        return own | self.learning.arrays()


class _TierLearner(Learner):
    """Its penalty follows the noise, as far as that keeps its codes between `least` and `most` non-zeros."""

    def __init__(
        self, state: LearnerState, engine: Engine, ranks: Ranks, least: float, most: float, schedule: _Schedule
    ) -> None:
        super().__init__(state, None, engine, ranks)
        self._least, self._most, self._turn, self._deviations = least, most, schedule.turn, schedule.deviations

    def _follow(self, nonzeros: float, count: float, residual: Array, steps: int | None) -> None:
        state, squares = self._state, np.array([float((residual * residual).sum())])
        self._ranks.add_up(squares)
        # Each non-zero leaves about the penalty in the residual, and that is no noise.
        noise = math.sqrt(max(squares[0] / count - state.penalty**2 * nonzeros, 0) / residual.shape[1])
        wanted = noise * float(np.interp(state.step, [0, _RISING * (steps or 1)], self._deviations))
        lowest, highest = (min(max(nonzeros / bound, 0.5), 2) ** 0.5 for bound in (self._most, self._least))
        state.penalty = max(min(max(wanted, lowest * state.penalty), highest * state.penalty), 1e-30)


class _Finisher(Learner):
    """All atoms move a little, from refitted codes. None is replaced."""

    def __init__(self, state: LearnerState, sparsity: float, engine: Engine, ranks: Ranks, weights: np.ndarray) -> None:
        super().__init__(state, sparsity, engine, ranks)
        self._weights = weights

    def solver(self) -> Solver:
        return self._engine.refit_solver(self._state.atoms, self._weights, CUT)

    def _move_atoms(self, moments: Moments, count: float, pace: float) -> None:
        super()._move_atoms(moments, count, _FINISH_PACE * pace)

    def _revive(self, residual: Array) -> None:
        """A new atom would have no time to settle, and would not belong to its tier."""


class TieredLearner:
    """It learns atoms for codes of `sparsity` non-zeros. All `ranks` make the same steps, as in a `Learner`."""

    def __init__(
        self,
        phases: list[Phase],
        sparsity: float,
        seed: int,
        solver: str,
        device: str,
        ranks: Ranks = ALONE,
        state: TieredState | None = None,
    ) -> None:
        self._phases, self._sparsity, self._seed, self._ranks = phases, sparsity, seed, ranks
        self._solver, self._device, self._has_begun = solver, device, False
        self._engine = make_engine(solver, device)
        if state is not None:
            self._enter(state)

    @property
    def step(self) -> int:
        """The steps that were taken, in all phases together."""
        if not self._has_begun:
            return 0
        return sum(phase.steps for phase in self._phases[: self._state.phase]) + self._learner.step

    @property
    def revived(self) -> int:
        return self._learner.revived

    @property
    def _is_finishing(self) -> bool:
        return self._state.phase == len(self._phases) - 1

    def snapshot(self) -> TieredState:
        return replace(self._state, learning=self._learner.snapshot())

    def so_far(self) -> tuple[np.ndarray, float]:
        """Return the atoms that there are by now, and the penalty of those that move."""
        atoms = np.concatenate([self._state.frozen, self._learner.snapshot().atoms])
        return atoms, self._learner.penalty

    def run(self, draw: Draw) -> Iterator[None]:
        """Take the steps that are left, and yield after each. A batch's number tells its phase and its step."""
        for number in range(self._state.phase if self._has_begun else 0, len(self._phases)):
            phase, first = self._phases[number], sum(phase.steps + 1 for phase in self._phases[:number])
            if not self._has_begun or self._state.phase < number:
                self._enter(self._ranks.lead(partial(self._begin, number, draw, first)))
            steps = range(first + 1 + self._learner.step, first + 1 + phase.steps)
            for states, weights in draw(steps, phase.batch_size, self._ranks):
                if self._frozen:
                    states = self._engine.residual(self._frozen, states, self._state.frozen_penalty, TOL)
                self._learner.learn(states, phase.steps, weights)
                yield

    def _refit_solver(self, atoms: np.ndarray, weights: np.ndarray | None = None) -> Solver:
        return self._engine.refit_solver(self._engine.to_device(atoms), weights, CUT)

    def _schedule(self, phase: Phase) -> _Schedule:
        return _LAST_TIER if phase.stop == self._phases[-1].stop else _EARLIER_TIERS

    def _begin(self, number: int, draw: Draw, batch: int) -> TieredState:
        """Return the state in which a phase starts. New atoms are residuals that the earlier tiers leave."""
        phase, random = self._phases[number], np.random.default_rng([self._seed, 0, number])

        def sample(count: int) -> np.ndarray:
            [(drawn, _)] = draw(range(batch, batch + 1), count, ALONE)
            return random.permutation(on_host(drawn))

        if number == len(self._phases) - 1:
            count = int(np.clip(8 * phase.size, THRESHOLD_STATES, _MOST_COUNTED))
            return self._begin_finish(sample(count))
        states = sample(phase.size + 2 * TRIAL_STATES)
        frozen, last_penalty = self.so_far() if number else (states[:0].copy(), 1.0)
        if number:
            self._refit_solver(frozen).solve(states.copy(), last_penalty, TOL, residual=states)
        noise = float(np.sqrt(np.square(states).mean(dtype=np.float64))) or 1.0
        penalty = self._schedule(phase).deviations[0] * noise
        learning = first_state(states, random, phase.size, penalty, None, SparseEngine())
        learning.revived = self.revived if number else 0
        return TieredState(number, learning, frozen, last_penalty, np.ones(phase.size, np.float32))

    def _begin_finish(self, states: np.ndarray) -> TieredState:
        (atoms, penalty), sizes = self.so_far(), [phase.size for phase in self._phases[:-1]]
        sample = states[:THRESHOLD_STATES]
        found = fit_encoder("refit", atoms, sample, self._sparsity, penalty, self._solver, self._device, within=0.05)
        assert found.weights is not None
        fired = self._refit_solver(atoms, found.weights).solve(states, found.penalty, TOL).codes.getnnz(axis=0)
        atoms = without_absorbed(atoms, np.repeat(np.arange(len(sizes)), sizes), fired)
        curvature, energy = np.zeros((2, len(atoms)), atoms.dtype)
        learning = LearnerState(atoms, curvature, energy, found.penalty, revived=self.revived)
        return TieredState(len(sizes), learning, atoms[:0], penalty, found.weights)

    def _enter(self, state: TieredState) -> None:
        self._state, self._has_begun = state, True
        self._frozen = self._refit_solver(state.frozen) if len(state.frozen) else None
        engine = self._engine
        if self._is_finishing:
            self._learner: Learner = _Finisher(state.learning, self._sparsity, engine, self._ranks, state.weights)
            return
        phase, factors = self._phases[state.phase], self._phases[-1].stop
        size = phase.size
        # A tier takes at most the whole sparsity, and at least a third of its even share.
        least = min(max(self._sparsity * size / factors / 3, _FEWEST_NONZEROS), self._sparsity, size / 4)
        self._learner = _TierLearner(state.learning, engine, self._ranks, least, self._sparsity, self._schedule(phase))
