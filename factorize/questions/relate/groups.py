"""Choosing what to test: groups of factors that say the same, each of them general or specific.

A *general* group only restates the outcome, as "the worst" does for bad reviews. It explains the most, and would hide
the reasons, such as "rude staff". So the specific groups are chosen without it. All this uses the choosing half alone.
"""

from dataclasses import dataclass, replace

import numpy as np
from scipy.sparse import csc_matrix, csr_matrix, hstack
from sklearn.linear_model import Ridge

from factorize.dictionary.presence import strengths_of
from factorize.questions.describe.naming import Namer
from factorize.questions.describe.phrases import is_verdict, stems
from factorize.questions.relate.halves import FEWEST_CLUSTERS, Halves, standardized
from factorize.tables.kinds import CLASSES

_SAME, _SAME_WITH_A_WORD = 0.85, 0.5  # the cosines from which two atoms say the same
# The cosines with the outcome's own direction from which an atom restates the outcome. The chief reason comes near too.
_RESTATES, _RESTATES_IF_NAMED = 0.6, 0.8
_MOST_GENERAL = 4
_CANDIDATES = 12  # factors for each group that is wanted
_UNNAMED = 0.03  # stands for the lead over guessing of a name that does not hold up
_WORTH_MERGING = 1.02  # A factor joins a group's presence if the group then explains this many times as much.
_THRESHOLDS = np.linspace(0, 0.99, 100)  # the thresholds to try for tokens, as quantiles of the strong activations


@dataclass(frozen=True)
class Group:
    """It is present in a row if any of its `factors` reaches its threshold. The first one gives it its name."""

    factors: list[int]
    thresholds: np.ndarray
    column: int  # of the outcome, for which it is tested
    sign: int  # of its effect in the choosing half
    is_general: bool = False

    def strength(self, strongest: np.ndarray) -> np.ndarray:
        """Return the strength in each unit, from its factors' largest activations (units, factors). 1 is present."""
        return (strongest / self.thresholds).max(axis=1)


def fit_thresholds(halves: Halves, strongest: np.ndarray, least: np.ndarray) -> np.ndarray:
    """Return for each factor of tokens the threshold, from `least` on, at which its presence explains the most.

    `strongest` (units, factors) has the largest activation in each unit of the choosing half.
    """
    basis, firsts = halves.basis, np.unique(halves.choosing.clusters, return_index=True)[1]
    residual, thresholds = basis.residual(standardized(halves.outcome)), []
    for activations, floor in zip(strongest.T, least, strict=True):
        tried = np.unique(np.quantile(activations[activations >= floor], _THRESHOLDS, method="lower"))
        present = (activations[:, None] >= tried).astype(float)
        variance = present.sum(axis=0) - basis.explained(present.T)
        gains = np.square(present.T @ residual).max(axis=1) / np.maximum(variance, 1)
        # Prefer thresholds that twice the least number of clusters reach, so that the testing half has enough too.
        by_cluster = np.sort(np.maximum.reduceat(activations, firsts))
        gains[tried > by_cluster[-2 * FEWEST_CLUSTERS :][0]] *= 1e-6
        thresholds.append(tried[gains.argmax()])
    return np.array(thresholds, np.float32)


