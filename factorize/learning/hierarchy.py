"""The hierarchy of factors: the tier of each factor, and its parents in earlier tiers."""

from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING

import numpy as np

if TYPE_CHECKING:
    from scipy.sparse import csr_matrix

_LEAST_SHARE = 0.5  # the least share of a factor's total activation that is on states where its parent also fires
_LEAST_LIFT = 2  # the least ratio of that share to the parent's firing frequency
_LEAST_DEVIATIONS = 4  # the least number of standard deviations by which that share exceeds chance
_FEWEST_STATES = 8


def sample_size(factors: int) -> int:
    """Return the number of states on which to count firings. An average factor fires on some hundreds of them."""
    return int(np.clip(30 * factors, 20_000, 400_000))


@dataclass(frozen=True, eq=False)
class Hierarchy:
    """A *parent* is a factor of an earlier tier that usually fires when its child does, and far less otherwise.

    A link's *share* is the part of the child's total activation that is on states where the parent fires. If each
    firing counted equally, the child's many weak activations would hide most parents.
    """

    tiers: np.ndarray  # (factors,) 0 is the most general
    family: np.ndarray  # (links, 2): a factor and a parent of it
    family_share: np.ndarray  # (links,) in descending order

    def arrays(self) -> dict[str, np.ndarray]:
        return {"tiers": self.tiers, "family": self.family, "family_share": self.family_share}

    @cached_property
    def _links(self) -> list[dict[int, dict[int, float]]]:
        parents: dict[int, dict[int, float]] = {}
        children: dict[int, dict[int, float]] = {}
        for (child, parent), share in zip(self.family.tolist(), self.family_share.tolist(), strict=True):
            parents.setdefault(child, {})[parent] = children.setdefault(parent, {})[child] = share
        return [parents, children]

    def parents(self, factor: int) -> dict[int, float]:
        """Return the factor's parents with their shares, the largest first."""
        return self._links[0].get(factor, {})

    def children(self, factor: int) -> dict[int, float]:
        """Return the factor's children with their shares, the largest first."""
        return self._links[1].get(factor, {})


def find_hierarchy(sizes: list[int], codes: "csr_matrix") -> Hierarchy:
    """Count which factors fire together in a sample of `codes`. The factors are in tiers of these `sizes`."""
    tiers, activations, fires = np.repeat(np.arange(len(sizes)), sizes), codes.astype(np.float64), codes > 0
    states, fired = codes.shape[0], fires.getnnz(axis=0)
    total, energy = (np.bincount(codes.indices, activations.data**power, len(tiers)) for power in (1, 2))
    pairs = (activations.T.tocsr() @ fires[:, : sum(sizes[:-1])]).tocoo()
    child, parent = pairs.row, pairs.col
    count = total[child] ** 2 / energy[child]  # the effective sample size
    share, chance = np.minimum(pairs.data / total[child], 1), fired[parent] / max(states, 1)
    is_link = (tiers[parent] < tiers[child]) & (count >= _FEWEST_STATES)
    is_link &= share >= np.maximum(_LEAST_SHARE, _LEAST_LIFT * chance)
    is_link &= share - chance >= _LEAST_DEVIATIONS * np.sqrt(chance * (1 - chance) / count)
    links = np.flatnonzero(is_link)
    links = links[np.lexsort((parent[links], child[links], -share[links]))]
    return Hierarchy(
        tiers, np.stack([child[links], parent[links]], 1).astype(np.int64), share[links].astype(np.float32)
    )
