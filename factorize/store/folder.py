"""A run folder: its manifest, and reading its files against their checksums.

Files are immutable and appear by rename. The manifest is written last and lists a stage's files when the stage
is finished, so readers need no lock.
"""

import json
import os
from pathlib import Path
from typing import Any

from factorize.config import PathLike
from factorize.errors import FactorizeError
from factorize.store.arrays import ArrayFile
from factorize.store.disk import checksum

FORMAT = "factorize-run"
FORMAT_VERSION = 1
MANIFEST = "manifest.json"
LABELS = "labels.json"


class Folder:
    def __init__(self, path: PathLike, manifest: dict[str, Any] | None = None, read_only: bool = False) -> None:
        """Ranks are handed the leader's `manifest`, since a network file system may show them an old one."""
        self.path = Path(path).expanduser().absolute()
        self.name = os.fspath(path)  # as the user wrote it
        self.verified: set[str] = set()  # files that this process has checked, or has written itself
        self.manifest = manifest or self._read_manifest()
        self._read_only = read_only

    def is_writable(self) -> bool:
        return not self._read_only and os.access(self.path, os.W_OK)

    def reload(self) -> None:
        self.manifest = self._read_manifest()

    def _read_manifest(self) -> dict[str, Any]:
        try:
            manifest = json.loads((self.path / MANIFEST).read_bytes())
        except (FileNotFoundError, NotADirectoryError):
            cause = f"it has no {MANIFEST}" if self.path.exists() else "there is no such folder"
            raise FactorizeError(f"{self.name} is not a run: {cause}. Make one with `factorize run`.") from None
        except (OSError, ValueError, RecursionError) as error:
            raise FactorizeError(f"{self.name} is not a run, or its {MANIFEST} is damaged: {error}") from None
        if not isinstance(manifest, dict) or manifest.get("format") != FORMAT:
            raise FactorizeError(f"{self.name} is not a run: its {MANIFEST} belongs to something else.")
        if manifest.get("format_version") != FORMAT_VERSION:
            raise FactorizeError(
                f"{self.name} has format version {manifest.get('format_version')}, and this factorize reads version "
                f"{FORMAT_VERSION}. Upgrade factorize."
            )
        return manifest

    def stage(self, stage: str) -> dict[str, Any]:
        """Its `state` (planned, started or finished), `asked`, `settings`, `summary` and `files`."""
        return self.manifest["stages"][stage]

    def is_finished(self, stage: str) -> bool:
        return self.stage(stage)["state"] == "finished"

    def require(self, stage: str) -> None:
        if self.is_finished(stage):
            return
        self.reload()
        if not self.is_finished(stage):
            first = next(name for name in self.manifest["stages"] if not self.is_finished(name))
            cure = "the command that started it" if first == "collect" else f"`factorize {first} {self.name}`"
            raise FactorizeError(f"The stage '{first}' of {self.name} is not finished. Run {cure}.")

    @property
    def layers(self) -> list[int]:
        return self.stage("collect")["settings"]["layers"]

    @property
    def factors(self) -> int:
        self.require("train")
        return self.stage("train")["settings"]["factors"]

    def checksum_of(self, stage: str, name: str) -> str:
        self.require(stage)
        return self.stage(stage)["files"][name]["sha256"]

    def locate(self, name: str) -> Path:
        """The path of one of the run's files, checked the first time if the manifest has its checksum yet."""
        path = self.path / name
        if name not in self.verified:
            if not path.is_file():
                raise FactorizeError(
                    f"{self.name} lacks its file {name}. Restore it from a copy, or make the run again."
                )
            listed = [stage["files"][name] for stage in self.manifest["stages"].values() if name in stage["files"]]
            if listed and checksum(path) != listed[0]["sha256"]:
                raise FactorizeError(
                    f"{name} in {self.name} is damaged: its checksum is not the manifest's. "
                    "Restore it from a copy, or make the run again."
                )
            self.verified.add(name)
        return path

    def read(self, name: str) -> ArrayFile:
        return ArrayFile(self.locate(name))

    def refuse_own_file(self, path: Path) -> None:
        names = [MANIFEST, LABELS, *(name for stage in self.manifest["stages"].values() for name in stage["files"])]
        if path.exists() and any((self.path / name).resolve() == path.resolve() for name in names):
            raise FactorizeError(f"{path} is part of the run itself. Give another --out.")
