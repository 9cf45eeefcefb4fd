"""Flags that are made from the settings, and reading what was given for flags."""

import inspect
from collections.abc import Callable
from typing import Annotated, Any

import typer

from factorize.config import ABOUT, Settings, parse_numbers
from factorize.errors import FactorizeError, flag
from factorize.progress import size_text


def numbers(given: list[str] | None, flag: str) -> list[int] | None:
    try:
        return [number for value in given for number in parse_numbers(value)] if given else None
    except ValueError:
        raise FactorizeError(
            f"{flag} takes whole numbers, as in 4 or 0,4 or 3-6; got {' '.join(given or [])}."
        ) from None


def _parameter(name: str) -> inspect.Parameter:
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


def with_settings(*names: str, **more: Any) -> Callable[[Callable[..., None]], Callable[..., None]]:
    """Give a command a flag for each setting, in place of its `**settings`. One that is left out comes as None.

    `more` has the annotations of further such flags.
    """

    def decorate(command: Any) -> Callable[..., None]:
        own = [p for p in inspect.signature(command).parameters.values() if p.kind is not p.VAR_KEYWORD]
        keyword = inspect.Parameter.KEYWORD_ONLY
        added = [inspect.Parameter(name, keyword, default=None, annotation=kind) for name, kind in more.items()]
        added += [_parameter(name) for name in ABOUT if name in names]
        command.__signature__ = inspect.Signature([*own, *added])
        command.__annotations__ = {parameter.name: parameter.annotation for parameter in [*own, *added]}
        return command

    return decorate


def given(flags: dict[str, Any]) -> dict[str, Any]:
    """Less those that were left out."""
    return {name: value for name, value in flags.items() if value is not None and value is not False}
