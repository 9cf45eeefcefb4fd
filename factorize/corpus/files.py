"""Find the files that the user's paths name, on disk or on the Hugging Face Hub, and tell each file's format."""

import glob
import json
import os
from collections.abc import Collection, Iterable, Sequence
from pathlib import Path

from factorize.config import PathLike, Settings
from factorize.corpus.hub import DATASET, hub_files
from factorize.corpus.streams import UNPACKERS
from factorize.errors import FactorizeError, option, warn

FORMATS = {
    **dict.fromkeys([".txt", ".text", ".md", ".rst"], "text"),
    ".csv": "csv",
    ".tsv": "tsv",
    **dict.fromkeys([".jsonl", ".ndjson", ".json"], "json"),
    ".parquet": "parquet",
    **dict.fromkeys([".arrow", ".arrows", ".feather"], "arrow"),
    **dict.fromkeys([".xlsx", ".xlsm"], "xlsx"),
    ".conllu": "conllu",
    **dict.fromkeys([".fasta", ".fa", ".faa", ".fna", ".fas", ".ffn"], "fasta"),
}
TABLES = ("csv", "tsv", "xlsx")
# The formats for which each setting of reading means something.
_USED_BY = {
    "text_column": (*TABLES, "json", "parquet", "arrow"),
    "id_column": (*TABLES, "json", "parquet", "arrow"),
    "no_header": TABLES,
    "header_line": TABLES,
    "delimiter": ("csv", "tsv"),
    "quoting": ("csv", "tsv"),
    "sheet": ("xlsx",),
    "split": ("text",),
    "encoding": ("text", "csv", "tsv", "json", "conllu", "fasta"),
}
_UNREADABLE = {".xls", ".ods", ".doc", ".docx", ".pdf", ".zip", ".tar", ".tgz", ".7z", ".rar", ".lz4"}
# The metadata files that the datasets library saves with a data set's rows.
_DATASET_MARKS = {"dataset_info.json", "dataset_infos.json", "dataset_dict.json"}
_DATASET_OTHERS = ("state.json", "cache-*.arrow", "*.lock", "README.md", *_DATASET_MARKS)


def suffix(path: Path) -> str:
    """Return a file's extension, ignoring that of any compression."""
    return (Path(path.stem) if path.suffix.lower() in UNPACKERS else path).suffix.lower()


def format_of(path: Path, given: str | None = None) -> str:
    """Return the `given` format, or else the one that the extension shows. An unknown extension is plain text."""
    if given is None and suffix(path) in _UNREADABLE:
        raise FactorizeError(f"Cannot read {path}: save or unpack it as one of {', '.join(FORMATS)}.")
    return {"jsonl": "json"}.get(given or "", given) or FORMATS.get(suffix(path), "text")


def refuse_idle_settings(files: Sequence[Path], settings: Settings, formats: Collection[str] = ()) -> None:
    """Refuse a setting of reading that none of the files has a use for. With no files, the rows come from Python.

    `formats` are those in which the files are read, if the caller does not go by `format_of`.
    """
    formats = formats or {format_of(file, settings.format) for file in files} or {"arrow"}
    given = [name for name in _USED_BY if getattr(settings, name) != getattr(Settings, name)]
    idle = [name for name in given if not set(_USED_BY[name]) & set(formats)]
    if not files and (idle := idle + ["format"] * bool(settings.format)):
        raise FactorizeError(f"{option(idle[0])} says how to read a file, and the texts are given without one.")
    if idle:
        what = f"{files[0]} is" if len(files) == 1 else f"All {len(files):,} files are"
        kinds = " or ".join("plain text" if kind == "text" else kind for kind in sorted(formats))
        raise FactorizeError(
            f"{what} read as {kinds}, which has no use for {option(idle[0])}. Leave that out, or set "
            f"{option('format')} to the right format, such as csv or jsonl."
        )


def named_files(patterns: Iterable[PathLike]) -> dict[Path, str]:
    """Map each distinct file to the name that results show. The files of a folder or a glob are sorted by name."""
    found: dict[Path, tuple[Path, str]] = {}
    for pattern in patterns:
        address = DATASET.fullmatch(os.fspath(pattern))
        files = hub_files(address, _is_readable) if address else {file: str(file) for file in _local_files(pattern)}
        for file, name in files.items():
            found.setdefault(file.resolve(), (file, name))
    return dict(found.values())


def find_files(patterns: Iterable[PathLike]) -> list[Path]:
    return list(named_files(patterns))


def _local_files(pattern: PathLike) -> list[Path]:
    path = Path("/dev/stdin" if pattern == "-" else pattern).expanduser()
    matches = [path] if path.exists() else sorted(map(Path, glob.glob(str(path), recursive=True)))  # noqa: PTH207
    if not matches:
        cure = "A data set on the Hub is hf://datasets/USER/NAME." if str(pattern)[:3] == "hf:" else "Check the path."
        raise FactorizeError(f"No file or folder matches {str(pattern)[:200]!r}. {cure}")
    return [file for match in matches for file in (_folder_files(match) if match.is_dir() else [match])]


def _is_metadata(file: Path) -> bool:
    return any(map(file.match, _DATASET_OTHERS))


def _is_readable(file: Path) -> bool:
    return suffix(file) in FORMATS and not _is_metadata(file)


def _listed_parts(folder: Path, files: list[Path], children: list[str]) -> tuple[list[Path], list[str]]:
    """Return the files and splits that a saved data set lists. Its folder may also hold those of an earlier save."""
    try:
        if (folder / "dataset_dict.json").exists():
            return [], [name for name in json.loads((folder / "dataset_dict.json").read_bytes())["splits"] if name]
        if (folder / "state.json").exists():
            state = json.loads((folder / "state.json").read_bytes())
            return [folder / file["filename"] for file in state["_data_files"]], []
    except (OSError, ValueError, LookupError, TypeError):
        raise FactorizeError(
            f"The data set in {folder} has a damaged list of its parts. Name its files: '*.arrow'."
        ) from None
    return files, children


def _refuse_folder(error: OSError) -> None:
    raise FactorizeError(f"Cannot read the folder {error.filename}: {error.strerror}.")


def _folder_files(folder: Path) -> list[Path]:
    files, visited = [], set()
    for parent, children, names in os.walk(folder, onerror=_refuse_folder, followlinks=True):
        # A link may lead back to a folder that was read, and a run may be written inside its own corpus's folder.
        is_run = "manifest.json" in names and {".lock", "windows.h5"} & set(names)
        if is_run or (real := os.path.realpath(parent)) in visited:
            children.clear()
            continue
        visited.add(real)
        children[:] = sorted(child for child in children if not child.startswith("."))
        # Excel keeps a file that starts with ~$ beside a workbook that is open.
        own = [Path(parent, name) for name in names if not name.startswith((".", "~$"))]
        if not _DATASET_MARKS.isdisjoint(names):
            own = [file for file in own if not _is_metadata(file)]
            own, children[:] = _listed_parts(Path(parent), own, children)
        files += own
    known = sorted(file for file in files if suffix(file) in FORMATS)
    if not known:
        raise FactorizeError(
            f"The folder {folder} has no file ending in {', '.join(FORMATS)}. "
            f"To read other files, name them: '{folder}/*'."
        )
    if others := sorted(set(files) - set(known)):
        warn(f"Skipped {len(others):,} file(s) of unknown kind in {folder}, such as {others[0].name}.")
    return known
