"""The stage `train` of a run whose atoms are given: by another run, or by an import."""

from collections.abc import Callable, Mapping
from typing import Any

from factorize.config import Settings
from factorize.dictionary.dictionary import Dictionary
from factorize.errors import FactorizeError, setting
from factorize.model.source import locate_model
from factorize.pipeline.imported import best_reading, import_settings, imported_dictionary
from factorize.pipeline.job import Job
from factorize.pipeline.sampling import TrainingTokens
from factorize.pipeline.settings import freeze
from factorize.progress import Progress
from factorize.store.dictionary import DICTIONARY, load_dictionary
from factorize.store.folder import Folder
from factorize.store.hub import find_run
from factorize.store.manifest import ModelIdentity
from factorize.store.results import Labels
from factorize.store.states import StateStore
from factorize.store.writer import Writer

# It takes the dictionary, and as keywords any fields of `TrainSummary` that tell where the dictionary came from.
Finish = Callable[..., None]


def inherited_settings(source: Folder, asked: dict[str, Any], has_model: bool) -> dict[str, Any]:
    """Return `asked`, with the model, layers and window of the dictionary's run as the defaults."""
    source.require("train")
    theirs = source.stage("collect").settings
    inherited = {"layers": theirs["layers"], "dtype": theirs["dtype"]}
    if source.manifest.model.states in ("tokens", "mean"):
        inherited |= {name: getattr(source.settings("collect"), name) for name in ("site", "sink_token")}
    if asked.get("site", site := source.settings("collect").site) != site:
        raise FactorizeError(f"The dictionary of {source.name} is for the site {site}. Leave out {setting('site')}.")
    inherited |= {name: theirs[name] for name in ("unit", "handles") if asked.get("unit") != "token"}
    if source.manifest.model.states != "given" and (not has_model or asked.get("model") == theirs["model"]):
        inherited |= {"model": locate_model(source.manifest.model), "revision": source.manifest.model.commit}
    if "window" in source.stage("collect").asked:
        inherited["window"] = theirs["window"]
    return {**{name: value for name, value in inherited.items() if value is not None}, **asked}


def reused_dictionary(source: Folder, model: ModelIdentity, layers: list[int], allow_other_model: bool) -> Dictionary:
    from factorize.model.identity import STATE_KINDS, differences

    dictionary, theirs = load_dictionary(source), source.manifest.model
    if theirs.states != model.states:
        raise FactorizeError(
            f"The dictionary of {source.name} is for {STATE_KINDS[theirs.states]}, and this run would have "
            f"{STATE_KINDS[model.states]}. Give the same {setting('unit')}, {setting('layers')} or "
            f"{setting('embeddings')} as that run had, or train a new dictionary."
        )
    if theirs.width != model.width:
        raise FactorizeError(
            f"The dictionary of {source.name} is for {theirs.name}, of width {theirs.width}, and the model "
            f"{model.name} has width {model.width}. Use a model of that width, or train a new dictionary."
        )
    if (different := differences(theirs, model)) and not allow_other_model:
        raise FactorizeError(
            f"The dictionary of {source.name} was trained on {theirs.name}, and the model {model.name} differs "
            f"from that in its {' and '.join(different)}. If that is meant, add {setting('allow_other_model', True)}."
        )
    if missing := sorted(set(layers) - set(dictionary.layers)):
        raise FactorizeError(
            f"The dictionary of {source.name} has no normalisation for layer {missing[0]}. "
            f"Choose {setting('layers')} from {','.join(map(str, dictionary.layers))}."
        )
    return dictionary.at_layers(layers)


def copy_dictionary(writer: Writer, asked: dict[str, Any], job: Job, finish: Finish) -> None:
    folder, source = writer.folder, find_run(asked["dictionary"])
    # A model that was accepted when the run was made stays accepted.
    was_accepted = asked["dictionary"] == folder.stage("train").asked.get("dictionary")
    allowed = was_accepted or job.asked.get("allow_other_model", False)
    dictionary = reused_dictionary(source, folder.manifest.model, folder.layers, allowed)
    theirs = {**source.stage("train").settings, "solver": folder.manifest.defaults["solver"], **asked}
    settings = freeze(writer, "train", job, Settings(**{**theirs, "dictionary": str(source.path.resolve())}))
    _inherit(folder, Labels(source).read())
    finish(dictionary.set_up(settings, job.model.device), copied=source.checksum_of("train", DICTIONARY))


def adopt_atoms(writer: Writer, store: StateStore, asked: dict[str, Any], job: Job, finish: Finish) -> None:
    folder, given = writer.folder, job.imported
    assert given
    job.report(Progress("train", unit="penalties", message="fitting the normalisation and the penalty"))
    if given.doubts:
        given = best_reading(given, store.read(0, TrainingTokens(store, 0, 0, reserve=False).sample), asked)
    planned = import_settings(given, asked, folder.manifest.defaults, folder.layers, folder.width)
    settings = freeze(writer, "train", job, planned)
    _inherit(folder, given.labels)
    finish(imported_dictionary(given, store, folder.layers, folder.stage("train").asked, settings, job.model.device))
    job.report(Progress("train", 1, 1, "penalties"))


def _inherit(folder: Folder, labels: Mapping[int, str]) -> None:
    """Give a run the labels that came with its atoms. A run that is only repaired keeps its own."""
    if labels and not folder.is_finished("train"):
        Labels(folder).change(labels)
