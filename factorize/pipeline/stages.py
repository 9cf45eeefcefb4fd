"""Running a command's stages on a folder: making it, resuming it, branching it, or finding nothing to do."""

from factorize.config import STAGES, PathLike, overlay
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


def _run_stages(folder: Folder, job: Job) -> None:
    with Writer(folder) as writer:
        for stage in job.stages:
            if not folder.is_finished(stage):
                _RUNNERS[stage](writer, job)


def _check(folder: Folder, job: Job, corpus: Corpus | None) -> None:
    check_frozen(folder, job)
    if corpus:
        prepare.resume(corpus, folder, job)
    else:
        folder.require(STAGES[STAGES.index(job.stages[0]) - 1])


def fill(path: PathLike, job: Job, corpus: Corpus | None = None) -> Folder:
    """Run those of the job's stages that are not finished. Without a corpus, the run must exist."""
    check_request(job.asked)
    if corpus is None or holds_run(path):
        folder = Folder(path)
        if all(map(folder.is_finished, job.stages)):  # needs no lock, so the folder may be read-only
            _check(folder, job, corpus)
            job.say("plan", f"Nothing to do: {folder.name} has finished {', '.join(job.stages)}.")
            return folder
    with locked(path):
        if corpus and not holds_run(path):
            folder = prepare.create(corpus, path, job)
        else:
            folder = Folder(path)
            _check(folder, job, corpus)
        _run_stages(folder, job)
    return folder


def branch(source: Folder, path: PathLike, job: Job) -> Folder:
    """Train in a new run that shares the shards which `source` collected, and its settings where none are given."""
    check_request(job.asked)
    source.require("collect")
    collected = source.stage("collect")
    holds_run(path)  # refuses another kind of folder before a lock is put in it
    with locked(path):
        if not holds_run(path):
            theirs = {name: value for stage in STAGES for name, value in source.stage(stage)["asked"].items()}
            theirs.pop("dictionary", None)
            asked = overlay(theirs, job.asked)
            model = source.manifest["model"]
            if "dictionary" in asked:
                allowed = asked.get("allow_other_model", False)
                borrow_dictionary(Folder(asked["dictionary"]), model, source.layers, allowed)
            else:
                train_settings(asked, Layout.load(source), len(source.layers), model["width"])
            create_folder(path, model, source.manifest["corpus"], collected["settings"], asked)
        folder = Folder(path)
        if any(folder.manifest[key] != source.manifest[key] for key in ("model", "corpus")) or (
            folder.stage("collect")["settings"] != collected["settings"]
        ):
            raise FactorizeError(
                f"{folder.name} is a run on other states than those of {source.name}. Give another --out."
            )
        check_frozen(folder, job)
        if not folder.is_finished("collect"):
            with Writer(folder) as writer:
                for name in collected["files"]:
                    if not writer.has(name):
                        writer.link(source, name)
                writer.update("collect", state="finished", summary=collected["summary"], files=collected["files"])
        _run_stages(folder, job)
    return folder
