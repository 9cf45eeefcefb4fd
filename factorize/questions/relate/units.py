"""From rows to the units of the statistics, and their split into two halves that share nothing.

Rows with the same text and the same controls are one *unit*, with their mean outcome. Units whose texts have the same
words, or which share a group, are one *cluster*. Whole clusters go to the half that chooses factors, or to the half
that tests them. Nothing here depends on the order of the rows.
"""

import hashlib
import re
from dataclasses import dataclass

import numpy as np
from scipy.sparse import csr_matrix
from scipy.sparse.csgraph import connected_components

from factorize.errors import FactorizeError, option
from factorize.questions.relate.outcome import UsableRows
from factorize.questions.relate.result import NUMBER, YES_NO
from factorize.questions.relate.table import Table

FEWEST_CLUSTERS = 20
_WORDS = re.compile(r"\w+").findall


@dataclass(frozen=True)
class Units:
    """Units in a seeded random order of their clusters, so that the first ones are a fair sample."""

    texts: np.ndarray  # (units,) the number of each one's text
    clusters: np.ndarray  # (units,) ascending
    outcome: csr_matrix  # (units, outcomes): the mean number, the share of yes, or the share of each class
    controls: np.ndarray  # (units, controls): a number, or the index of a class

    def __len__(self) -> int:
        return len(self.texts)

    def __getitem__(self, at: np.ndarray | slice) -> "Units":
        return Units(self.texts[at], self.clusters[at], self.outcome[at], self.controls[at])


def _hashes(texts: list[str], seed: int) -> np.ndarray:
    key = str(seed).encode()[-64:]
    digests = (hashlib.blake2b(text.encode(), digest_size=8, key=key).digest() for text in texts)
    return np.frombuffer(b"".join(digests), np.int64)


def _clusters_of_texts(table: Table, rows: UsableRows, seed: int) -> np.ndarray:
    """Return each text's cluster. Clusters are numbered in the order of their least hash."""
    wordings = [" ".join(_WORDS(passage.text.casefold())) or passage.text for passage in table.passages]
    distinct, numbers = np.unique(_hashes(wordings, seed), return_inverse=True)
    if rows.group is None:
        return numbers
    is_linked = ~np.isnan(rows.group.values) & rows.is_used
    ends = numbers[table.texts[is_linked]], len(distinct) + rows.group.values[is_linked].astype(np.int64)
    size = max(len(distinct), int(ends[1].max(initial=0)) + 1)
    _, components = connected_components(csr_matrix((np.ones(len(ends[0]), bool), ends), (size, size)), directed=False)
    least = np.full(components.max() + 1, size)
    np.minimum.at(least, components, np.arange(size))
    return least[components[numbers]]


def _make_units(table: Table, rows: UsableRows, seed: int) -> Units:
    texts, values = table.texts[rows.is_used], rows.target.values[rows.is_used]
    controls = np.column_stack([np.zeros((len(texts), 0)), *(c.values[rows.is_used] for c in rows.controls)])
    clusters = _clusters_of_texts(table, rows, seed)[texts]
    keys = [*controls.T, _hashes([passage.text for passage in table.passages], seed)[texts], clusters]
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


def split_table(table: Table, rows: UsableRows, seed: int) -> tuple[Units, Units]:
    """Return the choosing half and the testing half. Each gets about half of every class."""
    units, kind = _make_units(table, rows, seed), rows.target.kind
    _, firsts, sizes = np.unique(units.clusters, return_index=True, return_counts=True)
    if len(firsts) < FEWEST_CLUSTERS:
        raise FactorizeError(
            f"The rows fall into {len(firsts)} group(s) of texts that belong together, and splitting and testing need "
            f"at least {FEWEST_CLUSTERS}. A column with so few values is better given as {option('controls')}."
        )
    own, classes = units.outcome[firsts], np.zeros(len(firsts))
    if kind != NUMBER:
        classes = own.toarray()[:, 0] > 0.5 if kind == YES_NO else own.argmax(1).A1
    is_testing = np.zeros(len(firsts), bool)
    is_testing[np.lexsort([np.log2(sizes).astype(int), classes])[::2]] = True
    is_testing = np.repeat(is_testing, sizes)
    parts = units[~is_testing], units[is_testing]
    if not all((part.outcome.max(axis=0) != part.outcome.min(axis=0)).nnz for part in parts):
        raise FactorizeError(
            f"In one half of the rows, every text has the same {rows.target.name}. Either few rows or groups differ in "
            "that, or each text occurs with every value."
        )
    return parts
