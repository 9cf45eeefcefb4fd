"""The commands that study a model."""

from collections.abc import Sequence
from typing import Annotated, Any

import typer

from factorize.cli.flags import given, numbers, with_settings
from factorize.cli.options import Factors, Json, Layers
from factorize.cli.progress_bars import showing_progress
from factorize.config import PROCESS, READING
from factorize.render.console import note, show

app = typer.Typer(no_args_is_help=True, help="Study a model's geometry, and find the factors that carry it.")


def _option(metavar: str, help: str) -> Any:
    return Annotated[str | None, typer.Option(metavar=metavar, help=help)]


_PLAIN = {"max_tokens": _option("N", "The size of the seeded sample of the text. Default: 50k.")}
_TREEBANK = {
    "test": _option("FILE", "Score on this, and not on a quarter of the files."),
    "max_tokens": _option("N", "Of a treebank with more words, a seeded sample is taken. Default: 250k."),
}


def _command(name: str, about: str, files: str, reading: Sequence[str], needs_files: bool = True, **own: Any) -> None:
    """`own` has the annotations of the flags that not all studies take."""

    def command(
        files: list[str] = ... if needs_files else None,  # type: ignore[assignment]
        model: Annotated[str | None, typer.Option(metavar="NAME", help="A Hub name or a folder.")] = None,
        run: Annotated[
            str | None, typer.Option("--run", metavar="RUN", help="Study this run's model, and name its factors.")
        ] = None,
        out: Annotated[str | None, typer.Option(metavar="DIR", help="A folder for the figures and the page.")] = None,
        layer: Layers = None,
        seed: Annotated[int, typer.Option(metavar="S", help="Fixes the samples and the split.")] = 0,
        overwrite: Annotated[bool, typer.Option("--overwrite", help="Write into an --out that is not empty.")] = False,
        as_json: Json = False,
        **options: Any,
    ) -> None:
        from factorize.api.studies import conduct
        from factorize.questions.study.views.terminal import study_view

        options |= {"model": model, "run": run, "out": out, "layers": numbers(layer, "--layer"), "overwrite": overwrite}
        options |= {"heads": options.pop("head", None), "factors": numbers(options.pop("factor", None), "--factor")}
        with showing_progress() as progress:
            found, draft = conduct(name, files or None, seed=seed, progress=progress, **given(options))
        show(found, as_json, lambda _: study_view(draft.finding, draft.sections))
        note(f"Wrote {out}; open its index.html." if out else "--out DIR writes the figures and a page.")

    command.__annotations__["files"] = Annotated[list[str], typer.Argument(metavar="FILE...", help=files)]
    app.command(name, help=about)(with_settings(*reading, "revision", "dtype", *PROCESS, **own)(command))


_command(
    "outliers",
    "Dimensions that dominate the states, tokens of huge norm, and the --normalize to train with.",
    "Any corpus.",
    (*READING, "window"),
    word=_option("W", "Also draw this word's state, at the first and the last layer."),
    **_PLAIN,
)
_command(
    "positions",
    "The table of learned positions, and how well each layer knows position and distance.",
    "Any corpus.",
    (*READING, "window"),
    other_model=_option("NAME", "Compare its table and its tokenizer."),
    **_PLAIN,
)
_command(
    "senses",
    "A map of one word's uses; and on tagged text, how well the nearest centroid tells senses apart.",
    "CoNLL-U with Sense= in MISC; with --word, any corpus.",
    (*READING, "window"),
    word=_option("W", "Map this word's uses at each layer."),
    **_TREEBANK,
)
_command(
    "syntax",
    "The structural probe: how well distances between states give dependency trees.",
    "CoNLL-U with trees.",
    ("encoding",),
    **_TREEBANK,
)
_command(
    "attention",
    "What each head looks at, how well heads give syntax and coreference, and which heads write a factor.",
    "Any corpus; CoNLL-U with trees, and with Entity= in MISC, gives more.",
    (*READING, "window"),
    needs_files=False,
    test=_option("FILE", "Choose heads on the files, and score them on this."),
    max_tokens=_option("N", "The size of the seeded sample. Default: 50k of plain text, 250k of a treebank."),
    pairs=Annotated[bool, typer.Option("--pairs", help="Feed the model pairs of consecutive passages.")],
    sentence=_option("TEXT", "Draw this text's attention."),
    head=Annotated[
        list[str] | None, typer.Option(metavar="L-H", help="A head to draw. Repeat it, or write 8-10,8-11.")
    ],
    factor=Factors,
)
