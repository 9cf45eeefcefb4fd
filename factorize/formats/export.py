"""Choosing a format, and putting an export in its place: whole or not at all, and over nothing unasked."""

import os
from collections.abc import Callable
from pathlib import Path
from pkgutil import resolve_name

from factorize.config import EXPORT_FORMATS, PathLike
from factorize.errors import FactorizeError, warn
from factorize.formats.selection import Selection
from factorize.store.disk import replacing, require_place
from factorize.store.parts import CARD, LABELS, MANIFEST, RESULTS, STAGE_OF

# By name, so that a format does not wait for another's libraries.
_WRITERS = {
    "npz": "array_formats:write_npz",
    "safetensors": "array_formats:write_safetensors",
    "hdf5": "hdf5:write_hdf5",
    "csv": "text_formats:write_csv",
    "jsonl": "text_formats:write_jsonl",
    "parquet": "parquet:write_parquet",
    "projector": "projector:write_projector",
    "npy": "paper:write_npy",
    "saelens": "saelens:write_saelens",
    "run": "small_run:write_run",
}
# Of the formats that are folders: the names that each may write.
_ENTRIES = {
    "csv": ["factors.csv", "contexts.csv"],
    "parquet": [f"{table}.parquet" for table in ("factors", "contexts", "tokens", "windows", "codes")],
    "projector": ["vectors.tsv", "metadata.tsv", "projector_config.pbtxt"],
    "saelens": ["cfg.json", "sae_weights.safetensors", "layer-[0-9][0-9]"],
    "run": [MANIFEST, CARD, LABELS, RESULTS, *STAGE_OF],
}
_ALIASES = {"h5": "hdf5", "ndjson": "jsonl", "tsv": "projector", "paper": "npy"}


def choose_format(format: str | None, out: PathLike) -> str:
    name = str(format or Path(out).suffix[1:]).lower()
    if (name := _ALIASES.get(name, name)) not in EXPORT_FORMATS:
        problem = f"There is no format {format!r}" if format else f"The name {Path(out).name!r} shows no format"
        raise FactorizeError(f"{problem}. Give --format as one of: {', '.join(EXPORT_FORMATS)}.")
    if (ending := Path(out).suffix[1:].lower()) in EXPORT_FORMATS and ending != name:
        warn(f"{out} gets the format {name}, though its name ends in .{ending}.")
    return name


def export(selection: Selection, format: str, out: PathLike, overwrite: bool) -> Path:
    path, folder, is_folder = Path(out).expanduser(), selection.reader.folder, format in _ENTRIES
    if format != "run" and (selection.with_codes or not selection.with_text):
        raise FactorizeError(f"--with-codes and --no-text go with --format run, not {format}.")
    require_place(path)
    if path.exists() and path.is_dir() != is_folder:
        kind = "folder" if is_folder else "file"
        raise FactorizeError(f"An export to {format} is a {kind}, and {out} is not. Give another --out.")
    found = [entry for name in _ENTRIES[format] for entry in path.glob(name)] if is_folder else [path]
    found = [entry for entry in found if os.path.lexists(entry)]
    for target in (path, *found):
        folder.refuse_own_file(target)
    if found and format == "run":
        from factorize.formats.small_run import check_replaceable

        check_replaceable(path, selection, overwrite)
    if found and not overwrite:
        raise FactorizeError(f"{found[0]} exists. Give another --out, or add --overwrite.")
    write: Callable[[Selection, Path], None] = resolve_name(f"{__package__}.{_WRITERS[format]}")
    with replacing(path, stale=found if is_folder else ()) as partial:
        write(selection, partial)
        folder.refresh()  # what was read of another run must not get the final name
    return path
