"""A run's manifest as typed records. It is checked whole on reading, so no other code has to doubt it.

Every released format is read, with the defaults that `versions` gives for it. Only the newest format is written.
"""

import re
from contextlib import suppress
from typing import Annotated, Any, Generic, Literal, TypeVar, get_args

import msgspec
from msgspec import Meta, Struct

from factorize.config import ABOUT, STAGES, Settings, current_defaults, names_of
from factorize.store.entries import Count
from factorize.store.parts import STAGE_OF, part_of
from factorize.store.versions import DEFAULTS, FORMAT_VERSION
from factorize.version import __version__

FORMAT = "factorize-run"

_NAME = re.compile(r"[a-z]+(/[a-z0-9-]{1,20})?\.h5")
# These settings are worked out before their stage starts, so they have no default that a stored run could take.
_WORKED_OUT = ("layers", "window", "importance_k")
_NEEDED = {"collect": "windows.h5", "train": "dictionary.h5", "encode": "factors.h5"}

Hash = Annotated[str, Meta(pattern=r"\A[0-9a-f]{64}\Z")]
Summary = TypeVar("Summary")


class WeightHashes(Struct):
    """Hashes of where a model's weights stand, which the hash of their values alone does not tell."""

    blocks: Hash  # of each block's values, in the order of the blocks
    names: Hash  # of the weights' names alone
    by_name: Hash  # of all values, in the order of their names


class ModelIdentity(Struct, omit_defaults=True):
    name: Annotated[str, Meta(min_length=1)]
    commit: Annotated[str, Meta(pattern=r"\A[0-9a-f]{40}\Z")] | None
    weights: Hash
    tokenizer: Hash
    config: dict[str, Any]
    depth: Annotated[int, Meta(ge=1, le=1000)]
    width: Annotated[int, Meta(ge=1, le=1 << 17)]
    causal: bool
    places: WeightHashes | None = None
    base: str | None = None  # the model under an adapter, with its commit
    # What a state is: a token's, the mean of a text's tokens, a sentence model's embedding, or one that the user gave.
    states: Literal["tokens", "mean", "embedding", "given"] = "tokens"


class CorpusRecord(Struct):
    fingerprint: Hash
    files: list[str]
    tokens_read: Count
    tokens: Count
    windows: Count


class ImportRecord(Struct):
    file: str
    fingerprint: Hash


class FileRecord(Struct):
    bytes: Count
    sha256: Hash


class Fit(Struct):
    l0: float | None
    fvu: float | None
    objective: float | None


class CurvePoint(Fit):
    step: Count
    penalty: float


class LayerFit(Fit):
    fvu_refit: float | None
    layer: Count


class HeldOutFit(Fit):
    fvu_refit: float | None
    states: Count
    layers: list[LayerFit]


class CollectSummary(Struct):
    stored_tokens: Count
    held_out_tokens: Count
    seconds: float
    masked_tokens: Count = 0


class TrainSummary(Struct):
    penalty: float
    held_out: HeldOutFit
    seconds: float
    curve: list[CurvePoint] = []
    revived: Count = 0
    copied: Hash | None = None


class EncodeSummary(Struct):
    l0: float
    dead: Count
    outliers: list[Count]
    missed: Count
    worst_violation: float
    seconds: float


class IndexSummary(Struct):
    contexts: list[Count]
    seconds: float


class Stage(Struct, Generic[Summary]):
    state: Literal["planned", "started", "finished"]
    asked: dict[str, Any]  # the settings that the user gave
    settings: dict[str, Any]  # all of the stage's settings, once it has started
    summary: Summary | None  # None until it is finished; the file has {} for that
    files: dict[str, FileRecord]


class Stages(Struct, forbid_unknown_fields=True):
    collect: Stage[CollectSummary]
    train: Stage[TrainSummary]
    encode: Stage[EncodeSummary]
    index: Stage[IndexSummary]


class Manifest(Struct):
    made_by: str
    model: ModelIdentity
    corpus: CorpusRecord
    imported: ImportRecord | None
    omitted: list[Literal["text", "corpus", "states", "codes", "index"]]
    stages: Stages
    defaults: dict[str, Any]  # of every setting, as they were when the run was made

    @classmethod
    def of_new_run(
        cls, model: ModelIdentity, corpus: CorpusRecord, imported: ImportRecord | None, settings: dict, asked: dict
    ) -> "Manifest":
        """Return a new run's manifest. `settings` are those of `collect`; what was `asked` is kept for all stages."""
        wanted = [{name: asked[name] for name in names_of(stage) if name in asked} for stage in STAGES]
        stages: list[Stage[Any]] = [Stage("planned", table, {}, None, {}) for table in wanted]
        stages[0].state, stages[0].settings = "started", settings
        return cls(__version__, model, corpus, imported, [], Stages(*stages), current_defaults())


