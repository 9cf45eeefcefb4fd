"""The commands that look after a run's files and the cache."""

import sys
from typing import TYPE_CHECKING, Annotated

import typer
from rich.text import Text

import factorize
from factorize.cli.flags import Json, RunPath
from factorize.cli.progress_bars import showing_progress
from factorize.progress import size_text
from factorize.render.console import console, note, print_json
from factorize.render.text import printable

if TYPE_CHECKING:
    from factorize.pipeline.upkeep import Verification

_DAMAGED = 1  # the exit status; 2 is for a mistake in the command


def verify(run: RunPath, as_json: Json = False) -> None:
    """Check every file against its checksum, and say how to rebuild what is damaged."""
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


def cache(
    clear: Annotated[bool, typer.Option("--clear", help="Delete all of its files.")] = False, as_json: Json = False
) -> None:
    """Show your cache folder: the codes of tables, the vectors of `find`, and the results of read-only runs."""
    found = factorize.cache(clear=clear)
    if as_json:
        print_json(found)
        return
    lines = [f"Freed {size_text(found.freed)}."] * clear
    lines += [f"{found.path} holds {size_text(found.bytes)} in {found.files:,} file(s)."]
    lines += [f"  {part:<13}{size_text(size):>9}" for part, size in found.parts.items()]
    lines += [f"Above {size_text(found.limit)}, the oldest files are deleted. FACTORIZE_CACHE_SIZE sets that size."]
    console().print(Text("\n".join(map(printable, lines))), soft_wrap=True)


def verification_text(found: "Verification") -> Text:
    checked = f"{found.files:,} files ({size_text(found.bytes)})"
    lines = [f"{found.path} is sound: its {checked} match their checksums."]
    if found.damaged:
        lines = [f"{found.path} is damaged. Of its {checked}:"]
        lines += [f"  {damage.file}: {damage.problem}" for damage in found.damaged]
    if found.commands:
        lines += ["To rebuild them:", *(f"  {command}" for command in found.commands)]
    elif any(damage.file.endswith(".h5") for damage in found.damaged):
        lines.append("Without its text they cannot be rebuilt. Export or download the run again.")
    if found.unfinished:
        lines.append(f"Not finished, and so not checked: {', '.join(found.unfinished)}.")
    return Text("\n".join(map(printable, lines)))
