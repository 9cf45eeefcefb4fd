"""Opening a run by its path or, where it can only be that, by its name on the Hugging Face Hub."""

import os
import re
from pathlib import Path
from urllib.parse import unquote

from factorize.config import STAGES, PathLike
from factorize.errors import FactorizeError, first_line
from factorize.store.folder import Folder
from factorize.store.parts import LABELS, MANIFEST, RESULTS, part_of

_NAME = re.compile(r"(hf://)?((\w[\w.-]*)/\w[\w.-]*)(?:@([\w./%-]+))?", re.ASCII)


def find_run(given: PathLike) -> Folder:
    """Return a run's folder. If a folder `runs` exists, `runs/typo` is a mistake and not a name on the Hub."""
    if not isinstance(given, str | os.PathLike):
        raise FactorizeError(f"A run is a folder or a Hub name; got {type(given).__name__}.")
    found = _NAME.fullmatch(given) if isinstance(given, str) else None
    if found is None or (not found[1] and Path(found[3]).exists()):
        return Folder(given)
    return _download(found[0], found[2], found[4] and unquote(found[4]))


def _download(name: str, repository: str, revision: str | None) -> Folder:
    """Download a run. The manifest comes first, so that nothing more is fetched if the repository is not a run."""
    from huggingface_hub import hf_hub_download, snapshot_download

    try:
        folder = Folder(Path(hf_hub_download(repository, MANIFEST, revision=revision)).parent, name=name)
        files = [file for stage in STAGES for file in folder.stage(stage).files]
        if not all((folder.path / file).exists() for file in files):
            parts = {file if file == part_of(file) else f"{part_of(file)}/*.h5" for file in files}
            snapshot_download(
                repository, revision=folder.path.name, allow_patterns=[*parts, LABELS, f"{RESULTS}/*.json"]
            )
    except FactorizeError:
        raise
    except Exception as error:  # the Hub client and its HTTP library each have their own
        raise FactorizeError(
            f"{name} is not a run: there is no such folder, and the Hub gives none by that name "
            f"({first_line(error)[:120]}). Check the path, or make one with `factorize run`."
        ) from None
    return folder
