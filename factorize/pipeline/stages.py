"""Running a command's stages on a folder: making, resuming, repairing or branching it, or finding nothing to do."""

from collections.abc import Callable
from contextlib import ExitStack

from factorize.config import IMPORT_ONLY, STAGES, PathLike, learning_names, overlay
from factorize.corpus.reading import Corpus
from factorize.devices import explaining_memory
from factorize.errors import FactorizeError, option
from factorize.pipeline import prepare
from factorize.pipeline.collect import collect
from factorize.pipeline.encode import encode
from factorize.pipeline.index import index
from factorize.pipeline.job import Job
from factorize.pipeline.settings import check_frozen, check_request, train_settings
from factorize.pipeline.train import train
from factorize.pipeline.untrained import reused_dictionary
from factorize.signals import interruptible
from factorize.store.folder import Folder
from factorize.store.hub import find_run
from factorize.store.layout import Layout
from factorize.store.manifest import Manifest
from factorize.store.partial_passages import copy_partial_marks
from factorize.store.parts import STAGE_OF
from factorize.store.writer import Writer, create_folder, has_leftovers, holds_run, locked

_RUNNERS = {"collect": collect, "train": train, "encode": encode, "index": index}


def _waiting(folder: Folder, job: Job) -> list[str]:
    """Return the stages that are unfinished or damaged. A stage's own command also restores what was left out."""
    lacking = {STAGE_OF.get(part, "collect") for part in folder.manifest.omitted} if len(job.stages) == 1 else set()
    return [
        stage
        for stage in job.stages
        if not folder.is_finished(stage) or stage in lacking or any(map(folder.problem, folder.stage(stage).files))
    ]


@interruptible()
def _run_stages(job: Job, open_folder: Callable[[ExitStack], Folder]) -> Folder:
    """Run a job's stages. The leader opens the folder, and puts its lock on the stack if there is work to do."""
    check_request(job)

    def start() -> tuple[Folder, list[str]]:
        opened = open_folder(stack)
        return opened, _waiting(opened, job)

    with job.ranks.in_step(), explaining_memory(), ExitStack() as stack:
        stack.enter_context(job.model.up_to(job.asked.get("layers")))
        folder, waiting = job.ranks.lead(start)  # the leader's, since a network file system may show an old manifest
        stack.enter_context(job.model.up_to(folder.layers))
        writer = stack.enter_context(Writer(folder, job.ranks))
        was_indexed = folder.is_finished("index")  # then it is made again if `encode` outdates it
        for stage in STAGES:
            is_wanted = stage in job.stages or (stage == "index" and was_indexed)
            if stage in waiting or (is_wanted and not folder.is_finished(stage)):
                if folder.is_finished(stage):
                    folder.require_part("corpus")
                    job.say("plan", f"Rebuilding what is damaged or left out of the stage '{stage}'.")
                _RUNNERS[stage](writer, job)
    return folder


def _check(folder: Folder, job: Job, corpus: Corpus | None) -> None:
    check_frozen(folder, job)
    if job.stages[0] == "collect":
        prepare.resume(corpus, folder, job)
    else:
        folder.require(STAGES[STAGES.index(job.stages[0]) - 1])


def fill(path: PathLike, job: Job, corpus: Corpus | None = None) -> Folder:
    """Run those of the job's stages that have work left. Without a corpus, the run must exist."""

    def open_folder(stack: ExitStack) -> Folder:
        seen = find_run(path) if corpus is None else Folder(path) if holds_run(path) else None
        if seen:
            if not _waiting(seen, job) and not has_leftovers(seen):  # needs no lock, so the folder may be read-only
                _check(seen, job, corpus)
                job.say("plan", f"Nothing to do: {seen.name} has finished {', '.join(job.stages)}.")
                return seen
            seen.require_writable()
        stack.enter_context(locked(path))
        if corpus and not holds_run(path):
            return prepare.create(corpus, path, job)
        folder = Folder(path)
        if seen and seen.manifest == folder.manifest:
            folder.verified = seen.verified
        _check(folder, job, corpus)
        Writer(folder).tidy()
        return folder

    return _run_stages(job, open_folder)


def _create_branch(source: Folder, path: PathLike, job: Job) -> None:
    theirs = {name: value for stage in STAGES for name, value in source.stage(stage).asked.items()}
    if theirs.pop("dictionary", None) or source.manifest.imported:  # then carry over what that dictionary has
        trained = source.stage("train").settings
        theirs |= {name: trained[name] for name in learning_names() if trained.get(name) is not None}
        if not source.manifest.imported:
            theirs.setdefault("tiers", 1)
    # What only an import can have does not carry over to a dictionary that is trained here.
    for name in (*IMPORT_ONLY, *["encoder"] * (theirs.get("encoder") == "imported")):
        theirs.pop(name, None)
    asked, model = overlay(theirs, job.asked), source.manifest.model
    source.require_part("corpus")
    if "dictionary" in asked:
        reused_dictionary(find_run(asked["dictionary"]), model, source.layers, asked.get("allow_other_model", False))
    else:
        source.require_part("states")
        train_settings(asked, source.manifest.defaults, Layout.load(source), source.settings("collect"), model.width)
    manifest = Manifest.of_new_run(model, source.manifest.corpus, None, source.stage("collect").settings, asked)
    manifest.defaults = source.manifest.defaults  # so that the two runs differ only in what is asked for now
    create_folder(path, manifest, [source.path])


def _origin(folder: Folder) -> tuple:
    return folder.manifest.model, folder.manifest.corpus, folder.stage("collect").settings


def branch(run: PathLike, path: PathLike, job: Job) -> Folder:
    """Train in a new run that shares the shards which `run` collected, and its settings where none are given."""

    def open_folder(stack: ExitStack) -> Folder:
        source = find_run(run)
        source.require("collect")
        holds_run(path)  # refuses another kind of folder before a lock is put in it
        stack.enter_context(locked(path))
        if not holds_run(path):
            _create_branch(source, path, job)
        folder, collected = Folder(path), source.stage("collect")
        if _origin(folder) != _origin(source):
            raise FactorizeError(
                f"{folder.name} is a run on other states than {source.name}. Give another {option('out')}."
            )
        check_frozen(folder, job)
        if not folder.is_finished("collect"):
            with Writer(folder) as writer:
                for name in collected.files:
                    writer.link(source, name)
                copy_partial_marks(source, folder)
                omitted = [] if source.has("states") else ["states"]
                writer.update("collect", omitted, state="finished", summary=collected.summary, files=collected.files)
        return folder

    return _run_stages(job, open_folder)
