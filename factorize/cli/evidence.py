"""The commands that measure how good a dictionary is."""

from collections.abc import Callable
from typing import TYPE_CHECKING, Annotated, Any

import typer

import factorize
from factorize.cli.flags import given, numbers, with_settings
from factorize.cli.opening import open_with
from factorize.cli.options import Json, Layers, MovedModel, RunPath
from factorize.cli.progress_bars import showing_progress
from factorize.config import PROCESS, READING, TABLE_READING
from factorize.render.console import note, show

if TYPE_CHECKING:
    from factorize.api.run import Run
    from factorize.factors.factor import Factor

Plot = Annotated[str | None, typer.Option("--out", metavar="FILE", help="Also draw it, to a .png, .svg or .pdf.")]
MaxTokens = Annotated[str, typer.Option(metavar="N", help="The size of the seeded sample of the text.")]


def _namer(run: "Run") -> Callable[[int], "Factor | None"]:
    return run.factor if run.info().stages["encode"]["state"] == "finished" else lambda _: None


@with_settings(*READING, *PROCESS)
def evaluate(
    run: RunPath,
    corpus: Annotated[
        list[str] | None, typer.Argument(metavar="[CORPUS]...", help="By default the run's held-out passages.")
    ] = None,
    layer: Layers = None,
    max_tokens: MaxTokens = "10k",
    loss_tokens: Annotated[
        str, typer.Option(metavar="N", help="Of those, how many the model's loss is taken on; 0 for none.")
    ] = "2k",
    out: Plot = None,
    model: MovedModel = None,
    as_json: Json = False,
    **settings: Any,
) -> None:
    """Measure the dictionary at each layer, beside random atoms and PCA, and say what to change."""
    from factorize.questions.evaluate.views import evaluation_view

    opened = open_with(run, model, settings)
    options = {"layers": numbers(layer, "--layer"), "max_tokens": max_tokens, "loss_tokens": loss_tokens, "out": out}
    with showing_progress() as progress:
        found = opened.evaluate(corpus or None, progress=progress, **given(options | settings))
    show(found, as_json, lambda _: evaluation_view(found))
    for warning in found.warnings:
        note(warning, "warning: ", "bold yellow")


@with_settings(*READING, *PROCESS)
def compare(
    run: RunPath,
    other: Annotated[str, typer.Argument(metavar="OTHER", help="A run on the same model.", show_default=False)],
    corpus: Annotated[
        list[str] | None, typer.Argument(metavar="[CORPUS]...", help="The shared text; by default that of RUN.")
    ] = None,
    threshold: Annotated[float, typer.Option(metavar="T", help="The likeness at which a factor recurs.")] = 0.7,
    max_tokens: MaxTokens = "10k",
    n: Annotated[int, typer.Option("-n", metavar="N", min=1, help="Pairs to show; JSON has all.")] = 11,
    out: Plot = None,
    model: MovedModel = None,
    as_json: Json = False,
    **settings: Any,
) -> None:
    """Match the factors of two runs one to one, and give the share that recurs. Each keeps its best match."""
    from factorize.questions.evaluate.views import comparison_view

    opened, second = open_with(run, model, settings), factorize.open_run(other)
    options = {"threshold": threshold, "max_tokens": max_tokens, "out": out}
    with showing_progress() as progress:
        found = opened.compare(second, corpus or None, progress=progress, **given(options | settings))
    show(found, as_json, lambda screen: comparison_view(screen, found, _namer(opened), _namer(second), n))
    if found.silent:
        note(f"{found.silent:,} factor(s) do not fire on these tokens, so they cannot recur by activations.")


@with_settings(*TABLE_READING, *PROCESS)
def probe(
    run: RunPath,
    files: Annotated[
        list[str], typer.Argument(metavar="FILE...", help="CSV with text, start, end and label; or CoNLL-U.")
    ],
    label: Annotated[
        list[str] | None, typer.Option(metavar="L", help="The label to predict; repeat it. By default each in turn.")
    ] = None,
    column: Annotated[
        str | None,
        typer.Option(
            metavar="C", help="In CoNLL-U: upos (the default), xpos, deprel, lemma, or a key of FEATS or MISC."
        ),
    ] = None,
    word: Annotated[str | None, typer.Option(metavar="W", help="Only the spans that are this word.")] = None,
    test: Annotated[str | None, typer.Option(metavar="FILE", help="Score on this, and not on half of FILE.")] = None,
    layer: Layers = None,
    piece: Annotated[str, typer.Option(metavar="first|last", help="The token that stands for a span.")] = "first",
    max_examples: Annotated[str, typer.Option(metavar="N", help="Of more, a seeded sample is taken.")] = "10k",
    seed: Annotated[int, typer.Option(metavar="S", help="Fixes the sample and the split.")] = 0,
    out: Plot = None,
    model: MovedModel = None,
    as_json: Json = False,
    **settings: Any,
) -> None:
    """Find the one factor that best predicts a label at each layer, and score it beside baselines."""
    from factorize.questions.evaluate.views import probes_view

    opened = open_with(run, model, settings)
    options = {"column": column, "word": word, "test": test, "layers": numbers(layer, "--layer"), "piece": piece}
    options |= {"max_examples": max_examples, "out": out}
    with showing_progress() as progress:
        found = opened.probe(files, label or None, seed=seed, progress=progress, **given(options | settings))
    show(found, as_json, lambda screen: probes_view(screen, found, _namer(opened)))
