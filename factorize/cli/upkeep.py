"""The commands that look after a run's files."""

import sys
from typing import Annotated

import typer

import factorize
from factorize.cli.options import Json, RunPath
from factorize.cli.output import console, note, print_json
from factorize.cli.progress_bars import showing_progress
from factorize.progress import size_text

_DAMAGED = 1  # the exit status; 2 is for a mistake in the command


def verify(run: RunPath, as_json: Json = False) -> None:
    """Check every file against its checksum, and say how to rebuild what is damaged."""
    from factorize.views.terminal import verification_text

    with showing_progress() as progress:
        found = factorize.verify(run, progress=progress)
    if as_json:
        print_json(found)
    else:
        console().print(verification_text(found), soft_wrap=True)
    if found.damaged:
        raise typer.Exit(_DAMAGED)


def prune(
    run: RunPath,
    yes: Annotated[bool, typer.Option("--yes", help="Do not ask first, as a terminal otherwise does.")] = False,
    dry_run: Annotated[bool, typer.Option("--dry-run", help="Only say what it would free and give up.")] = False,
    as_json: Json = False,
) -> None:
    """Free the stored states, which are most of a run's size."""
    found = factorize.prune(run, dry_run=True, progress=lambda event: note(event.message))
    if not dry_run:
        if found.files and not yes and sys.stdin.isatty():
            typer.confirm("Delete them?", abort=True, err=True)
        found = factorize.prune(run)
        if found.files:
            note(f"Freed {size_text(found.bytes)}.")
    if as_json:
        print_json(found)
