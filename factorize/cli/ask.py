"""The commands that read a run."""

from typing import Annotated, Any

import typer

import factorize
from factorize.cli.flags import given, numbers, with_settings
from factorize.cli.options import (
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
from factorize.render.console import console, note, print_json, show, wrote

ROWS_ON_A_TERMINAL = 40


def info(run: RunPath, as_json: Json = False) -> None:
    """Show a run's model, corpus, quality and stages."""
    from factorize.render.factors import info_table

    found = factorize.open_run(run).info()
    show(found, as_json, lambda _: info_table(found))


def factors(
    run: RunPath,
    level: Annotated[str | None, typer.Option(metavar="L", help="Only these: low, mid-high, mid or high.")] = None,
    word: Annotated[
        str | None, typer.Option(metavar="W", help="Those with this word among their top contexts.")
    ] = None,
    tier: Annotated[int | None, typer.Option(metavar="T", help="Only those of this tier; 0 is most general.")] = None,
    n: Annotated[
        int | None, typer.Option("-n", metavar="N", min=1, help="How many; on a terminal 40, otherwise all.")
    ] = None,
    as_json: Json = False,
) -> None:
    """List factors with their importance by layer and their top words."""
    from factorize.render.factors import factor_table

    opened, screen = factorize.open_run(run), console()
    found = opened.factors(level, word, tier=tier)
    if as_json:
        print_json(found[:n])
    elif not found:
        note(
            "No factor matches."
            if word is None
            else f"No factor has {word!r} among its top contexts. `search` takes any word."
        )
    else:
        shown = found[: n or (ROWS_ON_A_TERMINAL if screen.is_terminal else None)]
        screen.print(factor_table(screen, shown))
        if len(shown) < len(found):
            note(f"{len(shown):,} of {len(found):,} factors; -n shows more.")


def show_factor(run: RunPath, factor: FactorNumber, n: Count = 8, as_json: Json = False) -> None:
    """Show a factor with its top contexts, the general factors that it fires under, and the specific ones under it."""
    from factorize.questions.browse.views import family_view
    from factorize.render.factors import factor_sample

    opened, screen = factorize.open_run(run), console()
    found = opened.family(factor)
    if as_json:
        print_json(found)
        return
    contexts = opened.top_contexts(factor, n=min(n, opened.info().settings["contexts"]))
    screen.print(factor_sample(screen, found.factor, contexts, opened.layers), family_view(screen, found, n))


@with_settings(*PROCESS)
def top(
    run: RunPath,
    factor: FactorNumber,
    layer: Layers = None,
    n: Count = 10,
    between: Annotated[
        tuple[float, float] | None,
        typer.Option(metavar="LOW HIGH", help="A random sample from this band of shares of the largest activation."),
    ] = None,
    seed: Annotated[int, typer.Option(metavar="S", help="Fixes that sample.")] = 0,
    explain: Annotated[bool, typer.Option("--explain", help="Shade every token by its weight.")] = False,
    method: MethodName = "shortlist",
    model: MovedModel = None,
    as_json: Json = False,
    **settings: Any,
) -> None:
    """Show the contexts that fire a factor most, at its peak layer or at several side by side."""
    from factorize.questions.browse.views import context_tables
    from factorize.questions.explain.views import explained_contexts
    from factorize.render.factors import factor_heading

    opened = factorize.open_run(run, model=model, **given(settings))
    layers, screen = numbers(layer, "--layer"), console()
    with showing_progress() as progress:
        contexts = opened.top_contexts(
            factor, layers, n, between=between, seed=seed, explain=explain, method=method, progress=progress
        )
    if as_json:
        print_json(contexts)
        return
    about = opened.factor(factor)
    screen.print(factor_heading(about, opened.layers))
    if between and about.top_words and not contexts:
        note("No token has an activation in that band. Give a wider one.")
    elif explain and contexts:
        screen.print(explained_contexts(screen, contexts))
    elif about.peak_layer is not None and (contexts or about.top_words):  # an export may have left them out
        screen.print("", context_tables(screen, contexts, list(dict.fromkeys(layers or [about.peak_layer]))))


@with_settings(*PROCESS)
def search(
    run: RunPath,
    text: Annotated[str | None, typer.Argument(metavar="[TEXT]", help="A sentence that holds the word.")] = None,
    word: Annotated[str | None, typer.Option(metavar="W", help="The word of TEXT to search by.")] = None,
    occurrence: Occurrence = 1,
    factor: Factors = None,
    layer: Annotated[
        int | None, typer.Option(metavar="L", help="By default the middle one, or the factors' peak.")
    ] = None,
    n: Count = 10,
    model: MovedModel = None,
    as_json: Json = False,
    **settings: Any,
) -> None:
    """Find the contexts nearest a word in a sentence, or those that fire several factors together."""
    from factorize.questions.search.views import leading_shared, match_table
    from factorize.render.factors import factor_table

    opened, screen = factorize.open_run(run, model=model, **given(settings)), console()
    matches = opened.search(text, word, occurrence=occurrence, factors=numbers(factor, "--factor"), layer=layer, n=n)
    if as_json:
        print_json(matches)
    elif not matches:
        note("No indexed context matches at that layer.")
    else:
        shared = [opened.factor(number) for number in leading_shared(matches, 6)]
        screen.print(match_table(screen, matches), "", factor_table(screen, shared))


def plot(
    run: RunPath,
    out: Annotated[str, typer.Option(metavar="FILE", help="A .png, .svg or .pdf file.")],
    factor: Annotated[
        list[str] | None, typer.Argument(metavar="[FACTOR]...", help="Without any, all as a heat map.")
    ] = None,
    as_json: Json = False,
) -> None:
    """Draw importance by layer."""
    factorize.open_run(run).plot(numbers(factor, "FACTOR"), out)
    wrote(out, as_json)
