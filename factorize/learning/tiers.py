"""The plan for learning in tiers: how large each tier is, and how long it is trained."""

from dataclasses import dataclass

import numpy as np

from factorize.errors import FactorizeError
from factorize.learning.defaults import SMALLEST_TIER

# The last tier has four fifths of the factors. If it had fewer, the earlier tiers would hold mixtures, which vary with
# the seed and make the last tier vary too. If it had more, its specific atoms would absorb general ones.
_LAST_GROWTH = 5
_GROWTH = 3.2
_SMALLEST = 10
_SMALL_BATCH = 1024
_FINISHING = 12  # the last tier takes this many times as many steps as the final phase
# The final phase takes few steps with larger batches, because no later step averages out their noise.
_FINISH_BATCHES, _LARGE_BATCH = 3, 32_768
STATE_OVERHEAD = 1500  # the cost of a state with no atoms at all, in units of what each atom adds to it
_STEP_COST, _FINISH_COST = 0.65, 1.3  # of a state in a step, relative to the cost of its final code


def tier_sizes(tiers: str | int | list[int] | None, factors: int) -> list[int] | None:
    """Return each tier's size for a parsed setting `tiers`, or None for a dictionary that has no tiers."""
    if tiers is None or tiers == 1:
        return None
    if isinstance(tiers, list):
        if (rest := factors - sum(tiers)) < 0:
            raise FactorizeError(
                f"The tiers hold {sum(tiers):,} factors, and the dictionary has {factors:,}. Give smaller tiers, or "
                "that many factors."
            )
        sizes = tiers + [rest] * (rest > 0)
        return sizes if len(sizes) > 1 else None
    totals = [max(1, factors / _LAST_GROWTH), factors]
    while len(totals) < tiers if isinstance(tiers, int) else totals[0] / _GROWTH >= _SMALLEST:
        totals.insert(0, totals[0] / _GROWTH)
    if min(sizes := np.diff([0, *map(round, totals)]).tolist()) < 1:
        raise FactorizeError(f"{factors:,} factors are too few for {len(sizes)} tiers. Give fewer, or their sizes.")
    return sizes


def doubling_sizes(tiers: str | int | list[int] | None, factors: int) -> list[int] | None:
    """Do as `tier_sizes` does, for tiers that code a state by themselves. Each is about twice the one before."""
    if not isinstance(tiers, str | int):
        return tier_sizes(tiers, factors)
    count = tiers if isinstance(tiers, int) else max(1, round(np.log2(factors / SMALLEST_TIER + 1)))
    totals = np.round(factors * (2.0 ** np.arange(count + 1) - 1) / (2**count - 1))
    if min(sizes := np.diff(totals).astype(int).tolist()) < 1:
        raise FactorizeError(f"{factors:,} factors are too few for {count} tiers. Give fewer, or their sizes.")
    return sizes if count > 1 else None


def tier_sparsities(sparsity: float, sizes: list[int]) -> list[float]:
    """Divide the non-zeros evenly among the tiers. A very small tier gets fewer."""
    shares = np.minimum(np.maximum(np.array(sizes) / 4, 1), sparsity / len(sizes) * 1.1)
    return (shares * sparsity / shares.sum()).tolist()


@dataclass(frozen=True)
class Phase:
    """A period of training in which the atoms from `start` to `stop` are updated, and earlier ones are frozen."""

    start: int
    stop: int
    steps: int
    batch_size: int

    @property
    def size(self) -> int:
        return self.stop - self.start


def costs_of(phases: list[Phase]) -> np.ndarray:
    """Estimate each phase's work, in units of what one atom adds to coding one state."""
    states = np.array([own.batch_size * (STATE_OVERHEAD + own.stop) + own.size**2 / 2 for own in phases])
    return states * [
        own.steps * (_FINISH_COST if 0 < at == len(phases) - 1 else _STEP_COST) for at, own in enumerate(phases)
    ]


def share_done(phases: list[Phase], step: int) -> float:
    """Estimate the share of all work that is done after `step` steps. The steps of later phases take longer."""
    ends = np.cumsum([0, *(phase.steps for phase in phases)])
    return float(np.interp(step, ends, (work := np.cumsum([0, *costs_of(phases)])) / work[-1]))


def plan_phases(sizes: list[int], steps: int, batch_size: int) -> list[Phase]:
    """Return a phase for each tier, and then a final phase in which all atoms are updated.

    The last tier takes `steps` steps. The other tiers take more, as theirs are cheap. The second last takes the most:
    if its atoms change with the seed, so do the atoms that are learned from its residuals.
    """
    stops, factors = np.cumsum(sizes).tolist(), sum(sizes)
    multiples = [*[2] * (len(sizes) - 2), 4, 1]
    phases = [
        Phase(stop - size, stop, multiple * steps, min(batch_size, max(_SMALL_BATCH, batch_size * size // factors)))
        for size, stop, multiple in zip(sizes, stops, multiples, strict=True)
    ]
    finish_batch = max(batch_size, min(_FINISH_BATCHES * batch_size, _LARGE_BATCH))
    return [*phases, Phase(0, factors, max(1, steps // _FINISHING), finish_batch)]


def batch_numbers(phases: list[Phase]) -> list[range]:
    """Return the numbers of each phase's batches. The number before them is that of the phase's first sample."""
    ends = np.cumsum([phase.steps + 1 for phase in phases]).tolist()
    return [range(end - phase.steps, end) for phase, end in zip(phases, ends, strict=True)]
