"""Find the files that the user's paths name, on disk or on the Hugging Face Hub, and tell each file's format."""

import glob
import json
import os
import re
import shutil
from collections.abc import Iterable
from pathlib import Path

from factorize.config import PathLike
from factorize.corpus.streams import UNPACKERS
from factorize.errors import FactorizeError, first_line, warn
from factorize.progress import size_text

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
# The metadata files that the datasets library saves with a data set's rows.
_DATASET_MARKS = {"dataset_info.json", "dataset_infos.json", "dataset_dict.json"}
_DATASET_OTHERS = ("state.json", "cache-*.arrow", "*.lock", "README.md", *_DATASET_MARKS)
# One slash after `hf:` is accepted too, because `Path` collapses two slashes into one.
_DATASET = re.compile(
    r"hf:/+datasets/(?P<name>[\w.-]+/[\w.-]+)(?:@(?P<revision>refs/convert/\w+|[^/]+))?(?:/(?P<part>.*))?", re.ASCII
)


def suffix(path: Path) -> str:
    """Return a file's extension, ignoring that of any compression."""
    return (Path(path.stem) if path.suffix.lower() in UNPACKERS else path).suffix.lower()


def format_of(path: Path, given: str | None = None) -> str:
    """Return the `given` format, or else the one that the extension shows. An unknown extension is plain text."""
    if given is None and suffix(path) in _UNREADABLE:
        raise FactorizeError(f"Cannot read {path}: save or unpack it as one of {', '.join(FORMATS)}.")
    return {"jsonl": "json"}.get(given or "", given) or FORMATS.get(suffix(path), "text")


def named_files(patterns: Iterable[PathLike]) -> dict[Path, str]:
    """Map each distinct file to the name that results show. The files of a folder or a glob are sorted by name."""
    found: dict[Path, tuple[Path, str]] = {}
    for pattern in patterns:
        address = _DATASET.fullmatch(os.fspath(pattern))
        files = _hub_files(address) if address else {file: str(file) for file in _local_files(pattern)}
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


def _download(address: re.Match) -> dict[Path, str]:
    """Download the files that a match of `_DATASET` names. Return each with an address that includes its commit."""
    from huggingface_hub import HfApi, constants, snapshot_download
    from huggingface_hub.utils import filter_repo_objects

    name, part = address["name"], (address["part"] or "").strip("/")
    commit = str(HfApi().dataset_info(name, revision=address["revision"]).sha)
    entries = HfApi().list_repo_tree(name, recursive=True, revision=commit, repo_type="dataset")
    sizes = {entry.path: entry.size for entry in entries if hasattr(entry, "size")}
    readable = [file for file in sizes if suffix(Path(file)) in FORMATS and not _is_metadata(Path(file))]
    matching = filter_repo_objects(readable, allow_patterns=[part, f"{part}/*"] if part else None)
    files = [part] if part in sizes else sorted(matching)
    if not files:
        some = ", ".join(readable[:5]) or "none"
        raise FactorizeError(f"No file of text matches {address[0]}. The data set has files such as: {some}.")
    (cache := Path(constants.HF_HUB_CACHE)).mkdir(parents=True, exist_ok=True)
    folder = cache / f"datasets--{name.replace('/', '--')}" / "snapshots" / commit
    if (size := sum(sizes[file] for file in files if not (folder / file).exists())) > shutil.disk_usage(cache).free:
        raise FactorizeError(
            f"{address[0]} has {size_text(size)} in {len(files):,} file(s), which do not fit on the disk of {cache}. "
            f"Name a part of it, such as hf://datasets/{name}/{files[0]}."
        )
    patterns = [*map(glob.escape, files)]
    folder = Path(snapshot_download(name, repo_type="dataset", revision=commit, allow_patterns=patterns))
    return {folder / file: f"hf://datasets/{name}@{commit}/{file}" for file in files}


def _hub_files(address: re.Match) -> dict[Path, str]:
    try:
        return _download(address)
    except FactorizeError:
        raise
    except Exception as error:  # The Hub client and its HTTP library each have their own error classes.
        raise FactorizeError(
            f"Cannot get {address[0]} from the Hub ({first_line(error)[:160]}). Check the name and the network; a "
            "gated or private data set needs `hf auth login`. Or download it elsewhere, and give its folder."
        ) from None
