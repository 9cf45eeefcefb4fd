"""Choosing a format, and putting an export in its place: whole or not at all, and over nothing unasked."""

from pathlib import Path

from factorize.config import PathLike
from factorize.errors import FactorizeError
from factorize.formats.array_formats import write_hdf5, write_npz
from factorize.formats.selection import Selection
from factorize.formats.text_formats import CSV_FILES, write_csv, write_jsonl
from factorize.store.disk import replacing

_WRITERS = {"npz": write_npz, "hdf5": write_hdf5, "csv": write_csv, "jsonl": write_jsonl}
_ALIASES = {"h5": "hdf5", "ndjson": "jsonl"}


def export(selection: Selection, format: str | None, out: PathLike, overwrite: bool) -> Path:
    path = Path(out).expanduser()
    name = (format or path.suffix[1:]).lower()
    name = _ALIASES.get(name, name)
    if name not in _WRITERS:
        problem = f"There is no format {format!r}" if format else f"The name {path.name!r} shows no format"
        raise FactorizeError(f"{problem}. Give --format as one of: {', '.join(_WRITERS)}.")
    if path.exists() and path.is_dir() != (name == "csv"):
        raise FactorizeError(
            f"An export to {name} is a {'folder' if name == 'csv' else 'file'}, and {out} is not. Give another --out."
        )
    selection.reader.folder.require("encode")
    selection.reader.folder.refuse_own_file(path)
    for target in [path / file for file in CSV_FILES] if name == "csv" else [path]:
        if target.exists() and not overwrite:
            raise FactorizeError(f"{target} exists. Give another --out, or add --overwrite.")
    with replacing(path) as partial:
        _WRITERS[name](selection, partial)
    return path
