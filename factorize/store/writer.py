"""The one writer of a run folder: its lock, its files and the steps of its manifest."""

import hashlib
import json
import os
import shutil
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import ExitStack, contextmanager, suppress
from functools import cached_property
from pathlib import Path
from typing import Any, TypeVar

from filelock import FileLock, Timeout
from msgspec.structs import replace

from factorize.config import STAGES, PathLike
from factorize.errors import FactorizeError, option
from factorize.ranks import ALONE, Ranks
from factorize.store.arrays import Arrays, pack
from factorize.store.dictionary import DICTIONARY
from factorize.store.disk import PARTIAL, cannot_write, checksum, inside, readers_of, remove, replacing, write_file
from factorize.store.entries import MOST_BYTES
from factorize.store.folder import Folder
from factorize.store.layout import LAYOUT
from factorize.store.manifest import FileRecord, Manifest, manifest_document
from factorize.store.parts import MANIFEST, SCRATCH, STAGE_OF, part_of

_LOCK = ".lock"
_DEFINING = (LAYOUT, DICTIONARY)  # the numbers of tokens and of factors, which labels and all other files go by

Result = TypeVar("Result")


def note_file(root: Path, rank: int, name: str, sha256: str) -> None:
    path = inside(root, f"{SCRATCH}/written-{rank}.txt")  # one for each rank, since NFS does not append atomically
    try:
        path.parent.mkdir(exist_ok=True)
        with path.open("a", encoding="ascii") as file:
            file.write(f"\n{name} {sha256}")  # the line before may have been cut short
    except OSError as error:
        raise cannot_write(path, error) from error


class Journal:
    """The checksums of an unfinished stage's files, which the manifest does not list yet, as they are at this moment.

    A line is added before its file appears. It is not synced: if a crash loses a line, that file is written again.
    """

    def __init__(self, root: Path) -> None:
        self._root, self._checksums = root, dict[str, set[str]]()
        for found in inside(root, SCRATCH).glob("written-*.txt"):
            path = inside(root, f"{SCRATCH}/{found.name}")
            if path.is_file() and path.stat().st_size <= MOST_BYTES:
                for line in path.read_text("ascii", "replace").splitlines():
                    name, _, sha256 = line.partition(" ")
                    self._checksums.setdefault(name, set()).add(sha256)

    def vouches_for(self, name: str) -> bool:
        path = inside(self._root, name)
        return name in self._checksums and path.is_file() and checksum(path) in self._checksums[name]


def holds_run(path: PathLike) -> bool:
    """True for a run, false for a place where one may be made. Anything else is refused."""
    folder = Path(path).expanduser()
    if (folder / MANIFEST).is_file():
        Folder(path)
        return True
    leftovers = (_LOCK, PARTIAL, ".DS_Store")
    if folder.exists() and (not folder.is_dir() or any(not e.name.endswith(leftovers) for e in folder.iterdir())):
        raise FactorizeError(
            f"{path} exists and is not a run, so it is left alone. Give a new or empty folder as {option('out')}."
        )
    return False


@contextmanager
def locked(path: PathLike) -> Iterator[None]:
    """Hold the run's lock. The system frees it when its process dies, so a crash leaves nothing to clear."""
    folder = Path(path).expanduser()
    is_new = not folder.exists()
    with ExitStack() as stack:
        try:
            folder.mkdir(parents=True, exist_ok=True)
            stack.enter_context(FileLock(inside(folder, _LOCK), timeout=0))
        except Timeout:
            raise FactorizeError(f"Another process is writing {path}. Wait for it to end, or stop it.") from None
        except OSError as error:
            raise cannot_write(folder, error) from error
        for part in ("", SCRATCH, *STAGE_OF):
            for partial in inside(folder, part).glob(f".*{PARTIAL}"):
                remove(partial)
        try:
            yield
        finally:
            if not (folder / MANIFEST).exists():  # the run was refused, so nothing of it stays
                with suppress(OSError):
                    (folder / _LOCK).unlink()
                    if is_new:
                        folder.rmdir()


def has_leftovers(folder: Folder) -> bool:
    """Return whether there is scratch that no stage needs. A started stage needs its own, to go on later."""
    is_idle = all(folder.stage(stage).state != "started" for stage in STAGES)
    return is_idle and os.path.lexists(folder.path / SCRATCH) and folder.is_writable()


def write_manifest(folder: Path, manifest: Manifest) -> None:
    write_file(folder / MANIFEST, json.dumps(manifest_document(manifest), indent=1, allow_nan=False).encode())


def create_folder(path: PathLike, manifest: Manifest, sources: Iterable[Path]) -> Folder:
    """Start a run, which only those can read who can read its text's `sources`. The caller must hold its lock."""
    folder = Path(path).expanduser()
    with suppress(OSError):  # some file systems have no permissions
        folder.chmod(folder.stat().st_mode & (0o7000 | readers_of(sources)))
    write_manifest(folder, manifest)
    return Folder(path)


