"""States that are sums of known features in a hierarchy, and how well a dictionary finds those features.

The defaults follow SynthSAEBench-16k (Chanin et al. 2026, arXiv 2602.14687), but for one step: its directions are
pushed apart after they are drawn, and these are not.
"""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy.optimize import linear_sum_assignment
from scipy.sparse import csr_matrix, vstack
from scipy.special import ndtri

from factorize.learning.learner import unit_rows
from factorize.threads import map_blocks

_RANK, _COUPLING = 25, 0.1  # of the Gaussian copula that makes features fire together
_BLOCK = 2000


@dataclass(frozen=True)
class Planted:
    """Features are numbered from the most frequent. The first are roots, then come their children, level by level."""

    features: int = 16_384
    width: int = 768
    roots: int = 128
    children: int = 4
    depth: int = 3  # levels below the roots
    commonest: float = 0.4
    rarest: float = 0.0005
    scale: float = 1.0
    seed: int = 0

    def _random(self, *purpose: int) -> np.random.Generator:
        return np.random.default_rng([self.seed, *purpose])

    @cached_property
    def directions(self) -> np.ndarray:
        return unit_rows(self._random(0).standard_normal((self.features, self.width), np.float32))

    @cached_property
    def parents(self) -> np.ndarray:
        """Each feature's parent, or -1."""
        numbers, in_trees = np.arange(self.features), self.roots * sum(self.children**n for n in range(self.depth + 1))
        return np.where((numbers >= self.roots) & (numbers < in_trees), (numbers - self.roots) // self.children, -1)

    @cached_property
    def _firing(self) -> tuple[np.ndarray, np.ndarray]:
        """Each feature's loadings, and the level that its latent must pass. Both count in its own noise."""
        zipf = np.arange(1, self.features + 1) ** -0.5
        chances = self.rarest + (self.commonest - self.rarest) * (zipf - zipf[-1]) / (1 - zipf[-1])
        # A child gets back the chance that it loses by waiting for its parent, and by giving way to its siblings.
        is_child = self.parents >= 0
        own, parent = chances[is_child], chances[self.parents[is_child]]
        siblings = np.bincount(self.parents[is_child], own)[self.parents[is_child]] - own
        chances[is_child] = np.minimum(own / parent * (1 + siblings / parent), 1)
        loadings = _COUPLING * self._random(1).standard_normal((self.features, _RANK))
        noise = np.sqrt(np.maximum(1 - np.square(loadings).sum(axis=1), 0.01))
        return (loadings / noise[:, None]).astype(np.float32), (-ndtri(chances) / noise).astype(np.float32)

    def _draw(self, count: int, random: np.random.Generator) -> csr_matrix:
        (loadings, levels), common = self._firing, random.standard_normal((count, _RANK), np.float32)
        means, spreads = np.linspace(5, 4, self.features), np.abs(self._random(2).normal(0.5, 0.5, self.features))
        free = np.flatnonzero(self.parents < 0)
        latents = common @ loadings[free].T + random.standard_normal((count, len(free)), np.float32)
        rows, chosen = np.nonzero(latents > levels[free])
        fired, gains, found = free[chosen], np.ones(len(rows)), []
        while len(rows):
            sizes = gains * np.maximum(random.normal(means[fired], spreads[fired]), 0)
            found.append((sizes, rows, fired))
            young = self.roots + self.children * fired[:, None] + np.arange(self.children)
            young = np.minimum(young, self.features - 1)
            latents = np.einsum("nr,ncr->nc", common[rows], loadings[young]) + random.standard_normal(young.shape)
            is_ready = (latents > levels[young]) & (self.parents[young] == fired[:, None]) & (sizes > 0)[:, None]
            winners, goes_on = (is_ready * random.uniform(1, 2, young.shape)).argmax(axis=1), is_ready.any(axis=1)
            gains, rows = (sizes / means[fired])[goes_on], rows[goes_on]
            fired = young[np.arange(len(young)), winners][goes_on]
        sizes, rows, fired = map(np.concatenate, zip(*found, strict=True))
        codes = csr_matrix((self.scale * sizes.astype(np.float32), (rows, fired)), (count, self.features))
        codes.eliminate_zeros()
        return codes

    def activations(self, count: int, sample: int) -> csr_matrix:
        """Return the true activations (states, features) of one numbered sample."""

        def draw(rows: slice) -> csr_matrix:
            return self._draw(rows.stop - rows.start, self._random(3, sample, rows.start))

        return vstack(map_blocks(draw, count, _BLOCK, None), format="csr")

    def states(self, activations: csr_matrix) -> np.ndarray:
        bias = 0.5 * self.scale * unit_rows(self._random(4).standard_normal((1, self.width), np.float32))
        states = activations @ self.directions
        states += bias
        return states

    def scores(self, atoms: np.ndarray, codes: csr_matrix, truth: csr_matrix) -> dict[str, float]:
        """Score unit atoms, and their codes of some states whose true activations are `truth`.

        For F1, each atom is paired with the feature nearest to it, and must fire when that does. MCC is the mean
        cosine under the best one-to-one pairing.
        """
        cosines = np.abs(atoms @ self.directions.T)
        ours, theirs = (codes > 0).astype(np.float32), (truth > 0).astype(np.float32)[:, cosines.argmax(axis=1)]
        both, fired, true = (np.asarray(part.sum(axis=0)).ravel() for part in (ours.multiply(theirs), ours, theirs))
        return {
            "non-zeros": ours.nnz / ours.shape[0],
            "F1": float(np.mean(2 * both / np.maximum(fired + true, 1))),
            "precision": float(np.mean(both / np.maximum(fired, 1))),
            "recall": float(np.mean(both / np.maximum(true, 1))),
            "MCC": float(cosines[linear_sum_assignment(cosines, maximize=True)].mean()),
        }
