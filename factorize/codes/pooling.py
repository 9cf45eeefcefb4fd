"""Codes of tokens, pooled into one row for each passage."""

from collections.abc import Iterable, Sequence
from dataclasses import replace
from typing import TYPE_CHECKING, Annotated, Any

import numpy as np

from factorize.dictionary.presence import where_present
from factorize.display import Displayed
from factorize.docstrings import documented
from factorize.errors import FactorizeError, warn
from factorize.store.codes import shard_outliers, stored_codes
from factorize.store.partial_passages import read_partial_marks
from factorize.store.reader import Reader
from factorize.store.text import Source, text_shards

if TYPE_CHECKING:
    from scipy.sparse import csr_matrix


POOLS = ("mean", "max", "share")


class Pooled(Displayed):
    """A row of activations for each passage, as `Run.pooled` and `Encoded.pooled` return them.

    >>> pooled = run.pooled(2, pool="max")
    >>> pooled.matrix[~pooled.partial]
    """

    matrix: Annotated["csr_matrix", "A row for each passage, and a column for each factor."]
    sources: Annotated[list[Source], "Where each passage is: its file, line, row, id and index."]
    tokens: Annotated[np.ndarray, "How many tokens each row pools. A row without any is all zero."]
    partial: Annotated[np.ndarray, "For each passage, whether the run's sample has only a part of it."]
    layer: Annotated[int, "The layer."]
    pool: Annotated[str, "How the tokens were pooled."]

    def __repr__(self) -> str:
        size = "{:,} passages by {:,} factors".format(*self.matrix.shape)
        return f"<Pooled: {size}, {self.pool} at layer {self.layer}; {self.partial.sum():,} partly sampled>"

    @documented(
        "A row for each passage, with the columns `file`, `line`, `row`, `id`, `index`, `tokens` and `partial`. Then "
        "comes a sparse column for each factor, named `factor_0`, `factor_1` and so on.",
        'run.pooled(2).to_pandas().nlargest(3, "tokens")',
    )
    def to_pandas(self) -> Any:
        """Convert the rows to a table."""
        import pandas

        columns = self.matrix.tocsc()
        places = {name: [getattr(s, name) for s in self.sources] for name in ("file", "line", "row", "id", "index")}
        # pandas' own conversion takes an absent entry for NaN, and here it is a zero.
        factors = {
            f"factor_{factor}": pandas.arrays.SparseArray(columns[:, factor].toarray()[:, 0], fill_value=0)
            for factor in range(columns.shape[1])
        }
        return pandas.DataFrame({**places, "tokens": self.tokens, "partial": self.partial, **factors})


def check_pool(pool: object) -> str:
    if not isinstance(pool, str) or pool.lower() not in POOLS:
        raise FactorizeError(f"pool must be one of {', '.join(POOLS)}; got {pool!r:.40}.")
    return pool.lower()


def reduce_rows(codes: "csr_matrix", owners: np.ndarray, count: int, combine: np.ufunc) -> "csr_matrix":
    """Combine the rows that have one owner, by `np.add` or `np.maximum`. `owners` (rows,) must be ascending."""
    from scipy.sparse import csr_matrix

    columns = codes.tocsc()  # within a column, the entries of one owner now follow each other
    factors, rows = np.repeat(np.arange(codes.shape[1]), np.diff(columns.indptr)), owners[columns.indices]
    firsts = np.flatnonzero(np.diff(factors * count + rows, prepend=-1))
    values = combine.reduceat(columns.data, firsts)
    return csr_matrix((values, (rows[firsts], factors[firsts])), (count, codes.shape[1]), np.float32)


