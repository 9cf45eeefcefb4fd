"""The stage `train` of a run whose atoms are given: by another run, or by an import."""

from collections.abc import Callable, Mapping
from typing import Any

from factorize.config import Settings
from factorize.pipeline.imported import import_settings, imported_dictionary
from factorize.pipeline.job import Job
from factorize.pipeline.reuse import reused_dictionary
from factorize.pipeline.settings import freeze
from factorize.progress import Progress
from factorize.store.dictionary import DICTIONARY
from factorize.store.folder import Folder
from factorize.store.hub import find_run
from factorize.store.labels import Labels
from factorize.store.states import StateStore
from factorize.store.writer import Writer

# It takes the dictionary, and as keywords any fields of `TrainSummary` that tell where the dictionary came from.
Finish = Callable[..., None]


def copy_dictionary(writer: Writer, asked: dict[str, Any], job: Job, finish: Finish) -> None:
    folder, source = writer.folder, find_run(asked["dictionary"])
    # A model that was accepted when the run was made stays accepted.
    was_accepted = asked["dictionary"] == folder.stage("train").asked.get("dictionary")
    allowed = was_accepted or job.asked.get("allow_other_model", False)
    dictionary = reused_dictionary(source, folder.manifest.model, folder.layers, allowed)
    theirs = {**source.stage("train").settings, "solver": Settings.solver, **asked}
    settings = freeze(writer, "train", job, Settings(**{**theirs, "dictionary": str(source.path.resolve())}))
    _inherit(folder, Labels(source).read())
    finish(dictionary.set_up(settings, job.model.device), copied=source.checksum_of("train", DICTIONARY))


def adopt_atoms(writer: Writer, store: StateStore, asked: dict[str, Any], job: Job, finish: Finish) -> None:
    folder, given = writer.folder, job.imported
    assert given
    job.report(Progress("train", unit="penalties", message="fitting the normalisation and the penalty"))
    settings = freeze(writer, "train", job, import_settings(given, asked, folder.layers, folder.width))
    _inherit(folder, given.labels)
    finish(imported_dictionary(given, store, folder.layers, folder.stage("train").asked, settings, job.model.device))
    job.report(Progress("train", 1, 1, "penalties"))


def _inherit(folder: Folder, labels: Mapping[int, str]) -> None:
    """They name the same atoms under the same numbers. A run that is only mended keeps its own."""
    if labels and not folder.is_finished("train"):
        Labels(folder).change(labels)
