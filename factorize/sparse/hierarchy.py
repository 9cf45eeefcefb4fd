"""Which tier each factor is in, and which factors of earlier tiers it fires under."""

from collections.abc import Iterable
from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING

import numpy as np

if TYPE_CHECKING:
    from scipy.sparse import csr_matrix

_LEAST_SHARE = 0.5  # of a factor's states, on which a parent fires too
_LEAST_LIFT = 2  # that share, over the share of all states on which the parent fires
_LEAST_DEVIATIONS = 4  # by which the count of shared states exceeds chance
_FEWEST_STATES = 8


def family_states(factors: int) -> int:
    """Return the number of states on which to count families. A factor then meets some hundreds on average."""
    return int(np.clip(12 * factors, 20_000, 400_000))


@dataclass(frozen=True, eq=False)
class Hierarchy:
    """A *parent* is a factor of an earlier tier that fires on most of a factor's states, and far less on others."""

    tiers: np.ndarray  # (factors,) 0 is the most general
    family: np.ndarray  # (links, 2): a factor and a parent of it
    family_share: np.ndarray  # (links,) of the factor's states, those on which the parent fires; in falling order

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
        """Return the share of the factor's states on which each of its parents fires, the largest first."""
        return self._links[0].get(factor, {})

    def children(self, factor: int) -> dict[int, float]:
        """Return the share of each child's states on which the factor fires, the largest first."""
        return self._links[1].get(factor, {})


def find_hierarchy(sizes: list[int], codes: Iterable["csr_matrix"]) -> Hierarchy:
    """Count which factors fire together in some batches of `codes`. The factors are in tiers of these `sizes`."""
    from scipy.sparse import csr_matrix

    tiers, general = np.repeat(np.arange(len(sizes)), sizes), sum(sizes[:-1])
    states, fired, together = 0, np.zeros(len(tiers)), csr_matrix((len(tiers), general), dtype=np.int32)
    for batch in codes:
        fires = (batch > 0).astype(np.int32)
        states, fired = states + fires.shape[0], fired + fires.getnnz(axis=0)
        together += fires.T.tocsr() @ fires[:, :general]
    pairs = together.tocoo()
    child, parent, count = pairs.row, pairs.col, fired[pairs.row]
    share, chance = pairs.data / count, fired[parent] / max(states, 1)
    is_link = (tiers[parent] < tiers[child]) & (count >= _FEWEST_STATES)
    is_link &= share >= np.maximum(_LEAST_SHARE, _LEAST_LIFT * chance)
    is_link &= share - chance >= _LEAST_DEVIATIONS * np.sqrt(chance * (1 - chance) / count)
    links = np.flatnonzero(is_link)
    links = links[np.lexsort((parent[links], child[links], -share[links]))]
    return Hierarchy(
        tiers, np.stack([child[links], parent[links]], 1).astype(np.int64), share[links].astype(np.float32)
    )
