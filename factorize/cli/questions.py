"""The commands that are made from the questions' records."""

import inspect
import re
from collections.abc import Callable, Container
from typing import Annotated, Any

import typer
from rich.markup import escape

from factorize.arguments import listed
from factorize.cli.flags import Json, MovedModel, RunPath, given, numbers, setting_parameter, with_parameters
from factorize.cli.progress_bars import showing_progress
from factorize.config import PROCESS
from factorize.errors import flag, naming_flags
from factorize.questions.asking import answer_request
from factorize.questions.fields import REQUIRED, Field, defaults_of, fields_of, make_request
from factorize.questions.question import Question
from factorize.render.console import console, print_json
from factorize.session import Session


def flags_of(request: Any) -> dict[str, str]:
    """Return how the command line spells each field of a request."""
    spelled = {name: own.metavar if own.is_argument else own.flag for name, own in fields_of(request).items()}
    return {name: own for name, own in spelled.items() if own}


def _parameter(name: str, field: Field, default: Any, flags: dict[str, str]) -> inspect.Parameter:
    kind, is_list = list[str] if field.type == list[int] else field.type, field.type in (list[int], list[str])
    if field.is_argument and field.type == list[int]:  # Another argument may follow, so it is one word: 3,5.
        kind, is_list = str, False
    help = escape(re.sub(r"`(\w+)`", lambda named: flags.get(named[1], named[0]), field.help))
    if field.is_argument:
        metavar = (field.metavar if default is REQUIRED else f"[{field.metavar}]") + "..." * is_list
        about = typer.Argument(metavar=metavar, help=help, show_default=False)
    else:
        help += " Repeat it, or write 3,5." if field.type == list[int] else " It may be repeated." * is_list
        spelled = flags[name] + f"/{flag(f'no_{name}')}" * (default is True)
        about = typer.Option(spelled, metavar=field.metavar or None, help=help)
    annotation = Annotated[kind | None if default is None else kind, about]  # type: ignore[valid-type]
    default = inspect.Parameter.empty if default is REQUIRED else default
    return inspect.Parameter(name, inspect.Parameter.KEYWORD_ONLY, default=default, annotation=annotation)


def request_parameters(request: Any, left_out: Container[str] = ()) -> list[inspect.Parameter]:
    """Return a command's parameters for the fields of a request, and for the settings that those hold."""
    fields = {name: own for name, own in fields_of(request).items() if own.type and own.flag is not None}
    flags, defaults = {name: flag(name) for name in fields} | flags_of(request), defaults_of(request)
    parameters = [_parameter(name, field, defaults[name], flags) for name, field in fields.items()]
    parameters += [setting_parameter(name) for field in fields_of(request).values() for name in field.settings]
    return [parameter for parameter in parameters if parameter.name not in left_out]


def read_lists(request: Any, typed: dict[str, Any], factors: int = 0) -> dict[str, Any]:
    """Return what was typed, with lists such as 3-6 read as numbers."""
    kinds = {name: field.type for name, field in fields_of(request).items()}
    return {
        name: numbers(value and listed(value), name, factors) if kinds.get(name) == list[int] else value
        for name, value in typed.items()
    }


def print_answer(question: Question, session: Session, request: Any, answer: Any, as_json: bool) -> None:
    if as_json:
        print_json(answer)
    else:
        getattr(question.views, f"print_{question.name}")(console(), session, request, answer)
    if hasattr(question.views, "remarks"):
        question.views.remarks(session, request, answer)


def question_command(question: Question) -> Callable[..., None]:
    def command(run: RunPath, as_json: Json = False, **typed: Any) -> None:
        loading = given({name: typed.pop(name, None) for name in ("model", *PROCESS)})
        for name, field in fields_of(question.request).items():
            if field.settings:
                typed[name] = given({setting: typed.pop(setting) for setting in field.settings})
        with naming_flags(flags_of(question.request)), (session := Session.open(run, **loading)).one_run():
            request = make_request(
                question.request, read_lists(question.request, typed, session.folder.settings("train").factors), session
            )
            with showing_progress() as progress:
                answer = answer_request(question, session, request, progress)
            print_answer(question, session, request, answer, as_json)

    command.__doc__ = question.request.__doc__
    model = inspect.Parameter("model", inspect.Parameter.KEYWORD_ONLY, default=None, annotation=MovedModel)
    loading = [model, *map(setting_parameter, PROCESS)] if question.uses_model else []
    return with_parameters(command, [*request_parameters(question.request), *loading])
