"""A run at a glance, finished or not."""

from typing import Annotated, Any

import msgspec

from factorize.config import STAGES
from factorize.dictionary.dictionary import encoder_class
from factorize.display import Displayed
from factorize.progress import corpus_size_text, duration_text, size_text
from factorize.store.folder import Folder


class RunInfo(Displayed):
    """A run at a glance, as `Run.info` describes it. What an unfinished stage would give is None.

    >>> run.info().stages["train"]["seconds"]
    """

    path: Annotated[str, "The run's name."]
    model: Annotated[str, "The model's name."]
    commit: Annotated[str | None, "The model's commit on the Hub."]
    width: Annotated[int, "The width of a state."]
    layers: Annotated[list[int], "The run's layers."]
    tokens: Annotated[int, "The number of tokens in the corpus; or of its distinct sentences or passages."]
    windows: Annotated[int, "The number of windows in the corpus."]
    factors: Annotated[int | None, "The size of the dictionary."]
    penalty: Annotated[float | None, "The lasso's penalty."]
    held_out: Annotated[
        dict[str, Any] | None,
        "The fit on held-out passages: `states`, `l0`, `fvu`, `fvu_refit` and `objective`, and the same in `layers`.",
    ]
    curve: Annotated[list[dict[str, Any]] | None, "The learning curve: `step`, `penalty`, `l0`, `fvu`, `objective`."]
    dead: Annotated[int | None, "The number of factors that never fire."]
    outliers: Annotated[list[int] | None, "Each layer's count of outlier states."]
    worst_violation: Annotated[float | None, "The largest departure of a stored code from the optimum."]
    imported: Annotated[str | None, "The file that the atoms came from, if they were not trained here."]
    omitted: Annotated[
        list[str], "What `prune` or an export has left out, of `text`, `corpus`, `states`, `codes`, `index`."
    ]
    stages: Annotated[dict[str, dict[str, Any]], "Each stage's `state`, `seconds` and `bytes`."]
    settings: Annotated[dict[str, Any], "The settings of the stages that have started."]


def codes_text(info: RunInfo) -> str:
    """Say in a few words how the codes of a trained run are made."""
    if not (encoder := encoder_class(info.settings["encoder"])).has_penalty:
        return "the imported encoder's own activations"
    refitted = ", weak activations dropped and the rest refitted" * encoder.is_refitted
    refitted += ", a lasso code in each tier" * encoder.codes_each_tier
    return f"penalty {info.penalty:.4g}{refitted}, normalize {info.settings['normalize']}"


def tiers_text(info: RunInfo) -> str | None:
    """Say how large the tiers are, if the run has any."""
    sizes = info.settings.get("tiers")
    return sizes and f"{' + '.join(f'{size:,}' for size in sizes)} factors, from general to specific"


def import_text(info: RunInfo) -> str:
    """Say where the atoms of an imported run come from, and whose its codes are."""
    is_theirs = info.settings.get("encoder") == "imported"
    whose = ", with their encoder" if is_theirs else "; the codes are factorize's, not their encoder's"
    return f"imported from {info.imported}{whose}"


def describe_run(folder: Folder) -> RunInfo:
    folder.reload()
    manifest, stages = folder.manifest, {name: folder.stage(name) for name in STAGES}
    model, corpus = manifest.model, manifest.corpus
    trained, encoded = (msgspec.to_builtins(stages[name].summary) or {} for name in ("train", "encode"))
    return RunInfo(
        path=folder.name,
        model=model.name,
        commit=model.commit,
        width=model.width,
        layers=list(folder.layers),
        tokens=corpus.tokens,
        windows=corpus.windows,
        factors=stages["train"].settings.get("factors"),
        **{name: trained.get(name) for name in ("penalty", "held_out", "curve")},
        **{name: encoded.get(name) for name in ("dead", "outliers", "worst_violation")},
        imported=manifest.imported.file if manifest.imported else None,
        omitted=list(manifest.omitted),
        stages={
            name: {
                "state": stage.state,
                "seconds": stage.summary and stage.summary.seconds,
                "bytes": sum(file.bytes for file in stage.files.values()),
            }
            for name, stage in stages.items()
        },
        settings={name: value for stage in stages.values() for name, value in stage.settings.items()},
    )


def site_text(info: RunInfo) -> str:
    """Return the words that follow a list of layers. The residual stream needs none."""
    return {"mlp": ", at each block's MLP", "attention": ", at each block's attention"}.get(info.settings["site"], "")


def info_rows(info: RunInfo) -> dict[str, str]:
    """Return what the terminal and a notebook show of a run, by heading."""
    rows = {
        "run": info.path,
        "model": f"{info.model}{f' at {info.commit[:7]}' if info.commit else ''}, width {info.width}"
        + f", in {info.settings['dtype']}" * (info.settings["dtype"] != "float32"),
        "layers": " ".join(map(str, info.layers)) + site_text(info),
        "corpus": corpus_size_text(info.tokens, info.windows, info.settings["unit"]),
    }
    if info.penalty is not None:
        dead = "" if info.dead is None else f" ({info.dead:,} dead)"
        rows["dictionary"] = f"{info.factors:,} factors{dead}, {codes_text(info)}"
    if tiers := tiers_text(info):
        rows["tiers"] = tiers
    if info.imported:
        rows["atoms"] = import_text(info)
    if info.held_out and info.held_out["fvu"] is not None:
        refitted = ", refitted {fvu_refit:.3f}" * (not encoder_class(info.settings["encoder"]).is_refitted)
        rows["held out"] = ("{l0:.1f} non-zeros; variance unexplained {fvu:.3f}" + refitted).format(**info.held_out)
    elif info.held_out:
        rows["held out"] = "no figures, since no held-out states are stored"
    if info.outliers is not None:
        rows["codes"] = f"worst violation {info.worst_violation:.2g}; {sum(info.outliers):,} outlier states"
    for name, stage in info.stages.items():
        finished = stage["state"] == "finished"
        rows[name] = f"{duration_text(stage['seconds'])}, {size_text(stage['bytes'])}" if finished else "not finished"
    if info.omitted:
        rows["left out"] = ", ".join(info.omitted)
    return rows
