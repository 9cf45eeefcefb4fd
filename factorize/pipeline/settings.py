"""Working out each stage's settings from those asked for, and holding a run to the ones that have frozen."""

from dataclasses import replace
from typing import TYPE_CHECKING, Any

from factorize.config import DEFAULT_CHAT_WINDOW, DEFAULT_WINDOW, Settings, learning_names, names_of, overlay
from factorize.dictionary.dictionary import encoder_class
from factorize.errors import FactorizeError, option, setting
from factorize.learning.defaults import (
    FEWEST_UNITS,
    PLAIN_SPARSITY,
    TIER_SPARSITY,
    UNIT_SPARSITY,
    check_sparsity,
    default_sparsity,
    factors_for_units,
    schedule,
)
from factorize.learning.tiers import doubling_sizes, tier_sizes
from factorize.pipeline.imported import check_import_request
from factorize.pipeline.job import Job
from factorize.progress import size_text
from factorize.solvers.choice import check_solver
from factorize.store.dictionary import DICTIONARY
from factorize.store.folder import Folder
from factorize.store.hub import find_run
from factorize.store.layout import Layout
from factorize.store.writer import Writer

if TYPE_CHECKING:
    from factorize.model.state_model import StateModel


def stage_values(settings: Settings, stage: str) -> dict[str, Any]:
    return {name: getattr(settings, name) for name in names_of(stage)}


def asked_of(folder: Folder, stage: str, job: Job) -> dict[str, Any]:
    """Return the settings of a stage that were asked for when the run was made, updated with those of this job."""
    return overlay(folder.stage(stage).asked, {n: job.asked[n] for n in names_of(stage) if n in job.asked})


def freeze(writer: Writer, stage: str, job: Job, settings: Settings) -> Settings:
    """Start a stage with `settings`, or resume it with those that it started with."""
    if writer.folder.stage(stage).state == "planned":
        asked = asked_of(writer.folder, stage, job)
        writer.update(stage, state="started", asked=asked, settings=stage_values(settings, stage))
    return writer.folder.settings(stage)


def _show(name: str, value: Any) -> str:
    if name == "disk_budget":
        return size_text(value)
    return "not set" if value is None else ",".join(map(str, value)) if isinstance(value, list) else str(value)


def check_frozen(folder: Folder, job: Job) -> None:
    """Refuse a setting that differs from the one that a stage started with. One that is not given stays as it is."""
    stored = folder.manifest.imported
    if job.imported and job.imported.origin.fingerprint != (stored and stored.fingerprint):
        raise FactorizeError(
            f"{folder.name} is a run with other atoms than {job.imported.file}. Give another {option('out')}."
        )
    changed = {}
    for stage in job.stages:
        for name, frozen in folder.stage(stage).settings.items():
            if job.asked.get(name, frozen) != frozen and not _means_the_same(folder, name, job.asked[name]):
                changed[name] = f"{setting(name)} is {_show(name, frozen)}, not {_show(name, job.asked[name])}"
    if changed:
        cure = f"Give another {option('out')}, or leave those settings out to go on with this run."
        if not set(changed) & set(names_of("collect")):
            cure += f" `factorize train {folder.name} --out OTHER` makes a new run without collecting again."
        raise FactorizeError(f"{folder.name} was started with other settings: {'; '.join(changed.values())}. {cure}")
    if job.model.given not in (None, folder.manifest.model.name):
        job.model.load_states_for(folder)


def _means_the_same(folder: Folder, name: str, value: Any) -> bool:
    if name == "dictionary" and (used := folder.stage("train").settings["dictionary"]):
        source = find_run(value)
        theirs, summary = source.listing(DICTIONARY), folder.stage("train").summary
        return str(source.path.resolve()) == used or bool(theirs and summary and theirs.sha256 == summary.copied)
    if name == "tiers":
        trained = folder.stage("train").settings
        return _tiers(trained["encoder"], value, trained["factors"]) == trained["tiers"]
    if name == "handles":  # A preset may ask to skip them, though given embeddings are made already.
        return folder.manifest.model.states == "given"
    if name in ("dtype", "sink_token", "states"):
        return value == "auto"
    if name == "unit":
        return value == "auto" and folder.unit != "token"
    # A model is known by its content, so it may have moved.
    return name == "model" or (name == "revision" and value == folder.manifest.model.commit)


def collect_settings(asked: dict[str, Any], model: "StateModel") -> Settings:
    settings = Settings(**asked)
    first = int(settings.site != "residual")
    layers = settings.layers or list(range(first, model.depth + 1))
    if wrong := [layer for layer in layers if not first <= layer <= model.depth]:
        where = f" at the site {settings.site}" * first
        raise FactorizeError(
            f"{model.name} has layers {first} to {model.depth}{where}, so {setting('layers')} cannot hold {wrong[-1]}."
        )
    usual = DEFAULT_CHAT_WINDOW if settings.special_tokens == "model" else DEFAULT_WINDOW
    window = settings.window or min(usual, model.max_window)
    if not model.special_tokens < window <= model.max_window:
        raise FactorizeError(
            f"{setting('window')} must be from {model.special_tokens + 1} to {model.max_window:,} for {model.name}, "
            f"counting its {model.special_tokens} special token(s); got {window:,}."
        )
    return replace(settings, model=model.name, dtype=model.dtype, layers=layers, window=window)


