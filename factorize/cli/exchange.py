"""The commands that take factors out of a run, and bring other people's in."""

from typing import Annotated, Any

import typer

import factorize
from factorize.cli import flags
from factorize.cli.make import fill, suggest_next
from factorize.cli.progress_bars import showing_progress
from factorize.config import EXPORT_FORMATS, IMPORT_ONLY, PROCESS, names_of
from factorize.errors import FactorizeError, naming_flags
from factorize.render.console import wrote

_FORMAT = f"{', '.join(EXPORT_FORMATS)}; by default as PATH ends."
_ATOMS = "A .npy, .npz or .safetensors file, or a folder of SAELens, sparsify or Gemma Scope."
_ENCODER = "lasso or refit, for codes of ours. By default the file's own (imported), or lasso if it has no encoder."
_WITH_TEXT = "For run: keep the whole corpus, and not only the windows of the exported contexts."
_EXPORT_FLAGS = {"factors": "--factor", "layers": "--layer", "n": "-n", "codes": "--with-codes", "text": "--with-text"}
_EXPORT_FLAGS |= {"no_text": "--no-text", "no_skip_outliers": "--with-outliers"}
_OF_TRAINING = ("sparsity", "penalty", "normalize")


@flags.with_settings(*PROCESS)
def export(
    run: flags.RunPath,
    out: Annotated[
        str, typer.Option(metavar="PATH", help="A file; for csv, parquet, projector, saelens and run, a folder.")
    ],
    format: Annotated[str | None, typer.Option(metavar="F", help=_FORMAT)] = None,
    factor: flags.Factors = None,
    layer: flags.Layers = None,
    n: Annotated[
        int | None, typer.Option("-n", metavar="N", help="Contexts for each factor and layer; all by default.")
    ] = None,
    with_text: Annotated[bool, typer.Option("--with-text", help=_WITH_TEXT)] = False,
    no_text: Annotated[bool, typer.Option("--no-text", help="For run: leave the contexts' text out too.")] = False,
    with_codes: Annotated[bool, typer.Option("--with-codes", help="For run: keep every token's code.")] = False,
    with_outliers: Annotated[
        bool, typer.Option("--with-outliers", help="For parquet and hdf5: write the codes of outliers too.")
    ] = False,
    overwrite: flags.Overwrite = False,
    model: flags.MovedModel = None,
    as_json: flags.Json = False,
    **settings: Any,
) -> None:
    """Write factors, their contexts and codes for other tools, or a small run for other people."""
    if with_text and no_text:
        raise FactorizeError("Give --with-text or --no-text, not both.")
    opened = factorize.open_run(run, model=model, **flags.given(settings))
    with naming_flags(_EXPORT_FLAGS), showing_progress() as progress:
        chosen: dict[str, Any] = {"factors": flags.numbers(factor, "factors", opened.info().factors or 0)}
        chosen["layers"] = flags.numbers(layer, "layers")
        chosen |= {"text": with_text if with_text or no_text else None, "codes": with_codes}
        opened.export(
            format, out, n=n, **chosen, skip_outliers=not with_outliers, overwrite=overwrite, progress=progress
        )
    wrote(out, as_json)


@flags.with_settings(*set(names_of("collect", "encode")) - {"model"}, *_OF_TRAINING, *IMPORT_ONLY, *PROCESS)
def import_(
    path: Annotated[str, typer.Argument(metavar="PATH", help=_ATOMS, show_default=False)],
    out: flags.NewRun,
    corpus: flags.OptionalCorpus = None,
    model: Annotated[str | None, typer.Option(metavar="NAME", help="The model that the atoms are for.")] = None,
    encoder: Annotated[str | None, typer.Option(metavar="E", help=_ENCODER)] = None,
    tensor: Annotated[str | None, typer.Option(metavar="NAME", help="Which of the file's matrices.")] = None,
    atoms_in: Annotated[
        str | None, typer.Option(metavar="rows|columns", help="By default the model's width shows it.")
    ] = None,
    norm_scaling_factor: Annotated[
        str | None, typer.Option(metavar="F|estimate", help="What its states were multiplied by in training.")
    ] = None,
    config: flags.Config = None,
    as_json: flags.Json = False,
    **settings: Any,
) -> None:
    """Make a run of someone else's atoms, for --model. If they come with an encoder, the codes are its activations."""
    keywords = {"model": model, "tensor": tensor, "atoms_in": atoms_in, "config": config, **settings}
    keywords |= {"norm_scaling_factor": norm_scaling_factor, "encoder": encoder}
    suggest_next(fill(factorize.import_dictionary, as_json, path, corpus or None, out, **keywords))
