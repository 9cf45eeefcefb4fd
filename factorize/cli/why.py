"""The commands that ask why a factor fires, and what it does."""

from collections import Counter
from collections.abc import Callable
from functools import cache
from typing import Annotated, Any

import typer

import factorize
from factorize.cli.ask import ROWS_ON_A_TERMINAL
from factorize.cli.flags import given, numbers, with_settings
from factorize.cli.options import (
    Chat,
    Count,
    FactorNumber,
    Factors,
    Json,
    Layers,
    MethodName,
    MovedModel,
    Occurrence,
    RunPath,
)
from factorize.cli.progress_bars import showing_progress
from factorize.config import PROCESS
from factorize.errors import FactorizeError
from factorize.render.console import command, console, note, print_json, show, suggest

PeakLayer = Annotated[int | None, typer.Option("--layer", metavar="L", help="By default the factor's peak.")]


def _heading(run: "factorize.Run", factor: int) -> Callable[[Any], Any]:
    from factorize.render.factors import factor_heading

    return lambda _: factor_heading(run.factor(factor), run.layers)


@with_settings(*PROCESS)
def inspect(
    run: RunPath,
    texts: Annotated[list[str], typer.Argument(metavar="TEXT...", help="One or more texts.", show_default=False)],
    word: Annotated[
        str | None, typer.Option(metavar="W", help="Only this word. With several texts, what tells its uses apart.")
    ] = None,
    occurrence: Occurrence = 1,
    layer: Layers = None,
    n: Annotated[int | None, typer.Option("-n", metavar="N", min=1, help="Factors to show; JSON has all.")] = None,
    model: MovedModel = None,
    as_json: Json = False,
    **settings: Any,
) -> None:
    """Show any text as sums of factors, token by token and layer by layer."""
    from factorize.questions.inspect.views import comparison_view, sums_view

    opened = factorize.open_run(run, model=model, **given(settings))
    tokens: list[Any] = opened.inspect(texts, word, occurrence=occurrence, layer=numbers(layer, "--layer"))
    if word is not None and len(texts) > 1:
        show(tokens, as_json, lambda screen: comparison_view(screen, tokens, texts, cache(opened.factor), n))
    else:
        show(tokens, as_json, lambda screen: sums_view(screen, tokens, cache(opened.factor), n))


@with_settings(*PROCESS)
def explain(
    run: RunPath,
    factor: FactorNumber,
    text: Annotated[str, typer.Argument(metavar="TEXT", help="A text that holds the word.", show_default=False)],
    word: Annotated[
        str, typer.Option(metavar="W", help="The word on which it fires. Brackets pick a piece.", show_default=False)
    ],
    occurrence: Occurrence = 1,
    layer: PeakLayer = None,
    method: MethodName = "shortlist",
    samples: Annotated[
        int | None, typer.Option(metavar="N", help="Texts for lime, steps for gradient, or the shortlist's length.")
    ] = None,
    seed: Annotated[int, typer.Option(metavar="S", help="Fixes lime's samples.")] = 0,
    model: MovedModel = None,
    as_json: Json = False,
    **settings: Any,
) -> None:
    """Weigh each token of a text by how much it makes a factor fire on one word."""
    from factorize.questions.explain.views import explanation_view

    opened = factorize.open_run(run, model=model, **given(settings))
    found = opened.explain(
        factor, text, word, occurrence=occurrence, layer=layer, method=method, samples=samples, seed=seed
    )
    show(found, as_json, _heading(opened, factor), lambda screen: explanation_view(screen, found))


@with_settings(*PROCESS)
def levels(
    run: RunPath,
    factor: Factors = None,
    contexts: Annotated[int, typer.Option(metavar="N", help="Top contexts to measure for each; 5 or more.")] = 15,
    model: MovedModel = None,
    as_json: Json = False,
    **settings: Any,
) -> None:
    """Measure how much context the later factors need, which makes each mid or high."""
    from factorize.render.factors import factor_table

    opened, screen = factorize.open_run(run, model=model, **given(settings)), console()
    with showing_progress() as progress:
        found = opened.levels(numbers(factor, "--factor"), contexts=contexts, progress=progress)
    if as_json:
        print_json(found)
        return
    if found:
        screen.print(factor_table(screen, found[: ROWS_ON_A_TERMINAL if screen.is_terminal else None]))
    counts = Counter(entry.level or "dead" for entry in opened.factors())
    note("The run's factors: " + ", ".join(f"{count:,} {level}" for level, count in counts.most_common()) + ".")
    if counts["high"]:
        suggest(command("factors", run, "--level", "high"))


@with_settings(*PROCESS)
def neighbors(
    run: RunPath,
    factor: FactorNumber,
    layer: PeakLayer = None,
    n: Count = 10,
    vocabulary: Annotated[bool, typer.Option(help="List the words that it promotes, which loads the model.")] = True,
    model: MovedModel = None,
    as_json: Json = False,
    **settings: Any,
) -> None:
    """List the factors near a factor in direction, those that fire with it, and the words that it promotes."""
    from factorize.questions.neighbors.views import neighbors_view

    opened = factorize.open_run(run, model=model, **given(settings))
    found = opened.neighbors(factor, layer=layer, n=n, vocabulary=vocabulary)
    show(found, as_json, _heading(opened, factor), lambda screen: neighbors_view(screen, found))


@with_settings(*PROCESS)
def steer(
    run: RunPath,
    factor: FactorNumber,
    text: Annotated[
        str, typer.Argument(metavar="TEXT", help="With one MASK in square brackets; for a causal model, a beginning.")
    ],
    scale: Annotated[float | None, typer.Option(metavar="S", help="Multiply the factor's activations.")] = None,
    remove: Annotated[bool, typer.Option("--remove", help="The same as --scale 0.")] = False,
    add: Annotated[
        float | None, typer.Option(metavar="A", help="Add this much activation, also where it has none.")
    ] = None,
    word: Annotated[str | None, typer.Option(metavar="W", help="Change it on this word alone.")] = None,
    occurrence: Occurrence = 1,
    layer: PeakLayer = None,
    n: Count = 10,
    generate: Annotated[
        int | None, typer.Option(metavar="N", help="Also generate so many tokens, with the change and without.")
    ] = None,
    chat: Chat = False,
    temperature: Annotated[float, typer.Option(metavar="T", help="Of generation; 0 takes the likeliest token.")] = 0.7,
    seed: Annotated[int, typer.Option(metavar="S", help="Fixes what is generated.")] = 0,
    sweep: Annotated[
        bool, typer.Option("--sweep", help="Try multiples of --add, beside random directions, and measure fluency.")
    ] = False,
    model: MovedModel = None,
    as_json: Json = False,
    **settings: Any,
) -> None:
    """Scale, remove or add a factor at a layer, and show how the model's prediction or its generated text changes."""
    from factorize.questions.steer.views import generation_view, steering_view

    if remove and scale is not None:
        raise FactorizeError("Give --remove or --scale, not both: --remove is a scale of 0.")
    opened = factorize.open_run(run, model=model, **given(settings))
    options: dict[str, Any] = {"scale": 0 if remove else scale, "add": add, "layer": layer, "n": n, "chat": chat}
    options |= {"generate": generate, "temperature": temperature, "seed": seed, "sweep": sweep}
    with showing_progress() as progress:
        found = opened.steer(factor, text, word, occurrence=occurrence, progress=progress, **options)
    views = [lambda _: steering_view(found), *[lambda _: generation_view(found)] * bool(generate)]
    show(found, as_json, _heading(opened, factor), *views)