class Grouping:
    """`strongest` (units, factors) has the largest activations in the choosing half, and `states` its mean states."""

    def __init__(
        self,
        halves: Halves,
        strongest: csr_matrix,
        states: np.ndarray,
        thresholds: np.ndarray,
        atoms: np.ndarray,
        namer: Namer,
    ) -> None:
        self._halves, self._thresholds, self._atoms, self._namer = halves, thresholds, atoms, namer
        self._present = csc_matrix(strengths_of(strongest, thresholds) > 0, dtype=np.float64)
        self._residual, self._states = halves.basis.residual(standardized(halves.outcome)), states

    def _scores(self, present: csc_matrix) -> np.ndarray:
        """Return how clearly each column of `present` goes with each column of the outcome, with its sign."""
        variance = present.sum(axis=0).A1 - self._halves.basis.explained(present.T.tocsr())
        return present.T @ self._residual / np.sqrt(np.maximum(variance, 1))[:, None]

    def _worth(self, factor: int) -> float:
        """Return the weight of what a factor explains. One that a name fits well tells the reader more."""
        named, share = self._namer.named(factor), self._present[:, factor].mean()
        return max(named.score - share, _UNNAMED) if named.text else _UNNAMED

    def _union(self, factors: list[int]) -> csc_matrix:
        return csc_matrix(self._present[:, factors].sum(axis=1) > 0, dtype=np.float64)

    def _say_the_same(self, one: int, other: int) -> bool:
        """Say whether two factors have the same first phrase, or like atoms and a word in common."""
        phrases = [self._namer.phrase(own) for own in (one, other)]
        first, second = (set(stems(own.partition(",")[0])) for own in phrases)
        least = _SAME_WITH_A_WORD if first & set(stems(phrases[1])) and second & set(stems(phrases[0])) else _SAME
        return bool(self._atoms[one] @ self._atoms[other] >= least or first == second != {""})

    def merge(self, factors: list[int], most: int) -> list[Group]:
        """Return groups of the `most` telling of some factors. A factor that adds nothing to its group is dropped."""
        scores = dict(zip(factors, self._scores(self._present[:, factors]), strict=True))
        columns = {factor: int(np.abs(own).argmax()) for factor, own in scores.items()}
        best = {factor: scores[factor][columns[factor]] for factor in factors}
        waiting = sorted(factors, key=lambda factor: -abs(best[factor]))[:most]
        waiting.sort(key=lambda factor: -(best[factor] ** 2) * self._worth(factor))
        groups = []
        while waiting:
            first = waiting.pop(0)
            members, score, column = [first], abs(best[first]), columns[first]
            for other in [own for own in waiting if columns[own] == column and best[own] * best[first] > 0]:
                if self._say_the_same(first, other):
                    waiting.remove(other)
                    merged = abs(self._scores(self._union([*members, other]))[0, column])
                    if merged**2 > _WORTH_MERGING * score**2 and self._namer.named(other).text:
                        members, score = [*members, other], merged
            groups.append(Group(members, self._thresholds[members], column, int(np.sign(best[first]))))
        return self._with_general(groups)

    def _with_general(self, groups: list[Group]) -> list[Group]:
        """Mark the groups whose name is a bare verdict, or whose atom is the outcome's own direction."""
        if self._halves.target.kind == CLASSES or not groups:  # Each class has its own subject, which is the finding.
            return groups
        penalty = float(np.square(self._states).sum(dtype=np.float64)) / self._states.shape[1]
        direction = Ridge(penalty).fit(self._states, self._residual[:, 0]).coef_
        direction = direction / max(np.linalg.norm(direction), 1e-30)
        names = [self._namer.phrase(group.factors[0]) for group in groups]
        # If the outcome is about one subject, that subject is its own direction too, and is what the user asks for.
        has_verdicts = any(map(is_verdict, names))

        def restates(factor: int) -> bool:
            least = _RESTATES_IF_NAMED if self._namer.named(factor).text else _RESTATES
            return has_verdicts and bool(abs(self._atoms[factor] @ direction) >= least)

        pairs = zip(groups, names, strict=True)
        return [replace(group, is_general=is_verdict(name) or restates(group.factors[0])) for group, name in pairs]

    def choose(self, count: int) -> list[Group]:
        """Return up to `count` groups, from all factors. A few of them may be general."""
        live = np.flatnonzero(self._present.getnnz(axis=0) >= FEWEST_CLUSTERS).tolist()
        groups, chosen = self.merge(live, _CANDIDATES * count) if live else [], list[Group]()
        for is_general in (True, False):
            if own := [group for group in groups if group.is_general == is_general]:
                wanted = min(_MOST_GENERAL, count // 4) if is_general else count - len(chosen)
                present = hstack([self._union(group.factors) for group in own], "csr")
                worth = np.array([self._worth(group.factors[0]) for group in own])
                chosen += [own[at] for at in self._halves.select(present, wanted, worth=worth).columns]
        return chosen
