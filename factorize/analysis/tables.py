"""A run's tokens and windows as Arrow tables, and its codes as a matrix with the same rows as its tokens."""

from collections.abc import Sequence

import numpy as np
import pyarrow as pa
from scipy.sparse import csr_matrix, vstack

from factorize.analysis.reader import Reader
from factorize.store.codes import stored_codes
from factorize.store.text import Source, TextShard


def _source_array(sources: Sequence[Source], whole_ids: bool) -> pa.Array:
    fields = [("file", pa.string()), ("line", pa.int64()), ("row", pa.int64()), ("offset", pa.int64())]
    kind = pa.struct([*fields, ("id", pa.int64() if whole_ids else pa.string())])
    rows = [vars(s) if whole_ids or s.id is None else {**vars(s), "id": str(s.id)} for s in sources]
    return pa.array(rows, kind)


def _has_whole_ids(sources: Sequence[Source]) -> bool:
    """A column has one type, so ids stay numbers only if all of them are."""
    ids = [source.id for source in sources if source.id is not None]
    return bool(ids) and all(type(id) is int and abs(id) < 2**63 for id in ids)


def token_table(texts: Sequence[str], tokens: Sequence[np.ndarray], sources: Sequence[Source]) -> pa.Table:
    """From each window's text, (tokens, 3) table and source. `start` and `end` count in the passage."""
    windows = np.repeat(np.arange(len(texts)), [len(table) for table in tokens])
    ids, starts, ends = np.concatenate([*tokens, np.zeros((0, 3), np.int32)]).T
    offsets = np.array([source.offset for source in sources], np.int64)[windows]
    pieces = (text[start:end] for text, table in zip(texts, tokens, strict=True) for _, start, end in table.tolist())
    return pa.table(
        {
            "token": np.arange(len(windows)),
            "window": windows,
            "token_id": ids,
            "text": pa.array(pieces, pa.large_string()),
            "start": starts + offsets,
            "end": ends + offsets,
            "source": _source_array(sources, _has_whole_ids(sources)).take(pa.array(windows, pa.int64())),
        }
    )


def _windows(reader: Reader) -> tuple[list[str], list[np.ndarray], list[list[Source]]]:
    texts, tokens, sources = [], [], []
    for number in range(reader.layout.shards):
        shard = TextShard(reader.folder, reader.layout, number)
        for window in reader.layout.windows_of(number).tolist():
            texts.append(shard.text(window))
            tokens.append(shard.tokens_in(window))
            sources.append(shard.sources(window))
    return texts, tokens, sources


def run_tokens(reader: Reader) -> pa.Table:
    texts, tokens, sources = _windows(reader)
    table = token_table(texts, tokens, [window[0] for window in sources])
    return table.append_column("held_out", pa.array(np.repeat(reader.layout.held_out, reader.layout.lengths)))


def run_windows(reader: Reader) -> pa.Table:
    texts, _, sources = _windows(reader)
    flat = [source for window in sources for source in window]
    bounds = np.cumsum([0, *map(len, sources)])
    return pa.table(
        {
            "window": np.arange(len(texts)),
            "text": pa.array(texts, pa.large_string()),
            "first_token": reader.layout.token_bounds[:-1],
            "tokens": reader.layout.lengths,
            "held_out": reader.layout.held_out,
            "sources": pa.LargeListArray.from_arrays(bounds, _source_array(flat, _has_whole_ids(flat))),
        }
    )


def run_codes(reader: Reader, layer: int) -> csr_matrix:
    return vstack(list(stored_codes(reader.folder, reader.layout, layer)), format="csr")
