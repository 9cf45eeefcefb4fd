"""Choosing a format, and putting an export in its place: whole or not at all, and over no file unasked."""

import os
from collections.abc import Callable
from pathlib import Path
from pkgutil import resolve_name

from factorize.arguments import Factors, Numbers, check_count
from factorize.config import EXPORT_FORMATS, PathLike
from factorize.errors import FactorizeError, already_exists, option, warn
from factorize.formats.selection import Selection, text_note
from factorize.progress import Progress, Report, silent
from factorize.session import Session
from factorize.store.disk import replacing, require_place
from factorize.store.parts import CARD, LABELS, MANIFEST, RESULTS, STAGE_OF

# The writers are given by name, so that a format does not wait for another's libraries.
_WRITERS = {
    "npz": "array_formats:write_npz",
    "safetensors": "array_formats:write_safetensors",
    "hdf5": "array_formats:write_hdf5",
    "csv": "text_formats:write_csv",
    "jsonl": "text_formats:write_jsonl",
    "parquet": "parquet:write_parquet",
    "projector": "text_formats:write_projector",
    "npy": "paper:write_npy",
    "saelens": "saelens:write_saelens",
    "run": "small_run:write_run",
}
# For each format that is a folder, these are the names that it may write.
_ENTRIES = {
    "csv": ["factors.csv", "contexts.csv"],
    "parquet": [f"{table}.parquet" for table in ("factors", "contexts", "tokens", "windows", "codes")],
    "projector": ["vectors.tsv", "metadata.tsv", "projector_config.pbtxt"],
    "saelens": ["cfg.json", "sae_weights.safetensors", "layer-[0-9][0-9]"],
    "run": [MANIFEST, CARD, LABELS, RESULTS, *STAGE_OF],
}
_WITH_CORPUS, _WITH_CONTEXTS = ("hdf5", "parquet"), ("csv", "jsonl", "parquet")
_ALIASES = {"h5": "hdf5", "ndjson": "jsonl", "tsv": "projector", "paper": "npy"}


def choose_format(format: str | None, out: PathLike) -> str:
    name = str(format or Path(out).suffix[1:]).lower()
    if (name := _ALIASES.get(name, name)) not in EXPORT_FORMATS:
        problem = f"There is no format {format!r}" if format else f"The name {Path(out).name!r} shows no format"
        raise FactorizeError(f"{problem}. Give {option('format')} as one of: {', '.join(EXPORT_FORMATS)}.")
    if (ending := Path(out).suffix[1:].lower()) in EXPORT_FORMATS and ending != name:
        warn(f"{out} gets the format {name}, though its name ends in .{ending}.")
    return name


def export_run(
    session: Session,
    format: str | None,
    out: PathLike | None,
    factors: Factors | None = None,
    layers: Numbers | None = None,
    n: int | None = None,
    text: bool | None = None,
    codes: bool = False,
    skip_outliers: bool = True,
    overwrite: bool = False,
    report: Report = silent,
) -> Path:
    """Check the arguments of `Run.export`, and write the export."""
    if out is None:
        raise FactorizeError('An export needs a path, as in run.export("npz", "factors.npz").')
    session.folder.require("encode")
    format, reader = choose_format(format, out), session.reader
    layers = reader.middle_layer if layers is None and format == "saelens" else layers
    contexts = session.folder.settings("encode").contexts if n is None else session.contexts(check_count(n, "n"))
    chosen = session.factors(factors), session.layers(layers), contexts
    selection = Selection(reader, *chosen, report, lambda: session.coder().model, skip_outliers, text, codes)
    return _write(selection, format, out, overwrite)


def _write(selection: Selection, format: str, out: PathLike, overwrite: bool) -> Path:
    path, folder, is_folder = Path(out).expanduser(), selection.reader.folder, format in _ENTRIES
    if format != "run" and (selection.with_codes or selection.with_text is not None):
        given = option("codes", True) if selection.with_codes else option("text", selection.with_text)
        raise FactorizeError(f"{given} goes with {option('format', 'run')} alone.")
    if not selection.skip_outliers and format not in _WITH_CORPUS:
        raise FactorizeError(f"{option('skip_outliers', False)} goes with the formats {' and '.join(_WITH_CORPUS)}.")
    require_place(path)
    if path.exists() and path.is_dir() != is_folder:
        kind = "folder" if is_folder else "file"
        raise FactorizeError(f"An export to {format} is a {kind}, and {out} is not. Give another {option('out')}.")
    found = [entry for name in _ENTRIES[format] for entry in path.glob(name)] if is_folder else [path]
    found = [entry for entry in found if os.path.lexists(entry)]
    for target in (path, *found):
        folder.refuse_own_file(target)
    if found and format == "run":
        from factorize.formats.small_run import check_replaceable

        check_replaceable(path, selection, overwrite)
    if found and not overwrite:
        raise already_exists(found[0])
    write: Callable[[Selection, Path], None] = resolve_name(f"{__package__}.{_WRITERS[format]}")
    with replacing(path, stale=found if is_folder else ()) as partial:
        write(selection, partial)
        folder.refresh()  # what was read of another run must not get the final name
    if format in _WITH_CORPUS + _WITH_CONTEXTS:
        is_whole = format in _WITH_CORPUS and folder.has("corpus")
        is_kept = (selection.context_windows() & (format in _WITH_CONTEXTS)) | is_whole
        selection.report(Progress("export", message=text_note("The export", selection.reader, int(is_kept.sum()))))
    return path