def listed_files(manifest: Manifest) -> dict[str, FileRecord]:
    return {name: record for stage in STAGES for name, record in getattr(manifest.stages, stage).files.items()}


def continues(earlier: Manifest, later: Manifest) -> bool:
    """Say whether two manifests are of one run, in which each token and each factor has kept its number."""

    def defining(manifest: Manifest, name: str) -> tuple:
        stage = getattr(manifest.stages, name)
        is_known = getattr(earlier.stages, name).state == "finished"
        return (stage.settings, stage.files.get(_NEEDED[name])) if is_known else ()

    is_same = (earlier.model, earlier.corpus.fingerprint) == (later.model, later.corpus.fingerprint)
    is_same &= earlier.stages.collect.settings == later.stages.collect.settings
    return is_same and all(defining(earlier, name) == defining(later, name) for name in ("collect", "train"))


def _is_valid(name: str, value: Any) -> bool:
    if value is None:
        return (kind := Settings.__annotations__[name]) is Any or type(None) in get_args(kind)
    if name == "dtype":  # a model that is passed loaded may be in one that no flag offers
        return value in ("auto", "float64", "float32", "bfloat16", "float16")
    try:
        parsed = ABOUT[name]["parse"](value)
    except (ValueError, TypeError):
        return False
    return parsed == value and (type(parsed) is type(value) or type(parsed) is float)


def _check_settings(where: str, settings: dict[str, Any], allowed: list[str]) -> None:
    for setting, value in settings.items():
        if setting not in allowed or not _is_valid(setting, value) or (value is None and where.endswith("asked")):
            raise ValueError(f"{where} has {setting!r:.40} = {value!r:.40}")


def _check_stage(name: str, stage: Stage[Any], defaults: dict[str, Any]) -> None:
    _check_settings(f"stages.{name}.asked", stage.asked, names_of(name))
    _check_settings(f"stages.{name}.settings", stage.settings, names_of(name))
    for setting in [] if stage.state == "planned" else names_of(name):
        if stage.settings.setdefault(setting, defaults[setting]) is None and setting in _WORKED_OUT:
            raise ValueError(f"stages.{name}.settings lacks {setting}")
    if stray := [file for file in stage.files if not _NAME.fullmatch(file) or STAGE_OF.get(part_of(file)) != name]:
        raise ValueError(f"{stray[0]!r:.60} is no file of the stage {name}")
    if stage.state != "finished" and (stage.summary or stage.files):
        raise ValueError(f"the stage {name} has results, though it is not finished")
    if stage.state == "finished" and (not stage.summary or (name in _NEEDED and _NEEDED[name] not in stage.files)):
        raise ValueError(f"the stage {name} is finished, but lacks its summary or a file")


def parse_manifest(document: dict[str, Any]) -> Manifest:
    """Return the manifest that a JSON document holds, with defaults for any missing settings. Raises ValueError."""
    with suppress(AttributeError, KeyError, TypeError):  # `convert` names the fault of a malformed document
        for stage in document["stages"].values():
            stage["summary"] = stage["summary"] or None
    manifest = msgspec.convert({"defaults": {}, **document}, Manifest)
    manifest.defaults = DEFAULTS[document["format_version"]] | manifest.defaults
    _check_settings("defaults", manifest.defaults, names_of(*STAGES))
    if missing := [name for name in names_of(*STAGES) if name not in manifest.defaults]:
        raise ValueError(f"defaults lacks {missing[0]}")
    for name in STAGES:
        _check_stage(name, getattr(manifest.stages, name), manifest.defaults)
    trained = manifest.stages.train.settings
    if (tiers := trained.get("tiers")) is not None and not (
        isinstance(tiers, list) and sum(tiers) == trained["factors"]
    ):
        raise ValueError("its tiers do not add up to its factors")
    if manifest.stages.collect.state == "planned":
        raise ValueError("its first stage has not started")
    if "text" in manifest.omitted and not {"states", "codes", "index"} <= set(manifest.omitted):
        raise ValueError("it omits the text, but not all that goes by its tokens")
    if "corpus" in manifest.omitted and not {"states", "codes"} <= set(manifest.omitted):
        raise ValueError("it omits a part of the text, but not all that goes by its tokens")
    if (manifest.stages.collect.settings["unit"] == "token") != (manifest.model.states == "tokens"):
        raise ValueError("its unit does not fit its kind of states")
    if manifest.stages.collect.settings["layers"][-1] > manifest.model.depth:
        raise ValueError("it has layers beyond the model's depth")
    return manifest


def manifest_document(manifest: Manifest) -> dict[str, Any]:
    """Return the JSON document of a manifest."""
    document = msgspec.to_builtins(manifest)
    for stage in document["stages"].values():
        stage["summary"] = stage["summary"] or {}
    return {"format": FORMAT, "format_version": FORMAT_VERSION, **document}
