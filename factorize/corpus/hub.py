"""Download the files of a data set on the Hugging Face Hub. Addresses and globs mean what they do to `HfFileSystem`."""

import glob
import re
import shutil
from collections.abc import Callable
from pathlib import Path, PurePosixPath
from urllib.parse import unquote

from factorize.errors import FactorizeError, first_line
from factorize.progress import size_text

# One slash after `hf:` is accepted too, because `Path` collapses two slashes into one.
DATASET = re.compile(
    r"hf:/+datasets/(?P<name>[\w.-]+/[\w.-]+)(?:@(?P<revision>refs/convert/[\w.-]+|refs/pr/\d+|[^/]+))?(?:/(?P<part>.*))?",
    re.ASCII,
)


def _matching(files: list[str], pattern: str) -> list[str]:
    """Return the files that match a glob, or that lie in a folder that does."""
    from fsspec.utils import glob_translate

    matches = re.compile(glob_translate(pattern or "**")).match
    return sorted(
        file for file in files if matches(file) or any(matches(str(up)) for up in PurePosixPath(file).parents[:-1])
    )


def _download(address: re.Match, is_readable: Callable[[Path], bool]) -> dict[Path, str]:
    from huggingface_hub import HfApi, constants, snapshot_download, try_to_load_from_cache

    name, part = address["name"], (address["part"] or "").strip("/")
    revision = address["revision"] and unquote(address["revision"])
    # One file at one commit cannot change, so it needs no network. What else a glob matches, only the Hub can say.
    is_pinned = part and re.fullmatch("[0-9a-f]{40}", revision or "")
    if is_pinned and isinstance(cached := try_to_load_from_cache(name, part, None, revision, "dataset"), str):
        return {Path(cached): f"hf://datasets/{name}@{revision}/{part}"}
    commit = str(HfApi().dataset_info(name, revision=revision).sha)
    entries = HfApi().list_repo_tree(name, recursive=True, revision=commit, repo_type="dataset")
    sizes = {entry.path: entry.size for entry in entries if hasattr(entry, "size")}
    readable = [file for file in sizes if is_readable(Path(file))]
    if not (files := [part] if part in sizes else _matching(readable, part)):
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


def hub_files(address: re.Match, is_readable: Callable[[Path], bool]) -> dict[Path, str]:
    """Download the files that a match of `DATASET` names. Return each with an address that includes its commit."""
    try:
        return _download(address, is_readable)
    except FactorizeError:
        raise
    except Exception as error:  # The Hub client and its HTTP library each have their own error classes.
        raise FactorizeError(
            f"Cannot get {address[0]} from the Hub ({first_line(error)[:160]}). Check the name and the network; a "
            "gated or private data set needs `hf auth login`. Or download it elsewhere, and give its folder. Without "
            "a network, a file that is in the cache opens by its commit: hf://datasets/USER/NAME@COMMIT/FILE."
        ) from None
