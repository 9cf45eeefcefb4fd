"""The command that explains a column of a table."""

from typing import Annotated, Any

import typer

from factorize.cli.flags import given, numbers, with_settings
from factorize.cli.opening import open_with
from factorize.cli.options import Json, MovedModel, Overwrite, RunPath
from factorize.cli.progress_bars import showing_progress
from factorize.config import PROCESS, READING
from factorize.render.console import command, note, show, suggest


@with_settings(*READING, "id_column", *PROCESS)
def relate(
    run: RunPath,
    files: Annotated[
        list[str], typer.Argument(metavar="FILE...", help="A table; or several files of text, to compare them.")
    ],
    target: Annotated[str | None, typer.Option(metavar="COLUMN", help="The column to explain.")] = None,
    control: Annotated[
        list[str] | None, typer.Option(metavar="COLUMN", help="A column to hold fixed, as length is; repeat it.")
    ] = None,
    group: Annotated[
        str | None, typer.Option(metavar="COLUMN", help="Rows that share it, such as an author's, stay together.")
    ] = None,
    kind: Annotated[
        str | None, typer.Option(metavar="classes|number", help="How to read the target. By default, as it looks.")
    ] = None,
    positive: Annotated[str | None, typer.Option(metavar="CLASS", help="Compare this class with all others.")] = None,
    layer: Annotated[
        list[str] | None, typer.Option(metavar="L", help="The layer, or several to choose from, as in 4,8,12.")
    ] = None,
    n: Annotated[int, typer.Option("-n", metavar="N", help="How many factors to choose and test.")] = 20,
    seed: Annotated[int, typer.Option(metavar="S", help="Fixes the split of the rows.")] = 0,
    out: Annotated[
        list[str] | None, typer.Option(metavar="FILE", help="Also write a .html, a .csv or a .png; repeat it.")
    ] = None,
    overwrite: Overwrite = False,
    keep: Annotated[bool, typer.Option(help="Keep the codes in the cache, and the findings in the run.")] = True,
    model: MovedModel = None,
    as_json: Json = False,
    **settings: Any,
) -> None:
    """Find which factors go with a column of a table. Half of the rows choose factors, and the others test them."""
    from factorize.questions.relate.views.terminal import relation_view
    from factorize.questions.relate.views.wording import remarks

    opened = open_with(run, model, settings)
    asked = {"controls": control, "group": group, "kind": kind, "positive": positive, "out": out}
    options = given(asked | {"layers": numbers(layer, "--layer")} | settings)
    with showing_progress() as progress:
        found = opened.relate(
            files, target, n=n, seed=seed, overwrite=overwrite, keep=keep, progress=progress, **options
        )
    show(found, as_json, lambda screen: relation_view(screen, found))
    for remark in remarks(found):
        note(remark, "note: ", "bold yellow")
    if keep and found.findings and not as_json:
        suggest(command("serve", run), command("show", run, found.findings[0].factor))
