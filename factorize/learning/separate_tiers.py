"""Learning tiers that each code the whole state. Each is a dictionary of its own, and all see the same batches.

A small tier must make do with broad subjects, and a large one gives each narrow subject an atom. A tier that is learned
from residuals would hold only what sets a narrow subject apart, which other subjects share.
"""

from collections.abc import Iterator

import numpy as np

from factorize.devices import on_host
from factorize.learning.engine import Engine
from factorize.learning.learner import TRIAL_STATES, Learner, LearnerState, first_state
from factorize.learning.tiered_learner import Draw
from factorize.learning.tiers import tier_sparsities
from factorize.ranks import ALONE, Ranks


class SeparateTiers:
    """It has no checkpoint, since its steps are cheap. Give either `sparsity`, of all tiers together, or `penalty`."""

    def __init__(
        self,
        sizes: list[int],
        sparsity: float | None,
        penalty: float | None,
        seed: int,
        engine: Engine,
        ranks: Ranks,
        draw: Draw,
    ) -> None:
        self._sizes, self._ranks, self._draw = sizes, ranks, draw
        wanted = [*tier_sparsities(sparsity, sizes)] if sparsity else [None] * len(sizes)

        def starting_states() -> list[LearnerState]:
            [(states, _)] = draw(range(1), max(sizes) + 2 * TRIAL_STATES, ALONE)
            random, states = np.random.default_rng(seed), on_host(states)
            pairs = zip(sizes, wanted, strict=True)
            return [first_state(random.permutation(states), random, size, penalty, own, engine) for size, own in pairs]

        starts = zip(ranks.lead(starting_states), wanted, strict=True)
        self._learners = [Learner(state, own, engine, ranks) for state, own in starts]

    @property
    def step(self) -> int:
        return self._learners[0].step

    @property
    def revived(self) -> int:
        return sum(learner.revived for learner in self._learners)

    def run(self, steps: int, batch_size: int) -> Iterator[None]:
        """Take all steps, and yield after each."""
        for states, weights in self._draw(range(1, steps + 1), batch_size, self._ranks):
            for learner in self._learners:
                learner.learn(states, steps, weights)
            yield

    def so_far(self) -> tuple[np.ndarray, float]:
        """Return the atoms of all tiers, and the last tier's penalty."""
        return np.concatenate([learner.so_far()[0] for learner in self._learners]), self._learners[-1].state.penalty

    def parameters(self) -> dict[str, np.ndarray]:
        """Return the parameters of the encoder `per-tier`, as they are now."""
        penalties = np.array([learner.state.penalty for learner in self._learners])
        return {"tier_sizes": np.array(self._sizes, "f4"), "tier_weights": (penalties / penalties[-1]).astype("f4")}
