"""The commands that study a model. Each has those fields of the request that its study takes."""

from typing import Annotated, Any

import typer

from factorize.cli.flags import Json, given, setting_parameter, with_parameters
from factorize.cli.progress_bars import showing_progress
from factorize.cli.questions import flags_of, read_lists, request_parameters
from factorize.config import PROCESS, READING
from factorize.errors import naming_flags
from factorize.questions.study.question import STUDIES, STUDY, StudyRequest, ask_study, unused_fields
from factorize.render.console import console, note, print_json

app = typer.Typer(no_args_is_help=True, help=StudyRequest.__doc__)


def _add_command(name: str) -> None:
    def command(
        model: Annotated[str | None, typer.Option(metavar="NAME", help="A Hub name or a folder.")] = None,
        run: Annotated[
            str | None, typer.Option("--run", metavar="RUN", help="Study its model and its factors.")
        ] = None,
        as_json: Json = False,
        **typed: Any,
    ) -> None:
        with naming_flags(flags_of(StudyRequest)), showing_progress() as progress:
            options = given(read_lists(StudyRequest, typed))
            found, draft = ask_study({**options, "name": name, "model": model, "run": run, "progress": progress})
        if as_json:
            print_json(found)
        else:
            STUDY.views.print_study(console(), None, None, draft)
        out = typed["out"]
        note(f"Wrote {out}; open its index.html." if out else "--out DIR writes the figures and a page.")

    left_out = unused_fields(name) | ({*READING, "window"} - {"encoding"} if name == "syntax" else set())
    parameters = [*request_parameters(StudyRequest, left_out), *map(setting_parameter, PROCESS)]
    app.command(name, help=STUDIES[name][0])(with_parameters(command, parameters))


for _name in STUDIES:
    _add_command(_name)
