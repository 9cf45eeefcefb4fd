"""The one writer of a run folder: its lock, its files and the steps of its manifest."""

import hashlib
import json
import os
import shutil
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import Any, TypeVar

from filelock import FileLock, Timeout

from factorize.config import STAGES, PathLike, names_of
from factorize.errors import FactorizeError
from factorize.ranks import ALONE, Ranks
from factorize.store.arrays import Arrays, pack
from factorize.store.disk import PARTIAL, cannot_write, checksum, remove, replacing, write_file
from factorize.store.folder import FORMAT, FORMAT_VERSION, MANIFEST, Folder
from factorize.version import __version__

SCRATCH = "scratch"  # checkpoints and the like, which go when their stage is finished
_LOCK = ".lock"

Result = TypeVar("Result")


def holds_run(path: PathLike) -> bool:
    """True for a run, false for a place where one may be made. Anything else is refused."""
    folder = Path(path).expanduser()
    if (folder / MANIFEST).is_file():
        Folder(path)
        return True
    leftovers = (_LOCK, PARTIAL, ".DS_Store")
    if folder.exists() and (not folder.is_dir() or any(not e.name.endswith(leftovers) for e in folder.iterdir())):
        raise FactorizeError(
            f"{path} exists and is not a run, so it is left alone. Give a new or empty folder as --out."
        )
    return False


@contextmanager
def locked(path: PathLike) -> Iterator[None]:
    """The system frees the lock when its process dies, so a crash leaves nothing to clear."""
    folder = Path(path).expanduser()
    is_new = not folder.exists()
    with ExitStack() as stack:
        try:
            folder.mkdir(parents=True, exist_ok=True)
            stack.enter_context(FileLock(folder / _LOCK, timeout=0))
        except Timeout:
            raise FactorizeError(f"Another process is writing {path}. Wait for it to end, or stop it.") from None
        except OSError as error:
            raise cannot_write(folder, error) from error
        for partial in [*folder.glob(f".*{PARTIAL}"), *folder.glob(f"*/.*{PARTIAL}")]:
            remove(partial)
        try:
            yield
        finally:
            if not (folder / MANIFEST).exists():  # the run was refused, so nothing of it stays
                with suppress(OSError):
                    (folder / _LOCK).unlink()
                    if is_new:
                        folder.rmdir()


def _write_manifest(folder: Path, manifest: dict[str, Any]) -> None:
    write_file(folder / MANIFEST, json.dumps(manifest, indent=1, allow_nan=False).encode())


def create_folder(
    path: PathLike, model: dict[str, Any], corpus: dict[str, Any], settings: dict[str, Any], asked: dict[str, Any]
) -> Folder:
    """Under the lock. `settings` are those of `collect`, which freeze now; `asked` is kept for the later stages."""
    stages = {
        stage: {
            "state": "started" if stage == "collect" else "planned",
            "asked": {name: asked[name] for name in names_of(stage) if name in asked},
            "settings": settings if stage == "collect" else {},
            "summary": {},
            "files": {},
        }
        for stage in STAGES
    }
    header = {"format": FORMAT, "format_version": FORMAT_VERSION, "made_by": __version__}
    _write_manifest(Path(path).expanduser(), {**header, "model": model, "corpus": corpus, "stages": stages})
    return Folder(path)


class Writer:
    """Files are packed, hashed and written by a thread of their own, while the caller computes the next.

    Every rank has a writer and may `put`. Only the leader changes the manifest.
    """

    def __init__(self, folder: Folder, ranks: Ranks = ALONE) -> None:
        self.folder, self._ranks = folder, ranks
        self._written: dict[str, dict[str, Any]] = {}
        self._thread = ThreadPoolExecutor(1)
        self._pending: Future[None] | None = None

    def __enter__(self) -> "Writer":
        return self

    def __exit__(self, *_: object) -> None:
        self._thread.shutdown()

    def has(self, name: str) -> bool:
        return (self.folder.path / name).is_file()

    def missing(self, names: list[str]) -> list[int]:
        """On all ranks together: the places of the files that are not written yet, as the leader sees it."""
        return self._ranks.lead(lambda: [place for place, name in enumerate(names) if not self.has(name)])

    def meet(self) -> None:
        """On all ranks together: wait for everyone's files, and tell the leader their checksums."""
        self.wait()
        for written in self._ranks.gather(self._written):
            self._written.update(written)

    def lead(self, work: Callable[[], Result]) -> Result:
        """On all ranks together: the leader does `work`, and the others get its result and the new manifest."""
        result, self.folder.manifest = self._ranks.lead(lambda: (work(), self.folder.manifest))
        return result

    def put(self, name: str, arrays: Arrays) -> None:
        """The caller must leave `arrays` unchanged until its next `put` or `wait` has returned."""

        def write() -> None:
            pieces, digest = pack(arrays), hashlib.sha256()
            write_file(self.folder.path / name, *pieces)
            for piece in pieces:
                digest.update(piece)
            self._written[name] = {"bytes": sum(map(len, pieces)), "sha256": digest.hexdigest()}
            self.folder.verified.add(name)

        self.wait()  # so that at most one file waits in memory
        self._pending = self._thread.submit(write)

    def link(self, source: Folder, name: str) -> None:
        """Share another run's file, or copy it where the file system cannot."""
        with replacing(self.folder.path / name) as partial:
            try:
                os.link(source.locate(name), partial)
            except OSError:
                shutil.copyfile(source.locate(name), partial)

    def wait(self) -> None:
        if self._pending is not None:
            self._pending.result()

    def _describe(self, names: Iterable[str]) -> dict[str, dict[str, Any]]:
        """Sizes and checksums, also of files that an earlier attempt wrote."""
        self.wait()
        paths = {name: self.folder.path / name for name in names}
        return {
            name: self._written.get(name) or {"bytes": path.stat().st_size, "sha256": checksum(path)}
            for name, path in paths.items()
        }

    def update(self, stage: str, **entries: Any) -> None:
        stages = {**self.folder.manifest["stages"], stage: {**self.folder.stage(stage), **entries}}
        _write_manifest(self.folder.path, {**self.folder.manifest, "stages": stages})
        self.folder.reload()

    def finish(self, stage: str, names: Iterable[str], summary: dict[str, Any]) -> None:
        self.update(stage, state="finished", summary=summary, files=self._describe(names))
        remove(self.folder.path / SCRATCH)
