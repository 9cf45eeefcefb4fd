"""The files of a data set on the Hugging Face Hub, which are downloaded to its client's cache."""

import glob
import re
import shutil
from collections.abc import Callable
from pathlib import Path

from factorize.errors import FactorizeError, first_line
from factorize.progress import size_text

# `Path` makes one slash of the two.
DATASET = re.compile(
    r"hf:/+datasets/(?P<name>[\w.-]+/[\w.-]+)(?:@(?P<revision>refs/convert/\w+|[^/]+))?(?:/(?P<part>.*))?", re.ASCII
)


def _listed_files(name: str, revision: str | None) -> tuple[str, dict[str, int]]:
    """Return the data set's commit, and each file's size."""
    from huggingface_hub import HfApi

    commit = HfApi().dataset_info(name, revision=revision).sha
    entries = HfApi().list_repo_tree(name, recursive=True, revision=commit, repo_type="dataset")
    return str(commit), {entry.path: entry.size for entry in entries if hasattr(entry, "size")}


def _download(address: re.Match, is_data: Callable[[Path], bool]) -> dict[Path, str]:
    from huggingface_hub import constants, snapshot_download
    from huggingface_hub.utils import filter_repo_objects

    name, part = address["name"], (address["part"] or "").strip("/")
    commit, sizes = _listed_files(name, address["revision"])
    matching = filter_repo_objects(sizes, allow_patterns=[part, f"{part}/*"] if part else None)
    files = [part] if part in sizes else sorted(file for file in matching if is_data(Path(file)))
    if not files:
        some = ", ".join([file for file in sizes if is_data(Path(file))][:5]) or "none"
        raise FactorizeError(f"No file of text matches {address[0]}. Of those that the data set has, some are: {some}.")
    (cache := Path(constants.HF_HUB_CACHE)).mkdir(parents=True, exist_ok=True)
    folder = cache / f"datasets--{name.replace('/', '--')}" / "snapshots" / commit
    if (size := sum(sizes[file] for file in files if not (folder / file).exists())) > shutil.disk_usage(cache).free:
        raise FactorizeError(
            f"{address[0]} has {size_text(size)} in {len(files):,} file(s), which the disk of {cache} has no room for. "
            f"Name a part of it, such as hf://datasets/{name}/{files[0]}."
        )
    patterns = [*map(glob.escape, files)]
    folder = Path(snapshot_download(name, repo_type="dataset", revision=commit, allow_patterns=patterns))
    return {folder / file: f"hf://datasets/{name}@{commit}/{file}" for file in files}


def download_dataset(address: re.Match, is_data: Callable[[Path], bool]) -> dict[Path, str]:
    """Return each local file, with an address that names its commit. `address` is a match of `DATASET`."""
    try:
        return _download(address, is_data)
    except FactorizeError:
        raise
    except Exception as error:  # the Hub client and its HTTP library each have their own
        raise FactorizeError(
            f"Cannot get {address[0]} from the Hub ({first_line(error)[:160]}). Check the name and the network; a "
            "gated or private data set needs `hf auth login`. Or download it elsewhere, and give its folder."
        ) from None
