"""A run folder: its manifest, and reading its files against their checksums.

Files are immutable and appear by rename. The manifest is written last and lists a stage's files when the stage
is finished, so readers need no lock.
"""

import os
import shlex
from pathlib import Path
from typing import Any

from factorize.config import STAGES, PathLike, Settings
from factorize.errors import FactorizeError, RunChangedError, option, setting
from factorize.store.arrays import ArrayFile
from factorize.store.disk import checksum, hub_cache_of, inside
from factorize.store.entries import read_document
from factorize.store.manifest import FORMAT, FileRecord, Manifest, Stage, continues, listed_files, parse_manifest
from factorize.store.parts import LABELS, MANIFEST, STAGE_OF, part_of
from factorize.store.versions import DEFAULTS, FORMAT_VERSION

_FILES_NAMED = 10


def _argument(path: str) -> str:
    """Quote a path for a command that the user may paste. A name in a stranger's manifest must not act as a flag."""
    return shlex.quote(f"./{path}" if path.startswith("-") else path)


class Folder:
    def __init__(self, path: PathLike, read_only: bool = False, name: str | None = None) -> None:
        self.path = Path(path).expanduser().absolute()
        self.name = name or os.fspath(path)  # as the user wrote it
        self.verified: set[str] = set()  # files that this process has checked, or has written itself
        self._stamp = self._manifest_stamp()
        self.manifest = self._read_manifest()
        self._read_only = read_only or hub_cache_of(self.path) is not None

    def is_writable(self) -> bool:
        return not self._read_only and os.access(self.path, os.W_OK)

    def require_writable(self) -> None:
        if not self.is_writable():
            raise FactorizeError(
                f"{self.name} is read-only. Work on a copy: `cp -rL {_argument(str(self.path))} COPY`."
            )

    def _manifest_stamp(self) -> tuple | None:
        try:
            found = (self.path / MANIFEST).stat()
        except OSError:
            return None
        return found.st_ino, found.st_mtime_ns, found.st_ctime_ns, found.st_size

    def refresh(self) -> None:
        """Reload the manifest, if its file has changed."""
        if self._manifest_stamp() != self._stamp:
            self.reload()

    def reload(self) -> None:
        """Read the manifest again. Another run in the same folder is refused, since its factors have other numbers."""
        changed = f"The run {self.name} has changed since it was opened"
        cure = "Open it again, or restart the server that shows it."
        if (stamp := self._manifest_stamp()) is None:
            raise RunChangedError(f"{changed}: it was moved or deleted. {cure}")
        before, manifest = self.manifest, self._read_manifest()
        if not continues(before, manifest):
            raise RunChangedError(f"{changed}: it was made again. {cure}")
        if manifest != before:
            old, new = listed_files(before), listed_files(manifest)
            self.verified -= {name for name, record in old.items() if new.get(name) != record}
            self.manifest = manifest
        self._stamp = stamp

    def _read_manifest(self) -> Manifest:
        path = inside(self.path, MANIFEST)
        try:
            manifest = read_document(path)
        except (FileNotFoundError, NotADirectoryError):
            cause = f"it has no {MANIFEST}" if self.path.exists() else "there is no such folder"
            raise FactorizeError(f"{self.name} is not a run: {cause}. Make one with `factorize run`.") from None
        except (OSError, ValueError) as error:
            raise FactorizeError(f"{self.name} is not a run, or its {MANIFEST} is damaged: {error}") from None
        if not isinstance(manifest, dict) or manifest.get("format") != FORMAT:
            raise FactorizeError(f"{self.name} is not a run: its {MANIFEST} belongs to something else.")
        if manifest.get("format_version") not in list(DEFAULTS):
            raise FactorizeError(
                f"{self.name} has format version {manifest.get('format_version')!r:.20}, from factorize "
                f"{manifest.get('made_by')!s:.20}, and this factorize reads up to {FORMAT_VERSION}. Upgrade it."
            )
        try:
            return parse_manifest(manifest)
        except ValueError as error:
            raise FactorizeError(
                f"The {MANIFEST} of {self.name} is damaged: {error}. Restore it from a copy."
            ) from None

    def stage(self, stage: str) -> Stage[Any]:
        return getattr(self.manifest.stages, stage)

    def settings(self, *stages: str) -> Settings:
        """Return the run's settings: as they have frozen, or else as they were asked for, or else the run's defaults.

        Where two stages have a setting of the same name, the value is that of the last of `stages`.
        """
        values = dict(self.manifest.defaults)
        for stage in map(self.stage, (*STAGES, *stages)):
            values |= stage.asked | stage.settings
        return Settings(**values)

    def is_finished(self, stage: str) -> bool:
        return self.stage(stage).state == "finished"

    def require(self, stage: str) -> None:
        if self.is_finished(stage):
            return
        self.reload()
        if not self.is_finished(stage):
            first = next(name for name in STAGES if not self.is_finished(name))
            cure = "the command that started it" if first == "collect" else f"`{self.command(first)}`"
            raise FactorizeError(f"The stage '{first}' of {self.name} is not finished. Run {cure}.")

    def has(self, part: str) -> bool:
        """Say whether the run has a part. `prune` and exports leave parts out.

        `corpus` is all of the text. A run that has `text` without it has only the windows of its top contexts.
        """
        return part not in self.manifest.omitted and (part != "corpus" or self.has("text"))

    def require_part(self, part: str) -> None:
        if self.has(part):
            return
        if not self.has("corpus"):
            lacking = "whole text" if self.has("text") else "text"
            raise FactorizeError(
                f"{self.name} was exported without its {lacking}, which this needs. Apply its dictionary to a corpus "
                f"of yours: `factorize run CORPUS --dictionary {_argument(self.name)} --out OTHER`."
            )
        raise FactorizeError(
            f"{self.name} has no stored {part}, since it was pruned or exported. `{self.command(STAGE_OF[part])}` "
            "stores them again."
        )

    def command(self, stage: str, with_corpus: bool = False) -> str:
        """Return the command that finishes a stage, or rebuilds its damaged files."""
        run, files = _argument(self.name), self.manifest.corpus.files
        if stage == "collect" and (with_corpus or self.manifest.model.states == "given"):
            if not files:
                return f"factorize.collect(texts=THE_SAME_TEXTS, out={self.name!r})"
            corpus = " ".join(map(_argument, files)) if len(files) <= _FILES_NAMED else "THE_SAME_CORPUS"
            if self.manifest.model.states == "given":
                return f"factorize collect {corpus} --embeddings THE_SAME_EMBEDDINGS --out {run}"
            return f"factorize collect {corpus} --out {run}"
        if stage == "collect":
            return f"factorize collect --out {run}"
        if stage == "train" and (imported := self.manifest.imported):
            return f"factorize import {_argument(imported.file)} --out {run}"
        reused = stage == "train" and self.stage(stage).asked.get("dictionary")
        return f"factorize {stage} {run}" + (f" --dictionary {_argument(reused)}" if reused else "")

    def rebuilding(self, names: list[str]) -> list[str]:
        """Return the commands that rebuild some files and what they are made from. Without the text there are none."""
        parts = set(map(part_of, names))
        if "dictionary.h5" in parts and not self.has("states") and "dictionary" not in self.stage("train").asked:
            parts.add("states")
        if "index" in parts and not self.has("codes"):
            parts.add("codes")
        stages = [stage for stage in STAGES if self.has("corpus") and stage in map(STAGE_OF.get, parts)]
        return [self.command(stage, with_corpus=bool(parts & {"text", "windows.h5"})) for stage in stages]

    @property
    def layers(self) -> list[int]:
        return self.stage("collect").settings["layers"]

    @property
    def unit(self) -> str:
        """What has a code in this run: a `token`, a `sentence` or a `passage`."""
        return self.stage("collect").settings["unit"]

    def require_tokens(self, what: str) -> None:
        """Refuse a run of sentences or passages. `what` starts the message, and says why tokens are needed."""
        if self.unit != "token":
            raise FactorizeError(
                f"{what}, and {self.name} has one code for a whole {self.unit}. Use a run that was made with "
                f"{setting('unit', 'token')}, which is the default."
            )

    @property
    def width(self) -> int:
        return self.manifest.model.width

    @property
    def factors(self) -> int:
        self.require("train")
        return self.stage("train").settings["factors"]

    def checksum_of(self, stage: str, name: str) -> str:
        self.require(stage)
        return self.stage(stage).files[name].sha256

    def listing(self, name: str) -> FileRecord | None:
        """Return a file's size and checksum, or None until its stage is finished."""
        return self.stage(STAGE_OF[part_of(name)]).files.get(name) if part_of(name) in STAGE_OF else None

    def problem(self, name: str) -> str | None:
        """Say what is wrong with a file that the manifest lists, or return None. A sound file is read only once."""
        if name not in self.verified:
            path, listed = inside(self.path, name), self.listing(name)
            assert listed
            try:
                if not path.is_file():
                    return "it is missing"
                if (size := path.stat().st_size) != listed.bytes:
                    return f"it has {size:,} bytes, not {listed.bytes:,}"
                if checksum(path) != listed.sha256:
                    return "its checksum is not the manifest's"
            except OSError as error:
                return f"it cannot be read ({error.strerror})"
            self.verified.add(name)
        return None

    def locate(self, name: str) -> Path:
        """Check a file and return its path. The files of an unfinished stage are checked by their writer instead."""
        if name not in self.verified:
            self.require_part(part_of(name))
            if not self.listing(name):
                if (stage := STAGE_OF.get(part_of(name))) and self.is_finished(stage):
                    raise FactorizeError(f"The {MANIFEST} of {self.name} is damaged: it does not list {name}.")
                return inside(self.path, name)
            if problem := self.problem(name):
                commands = " && ".join(self.rebuilding([name]))
                other = f", or rebuild it: `{commands}`" if commands else ""
                raise FactorizeError(f"{name} in {self.name} is damaged: {problem}. Restore it from a copy{other}.")
        return self.path / name

    def read(self, name: str) -> ArrayFile:
        return ArrayFile(self.locate(name))

    def refuse_own_file(self, path: Path) -> None:
        parts = [(self.path / part).resolve() for part in (MANIFEST, LABELS, *STAGE_OF)]
        if any(map(path.resolve().is_relative_to, parts)):
            raise FactorizeError(f"{path} is part of the run itself. Give another {option('out')}.")
