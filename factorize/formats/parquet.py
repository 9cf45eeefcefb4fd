"""Write five Parquet tables that join on `factor`, `window` and `token`, and to the user's table on `source`."""

from collections.abc import Iterator
from pathlib import Path

import numpy as np
import pyarrow as pa
from pyarrow.parquet import ParquetWriter

from factorize.codes import tables
from factorize.factors.contexts import Context, piece_of
from factorize.formats.selection import DESCRIPTION_COLUMNS, Selection, optional_columns, optional_values
from factorize.progress import Progress

_FACTOR = pa.schema(
    {
        "factor": pa.int32(),
        "level": pa.string(),
        "peak_layer": pa.int32(),
        "density": pa.float64(),
        "top_words": pa.list_(pa.string()),
        "label": pa.string(),
        "reach": pa.float64(),
        "stability": pa.float64(),
        "positional": pa.bool_(),
        "layers": pa.list_(pa.int32()),
        "importance": pa.list_(pa.float32()),
        "atom": pa.list_(pa.float32()),
    }
)
_OPTIONAL = {"tier": pa.int32(), "parents": pa.list_(pa.int32()), "children": pa.list_(pa.int32())}
_OPTIONAL |= zip(DESCRIPTION_COLUMNS, (pa.string(), pa.float64(), pa.float64(), pa.string()), strict=True)
_CONTEXT = {
    "factor": pa.int32(),
    "layer": pa.int32(),
    "activation": pa.float32(),
    "text": pa.large_string(),
    "start": pa.int32(),
    "end": pa.int32(),
    "token": pa.int64(),
    "window": pa.int64(),
}
_CODE = pa.schema(
    {"layer": pa.int32(), "token": pa.int64(), "factor": pa.int32(), "activation": pa.float32(), "outlier": pa.bool_()}
)
_BATCH_FACTORS = 4096
_GROUP_ROWS = 200_000


def _write(path: Path, parts: Iterator[pa.Table]) -> None:
    """Write one or more tables as one file. Small ones are joined, since readers skip or scan whole row groups."""
    waiting = [next(parts)]
    with path.open("wb") as file, ParquetWriter(file, waiting[0].schema, compression="zstd") as writer:
        for part in parts:
            if sum(map(len, waiting)) >= _GROUP_ROWS:
                writer.write_table(pa.concat_tables(waiting))
                waiting = []
            waiting.append(part)
        writer.write_table(pa.concat_tables(waiting))


def _factors(selection: Selection) -> Iterator[pa.Table]:
    schema = pa.schema([*_FACTOR, *((name, _OPTIONAL[name]) for name in optional_columns(selection.reader))])
    for start in range(0, len(selection.factors), _BATCH_FACTORS):
        rows = [
            {
                **vars(factor),
                **optional_values(factor),
                "stability": factor.best_match and factor.best_match.cosine,
                "layers": selection.layers,
                "atom": selection.reader.dictionary.atoms[factor.factor],
            }
            for factor in map(selection.describe, selection.factors[start : start + _BATCH_FACTORS])
        ]
        yield pa.Table.from_pylist(rows, schema)


def _context_table(contexts: list[Context], keys: tables.KeyTypes, with_roles: bool) -> pa.Table:
    columns = {name: pa.array([getattr(each, name) for each in contexts], kind) for name, kind in _CONTEXT.items()}
    pieces = pa.array([piece_of(each) for each in contexts], pa.string())
    sources = tables.source_array([each.source for each in contexts], keys)
    roles = {"role": pa.array([each.role for each in contexts], pa.string())} if with_roles else {}
    return pa.table({**columns, "piece": pieces, "source": sources, **roles})


def _codes(selection: Selection) -> Iterator[pa.Table]:
    numbers = np.array(selection.factors, np.int32)
    for done, layer in enumerate(selection.layers, 1):
        first = 0
        for codes, outliers in selection.codes(layer):
            rows = np.repeat(np.arange(codes.shape[0]), np.diff(codes.indptr))
            columns = [np.full(codes.nnz, layer, np.int32), first + rows, numbers[codes.indices], codes.data]
            yield pa.table([*columns, outliers[rows]], schema=_CODE)
            first += codes.shape[0]
        selection.report(Progress("codes", done, len(selection.layers), "layers"))


def write_parquet(selection: Selection, folder: Path) -> None:
    reader = selection.reader
    folder.mkdir()
    _write(folder / "factors.parquet", _factors(selection))
    if selection.has_text():
        keys = tables.run_key_types(reader)
        contexts = (_context_table(found, keys, reader.has_roles) for _, found in selection.entries())
        _write(folder / "contexts.parquet", contexts)
    if reader.folder.has("text") and selection.has_corpus():
        _write(folder / "tokens.parquet", tables.token_tables(reader, keys))
        _write(folder / "windows.parquet", tables.window_tables(reader, keys))
    if selection.has_codes():
        _write(folder / "codes.parquet", _codes(selection))
