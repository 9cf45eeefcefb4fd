"""Files that appear whole or not at all."""

import hashlib
import os
import shutil
import uuid
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from factorize.errors import FactorizeError

PARTIAL = ".partial"


def sync(path: Path) -> None:
    if path.is_dir() and os.name != "posix":
        return
    descriptor = os.open(path, os.O_RDONLY if os.name == "posix" else os.O_RDWR)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)


def remove(path: Path) -> None:
    if path.is_dir() and not path.is_symlink():
        shutil.rmtree(path)
    else:
        path.unlink(missing_ok=True)


@contextmanager
def replacing(path: Path) -> Iterator[Path]:
    """A temporary name to write a file or folder under, which becomes `path` if all goes well.

    Where `path` is a folder already, it stays, and the new files move into it.
    """
    is_there = path.is_dir()
    partial = (path if is_there else path.parent) / f".{uuid.uuid4().hex[:12]}{PARTIAL}"
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        try:
            yield partial
            for written in partial.iterdir() if partial.is_dir() else [partial]:
                sync(written)
            for written in list(partial.iterdir()) if is_there else [partial]:
                written.replace(path / written.name if is_there else path)
            sync(partial.parent)
        finally:
            remove(partial)
    except OSError as error:
        raise cannot_write(path, error) from error


def cannot_write(path: Path, error: OSError) -> FactorizeError:
    if isinstance(error, FileExistsError | NotADirectoryError):
        return FactorizeError(f"Cannot write {path}: a part of that path is a file, not a folder. Give another --out.")
    return FactorizeError(
        f"Cannot write {path}: {error.strerror or error}. What was finished is kept: mend that, and run the same "
        "command again."
    )


def write_file(path: Path, *pieces: bytes | memoryview) -> None:
    with replacing(path) as partial, partial.open("wb") as stream:
        stream.writelines(pieces)


def checksum(path: Path) -> str:
    with path.open("rb") as stream:
        return hashlib.file_digest(stream, "sha256").hexdigest()


def free_bytes(path: Path) -> int:
    """On the disk where `path` is or would be."""
    path = path.resolve()
    return shutil.disk_usage(next(folder for folder in (path, *path.parents) if folder.exists())).free
