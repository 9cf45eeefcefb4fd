"""The commands that fill a run."""

from collections.abc import Callable
from typing import TYPE_CHECKING, Annotated, Any

import typer

import factorize
from factorize.cli.flags import (
    Config,
    Corpus,
    Json,
    MovedModel,
    NewRun,
    OptionalCorpus,
    Preset,
    RunPath,
    given,
    with_settings,
)
from factorize.cli.progress_bars import showing_progress
from factorize.config import ABOUT, EMBEDDINGS_HELP, IMPORT_ONLY, PROCESS, names_of
from factorize.errors import FactorizeError
from factorize.ranks import launched_rank
from factorize.render.console import command, console, print_json, suggest

if TYPE_CHECKING:
    from factorize.api.run import Run

Embeddings = Annotated[str | None, typer.Option(metavar="COLUMN|FILE", help=EMBEDDINGS_HELP, rich_help_panel="Corpus")]


def fill(call: Callable[..., "Run"], as_json: bool, *arguments: Any, **keywords: Any) -> "Run":
    from factorize.render.tables import info_table

    with showing_progress() as progress:
        made = call(*arguments, progress=progress, **given(keywords))
    if launched_rank()[0] > 0:
        raise typer.Exit  # the leader speaks for all
    if as_json:
        print_json(made.info())
    else:
        console().print("", info_table(made.info()))
    return made


def suggest_next(made: "Run") -> None:
    info = made.info()
    if waiting := [name for name, stage in info.stages.items() if stage["state"] != "finished"]:
        suggest(*(command(stage, info.path) for stage in waiting))
        return
    if info.settings["unit"] != "token":
        suggest(
            command("topics", info.path),
            command("relate", info.path, "TABLE", "--target", "COLUMN"),
            command("flag", info.path, "TABLE", "--query", "your words"),
            command("serve", info.path),
        )
        return
    try:
        first = next((factor.factor for factor in made.highlights(1)), 0)
    except FactorizeError:  # another stage is damaged too
        suggest(command("verify", info.path))
        return
    suggest(
        command("serve", info.path),
        command("factors", info.path),
        command("top", info.path, first),
        command("plot", info.path, "--out", "importance.png"),
    )


@with_settings(*set(ABOUT) - set(IMPORT_ONLY))
def run(
    corpus: Corpus,
    out: NewRun,
    preset: Preset = None,
    config: Config = None,
    embeddings: Embeddings = None,
    as_json: Json = False,
    **settings: Any,
) -> None:
    """Collect states, learn a dictionary, encode every token and index the result."""
    settings |= {"preset": preset, "config": config, "embeddings": embeddings}
    suggest_next(fill(factorize.create_run, as_json, corpus, out, **settings))


@with_settings(*names_of("collect"), *PROCESS)
def collect(
    out: NewRun,
    corpus: OptionalCorpus = None,
    preset: Preset = None,
    config: Config = None,
    embeddings: Embeddings = None,
    as_json: Json = False,
    **settings: Any,
) -> None:
    """Stage 1: read the corpus and store the model's states. Without a corpus, store a run's states again."""
    settings |= {"preset": preset, "config": config, "embeddings": embeddings}
    suggest_next(fill(factorize.collect, as_json, corpus or None, out, **settings))


@with_settings(*set(names_of("train")) - set(IMPORT_ONLY), "allow_other_model", "device")
def train(
    run: RunPath,
    out: Annotated[
        str | None, typer.Option(metavar="OTHER", help="Train in a new run that shares RUN's states.")
    ] = None,
    preset: Preset = None,
    config: Config = None,
    as_json: Json = False,
    **settings: Any,
) -> None:
    """Stage 2: learn the dictionary from the stored states."""
    suggest_next(fill(factorize.train, as_json, run, out, preset=preset, config=config, **settings))


@with_settings(*names_of("encode"), *PROCESS)
def encode(
    run: RunPath, model: MovedModel = None, config: Config = None, as_json: Json = False, **settings: Any
) -> None:
    """Stage 3: code every token, and find importance curves and top contexts."""
    suggest_next(fill(factorize.encode, as_json, run, model=model, config=config, **settings))


def index(run: RunPath, as_json: Json = False) -> None:
    """Stage 4: prepare the top contexts for search."""
    suggest_next(fill(factorize.index, as_json, run))


@with_settings("device")
def demo(out: NewRun = "runs/demo", as_json: Json = False, **settings: Any) -> None:
    """Make a small run of MiniLM on Python's language reference, and show some factors."""
    from factorize.render.tables import factor_sample

    made, screen = fill(factorize.demo, as_json, out, **settings), console()
    with showing_progress() as progress:
        shown = made.describe(made.highlights(6), progress=progress)
    if not as_json:
        for factor in shown:
            screen.print("", factor_sample(screen, factor, made.top_contexts(factor.factor, n=4), made.layers))
    suggest(
        command("serve", out),
        command("describe", out),
        command("find", out, "throwing an error"),
        command("show", out, 0),
        command("top", out, shown[-1].factor, "--layer", made.layers[0], "--layer", made.layers[-1]),
        command("search", out, "Dividing by zero raises an error.", "--word", "raises"),
        command("plot", out, "--out", "importance.png"),
        command("run", "your-text.txt", "--max-tokens", "100k", "--out", "runs/bert"),
    )
