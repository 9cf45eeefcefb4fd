"""The commands that read a run."""

from typing import Annotated, Any

import typer

import factorize
from factorize.cli.options import PROCESS, Count, Json, MovedModel, RunPath, given, with_settings
from factorize.cli.output import console, note, print_json
from factorize.config import parse_numbers
from factorize.errors import FactorizeError

Layers = Annotated[list[str] | None, typer.Option("--layer", metavar="L", help="Repeat it, or write 0,4,8.")]
Factors = Annotated[list[str] | None, typer.Option("--factor", metavar="F", help="Repeat it, or write 3,17.")]

_ROWS_ON_A_TERMINAL = 40


def _numbers(given: list[str] | None, flag: str) -> list[int] | None:
    try:
        return [number for value in given for number in parse_numbers(value)] if given else None
    except ValueError:
        raise FactorizeError(
            f"{flag} takes whole numbers, as in 4 or 0,4 or 3-6; got {' '.join(given or [])}."
        ) from None


def info(run: RunPath, as_json: Json = False) -> None:
    """Show a run's model, corpus, quality and stages."""
    from factorize.views.terminal import info_table

    found = factorize.open_run(run).info()
    if as_json:
        print_json(found)
    else:
        console().print(info_table(found))


def factors(
    run: RunPath,
    level: Annotated[str | None, typer.Option(metavar="L", help="Only those of this level: low or mid-high.")] = None,
    word: Annotated[
        str | None, typer.Option(metavar="W", help="Those with this word among their top contexts.")
    ] = None,
    n: Annotated[
        int | None, typer.Option("-n", metavar="N", min=1, help="How many; on a terminal 40, otherwise all.")
    ] = None,
    as_json: Json = False,
) -> None:
    """List factors with their importance by layer and their top words."""
    from factorize.views.terminal import factor_table

    opened, screen = factorize.open_run(run), console()
    found = opened.factors(level, word)
    if as_json:
        print_json(found[:n])
    elif not found:
        note(
            "No factor matches."
            if word is None
            else f"No factor has {word!r} among its top contexts. `search` takes any word."
        )
    else:
        shown = found[: n or (_ROWS_ON_A_TERMINAL if screen.is_terminal else None)]
        screen.print(factor_table(screen, shown, opened.layers))
        if len(shown) < len(found):
            note(f"{len(shown):,} of {len(found):,} factors; -n shows more.")


def top(
    run: RunPath,
    factor: Annotated[int, typer.Argument(metavar="FACTOR", help="A factor's number.", show_default=False)],
    layer: Layers = None,
    n: Count = 10,
    as_json: Json = False,
) -> None:
    """Show the contexts that fire a factor most, at its peak layer or at several side by side."""
    from factorize.views.terminal import context_tables, factor_heading

    opened, layers, screen = factorize.open_run(run), _numbers(layer, "--layer"), console()
    contexts = opened.top_contexts(factor, layers, n)
    if n > (kept := opened.info().settings["contexts"]):
        note(f"This run keeps {kept} contexts for each factor and layer.")
    if as_json:
        print_json(contexts)
        return
    about = opened.factor(factor)
    screen.print(factor_heading(about, opened.layers))
    if about.peak_layer is not None:
        screen.print("", context_tables(screen, contexts, list(dict.fromkeys(layers or [about.peak_layer]))))


@with_settings(*PROCESS)
def search(
    run: RunPath,
    text: Annotated[str | None, typer.Argument(metavar="[TEXT]", help="A sentence that holds the word.")] = None,
    word: Annotated[str | None, typer.Option(metavar="W", help="The word of TEXT to search by.")] = None,
    occurrence: Annotated[int, typer.Option(metavar="N", help="Which occurrence of the word.")] = 1,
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
    from factorize.views.terminal import factor_table, leading_shared, match_table

    opened, screen = factorize.open_run(run, model=model, **given(settings)), console()
    matches = opened.search(text, word, occurrence=occurrence, factors=_numbers(factor, "--factor"), layer=layer, n=n)
    if as_json:
        print_json(matches)
    elif not matches:
        note("No indexed context matches at that layer.")
    else:
        shared = [opened.factor(number) for number in leading_shared(matches, 6)]
        screen.print(match_table(screen, matches), "", factor_table(screen, shared, opened.layers))


def plot(
    run: RunPath,
    out: Annotated[str, typer.Option(metavar="FILE", help="A .png, .svg or .pdf file.")],
    factor: Annotated[
        list[str] | None, typer.Argument(metavar="[FACTOR]...", help="Without any, all as a heat map.")
    ] = None,
    as_json: Json = False,
) -> None:
    """Draw importance by layer."""
    factorize.open_run(run).plot(_numbers(factor, "FACTOR"), out)
    _wrote(out, as_json)


def export(
    run: RunPath,
    out: Annotated[str, typer.Option(metavar="PATH", help="A file; for csv, a folder.")],
    format: Annotated[
        str | None, typer.Option(metavar="F", help="npz, hdf5, csv or jsonl; by default as PATH ends.")
    ] = None,
    factor: Factors = None,
    layer: Layers = None,
    n: Annotated[
        int | None, typer.Option("-n", metavar="N", help="Contexts for each factor and layer; all by default.")
    ] = None,
    overwrite: Annotated[bool, typer.Option("--overwrite", help="Replace an earlier export.")] = False,
    as_json: Json = False,
) -> None:
    """Write factors, their contexts and codes for other tools."""
    from factorize.cli.progress_bars import showing_progress

    opened, chosen, layers = factorize.open_run(run), _numbers(factor, "--factor"), _numbers(layer, "--layer")
    with showing_progress() as progress:
        opened.export(format, out, factors=chosen, layers=layers, n=n, overwrite=overwrite, progress=progress)
    _wrote(out, as_json)


def _wrote(path: str, as_json: bool) -> None:
    if as_json:
        print_json({"path": path})
    else:
        note(f"Wrote {path}")