def check_request(job: Job) -> None:
    """Refuse the mistakes that can be known before a model or a corpus is read."""
    asked = job.asked
    if job.imported:
        check_import_request(asked)
    elif asked.get("encoder") == "imported" or asked.get("center_writing_weights"):
        what = (
            setting("center_writing_weights") if asked.get("center_writing_weights") else setting("encoder", "imported")
        )
        raise FactorizeError(f"{what} is for someone else's autoencoder, so it goes with `factorize import` alone.")
    if "dictionary" in asked and (idle := sorted(learning_names() & set(asked))):
        raise FactorizeError(
            f"{setting('dictionary')} brings its own training, so {setting(idle[0])} cannot go with it."
        )
    if isinstance(pair := job.model.given, tuple | list) and pair:
        own = {"revision": None, "dtype": str(getattr(pair[0], "dtype", "")).removeprefix("torch.")}
        if idle := [name for name in own if asked.get(name, own[name]) not in (own[name], "auto")]:
            raise FactorizeError(
                f"A loaded model is used as it is, in {own['dtype']}, so {setting(idle[0], asked[idle[0]])} cannot "
                "apply. Load the model in that way, or give its name."
            )
    factors = len(job.imported.atoms) if job.imported else asked.get("factors", Settings.factors)
    check_solver(factors, asked.get("solver", Settings.solver))
    if "factors" in asked:  # or else they may be those of a run that exists
        tier_sizes(asked.get("tiers"), factors)


def _tiers(encoder: str, tiers: Any, factors: int) -> list[int] | None:
    return (doubling_sizes if encoder_class(encoder).codes_each_tier else tier_sizes)(tiers, factors)


def train_settings(
    asked: dict[str, Any], defaults: dict[str, Any], layout: Layout, collected: Settings, width: int
) -> Settings:
    """Work out the settings of `train`. `defaults` are those that the run was made with."""
    layers, unit, is_streamed = len(collected.layers or ()), collected.unit, collected.states == "stream"
    tokens = int(layout.lengths[layout.stored[~layout.held_out[layout.stored]]].sum())
    if unit != "token":
        if layout.tokens < FEWEST_UNITS:
            raise FactorizeError(
                f"The corpus has {layout.tokens} distinct {unit}(s), and it takes {FEWEST_UNITS} to learn what they "
                "have in common. Give more text."
            )
        defaults = defaults | {"encoder": "per-tier", "factors": factors_for_units(tokens), "sparsity": UNIT_SPARSITY}
    settings = Settings(**defaults | asked)
    if tokens < settings.factors:
        cause, cure = "The corpus gives", f"Give more text or a larger {setting('max_tokens')}"
        if len(layout.stored) < len(layout.lengths):
            cause = "The disk budget holds the states of"
            cure = f"Collect a new run with a larger {setting('disk_budget')}, such as 5GB"
        other = f", or lower {setting('factors')}; 50 {unit}s for each factor is a good start" if tokens > 1 else ""
        raise FactorizeError(
            f"{cause} {tokens:,} {unit}s to train on, which is fewer than the {settings.factors:,} factors. "
            f"{cure}{other}."
        )
    # Tiers fit badly with shrunken codes, so an encoder that neither refits nor codes each tier has none by default.
    encoder = encoder_class(settings.encoder)
    if is_streamed and encoder.codes_each_tier:
        raise FactorizeError(
            f"The encoder {settings.encoder} learns from stored states. Give {setting('states', 'store')}."
        )
    if asked.get("layer_rules") == "auto" and not encoder.is_refitted:
        raise FactorizeError(f"{setting('layer_rules', 'auto')} does nothing with the encoder {settings.encoder}.")
    has_tiers = "tiers" in asked or encoder.is_refitted or encoder.codes_each_tier
    tiers = _tiers(settings.encoder, settings.tiers, settings.factors) if has_tiers else None
    sparsity = None
    if settings.penalty is None:
        is_plain = unit == "token" and not encoder.is_refitted
        usual = default_sparsity(settings.factors, width, PLAIN_SPARSITY if is_plain else defaults["sparsity"])
        if encoder.codes_each_tier:
            usual = sum(default_sparsity(size, width, TIER_SPARSITY) for size in tiers or [settings.factors])
            width *= len(tiers or [settings.factors])  # Each tier has all the dimensions to itself.
        check_sparsity(sparsity := asked.get("sparsity") or usual, settings.factors, width)
    tokens = int(layout.lengths[~layout.held_out].sum()) if is_streamed else tokens
    steps, batch_size = schedule(tokens * layers, settings.factors, bool(tiers), settings.steps, settings.batch_size)
    return replace(settings, sparsity=sparsity, batch_size=batch_size, steps=steps, tiers=tiers)


def encode_settings(folder: Folder, job: Job, layout: Layout) -> Settings:
    settings = replace(folder.settings("encode"), **asked_of(folder, "encode", job))
    usual = min(max(layout.tokens // 2000, 10), 1000)
    return replace(settings, importance_k=min(settings.importance_k or usual, layout.tokens))
