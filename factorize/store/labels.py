"""Users' names for factors. They have a file of their own, which no stage replaces."""

from factorize.store.entries import EntryFile
from factorize.store.folder import Folder
from factorize.store.parts import LABELS


class Labels(EntryFile[str]):
    def __init__(self, folder: Folder) -> None:
        super().__init__(folder.path, LABELS, {"version": 1}, str)

    def _load(self) -> dict[int, str]:
        """JSON can hold a lone surrogate, which could not be printed."""
        return {factor: label.encode(errors="replace").decode() for factor, label in super()._load().items()}
