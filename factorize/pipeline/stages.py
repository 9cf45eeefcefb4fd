"""Running a command's stages on a folder: making it, resuming it, branching it, or finding nothing to do."""

from collections.abc import Callable
from contextlib import ExitStack

from factorize.config import STAGES, PathLike, learning_names, overlay
from factorize.corpus.reading import Corpus
from factorize.errors import FactorizeError
from factorize.pipeline import prepare
from factorize.pipeline.borrow import borrow_dictionary
from factorize.pipeline.collect import collect
from factorize.pipeline.encode import encode
from factorize.pipeline.index import index
from factorize.pipeline.job import Job
from factorize.pipeline.settings import check_frozen, check_request, train_settings
from factorize.pipeline.train import train
from factorize.store.folder import Folder
from factorize.store.layout import Layout
from factorize.store.writer import Writer, create_folder, holds_run, locked

_RUNNERS = {"collect": collect, "train": train, "encode": encode, "index": index}


def _run_stages(path: PathLike, job: Job, open_folder: Callable[[ExitStack], Folder]) -> Folder:
    """The leader opens the folder, and puts its lock on the stack if there is work to do."""
    check_request(job.asked)
    with ExitStack() as stack:
        folder = Folder(path, job.ranks.lead(lambda: open_folder(stack).manifest))
        writer = stack.enter_context(Writer(folder, job.ranks))
        for stage in job.stages:
            if not folder.is_finished(stage):
                _RUNNERS[stage](writer, job)
    return folder


def _check(folder: Folder, job: Job, corpus: Corpus | None) -> None:
    check_frozen(folder, job)
    if corpus:
        prepare.resume(corpus, folder, job)
    else:
        folder.require(STAGES[STAGES.index(job.stages[0]) - 1])


def fill(path: PathLike, job: Job, corpus: Corpus | None = None) -> Folder:
    """Run those of the job's stages that are not finished. Without a corpus, the run must exist."""

    def open_folder(stack: ExitStack) -> Folder:
        if corpus is None or holds_run(path):
            folder = Folder(path)
            if all(map(folder.is_finished, job.stages)):  # needs no lock, so the folder may be read-only
                _check(folder, job, corpus)
                job.say("plan", f"Nothing to do: {folder.name} has finished {', '.join(job.stages)}.")
                return folder
        stack.enter_context(locked(path))
        if corpus and not holds_run(path):
            return prepare.create(corpus, path, job)
        folder = Folder(path)
        _check(folder, job, corpus)
        return folder

    return _run_stages(path, job, open_folder)


def _create_branch(source: Folder, path: PathLike, job: Job) -> None:
    theirs = {name: value for stage in STAGES for name, value in source.stage(stage)["asked"].items()}
    if theirs.pop("dictionary", None):  # then the settings to carry over are those that trained that dictionary
        trained = source.stage("train")["settings"]
        theirs |= {name: trained[name] for name in learning_names() if trained.get(name) is not None}
    asked, model = overlay(theirs, job.asked), source.manifest["model"]
    if "dictionary" in asked:
        borrow_dictionary(Folder(asked["dictionary"]), model, source.layers, asked.get("allow_other_model", False))
    else:
        train_settings(asked, Layout.load(source), len(source.layers), model["width"])
    create_folder(path, model, source.manifest["corpus"], source.stage("collect")["settings"], asked)


def _origin(folder: Folder) -> tuple:
    return folder.manifest["model"], folder.manifest["corpus"], folder.stage("collect")["settings"]


def branch(run: PathLike, path: PathLike, job: Job) -> Folder:
    """Train in a new run that shares the shards which `run` collected, and its settings where none are given."""

    def open_folder(stack: ExitStack) -> Folder:
        source = Folder(run)
        source.require("collect")
        holds_run(path)  # refuses another kind of folder before a lock is put in it
        stack.enter_context(locked(path))
        if not holds_run(path):
            _create_branch(source, path, job)
        folder, collected = Folder(path), source.stage("collect")
        if _origin(folder) != _origin(source):
            raise FactorizeError(f"{folder.name} is a run on other states than {source.name}. Give another --out.")
        check_frozen(folder, job)
        if not folder.is_finished("collect"):
            with Writer(folder) as writer:
                for name in collected["files"]:
                    if not writer.has(name):
                        writer.link(source, name)
                writer.update("collect", state="finished", summary=collected["summary"], files=collected["files"])
        return folder

    return _run_stages(path, job, open_folder)
