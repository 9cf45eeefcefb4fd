"""Record the checksums of an unfinished stage's files, which the manifest does not list yet.

A line is added before its file appears. It is not synced: if a crash loses a line, that file is written again.
"""

from pathlib import Path

from factorize.store.disk import cannot_write, checksum, inside
from factorize.store.documents import MOST_BYTES
from factorize.store.parts import SCRATCH


def note_file(root: Path, rank: int, name: str, sha256: str) -> None:
    path = inside(root, f"{SCRATCH}/written-{rank}.txt")  # one for each rank, since NFS does not append atomically
    try:
        path.parent.mkdir(exist_ok=True)
        with path.open("a", encoding="ascii") as file:
            file.write(f"\n{name} {sha256}")  # the line before may have been cut short
    except OSError as error:
        raise cannot_write(path, error) from error


class Journal:
    """The recorded checksums, as they were when this object was created."""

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
