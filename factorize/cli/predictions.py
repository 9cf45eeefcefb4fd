"""The commands that explain a prediction, and compare two models."""

from typing import Annotated, Any

import typer

from factorize.cli.flags import given, numbers, with_settings
from factorize.cli.opening import open_with
from factorize.cli.options import Chat, Json, Layers, MovedModel, Overwrite, RunPath
from factorize.cli.progress_bars import showing_progress
from factorize.config import PROCESS, READING, TABLE_READING
from factorize.errors import FactorizeError, flag
from factorize.render.console import show

Outs = Annotated[list[str] | None, typer.Option("--out", metavar="FILE", help="Also write a page, as a .html file.")]


@with_settings(*TABLE_READING, *PROCESS)
def attribute(
    run: RunPath,
    text: Annotated[
        str | None,
        typer.Argument(metavar="[TEXT]", help="With one MASK in square brackets; a beginning; or a text to classify."),
    ] = None,
    target: Annotated[
        str | None, typer.Option(metavar="T", help="A word of one token, or a label. By default the model's answer.")
    ] = None,
    against: Annotated[
        str | None, typer.Option(metavar="T", help="Explain the target's lead over this answer.")
    ] = None,
    instead: Annotated[
        str | None, typer.Option(metavar="TEXT", help="A text of as many tokens to compare with, in place of nothing.")
    ] = None,
    chat: Chat = False,
    examples: Annotated[
        str | None, typer.Option(metavar="FILE", help="In place of a text: a table of text, instead, target, against.")
    ] = None,
    max_examples: Annotated[str | None, typer.Option(metavar="N", help="Of more than 400, a sample is taken.")] = None,
    seed: Annotated[int | None, typer.Option(metavar="S", help="Fixes the split of the examples.")] = None,
    layer: Layers = None,
    n: Annotated[int, typer.Option("-n", metavar="N", min=1, help="How many factors to check and show.")] = 15,
    other_model: Annotated[
        str | None, typer.Option(metavar="NAME", help="Explain this fine-tuned relative of the run's model.")
    ] = None,
    out: Outs = None,
    overwrite: Overwrite = False,
    model: MovedModel = None,
    as_json: Json = False,
    **settings: Any,
) -> None:
    """Find the factors behind a prediction, and check the leading ones by really taking them away."""
    opened = open_with(run, model, settings)
    of_text: dict[str, Any] = given({"target": target, "against": against, "instead": instead, "chat": chat})
    of_file: dict[str, Any] = given({"max_examples": max_examples, "seed": seed} | settings)
    shared: dict[str, Any] = {"layers": numbers(layer, "--layer"), "other_model": other_model, "out": out or None}
    if (text is None) == (examples is None):
        raise FactorizeError("Give either a text to explain, or a file of them with --examples.")
    if stray := (of_file if examples is None else of_text):
        other = "--examples alone" if examples is None else "a single text. A table of examples has columns for that"
        raise FactorizeError(f"{flag(next(iter(stray)))} goes with {other}.")
    if examples is None:
        from factorize.questions.attribute.views.one_text import attribution_view

        with showing_progress() as progress:
            found = opened.attribute(text or "", n=n, overwrite=overwrite, progress=progress, **of_text, **shared)
        show(found, as_json, lambda _: attribution_view(found, n))
    else:
        from factorize.questions.attribute.views.circuit import circuit_view

        with showing_progress() as progress:
            circuit = opened.attribute_examples(examples, overwrite=overwrite, progress=progress, **of_file, **shared)
        show(circuit, as_json, lambda _: circuit_view(circuit, n))


@with_settings(*READING, *PROCESS)
def diff(
    run: RunPath,
    other_model: Annotated[
        str, typer.Option(metavar="NAME", help="A model that was fine-tuned from the run's.", show_default=False)
    ],
    corpus: Annotated[
        list[str] | None, typer.Argument(metavar="[CORPUS]...", help="The shared text; by default that of RUN.")
    ] = None,
    layer: Layers = None,
    max_tokens: Annotated[str, typer.Option(metavar="N", help="The size of the seeded sample of the text.")] = "20k",
    n: Annotated[int, typer.Option("-n", metavar="N", help="Factors to show of each kind; JSON has all.")] = 5,
    out: Outs = None,
    overwrite: Overwrite = False,
    model: MovedModel = None,
    as_json: Json = False,
    **settings: Any,
) -> None:
    """Code the same text through a fine-tuned model, and find the factors that grew, shrank or moved."""
    from factorize.questions.diff.views import difference_view

    opened = open_with(run, model, settings)
    options = given({"layers": numbers(layer, "--layer"), "max_tokens": max_tokens, "out": out or None} | settings)
    with showing_progress() as progress:
        found = opened.diff(other_model, corpus or None, n=n, overwrite=overwrite, progress=progress, **options)
    show(found, as_json, lambda screen: difference_view(screen, found))
