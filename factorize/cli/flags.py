"""Flags that are made from the settings, and reading what was given for flags."""

import inspect
from collections.abc import Callable
from typing import Annotated, Any

import typer

from factorize.config import ABOUT, Settings, parse_numbers
from factorize.errors import flag, wrong_value
from factorize.progress import size_text


def numbers(typed: list[str] | None, name: str) -> list[int] | None:
    """Read the values of a flag that takes whole numbers. `name` is its argument's."""
    try:
        return [number for value in typed for number in parse_numbers(value)] if typed else None
    except ValueError:
        raise wrong_value(name, "whole numbers, as in 4 or 0,4 or 3-6", " ".join(typed or [])) from None


def setting_parameter(name: str) -> inspect.Parameter:
    about, default = ABOUT[name], getattr(Settings, name)
    is_switch = isinstance(default, bool)
    shown = size_text(default) if name == "disk_budget" else default
    option = typer.Option(
        flag(name),
        metavar=about["metavar"] or None,
        help=about["help"] + ("" if default is None or is_switch else f" Default: {shown}."),
        rich_help_panel=about["group"],
    )
    annotation = Annotated[bool if is_switch else str | None, option]  # type: ignore[valid-type]
    return inspect.Parameter(
        name, inspect.Parameter.KEYWORD_ONLY, default=False if is_switch else None, annotation=annotation
    )


def with_parameters(command: Any, added: list[inspect.Parameter]) -> Callable[..., None]:
    """Give a command some parameters in place of its `**keywords`. They come before its `--json`."""
    own = [p.replace(kind=p.KEYWORD_ONLY) for p in inspect.signature(command).parameters.values()]
    parameters = sorted([*own[:-1], *added], key=lambda parameter: parameter.name == "as_json")
    command.__signature__ = inspect.Signature(parameters)
    command.__annotations__ = {parameter.name: parameter.annotation for parameter in parameters}
    return command


def with_settings(*names: str) -> Callable[[Callable[..., None]], Callable[..., None]]:
    """Give a command a flag for each of some settings. A setting that is left out comes as None."""
    return lambda command: with_parameters(command, [setting_parameter(name) for name in ABOUT if name in names])


def given(flags: dict[str, Any]) -> dict[str, Any]:
    """Return the options that the user gave, without those that are None or False."""
    return {name: value for name, value in flags.items() if value is not None and value is not False}
