"""A run's tokens and windows as Arrow tables, and its codes as a matrix with the same rows as its tokens."""

from collections.abc import Iterator, Sequence

import numpy as np
import pyarrow as pa
from scipy.sparse import csr_matrix, vstack

from factorize.store.codes import stored_codes
from factorize.store.reader import Reader
from factorize.store.text import Source, text_shards


def source_array(sources: Sequence[Source], whole_ids: bool) -> pa.Array:
    fields = [("file", pa.string()), ("line", pa.int64()), ("row", pa.int64()), ("offset", pa.int64())]
    kind = pa.struct([*fields, ("id", pa.int64() if whole_ids else pa.string())])
    rows = [vars(s) if whole_ids or s.id is None else {**vars(s), "id": str(s.id)} for s in sources]
    return pa.array(rows, kind)


def has_whole_ids(reader: Reader) -> bool:
    """A column has one type, so ids stay numbers only if all of them are."""
    if not reader.folder.stage("collect").settings["id_column"]:
        return False
    shards = text_shards(reader.folder, reader.layout)
    ids = (source.id for shard, windows in shards for window in windows for source in shard.sources(window))
    return all(id is None or (type(id) is int and abs(id) < 2**63) for id in ids)


def token_table(
    texts: Sequence[str], tokens: Sequence[np.ndarray], sources: pa.Array, first_token: int = 0, first_window: int = 0
) -> pa.Table:
    """From each window's text, (tokens, 3) table and source. `start` and `end` count in the passage."""
    windows = np.repeat(np.arange(len(texts)), [len(table) for table in tokens])
    ids, starts, ends = np.concatenate([*tokens, np.zeros((0, 3), np.int32)]).T
    offsets = sources.field("offset").to_numpy()[windows]
    pieces = (text[start:end] for text, table in zip(texts, tokens, strict=True) for _, start, end in table.tolist())
    return pa.table(
        {
            "token": first_token + np.arange(len(windows)),
            "window": first_window + windows,
            "token_id": ids,
            "text": pa.array(pieces, pa.large_string()),
            "start": starts + offsets,
            "end": ends + offsets,
            "source": sources.take(pa.array(windows, pa.int64())),
        }
    )


def token_tables(reader: Reader, whole_ids: bool) -> Iterator[pa.Table]:
    """A shard at a time."""
    for shard, windows in text_shards(reader.folder, reader.layout):
        sources = source_array([shard.sources(window, 1)[0] for window in windows], whole_ids)
        texts, tokens = [*map(shard.text, windows)], [*map(shard.tokens_in, windows)]
        held_out = np.repeat(reader.layout.held_out[windows], reader.layout.lengths[windows])
        yield token_table(texts, tokens, sources, shard.first_token, windows[0]).append_column("held_out", [held_out])


def window_tables(reader: Reader, whole_ids: bool) -> Iterator[pa.Table]:
    for shard, windows in text_shards(reader.folder, reader.layout):
        sources = [*map(shard.sources, windows)]
        flat = source_array([source for window in sources for source in window], whole_ids)
        yield pa.table(
            {
                "window": windows,
                "text": pa.array(map(shard.text, windows), pa.large_string()),
                "first_token": reader.layout.token_bounds[windows],
                "tokens": reader.layout.lengths[windows],
                "held_out": reader.layout.held_out[windows],
                "sources": pa.LargeListArray.from_arrays(np.cumsum([0, *map(len, sources)]), flat),
            }
        )


def run_tokens(reader: Reader) -> pa.Table:
    return pa.concat_tables(token_tables(reader, has_whole_ids(reader)))


def run_windows(reader: Reader) -> pa.Table:
    return pa.concat_tables(window_tables(reader, has_whole_ids(reader)))


def run_codes(reader: Reader, layer: int) -> csr_matrix:
    return vstack(list(stored_codes(reader.folder, reader.layout, layer)), format="csr")
