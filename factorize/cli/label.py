"""The command that names factors."""

from typing import Annotated

import typer

import factorize
from factorize.cli.flags import Json, RunPath
from factorize.errors import FactorizeError
from factorize.render.console import command, console, note, print_json, wrote


def label(
    run: RunPath,
    factor: Annotated[int | None, typer.Argument(metavar="[FACTOR]", help="Without one, list all labels.")] = None,
    text: Annotated[str | None, typer.Argument(metavar="[LABEL]", help="The factor's new label.")] = None,
    remove: Annotated[bool, typer.Option("--remove", help="Take the factor's label away.")] = False,
    load: Annotated[str | None, typer.Option(metavar="FILE", help="Add those in a CSV: factor, label.")] = None,
    encoding: Annotated[str, typer.Option(metavar="E", help="The encoding of the file to load.")] = "utf-8",
    save: Annotated[str | None, typer.Option(metavar="FILE", help="Write all labels as CSV.")] = None,
    overwrite: Annotated[bool, typer.Option("--overwrite", help="Let --save replace a file.")] = False,
    as_json: Json = False,
) -> None:
    """Name a factor; or list, load or save the labels."""
    from factorize.render.tables import factor_table

    if sum(asked is not None for asked in (factor, load, save)) > 1:
        raise FactorizeError("Give one of FACTOR, --load and --save at a time.")
    if remove and (factor is None or text is not None):
        raise FactorizeError("--remove takes a FACTOR and no label.")
    opened, screen = factorize.open_run(run), console()
    if save is not None:
        opened.save_labels(save, overwrite=overwrite)
        wrote(save, as_json)
        return
    if load is not None:
        labels = opened.load_labels(load, encoding=encoding)
        note(f"Loaded {len(labels):,} label(s).")
    elif factor is None:
        labels = opened.labels()
    elif remove or text is not None:
        labels = [opened.label(factor, text)]
    else:
        labels = [factorize.Label(factor, opened.factor(factor).label)]
    if as_json:
        print_json(labels)
    elif labels:
        screen.print(factor_table(screen, [opened.factor(entry.factor) for entry in labels]))
    elif load is None:
        note(f"No factor has a label yet. Name one: {command('label', run, 0, 'its name')}")
