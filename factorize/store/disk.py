"""Write files atomically, and check that paths stay inside their folder."""

import hashlib
import os
import shutil
import tempfile
import uuid
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path

from factorize.errors import FactorizeError
from factorize.signals import cleanup_on_stop, uninterrupted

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


def hub_cache_of(root: Path) -> Path | None:
    """Return the Hub client's cache folder if `root` is a download in it, and otherwise None."""
    real = Path(os.path.realpath(root))
    is_download = real.parent.name == "snapshots" and real.parents[1].name.startswith(("models--", "datasets--"))
    return real.parents[2] if is_download else None


def inside(root: Path, name: str) -> Path:
    """Return `root / name`. Refuse a link that leads out of `root`, except the Hub client's links to its blobs."""
    real, top = Path(os.path.realpath(root / name)), Path(os.path.realpath(root))
    if not real.is_relative_to(top):
        cache = hub_cache_of(top)
        if not (cache and any(real.is_relative_to(place / "blobs") for place in (cache, top.parents[1]))):
            raise FactorizeError(
                f"{root / name} links to a place outside its folder, so it is not used. Put the file itself there."
            )
    return root / name


def _move_in(partial: Path, folder: Path, stale: Sequence[Path]) -> None:
    """Move the entries of `partial` into `folder`, in place of the stale ones and those with the same names.

    Old entries are first moved into `partial`, since a rename is fast and a folder cannot be renamed over another.
    Top-level JSON is removed first and added last, because it tells a reader that the rest is there.
    """
    written = sorted(partial.iterdir(), key=lambda entry: entry.suffix == ".json")
    replaced = [folder / entry.name for entry in written if (folder / entry.name).is_dir()]
    for number, old in enumerate(sorted({*stale, *replaced}, key=lambda entry: entry.suffix != ".json")):
        old.rename(partial / f".{number}")
    for entry in written:
        entry.replace(folder / entry.name)


@contextmanager
def replacing(path: Path, stale: Sequence[Path] = ()) -> Iterator[Path]:
    """Yield a temporary path at which to write a file or a folder. It is renamed to `path` if no error occurs.

    If `path` is already a folder, it stays: its `stale` entries are removed, and the new entries are moved in.
    """
    is_there = path.is_dir()
    partial = (path if is_there else path.parent) / f".{uuid.uuid4().hex[:12]}{PARTIAL}"
    try:
        with cleanup_on_stop():
            try:
                path.parent.mkdir(parents=True, exist_ok=True)
                yield partial
                for written in partial.rglob("*") if partial.is_dir() else [partial]:
                    sync(written)
                with uninterrupted():
                    if is_there:
                        _move_in(partial, path, stale)
                    else:
                        partial.replace(path)
                sync(partial.parent)
            finally:
                with uninterrupted(), suppress(NotADirectoryError):
                    remove(partial)
    except OSError as error:
        raise cannot_write(path, error) from error


@contextmanager
def temporary_folder() -> Iterator[Path]:
    """Yield a private folder, which is removed at the end of the block, also if SIGTERM ends the process."""
    with cleanup_on_stop(), tempfile.TemporaryDirectory(prefix="factorize-") as folder:
        yield Path(folder)


def require_place(path: Path) -> None:
    """Refuse a path that cannot be written, before the work that would fill it. Nothing is left behind."""
    try:
        folder = next(place for place in (path.absolute(), *path.absolute().parents) if os.path.lexists(place))
        with suppress(FileNotFoundError):
            path.lstat()  # which raises for a name that is too long
        with tempfile.TemporaryFile(dir=folder.parent if folder == path.absolute() and not folder.is_dir() else folder):
            pass
    except OSError as error:
        raise cannot_write(path, error) from error


def cannot_write(path: Path, error: OSError) -> FactorizeError:
    if isinstance(error, FileExistsError | NotADirectoryError):
        return FactorizeError(f"Cannot write {path}: a part of that path is a file, not a folder. Give another path.")
    return FactorizeError(
        f"Cannot write {path}: {error.strerror or error}. What was finished is kept: fix that, and run the same "
        "command again."
    )


def write_file(path: Path, *pieces: bytes | memoryview, mode: int = 0o666) -> None:
    """Write a whole file. It has no permission beyond `mode` and the umask, also while it is being written."""
    with replacing(path) as partial:
        partial.touch(mode)
        with partial.open("wb") as stream:
            stream.writelines(pieces)


def readers_of(paths: Iterable[Path]) -> int:
    """Return a mask of permissions that shuts out the group, or other users, if they cannot read one of `paths`."""
    modes = [path.stat().st_mode for path in paths if path.is_file() or path.is_dir()]
    return 0o700 | 0o070 * all(mode & 0o040 for mode in modes) | 0o007 * all(mode & 0o004 for mode in modes)


def checksum(path: Path) -> str:
    with path.open("rb") as stream:
        return hashlib.file_digest(stream, "sha256").hexdigest()


def free_bytes(path: Path) -> int:
    """Return the free space on the disk where `path` is or would be."""
    path = path.resolve()
    return shutil.disk_usage(next(folder for folder in (path, *path.parents) if folder.exists())).free
