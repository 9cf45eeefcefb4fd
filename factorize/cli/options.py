"""The arguments and options that several commands share."""

from typing import Annotated

import typer

from factorize.config import PRESETS

RunPath = Annotated[
    str, typer.Argument(metavar="RUN", help="A run folder, or its name on the Hub.", show_default=False)
]
_CORPUS = "Files, folders or globs: plain text, CSV, TSV, JSON Lines, Parquet or CoNLL-U, gzipped or not."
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
