"""From the paths that users give to files, and from a file's name to its format."""

import glob
import json
import os
from collections.abc import Iterable
from pathlib import Path

from factorize.config import PathLike
from factorize.corpus.hub_files import DATASET, download_dataset
from factorize.corpus.streams import UNPACKERS
from factorize.errors import FactorizeError, warn

FORMATS = {
    **dict.fromkeys([".txt", ".text", ".md", ".rst"], "text"),
    ".csv": "csv",
    ".tsv": "tsv",
    **dict.fromkeys([".jsonl", ".ndjson", ".json"], "json"),
    ".parquet": "parquet",
    **dict.fromkeys([".arrow", ".arrows", ".feather"], "arrow"),
    **dict.fromkeys([".xlsx", ".xlsm"], "xlsx"),
    ".conllu": "conllu",
}
TABLES = ("csv", "tsv", "xlsx")
_UNREADABLE = {".xls", ".ods", ".doc", ".docx", ".pdf", ".zip", ".tar", ".tgz", ".7z", ".rar", ".lz4"}
# What the datasets library keeps beside a data set's rows.
_DATASET_MARKS = {"dataset_info.json", "dataset_infos.json", "dataset_dict.json"}
_DATASET_OTHERS = ("state.json", "cache-*.arrow", "*.lock", "README.md", *_DATASET_MARKS)


def suffix(path: Path) -> str:
    """Return a file's ending, less that of any compression."""
    return (Path(path.stem) if path.suffix.lower() in UNPACKERS else path).suffix.lower()


def format_of(path: Path, given: str | None = None) -> str:
    """A file that is named outright and has no known ending is plain text, unless a format is `given`."""
    if given is None and suffix(path) in _UNREADABLE:
        raise FactorizeError(f"Cannot read {path}: save or unpack it as one of {', '.join(FORMATS)}.")
    return {"jsonl": "json"}.get(given or "", given) or FORMATS.get(suffix(path), "text")


def named_files(patterns: Iterable[PathLike]) -> dict[Path, str]:
    """Return each file once, with its name for results. A folder's or a glob's files are in order of name."""
    found: dict[Path, tuple[Path, str]] = {}
    for pattern in patterns:
        if address := DATASET.fullmatch(os.fspath(pattern)):
            files = download_dataset(address, lambda file: suffix(file) in FORMATS and not _is_about_dataset(file))
        else:
            files = {file: str(file) for file in _local_files(pattern)}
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


def _is_about_dataset(file: Path) -> bool:
    return any(map(file.match, _DATASET_OTHERS))


def _listed_parts(folder: Path, files: list[Path], children: list[str]) -> tuple[list[Path], list[str]]:
    """Return the files and the splits that a saved data set lists. Saving over another leaves that one's there too."""
    try:
        if (folder / "dataset_dict.json").exists():
            return [], [name for name in json.loads((folder / "dataset_dict.json").read_bytes())["splits"] if name]
        if (folder / "state.json").exists():
            return [
                folder / file["filename"] for file in json.loads((folder / "state.json").read_bytes())["_data_files"]
            ], []
    except (OSError, ValueError, LookupError, TypeError):
        raise FactorizeError(
            f"The data set in {folder} has a damaged list of its parts. Name its files: '*.arrow'."
        ) from None
    return files, children


def _unlisted(error: OSError) -> None:
    raise FactorizeError(f"Cannot read the folder {error.filename}: {error.strerror}.")


def _folder_files(folder: Path) -> list[Path]:
    files, visited = [], set()
    for parent, children, names in os.walk(folder, onerror=_unlisted, followlinks=True):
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
            own = [file for file in own if not _is_about_dataset(file)]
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
