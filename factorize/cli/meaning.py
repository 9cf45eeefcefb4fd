"""The commands that describe factors, and find them by meaning."""

from typing import Annotated, Any

import typer

import factorize
from factorize.cli.ask import ROWS_ON_A_TERMINAL
from factorize.cli.flags import given, numbers, with_settings
from factorize.cli.options import Count, Factors, Json, MovedModel, RunPath
from factorize.cli.progress_bars import showing_progress
from factorize.config import PROCESS
from factorize.errors import FactorizeError
from factorize.render.console import command, console, note, print_json, show, suggest

_WEAK_MATCH = 0.15


@with_settings(*PROCESS)
def describe(
    run: RunPath,
    factor: Factors = None,
    on: Annotated[
        list[str] | None, typer.Option(metavar="TEXT", help="Run one --factor's rule on it; repeat it.")
    ] = None,
    llm: Annotated[
        str | None, typer.Option(metavar="URL", help="An OpenAI-compatible server. Corpus excerpts are sent there.")
    ] = None,
    llm_model: Annotated[str | None, typer.Option(metavar="NAME", help="The model's name on that server.")] = None,
    llm_timeout: Annotated[float, typer.Option(metavar="S", help="Seconds that one request may take.")] = 120,
    llm_concurrency: Annotated[int, typer.Option(metavar="N", help="Requests that may be under way at once.")] = 4,
    model: MovedModel = None,
    as_json: Json = False,
    **settings: Any,
) -> None:
    """Describe factors in plain words, and score each description on held-out passages beside a control."""
    from factorize.questions.describe.views import description_table, matches_text, score_summary

    chosen = numbers(factor, "--factor")
    if on is not None and (len(chosen or ()) != 1 or llm is not None):
        raise FactorizeError("--on runs the rule of one factor. Give exactly one --factor, and no --llm.")
    opened, screen = factorize.open_run(run, model=model, **given(settings)), console()
    server = {"llm": llm, "llm_model": llm_model, "llm_timeout": llm_timeout, "llm_concurrency": llm_concurrency}
    with showing_progress() as progress:
        found = opened.describe(chosen, **server, progress=progress)  # type: ignore[arg-type]
    if on is not None:
        matches = opened.apply_rule(found[0], on)
        show(matches, as_json, lambda s: description_table(s, found), lambda s: matches_text(s, on, matches))
    elif as_json:
        print_json(found)
    elif chosen:
        screen.print(description_table(screen, found))
    else:
        step = -(-len(found) // (ROWS_ON_A_TERMINAL // 2))
        note("Some factors, evenly spaced by number:")
        screen.print(description_table(screen, found[::step]), "", score_summary(found))
        suggest(command("find", run, "numbers"), command("factors", run), command("serve", run))


@with_settings(*PROCESS)
def find(
    run: RunPath,
    query: Annotated[str | None, typer.Argument(metavar="[QUERY]", help="What to look for, in plain words.")] = None,
    like: Annotated[list[str] | None, typer.Option(metavar="TEXT", help="A text that fires them; repeat it.")] = None,
    unlike: Annotated[list[str] | None, typer.Option(metavar="TEXT", help="A text that does not; repeat it.")] = None,
    n: Count = 10,
    embedding_model: Annotated[
        str | None, typer.Option(metavar="NAME", help="A sentence model's Hub name or folder, in place of MiniLM.")
    ] = None,
    model: MovedModel = None,
    as_json: Json = False,
    **settings: Any,
) -> None:
    """Find factors by what they mean: from a query in plain words, from example texts, or from both."""
    from factorize.questions.find.views import found_view

    opened = factorize.open_run(run, model=model, **given(settings))
    with showing_progress() as progress:
        found = opened.find(query, n, like=like, unlike=unlike, embedding_model=embedding_model, progress=progress)
    if found or as_json:
        show(found, as_json, lambda screen: found_view(screen, found))
    if like and not found:
        note("No factor fires more on the --like texts than on the --unlike texts. Give texts that differ.")
    elif not like and (not found or found[0].score < _WEAK_MATCH):
        note("No factor matches the query well. Try other words, or an example with --like.")
