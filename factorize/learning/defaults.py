"""The learner's default settings, and the check that a sparsity can be reached."""

import numpy as np

from factorize.errors import FactorizeError

PLAIN_SPARSITY = 48  # for all but a run with refitted codes, which fits as well with fewer non-zeros
FEWEST_UNITS = 30  # distinct sentences or passages
SMALLEST_TIER, _LARGEST_POWER = 4, 9
TIER_SPARSITY = 3  # the non-zeros in each tier, where tiers code a state by themselves
UNIT_SPARSITY = 5  # of a sentence or a passage, with any other encoder
_LARGE_BATCH = 8192


def schedule(states: int, factors: int, has_tiers: bool, steps: int | None, batch_size: int | None) -> tuple[int, int]:
    """Return the steps and the batch size. Those that are not given are chosen for about one pass over the states.

    In a usual batch, each atom is active on some dozens of states. A large dictionary in tiers gets batches of down to
    half that size, and up to a fifth fewer steps. Its training is long, and its final phase wins back the fit.
    """
    usual = batch_size or int(np.clip(2 * factors, 512, 32_768))
    smaller = min(usual, max(_LARGE_BATCH, factors)) if has_tiers and not batch_size else usual
    return steps or int(np.clip(states // (usual + (usual - smaller) // 2), 200, 2000)), smaller


def default_sparsity(factors: int, width: int, usual: float = PLAIN_SPARSITY) -> float:
    return float(max(1, min(usual, min(factors, width) // 4)))


def check_sparsity(sparsity: float, factors: int, width: int) -> None:
    if sparsity >= min(factors, width) > 1:
        raise FactorizeError(
            f"A sparsity of {sparsity:g} cannot be reached: a code has fewer non-zeros than there are factors "
            f"({factors:,}) or dimensions ({width:,}). Try {default_sparsity(factors, width):g}."
        )


def factors_for_units(units: int) -> int:
    """Return the size of a dictionary for some sentences or passages: tiers of 4, 8, 16 and so on.

    The last tier has about their number to the power of 0.58. Much finer tiers cut one subject into its wordings.
    """
    last = 2 ** int(np.clip(round(0.58 * np.log2(units)), 3, _LARGEST_POWER))
    return 2 * last - SMALLEST_TIER
