"""From rows to the units of the statistics, and their split into two halves that share nothing.

Rows with the same text and the same controls are one *unit*, with their mean outcome. Units whose texts are nearly the
same, or which share a group or a block of time, are one *cluster*. Whole clusters go to the half that chooses factors,
or to the half that tests them. The order of the rows counts only if neighbouring rows have like targets.
"""

from dataclasses import dataclass, replace

import numpy as np
from scipy.sparse import csr_matrix

from factorize.errors import FactorizeError, option
from factorize.questions.relate.dependence import FEWEST_CLUSTERS, find_dependence
from factorize.questions.relate.outcome import UsableRows
from factorize.tables.kinds import NUMBER, YES_NO
from factorize.tables.table import Table
from factorize.tables.variables import Variable

_STRETCHES = 8  # Blocks go to the halves in this many stretches. Where two meet, one half can leak into the other.


@dataclass(frozen=True)
class Units:
    """Units in a seeded random order: of the clusters, and of the units in each."""

    texts: np.ndarray  # (units,) the number of each one's text
    clusters: np.ndarray  # (units,) ascending
    outcome: csr_matrix  # (units, outcomes): the mean number, the share of yes, or the share of each class
    controls: np.ndarray  # (units, controls): a number, or the index of a class

    def __len__(self) -> int:
        return len(self.texts)

    def __getitem__(self, at: np.ndarray | slice) -> "Units":
        return Units(self.texts[at], self.clusters[at], self.outcome[at], self.controls[at])

    def sample(self, count: int) -> "Units":
        """Return up to `count` units, which are spread evenly over the clusters, however large those are."""
        return self if len(self) <= count else self[np.arange(count) * len(self) // count]


@dataclass(frozen=True)
class Split:
    """The two halves of a table, and all that is held fixed in them. `Units.controls` has a column for each control."""

    choosing: Units
    testing: Units
    controls: list[Variable]
    blocks: int  # how many blocks of time or of neighbouring rows there are, if any
    notes: list[str]


def _make_units(
    texts: np.ndarray, hashes: np.ndarray, clusters: np.ndarray, rows: UsableRows, held: list[Variable]
) -> Units:
    """Return the units of the used rows, for each of which `texts`, `hashes` and `clusters` have an entry."""
    values = rows.target.values[rows.is_used]
    controls = np.column_stack([np.zeros((len(texts), 0)), *(control.values[rows.is_used] for control in held)])
    keys = [*controls.T, hashes, clusters]
    order = np.lexsort(keys)
    is_first = np.r_[True, np.any([key[order][1:] != key[order][:-1] for key in keys], axis=0)]
    firsts, owners = order[is_first], np.cumsum(is_first) - 1
    sizes = np.bincount(owners)
    if rows.target.kind in (NUMBER, YES_NO):
        outcome = csr_matrix(np.bincount(owners, values[order])[:, None] / sizes[:, None])
    else:
        shape = len(firsts), len(rows.target.classes)
        outcome = csr_matrix((1 / sizes[owners], (owners, values[order].astype(np.int64))), shape)
    return Units(texts[firsts], np.unique(clusters[firsts], return_inverse=True)[1], outcome, controls[firsts])


def _alternate(units: Units, kind: str) -> np.ndarray:
    """Return a mask of every second cluster, so that each half gets about half of every class and of every size."""
    _, firsts, sizes = np.unique(units.clusters, return_index=True, return_counts=True)
    own, classes = units.outcome[firsts], np.zeros(len(firsts))
    if kind != NUMBER:
        classes = own.toarray()[:, 0] > 0.5 if kind == YES_NO else own.argmax(1).A1
    is_testing = np.zeros(len(firsts), bool)
    is_testing[np.lexsort([np.log2(sizes).astype(int), classes])[::2]] = True
    return is_testing


def _halves(units: Units, rows: UsableRows, are_blocks: bool, seed: int) -> tuple[Units, Units]:
    if (count := units.clusters[-1] + 1) < FEWEST_CLUSTERS:
        cure = (
            f"A column with so few values is better given as {option('controls')}."
            if rows.group
            else "Give more texts."
        )
        raise FactorizeError(
            f"The rows fall into {count} group(s) of texts that belong together or are nearly the same, and splitting "
            f"and testing need at least {FEWEST_CLUSTERS}. {cure}"
        )
    if are_blocks:
        is_testing = (np.arange(count) * _STRETCHES // count + seed) % 2 == 1
        shuffled = np.random.default_rng(seed).permutation(count)
        order = np.argsort(shuffled[units.clusters], kind="stable")
        units, is_testing = replace(units, clusters=shuffled[units.clusters])[order], is_testing[np.argsort(shuffled)]
    else:
        is_testing = _alternate(units, rows.target.kind)
    parts = units[~is_testing[units.clusters]], units[is_testing[units.clusters]]
    if not all((part.outcome.max(axis=0) != part.outcome.min(axis=0)).nnz for part in parts):
        raise FactorizeError(
            f"In one half of the rows, every text has the same {rows.target.name}. Either few rows or groups differ in "
            "that, or each text occurs with every value."
        )
    return parts


def split_table(table: Table, rows: UsableRows, seed: int) -> Split:
    """Return the choosing half and the testing half, which share no cluster."""
    found = find_dependence(table, rows, seed)
    units = _make_units(table.texts[rows.is_used], found.hashes, found.clusters, rows, found.controls)
    return Split(*_halves(units, rows, found.are_blocks, seed), found.controls, found.blocks, found.notes)
