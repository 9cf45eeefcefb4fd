"""The files that `--out` names. Each is checked before the long work, and its ending says what is written."""

from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any, TypeVar

from factorize.config import PathLike
from factorize.errors import FactorizeError, warn
from factorize.store.disk import require_place
from factorize.store.folder import Folder

Result = TypeVar("Result")


def check_outputs(
    outs: Sequence[PathLike], writers: Mapping[str, Any], overwrite: bool, folder: Folder, inputs: Sequence[Path] = ()
) -> list[Path]:
    paths = [Path(out).expanduser() for out in outs]
    for out, path in zip(outs, paths, strict=True):
        require_place(path)
        if path.suffix.lower() not in writers or path.is_dir():
            raise FactorizeError(f"Cannot write {out}. Give --out as a file ending in {', '.join(writers)}.")
        if path.exists() and any(path.samefile(file) for file in inputs):
            raise FactorizeError(f"{out} is one of the files that are read. Give another --out.")
        if path.exists() and not overwrite:
            raise FactorizeError(f"{out} exists. Give another --out, or add --overwrite.")
        folder.refuse_own_file(path)
    return paths


def write_outputs(paths: list[Path], writers: Mapping[str, Callable[[Result, Path], None]], result: Result) -> None:
    for path in paths:
        try:
            writers[path.suffix.lower()](result, path)
        except FactorizeError as error:  # the disk has filled meanwhile, and the result is worth more than its file
            warn(f"{path} is not written. {error}")
