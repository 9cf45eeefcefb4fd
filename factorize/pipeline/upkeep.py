"""Maintenance of a run's files: verifying their checksums, and deleting the stored states."""

from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from typing import Annotated

from factorize.config import STAGES, PathLike
from factorize.display import Displayed
from factorize.docstrings import documented
from factorize.errors import FactorizeError
from factorize.progress import Progress, Report, silent, size_text
from factorize.store.dictionary import DICTIONARY
from factorize.store.disk import inside, remove
from factorize.store.folder import Folder
from factorize.store.hub import find_run
from factorize.store.parts import LABELS, part_of
from factorize.store.results import Labels, unreadable_results
from factorize.store.writer import Writer, locked

_THREADS = 4  # hashing releases the GIL


@dataclass(frozen=True)
class Damage:
    file: str  # inside the run
    problem: str


class Verification(Displayed):
    """What `verify` has found in a run.

    >>> factorize.verify("runs/bert").commands
    """

    _table = "damaged"

    path: Annotated[str, "The run's name."]
    files: Annotated[int, "How many files were checked against their checksums."]
    bytes: Annotated[int, "The size of those files."]
    damaged: Annotated[list[Damage], "Each damaged `file`, with its `problem`."]
    commands: Annotated[list[str], "The commands that rebuild those, in order. None restores labels, results or text."]
    unfinished: Annotated[list[str], "The stages that are not finished. Their files are checked when they resume."]


class Pruning(Displayed):
    """What `prune` has freed, or would free.

    >>> factorize.prune("runs/bert", dry_run=True).files
    """

    path: Annotated[str, "The run's name."]
    files: Annotated[int, "The number of deleted files."]
    bytes: Annotated[int, "The bytes that are freed."]
    shared: Annotated[int, "Further bytes, which stay on the disk for as long as another run links to them."]


@documented("The damaged files, and the commands that rebuild them.", 'factorize.verify("runs/bert").damaged')
def verify(run: PathLike, *, progress: Report | None = None) -> Verification:
    """Check every file of a run against its checksum."""
    folder, report = find_run(run), progress or silent

    def problem(name: str) -> str | None:
        try:
            return folder.problem(name)
        except FactorizeError:
            return "it links to a place outside the run, so remove the link first"

    listed = {name: entry.bytes for stage in STAGES for name, entry in folder.stage(stage).files.items()}
    damaged = []
    with ThreadPoolExecutor(_THREADS) as pool:
        for done, (name, found) in enumerate(zip(listed, pool.map(problem, listed), strict=True), 1):
            damaged += [Damage(name, found)] if found else []
            report(Progress("verify", done, len(listed), "files"))
    commands = folder.rebuilding([damage.file for damage in damaged])
    try:
        Labels(folder).read()
    except FactorizeError:
        damaged.append(Damage(LABELS, "it cannot be read: repair it, or restore it from a copy"))
    stale = "it cannot be read: delete it, and it will be computed again when it is needed"
    damaged += [Damage(name, stale) for name in unreadable_results(folder)]
    unfinished = [stage for stage in STAGES if not folder.is_finished(stage)]
    return Verification(folder.name, len(listed), sum(listed.values()), damaged, commands, unfinished)


def _state_files(folder: Folder) -> list[str]:
    return [name for name in folder.stage("collect").files if part_of(name) == "states"]


def plan_pruning(folder: Folder) -> Pruning:
    folder.require("train")
    folder.locate(DICTIONARY)  # this fails if the dictionary is damaged, since only the states could rebuild it
    paths = (inside(folder.path, name) for name in _state_files(folder))
    found = [path.stat() for path in paths if path.is_file()]
    shared = sum(file.st_size for file in found if file.st_nlink > 1)
    return Pruning(folder.name, len(found), sum(file.st_size for file in found) - shared, shared)


def describe_pruning(folder: Folder, plan: Pruning) -> str:
    if not plan.files:
        return f"{folder.name} has no stored states, so there is nothing to free."
    shared = f" Another {size_text(plan.shared)} stay while other runs share them." if plan.shared else ""
    return (
        f"Pruning {folder.name} deletes its stored states, and frees {size_text(plan.bytes)}.{shared}\n"
        "That gives up training on them, for a new dictionary or to rebuild a damaged one. `encode`, `evaluate` "
        "and `compare` will need the model, and take longer. The text, dictionary, codes, contexts and labels stay.\n"
        f"`{folder.command('collect')}` stores the states again, given the model."
    )


def _delete_states(folder: Folder) -> None:
    if not _state_files(folder):
        return
    folder.require_writable()
    with locked(folder.path), Writer(folder) as writer:
        folder.reload()
        states = set(_state_files(folder))
        remove(inside(folder.path, "states"))  # before the manifest is written, since the disk may be full
        kept = {name: entry for name, entry in folder.stage("collect").files.items() if name not in states}
        writer.update("collect", sorted({*folder.manifest.omitted, "states"}), files=kept)


@documented(
    "The files and bytes that are freed.",
    'factorize.prune("runs/bert", dry_run=True).bytes',
    dry_run="If true, nothing is deleted, and the result says what would be.",
    progress="It is first called with a message that says what pruning gives up.",
)
def prune(run: PathLike, *, dry_run: bool = False, progress: Report | None = None) -> Pruning:
    """Delete a trained run's stored states, which only further training needs."""
    plan = plan_pruning(folder := find_run(run))
    (progress or silent)(Progress("prune", message=describe_pruning(folder, plan)))
    if not dry_run:
        _delete_states(folder)
    return plan
