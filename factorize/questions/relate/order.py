"""Rows that are near in time often share both a subject and an outcome, so they are split and tested in blocks."""

import numpy as np
from scipy import stats

from factorize.tables.kinds import NUMBER
from factorize.tables.variables import Variable

_BLOCKS, _ROWS_PER_BLOCK = (40, 120), 5  # the least and the most blocks, and the least rows of one
_REACHES = (1, 4, 16, 64)  # each row is compared with this many rows before it
_CLEAR = 2.75  # standard errors. About one table in a hundred passes it by chance.
_MOST_REVERSALS = 0.01  # the share of the steps that may go the other way in a sorted column
_COMPARED_CLASSES, _SWEEPS, _BINS = 20, 3, 20


def is_sorted(target: Variable, rows: np.ndarray) -> bool:
    """Say whether the rows were sorted by the target. Their order then follows from it, and tells nothing."""
    steps = np.diff(target.values[rows])
    # A table with many values may be a few sorted parts, one after the other.
    if target.kind == NUMBER:
        return bool(min((steps > 0).sum(), (steps < 0).sum()) <= _MOST_REVERSALS * np.count_nonzero(steps))
    return int(np.count_nonzero(steps)) < len(target.classes) * (3 if len(target.classes) >= 5 else 1)


def _unexplained(target: Variable, controls: list[Variable], rows: np.ndarray) -> np.ndarray:
    """Return the target's ranks, or its largest classes (rows, columns), without what the controls roughly explain."""
    values = target.values[rows]
    if target.kind == NUMBER:
        columns = stats.rankdata(values)[:, None]
    else:
        columns = 1.0 * (values[:, None] == np.argsort(-np.bincount(values.astype(int)))[:_COMPARED_CLASSES])
    columns -= columns.mean(axis=0)
    groups = []
    for control in controls:
        own = control.values[rows]
        own = stats.rankdata(own) * _BINS // len(own) if control.kind == NUMBER else own
        groups.append(np.unique(own, return_inverse=True)[1])
    for group in groups * _SWEEPS:
        columns -= (np.stack([np.bincount(group, column) for column in columns.T]) / np.bincount(group)).T[group]
    return columns.round(9)


def neighbours_are_alike(target: Variable, controls: list[Variable], rows: np.ndarray) -> bool:
    """Say whether some rows, in the order given, have targets that are more like their neighbours' than by chance."""
    columns = _unexplained(target, controls, rows)
    sums, places = np.vstack([0 * columns[:1], np.cumsum(columns, axis=0)]), np.arange(len(rows))
    for reach in _REACHES:
        products = (columns * (sums[places] - sums[np.maximum(places - reach, 0)])).sum(axis=1)
        if products.sum() > _CLEAR * np.linalg.norm(products):
            return True
    return False


def cut_into_blocks(times: np.ndarray) -> np.ndarray:
    """Return the number of each time's block. Blocks are about equally large, and equal times share one."""
    count = min(int(np.clip(np.sqrt(len(times)), *_BLOCKS)), max(len(times) // _ROWS_PER_BLOCK, _BLOCKS[0] // 2))
    return np.unique((stats.rankdata(times, "min") - 1) * count // len(times), return_inverse=True)[1]
