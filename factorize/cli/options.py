"""Arguments that commands share, and flags made from the settings."""

import inspect
from collections.abc import Callable
from typing import Annotated, Any

import typer

from factorize.config import ABOUT, PRESETS, Settings, flag
from factorize.progress import size_text

RunPath = Annotated[str, typer.Argument(metavar="RUN", help="A run folder.", show_default=False)]
Corpus = Annotated[
    list[str],
    typer.Argument(
        metavar="CORPUS...",
        help="Files, folders or globs: plain text, CSV, TSV, JSON Lines, Parquet or CoNLL-U, gzipped or not.",
        show_default=False,
    ),
]
NewRun = Annotated[str, typer.Option("--out", metavar="RUN", help="The run folder to make or resume.")]
Json = Annotated[bool, typer.Option("--json", help="Print the result as JSON.")]
Count = Annotated[int, typer.Option("-n", metavar="N", help="How many to show.")]
Preset = Annotated[str | None, typer.Option(metavar="NAME", help=f"Settings to start from: {', '.join(PRESETS)}.")]
Config = Annotated[str | None, typer.Option(metavar="FILE", help="A TOML file of settings, named as the flags are.")]
MovedModel = Annotated[str | None, typer.Option(metavar="PATH", help="Where the run's model is now, if it has moved.")]

PROCESS = ["device", "trust_remote_code"]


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


def with_settings(*names: str) -> Callable[[Callable[..., None]], Callable[..., None]]:
    """Give a command a flag for each setting, in place of its `**settings`. One that is left out comes as None."""

    def decorate(command: Any) -> Callable[..., None]:
        own = [p for p in inspect.signature(command).parameters.values() if p.kind is not p.VAR_KEYWORD]
        added = [_parameter(name) for name in ABOUT if name in names]
        command.__signature__ = inspect.Signature([*own, *added])
        command.__annotations__ = {parameter.name: parameter.annotation for parameter in [*own, *added]}
        return command

    return decorate


def given(flags: dict[str, Any]) -> dict[str, Any]:
    """Less those that were left out."""
    return {name: value for name, value in flags.items() if value is not None and value is not False}
