"""The command that lists, shows and deletes a run's kept answers."""

from types import SimpleNamespace
from typing import Annotated

import typer
from rich.text import Text

from factorize.cli.flags import Json, RunPath
from factorize.cli.questions import print_answer
from factorize.errors import FactorizeError
from factorize.questions.answers import Kept, delete_answer, find_answer, kept_answers, time_text, warn_of_damage
from factorize.questions.fields import defaults_of
from factorize.render.console import console, note, print_json
from factorize.render.text import printable
from factorize.session import Session


def _print_entry(kept: Kept) -> None:
    listing, screen = kept.listing(), console()
    screen.print(Text.assemble((listing.id, "bold"), f"  {time_text(listing.made)}  ", printable(listing.title)))
    request = ", ".join(map("=".join, kept.arguments(with_folders=True).items()))
    request = request or ("the defaults" if listing.request else "request not recorded")
    screen.print(Text(f"  {printable(request)}", "dim"), soft_wrap=True)


def _print_answer(kept: Kept) -> None:
    """Print an answer as its command did. Its request is rebuilt from the record, since views read little of it."""
    request = SimpleNamespace(**defaults_of(kept.question.request) | kept.listing().request)
    _print_entry(kept)
    console().print()
    print_answer(kept.question, kept.session, request, kept.answer(), as_json=False)


def answers(
    run: RunPath,
    id: Annotated[str | None, typer.Argument(metavar="[ID]", help="The answer to show. By default, list all.")] = None,
    delete: Annotated[bool, typer.Option("--delete", help="Delete that answer.")] = False,
    as_json: Json = False,
) -> None:
    """List the answers that a run keeps, each with its request and its time; or show or delete one."""
    session = Session.open(run)
    if id is None and delete:
        raise FactorizeError("--delete takes the ID of one answer. `factorize answers RUN` lists them.")
    if id is None:
        found = kept_answers(session)
        warn_of_damage(session)
        if as_json:
            print_json([kept.listing() for kept in found])
        elif not found:
            note("This run keeps no answers yet. `factorize relate` and `factorize diff`, among others, keep theirs.")
        for kept in () if as_json else found:
            _print_entry(kept)
    elif delete:
        note(f"Deleted {(deleted := delete_answer(session, id)).id}: {deleted.title}")
        if as_json:
            print_json(deleted)
    elif as_json:
        print_json(find_answer(session, id).whole())
    else:
        _print_answer(find_answer(session, id))