def _pool_windows(
    parts: Iterable[tuple["csr_matrix", np.ndarray, np.ndarray]], pool: str, skip_outliers: bool
) -> tuple["csr_matrix", np.ndarray]:
    """Return each window's sum or maximum, and its count of tokens.

    A part has codes, a mask of outliers and its windows' lengths. With `skip_outliers`, their rows are empty already.
    """
    from scipy.sparse import vstack

    pooled, counts = [], []
    for codes, outliers, lengths in parts:
        owners = np.repeat(np.arange(len(lengths)), lengths)
        values = (codes > 0).astype(np.float32) if pool == "share" else codes
        pooled.append(reduce_rows(values, owners, len(lengths), np.maximum if pool == "max" else np.add))
        counts.append(np.bincount(owners[~(outliers & skip_outliers)], minlength=len(lengths)))
    return vstack(pooled, format="csr"), np.concatenate(counts)


def pool_passages(
    parts: Iterable[tuple["csr_matrix", np.ndarray, np.ndarray]],
    windows: Sequence[Sequence[int]],
    pool: str,
    skip_outliers: bool,
) -> tuple["csr_matrix", np.ndarray]:
    """Return each passage's row and its count of tokens. `windows` has the numbers of each passage's windows."""
    by_window, counts = _pool_windows(parts, pool, skip_outliers)
    owners = np.repeat(np.arange(len(windows)), [len(own) for own in windows])
    flat = np.fromiter((window for own in windows for window in own), np.int64)
    matrix = reduce_rows(by_window[flat], owners, len(windows), np.maximum if pool == "max" else np.add)
    tokens = np.bincount(owners, counts[flat], len(windows)).astype(np.int64)
    if pool != "max":
        matrix.data /= np.repeat(tokens, np.diff(matrix.indptr))
    return matrix, tokens


def _may_be_partial(reader: Reader, windows: list[list[int]], offsets: list[list[int]]) -> np.ndarray:
    """Mark the passages that may be partial, in a run that did not note which are.

    A passage is surely whole if it has one window, which starts it and is too short to have been cut.
    """
    uncut = reader.folder.stage("collect").settings["window"] // 2 - 2
    pairs = zip(windows, offsets, strict=True)
    marks = np.array([own != [0] or reader.layout.lengths[numbers[0]] >= uncut for numbers, own in pairs], bool)
    if marks.any():
        warn(
            f"{reader.folder.name} is a sample of windows, and did not note which passages it has whole. So all "
            f"{marks.sum():,} that are long enough to have been cut are marked as partial."
        )
    return marks


def pool_run(reader: Reader, layer: int, pool: str, skip_outliers: bool, weak: bool) -> Pooled:
    """Pool a run's stored codes. A window that stands in several passages counts in each."""
    folder, layout, corpus = reader.folder, reader.layout, reader.folder.manifest.corpus
    stored, shards = stored_codes(folder, layout, layer, skip_outliers), range(layout.shards)
    codes = (where_present(own, None if weak else reader.dictionary.thresholds) for own in stored)
    uses = [
        (source, window)
        for shard, numbers in text_shards(folder, layout)
        for window in numbers.tolist()
        for source in shard.sources(window)
    ]
    file_order = {file: number for number, file in enumerate(corpus.files)}
    passages: dict[tuple[int, int], list[int]] = {}
    for use, (source, _) in enumerate(uses):
        passages.setdefault((file_order.get(source.file or "", 0), source.row), []).append(use)
    ordered = [passages[key] for key in sorted(passages)]
    windows = [[uses[use][1] for use in own] for own in ordered]

    outliers = (shard_outliers(folder, layout, shard, layer) for shard in shards)
    lengths = (layout.lengths[layout.windows_of(shard)] for shard in shards)
    matrix, tokens = pool_passages(zip(codes, outliers, lengths, strict=True), windows, pool, skip_outliers)

    has_all = sum(layout.lengths[[window for _, window in uses]].tolist()) == corpus.tokens_read
    if has_all or folder.settings("collect").sample == "passages":
        partial = np.zeros(len(ordered), bool)
    elif (marks := read_partial_marks(folder, len(uses))) is not None:
        partial = marks[[own[0] for own in ordered]]
    else:
        partial = _may_be_partial(reader, windows, [[uses[use][0].offset for use in own] for own in ordered])
    return Pooled(matrix, [replace(uses[own[0]][0], offset=0) for own in ordered], tokens, partial, layer, pool)
