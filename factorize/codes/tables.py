"""A run's tokens and windows as Arrow tables, and its codes as a matrix with the same rows as its tokens."""

from collections.abc import Iterable, Iterator, Mapping, Sequence

import numpy as np
import pyarrow as pa
from scipy.sparse import csr_matrix, vstack

from factorize.corpus.windows import Window
from factorize.store.codes import stored_codes
from factorize.store.reader import Reader
from factorize.store.text import Source, text_shards

# For each of a source's keys that a table has, `id` and perhaps `index`: whether it is given as a whole number.
KeyTypes = Mapping[str, bool]


def key_types(sources: Iterable[Source]) -> KeyTypes:
    """Return the types of the key columns. A column holds numbers only if all of its keys are numbers."""
    types: dict[str, bool] = {}
    for source in sources:
        for name in ("id", "index"):
            if (key := getattr(source, name)) is not None:
                types[name] = types.get(name, True) and type(key) is int and abs(key) < 2**63
    return {"id": False, **types}


def run_key_types(reader: Reader) -> KeyTypes:
    has_ids, shards = reader.folder.stage("collect").settings["id_column"], text_shards(reader.folder, reader.layout)
    keyed = ((shard, windows) for shard, windows in shards if has_ids or shard.has_indexes)
    types = key_types(source for shard, windows in keyed for window in windows for source in shard.sources(window))
    return types if has_ids else {**types, "id": False}


def source_array(sources: Sequence[Source], keys: KeyTypes) -> pa.Array:
    fields = [("file", pa.string()), ("line", pa.int64()), ("row", pa.int64()), ("offset", pa.int64())]
    kind = pa.struct([*fields, *((name, pa.int64() if is_whole else pa.string()) for name, is_whole in keys.items())])
    as_text = [name for name, is_whole in keys.items() if not is_whole]
    rows = [vars(s) | {name: str(key) for name in as_text if (key := getattr(s, name)) is not None} for s in sources]
    return pa.array(rows, kind)


def token_table(
    windows: Sequence[Window], sources: pa.Array, with_roles: bool, first_token: int = 0, first_window: int = 0
) -> pa.Table:
    """Return a row for each token of the windows, which have one source each. Spans count in the passage."""
    numbers = np.repeat(np.arange(len(windows)), [len(window.tokens) for window in windows])
    ids, starts, ends = np.concatenate([*(window.tokens for window in windows), np.zeros((0, 3), np.int32)]).T
    offsets = sources.field("offset").to_numpy()[numbers]
    columns = {
        "token": first_token + np.arange(len(numbers)),
        "window": first_window + numbers,
        "token_id": ids,
        "text": pa.array((piece for window in windows for piece in window.pieces()), pa.large_string()),
        "start": starts + offsets,
        "end": ends + offsets,
        "source": sources.take(pa.array(numbers, pa.int64())),
    }
    if with_roles:
        columns["role"] = pa.array((role for window in windows for role in window.roles()), pa.string())
    return pa.table(columns)


def token_tables(reader: Reader, keys: KeyTypes) -> Iterator[pa.Table]:
    """Yield the table of tokens, one shard at a time."""
    reader.folder.require_part("corpus")
    for shard, windows in text_shards(reader.folder, reader.layout):
        sources = source_array([shard.sources(window, 1)[0] for window in windows], keys)
        table = token_table([*map(shard.window, windows)], sources, reader.has_roles, shard.first_token, windows[0])
        held_out = np.repeat(reader.layout.held_out[windows], reader.layout.lengths[windows])
        yield table.append_column("held_out", [held_out])


def window_tables(reader: Reader, keys: KeyTypes) -> Iterator[pa.Table]:
    reader.folder.require_part("corpus")
    for shard, windows in text_shards(reader.folder, reader.layout):
        sources = [*map(shard.sources, windows)]
        flat = source_array([source for window in sources for source in window], keys)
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
    return pa.concat_tables(token_tables(reader, run_key_types(reader)))


def run_windows(reader: Reader) -> pa.Table:
    return pa.concat_tables(window_tables(reader, run_key_types(reader)))


def run_codes(reader: Reader, layer: int, skip_outliers: bool) -> csr_matrix:
    return vstack(list(stored_codes(reader.folder, reader.layout, layer, skip_outliers)), format="csr")
