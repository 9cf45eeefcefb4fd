"""Find what makes the rows of a table depend on each other: their wording, their groups, and their time."""

import hashlib
import re
from dataclasses import dataclass

import numpy as np
from scipy import stats

from factorize.errors import FactorizeError, option
from factorize.questions.relate.basis import MOST_DENSE_CLASSES
from factorize.questions.relate.near_duplicates import find_families, link
from factorize.questions.relate.order import cut_into_blocks, is_sorted, neighbours_are_alike
from factorize.questions.relate.outcome import UsableRows
from factorize.tables.kinds import CLASSES, NUMBER
from factorize.tables.table import Table
from factorize.tables.variables import Variable

FEWEST_CLUSTERS = 20
ROW_ORDER, WORDING = "the order of the rows", "shared wording"  # the names of controls that are no columns
_WORDS = re.compile(r"\w+").findall
_WORTH_A_NOTE = 0.02  # the share of near-duplicates from which they are mentioned
_ROWS_PER_NAME = 10  # Whole numbers that repeat this often are always held fixed as names, which then costs little.


@dataclass(frozen=True)
class Dependence:
    """How the used rows belong together. `hashes` and `clusters` have an entry for each of them."""

    hashes: np.ndarray  # of their texts, which gives a seeded order
    clusters: np.ndarray
    are_blocks: bool  # whether the clusters are blocks of time, which are numbered in their order
    blocks: int  # how many blocks of time or of neighbouring rows are held fixed, if any
    controls: list[Variable]  # the user's, and all else that must be held fixed
    notes: list[str]


def _hashes(texts: list[str], seed: int) -> np.ndarray:
    key = str(seed).encode()[-64:]
    digests = (hashlib.blake2b(text.encode(), digest_size=8, key=key).digest() for text in texts)
    return np.frombuffer(b"".join(digests), np.int64)


def _as_classes(name: str, values: np.ndarray) -> Variable:
    distinct, numbers = np.unique(values, return_inverse=True)
    return Variable(name, CLASSES, numbers * 1.0, [*map(str, distinct)])


def _may_be_names(control: Variable, target: Variable, rows: np.ndarray) -> bool:
    """Say whether a control's numbers may only name things, such as teams. `rows` are in an order that means nothing.

    Numbers that repeat seldom count as names if rows with the same number are more alike than rows with the next one.
    """
    values = control.values[rows]
    if control.kind != NUMBER or (values % 1).any():
        return False
    if len(np.unique(values)) * _ROWS_PER_NAME <= len(rows):
        return True
    order = np.argsort(values, kind="stable")
    steps, is_same = np.abs(np.diff(target.values[rows][order])), np.diff(values[order]) == 0
    steps = steps if target.kind == NUMBER else 1.0 * (steps > 0)
    return bool(is_same.any() and stats.mannwhitneyu(steps[is_same], steps[~is_same], alternative="less").pvalue < 0.01)


def _clusters_of_texts(
    table: Table, rows: UsableRows, hashes: np.ndarray, seed: int
) -> tuple[np.ndarray, np.ndarray, int]:
    """Return each text's cluster and template, and how many texts have near-duplicates.

    Clusters are numbered in the order of their least hash.
    """
    used = np.unique(table.texts[rows.is_used])
    wordings = _hashes([" ".join(_WORDS(own.text.casefold())) or own.text for own in table.passages], seed)
    used = used[np.lexsort([hashes[used], wordings[used]])]
    texts, places = [table.passages[at].text for at in used], np.zeros(len(hashes), np.int64)
    places[used] = np.arange(len(used))
    small, large = find_families(texts)
    # Each text is linked to its family, its wording and its groups, which are numbered after the texts.
    links = [
        (np.arange(len(used)), small),
        (np.arange(len(used)), len(used) + np.unique(wordings[used], return_inverse=True)[1]),
    ]
    if rows.group:
        is_linked = ~np.isnan(rows.group.values) & rows.is_used
        links.append((places[table.texts[is_linked]], 2 * len(used) + rows.group.values[is_linked].astype(np.int64)))
    firsts, seconds = map(np.concatenate, zip(*links, strict=True))
    clusters = link(seconds.max() + 1, firsts, seconds)  # which numbers them in the order of their first member
    return clusters[places], large[places], int((np.bincount(small)[small] > 1).sum())