class Writer:
    """Files are packed, hashed and written by a thread of their own, while the caller computes the next.

    Every rank has a writer and may `put`. Only the leader changes the manifest. A damaged file counts as one that is
    not written yet, so running a finished stage again rebuilds it.
    """

    def __init__(self, folder: Folder, ranks: Ranks = ALONE) -> None:
        self.folder, self._ranks = folder, ranks
        self._written: dict[str, FileRecord] = {}
        self._thread = ThreadPoolExecutor(1)
        self._pending: Future[None] | None = None

    def __enter__(self) -> "Writer":
        return self

    def __exit__(self, *_: object) -> None:
        self._thread.shutdown()

    def has(self, name: str) -> bool:
        """Return whether the file exists and matches its checksum."""
        if self.folder.listing(name):
            return self.folder.problem(name) is None
        if name not in self.folder.verified and self._journal.vouches_for(name):
            self.folder.verified.add(name)
        return name in self.folder.verified

    @cached_property
    def _journal(self) -> Journal:
        return Journal(self.folder.path)

    def missing(self, names: list[str]) -> list[int]:
        """On all ranks together: return the positions in `names` of the files that the leader finds unwritten."""
        waiting = self._ranks.lead(lambda: [number for number, name in enumerate(names) if not self.has(name)])
        self.folder.verified |= set(names) - {names[number] for number in waiting}
        return waiting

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
        """Write a file in the background. Leave `arrays` unchanged until the next `put` or `wait` has returned."""

        def write() -> None:
            pieces, digest = pack(arrays), hashlib.sha256()
            for piece in pieces:
                digest.update(piece)
            entry = FileRecord(sum(map(len, pieces)), digest.hexdigest())
            if name in _DEFINING and self.folder.listing(name) not in (None, entry):
                raise FactorizeError(
                    f"{name} comes out otherwise than it was made, as happens on another machine or release, so the "
                    f"rest of {self.folder.name} would not fit it. It is left as it is. Restore it from a copy, or "
                    "make a new run."
                )
            note_file(self.folder.path, self._ranks.rank, name, digest.hexdigest())
            write_file(inside(self.folder.path, name), *pieces)
            self._written[name] = entry
            self.folder.verified.add(name)

        self.wait()  # so that at most one file waits in memory
        self._pending = self._thread.submit(write)

    def link(self, source: Folder, name: str) -> None:
        """Share another run's file, or copy it where the file system cannot."""
        path = source.locate(name).resolve()
        with replacing(inside(self.folder.path, name)) as partial:
            try:
                os.link(path, partial)
            except OSError:
                shutil.copyfile(path, partial)
        self.folder.verified.add(name)

    def wait(self) -> None:
        if self._pending is not None:
            self._pending.result()

    def _describe(self, name: str) -> FileRecord:
        """Return a file's size and checksum, also if an earlier attempt wrote it."""
        path = self.folder.path / name
        known = self._written.get(name) or self.folder.listing(name)
        return known or FileRecord(path.stat().st_size, checksum(path))

    def update(self, stage: str, omitted: list[Any] | None = None, **entries: Any) -> None:
        manifest = self.folder.manifest
        stages = replace(manifest.stages, **{stage: replace(self.folder.stage(stage), **entries)})
        omitted = manifest.omitted if omitted is None else omitted
        write_manifest(self.folder.path, replace(manifest, omitted=omitted, stages=stages))
        self.folder.reload()

    def relist(self, stage: str) -> None:
        """Note the checksums of a finished stage's files that were written again."""
        self.wait()
        self.update(stage, files={name: self._describe(name) for name in self.folder.stage(stage).files})

    def finish(self, stage: str, names: Iterable[str], summary: Any) -> None:
        """Mark a stage as finished. A stage that was only repaired keeps its recorded time."""
        self.wait()
        files = {name: self._describe(name) for name in names}
        if stage == "encode" and any(self.folder.listing(name) not in (None, files[name]) for name in files):
            # Another machine's codes differ by rounding, and so may its top lists, which the index is made of.
            self.update("index", state="planned", summary=None, files={})
        omitted = [part for part in self.folder.manifest.omitted if STAGE_OF.get(part) != stage]
        summary = replace(summary, seconds=(self.folder.stage(stage).summary or summary).seconds)
        self.update(stage, omitted, state="finished", summary=summary, files=files)
        self.tidy()

    def tidy(self) -> None:
        if has_leftovers(self.folder):
            remove(self.folder.path / SCRATCH)
            self.folder.verified -= {name for name in self.folder.verified if part_of(name) == SCRATCH}
