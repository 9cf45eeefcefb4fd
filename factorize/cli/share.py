"""The commands that show a run in a browser or as a picture."""

import sys
from typing import Annotated, Any

import typer

import factorize
from factorize.cli.flags import Json, MovedModel, Overwrite, RunPath, given, numbers, with_settings
from factorize.cli.progress_bars import showing_progress
from factorize.config import PROCESS
from factorize.errors import naming_flags
from factorize.progress import Progress
from factorize.render.console import note, print_json, wrote

_TOKEN = "The secret that clients must give. By default that in FACTORIZE_TOKEN, or else a new one, which is printed."


@with_settings(*PROCESS)
def serve(
    run: RunPath,
    host: Annotated[str, typer.Option(metavar="H", help="The address to listen on.")] = "127.0.0.1",
    port: Annotated[int, typer.Option(metavar="P", help="0 takes a free one.")] = 8000,
    token: Annotated[str | None, typer.Option(metavar="T", help=_TOKEN)] = None,
    no_token: Annotated[
        bool, typer.Option("--no-token", help="Let every user of this machine connect. It is for loopback alone.")
    ] = False,
    read_only: Annotated[bool, typer.Option("--read-only", help="Refuse labels, and write nothing to RUN.")] = False,
    root_path: Annotated[str, typer.Option(metavar="P", help="The path prefix under which a proxy shows it.")] = "",
    allow_host: Annotated[
        list[str] | None, typer.Option(metavar="NAME", help="A name that browsers reach it by, such as a hub's.")
    ] = None,
    model: MovedModel = None,
    as_json: Json = False,
    **settings: Any,
) -> None:
    """Browse the factors in a browser, and query them over HTTP."""

    def announce(ready: Progress) -> None:
        if as_json:
            print_json({"url": ready.message, "token": ready.message.partition("#token=")[2] or None})
            sys.stdout.flush()
        note(f"Serving {run} until Ctrl-C, at {ready.message}")

    opened = factorize.open_run(run, model=model, **given(settings))
    where: dict[str, Any] = {"host": host, "port": port, "root_path": root_path, "allow_host": allow_host or ()}
    factorize.serve(opened, token=token, no_token=no_token, read_only=read_only, progress=announce, **where)


def report(
    run: RunPath,
    out: Annotated[str, typer.Option(metavar="FILE", help="An .html file.")],
    n: Annotated[int, typer.Option("-n", metavar="N", help="Top contexts for each factor, at its peak layer.")] = 10,
    no_text: Annotated[bool, typer.Option("--no-text", help="Leave the corpus's text out.")] = False,
    with_answers: Annotated[
        bool, typer.Option("--with-answers", help="Add the kept answers and studies, which quote your files.")
    ] = False,
    overwrite: Overwrite = False,
    as_json: Json = False,
) -> None:
    """Write the explorer as one file that opens offline."""
    with naming_flags({"n": "-n", "answers": "--with-answers"}), showing_progress() as progress:
        factorize.open_run(run).report(
            out, n=n, text=not no_text, answers=with_answers, overwrite=overwrite, progress=progress
        )
    wrote(out, as_json)


def plot(
    run: RunPath,
    out: Annotated[str, typer.Option(metavar="FILE", help="A .png, .svg or .pdf file.")],
    factor: Annotated[
        list[str] | None, typer.Argument(metavar="[FACTOR]...", help="Without any, all as a heat map.")
    ] = None,
    overwrite: Overwrite = False,
    as_json: Json = False,
) -> None:
    """Draw importance by layer."""
    with naming_flags({"factors": "FACTOR"}):
        (opened := factorize.open_run(run)).plot(
            numbers(factor, "factors", opened.info().factors or 0), out, overwrite=overwrite
        )
    wrote(out, as_json)
