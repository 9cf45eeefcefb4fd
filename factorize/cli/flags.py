"""The flags that several commands share, those that are made from the settings, and reading their values."""

import inspect
from collections.abc import Callable
from typing import Annotated, Any

import typer

from factorize.config import ABOUT, PRESETS, Settings, parse_numbers, refuse_unclear_comma
from factorize.errors import flag, wrong_value
from factorize.progress import size_text

RunPath = Annotated[
    str, typer.Argument(metavar="RUN", help="A run folder, or its name on the Hub.", show_default=False)
]
_CORPUS = "Files, folders or globs: plain text, CSV, TSV, JSON Lines, Parquet, CoNLL-U or FASTA, gzipped or not."
Corpus = Annotated[list[str], typer.Argument(metavar="CORPUS...", help=_CORPUS, show_default=False)]
OptionalCorpus = Annotated[list[str] | None, typer.Argument(metavar="[CORPUS]...", help=_CORPUS, show_default=False)]
NewRun = Annotated[str, typer.Option("--out", metavar="RUN", help="The run folder to make or resume.")]
Json = Annotated[bool, typer.Option("--json", help="Print the result as JSON.")]
Overwrite = Annotated[bool, typer.Option("--overwrite", help="Replace what is at --out.")]
Preset = Annotated[str | None, typer.Option(metavar="NAME", help=f"Settings to start from: {', '.join(PRESETS)}.")]
Config = Annotated[str | None, typer.Option(metavar="FILE", help="A TOML file of settings, named as the flags are.")]
MovedModel = Annotated[str | None, typer.Option(metavar="PATH", help="Where the run's model is now, if it has moved.")]
Factors = Annotated[list[str] | None, typer.Option("--factor", metavar="F", help="Repeat it, or write 3,17.")]
Layers = Annotated[list[str] | None, typer.Option("--layer", metavar="L", help="Repeat it, or write 0,4,8.")]


def numbers(typed: list[str] | None, name: str, factors: int = 0) -> list[int] | None:
    """Read the values of a flag that takes whole numbers. `name` is its argument's, and `factors` the run's size."""
    try:
        refuse_unclear_comma(" ".join(typed or []), factors - 1)
    except ValueError as error:
        raise wrong_value(name, str(error), " ".join(typed or [])) from None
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
