"""The commands as typer's parser."""

from pkgutil import resolve_name
from typing import Annotated, Any

import typer

from factorize.cli.commands import ABOUT, commands
from factorize.version import __version__

_TAKING_A_FACTOR = ("top", "neighbors")  # where -1 is to be reported as out of range, and not as an unknown option


def _print_version(asked: bool) -> None:
    if asked:
        print(f"factorize {__version__}")
        raise typer.Exit


def _root(
    _: Annotated[
        bool, typer.Option("--version", callback=_print_version, is_eager=True, help="Show the version.")
    ] = False,
) -> None:
    pass


def _tidy(command: Any) -> Any:
    """Hide the `<bool>` that typer would show beside a switch, as if it took a value."""
    for parameter in command.params:
        if getattr(parameter, "is_flag", False):
            parameter.metavar = " "
    for inner in getattr(command, "commands", {}).values():
        _tidy(inner)
    return command


def _command(name: str, place: str) -> Any:
    if place or name == "study":  # which is a group of commands
        return resolve_name(f"{__package__}.{place or 'study:app'}")

    from factorize.cli.questions import question_command
    from factorize.questions.question import find_question

    return question_command(find_question(name))


def make_parser(wanted: str | None = None) -> Any:
    """Return the parser of the one command `wanted`, or of all commands if that is none."""
    app = typer.Typer(help=ABOUT, callback=_root, context_settings={"help_option_names": ["-h", "--help"]})
    listed = [entry for entries in commands().values() for entry in entries]
    for name, place, summary in [entry for entry in listed if entry[0] == wanted] or listed:
        command = _command(name, place)
        if isinstance(command, typer.Typer):
            app.add_typer(command, name=name, short_help=summary)
        else:
            settings = {"ignore_unknown_options": name in _TAKING_A_FACTOR}
            app.command(name, short_help=summary, context_settings=settings)(command)
    return _tidy(typer.main.get_command(app))