def _times(table: Table, rows: UsableRows, controls: list[Variable], clusters: np.ndarray) -> Variable | None:
    """Return what orders the rows in time: the user's column, or the rows' order if neighbours have like targets."""
    if rows.time:
        return rows.time
    used = np.flatnonzero(rows.is_used)
    used = used[np.sort(np.unique(table.texts[used], return_index=True)[1])]
    apart = used[np.r_[True, np.diff(clusters[used]) != 0]]  # Rows of one cluster are known to be alike.
    is_ordered = not is_sorted(rows.target, used) and neighbours_are_alike(rows.target, controls, apart)
    return Variable(ROW_ORDER, NUMBER, np.arange(len(clusters)) * 1.0) if is_ordered else None


def _in_blocks(clusters: np.ndarray, blocks: np.ndarray) -> np.ndarray:
    """Return each row's larger cluster. A cluster that spans several blocks goes whole to the place of its middle."""
    _, clusters, sizes = np.unique(clusters, return_inverse=True, return_counts=True)
    middles = np.bincount(clusters, blocks) / sizes
    if (middles[clusters] == blocks).mean() > 0.5:
        return np.unique(middles.round(), return_inverse=True)[1][clusters]
    # Most clusters span several blocks, so their middles lie close together.
    return cut_into_blocks(stats.rankdata(middles, "ordinal")[clusters])


def find_dependence(table: Table, rows: UsableRows, seed: int) -> Dependence:
    hashes, is_used, notes = _hashes([passage.text for passage in table.passages], seed), rows.is_used, []
    clusters, families, near = _clusters_of_texts(table, rows, hashes, seed)
    clusters, families, hashes = clusters[table.texts], families[table.texts], hashes[table.texts]
    if near >= _WORTH_A_NOTE * is_used.sum():
        notes.append(f"{near:,} texts are nearly the same as others. Such texts stay together, and count as dependent.")

    used = np.flatnonzero(is_used)
    distinct = used[np.unique(hashes[used], return_index=True)[1]]
    names = [_as_classes(own.name, own.values) for own in rows.controls if _may_be_names(own, rows.target, distinct)]
    controls, count = [*rows.controls, *names], 0
    if len(np.unique(families[is_used])) > 1:
        controls.append(_as_classes(WORDING, families))
        sharing = np.count_nonzero(families[is_used])
        notes.append(f"{sharing:,} rows share much of their wording with many others, so that is held fixed.")

    times, clusters, are_blocks = _times(table, rows, controls, clusters), clusters[is_used], False
    if times:
        blocks = np.zeros(len(is_used), np.int64)
        blocks[is_used] = cut_into_blocks(times.values[is_used])
        controls.append(_as_classes(times.name, blocks))
        count, merged = int(blocks.max()) + 1, _in_blocks(clusters, blocks[is_used])
        # A few periods, such as years, are only held fixed.
        clusters = merged if (are_blocks := merged.max() + 1 >= FEWEST_CLUSTERS) else clusters
    if times and not rows.time:
        notes.append(
            f"Neighbouring rows have like values of {rows.target.name!r}, as in a table that is in time order. So rows "
            f"are compared only within {count} blocks of neighbours. If a column gives the order, name it with "
            f"{option('time')}. If the order means nothing, shuffle the rows."
        )
    if len(large := [control for control in controls if len(control.classes) > MOST_DENSE_CLASSES]) > 1:
        raise FactorizeError(
            f"Both {large[0].name!r} and {large[1].name!r} name over {MOST_DENSE_CLASSES} things, and only one such "
            f"column can be held fixed. Give the other as {option('group')}."
        )
    return Dependence(hashes[is_used], clusters, are_blocks, count, controls, notes)
