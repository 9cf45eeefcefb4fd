"""Making a run of someone else's atoms."""

import re
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import replace
from functools import cache
from pathlib import PurePath
from typing import TYPE_CHECKING, Any

from factorize.api.run import Run
from factorize.api.stages import make_job
from factorize.arguments import Paths
from factorize.config import STAGES, PathLike, Settings, parse_settings
from factorize.corpus.demo import demo_texts
from factorize.corpus.reading import Corpus
from factorize.docstrings import documented
from factorize.errors import FactorizeError, option, warn, wrong_value
from factorize.formats.atom_files import ESTIMATE, ImportOptions, read_atoms
from factorize.pipeline.imported import LASSO_ONLY, ImportedAtoms
from factorize.pipeline.stages import fill
from factorize.session import Session
from factorize.store.folder import Folder
from factorize.store.manifest import ModelIdentity
from factorize.store.writer import holds_run

if TYPE_CHECKING:
    from factorize.model.transformer import Transformer


def _check_model(theirs: object, ours: str) -> None:
    """Warn if the atoms are for another model. One model has several names, such as gemma-v3-1b-pt and gemma-3-1b."""
    names = [
        re.sub(r"[\W_]|small$|pt$|(?<=-)v(?=\d-)", "", PurePath(str(name)).name.lower()) for name in (theirs, ours)
    ]
    if theirs and names[0] != names[1]:
        warn(f"The atoms are said to be for {theirs!s:.100}, and the model is {ours}. On another, they mean nothing.")


def _check_module(atoms: ImportedAtoms, model: "Transformer") -> None:
    """Refuse atoms that are for a module's output, if the block changes that before it adds it, as Gemma 2 does."""
    from factorize.model.self_check import is_output_of

    site, module, layer = str(atoms.site), str(atoms.module), (atoms.layers or [1])[0]
    if layer <= model.depth and not is_output_of(model.trials, model.viewed(site, "none").backbone, layer, module):
        raise FactorizeError(
            f"The atoms in {atoms.file} are for the output of the module {module!r}. In {model.name}, that is not what "
            f"the block adds to the residual stream, which is the state at the site {site}."
        )


def _can_centre(model: ModelIdentity) -> bool:
    """Say whether TransformerLens would centre this model's weights. It leaves a model with RMS norms as it is."""
    return not any("rms" in name for name in model.config) and not str(model.config.get("model_type")).endswith("t5")


def _norm_factor(given: float | str | None) -> float | str | None:
    if given is None or str(given).lower() == ESTIMATE:
        return given and ESTIMATE
    with suppress(ValueError, TypeError):
        if 1e-30 < float(given) < 1e30:
            return float(given)
    raise wrong_value("norm_scaling_factor", f"a positive number or `{ESTIMATE}`", given)


@documented(
    "The finished run.",
    'atoms = run.export("npz", "atoms.npz")',
    'factorize.import_dictionary(atoms, "corpus.txt", "runs/imported", model=(model, tokenizer))',
    path="A `.npy`, `.npz` or `.safetensors` file, or a folder of SAELens, sparsify, Gemma Scope or Llama Scope.",
    model="The model that the atoms are for: a Hub name, a folder or a loaded `(model, tokenizer)`.",
    tensor="The name of the atoms' matrix, if the file has several matrices.",
    atoms_in="`rows` or `columns`, if the matrix is square.",
    norm_scaling_factor="What the states were multiplied by when the autoencoder was trained, or `estimate` to find "
    "it from the corpus.",
    settings="The other arguments of `create_run`, apart from those that only training uses; and "
    "`center_writing_weights=True` for atoms of states that TransformerLens has centred.",
)
def import_dictionary(
    path: PathLike,
    corpus: Paths | None = None,
    out: PathLike | None = None,
    *,
    texts: Iterable[str] | None = None,
    model: Any = None,
    tensor: str | None = None,
    atoms_in: str | None = None,
    norm_scaling_factor: float | str | None = None,
    **settings: Any,
) -> Run:
    """Make a whole run whose atoms are someone else's.

    If the file has an encoder, the codes are its own activations. They are our lasso codes if it has none, or if you
    give `encoder="lasso"`, a sparsity, a penalty or a normalisation. Without a corpus, the text is that of `demo`.
    """
    if out is None:
        raise FactorizeError('A run needs a folder, as in import_dictionary("atoms.npy", out="runs/theirs", ...).')
    job, folder = make_job(STAGES, None, {**settings, "model": model}), Folder(out) if holds_run(out) else None
    if folder is None and job.model.given is None:
        raise FactorizeError(f"Say which model the atoms are for, with {option('model')}.")
    chosen = Settings(**job.asked)

    @cache
    def identity() -> ModelIdentity:
        return folder.manifest.model if folder else job.model.load(chosen.model, chosen.revision, chosen.dtype).identity

    layers = chosen.layers or (folder.stage("collect").asked.get("layers") if folder else None)
    encoder = job.asked.get("encoder") or (folder.settings("train").encoder if folder else None)
    wants_lasso = not job.asked.keys().isdisjoint(LASSO_ONLY)
    wishes = ImportOptions(encoder, wants_lasso, _norm_factor(norm_scaling_factor), lambda: _can_centre(identity()))
    atoms = read_atoms(path, tensor, atoms_in, layers, lambda: identity().width, wishes)
    _check_model(atoms.model, identity().name)
    own_encoder = "imported" if atoms.parameters else "refit" if atoms.refitting else None
    implied = parse_settings({"layers": layers or atoms.layers, "encoder": own_encoder or encoder or "lasso"})
    if atoms.site and (site := job.asked.get("site", atoms.site)) != atoms.site:
        raise FactorizeError(
            f"The atoms in {path} are for the site {atoms.site}, and not {site}. Leave out {option('site')}."
        )
    if atoms.module:
        _check_module(
            atoms,
            job.model.load(chosen.model, chosen.revision, chosen.dtype)
            if folder is None
            else job.model.load_for(folder),
        )
    implied |= {"site": atoms.site} if atoms.site not in (None, "residual") else {}
    job = replace(job, imported=atoms, asked={**implied, **job.asked})
    codes = (
        "The codes will be the activations of the encoder that they came with."
        if own_encoder
        else "The codes will be factorize's own, by non-negative lasso on these atoms."
    )
    job.say("plan", f"{len(atoms.atoms):,} atoms from {path}. {codes}")
    if corpus is None and texts is None:
        if folder and (folder.is_finished("collect") or folder.manifest.corpus.files):
            return Run(Session(fill(out, job), job.model))
        job.say("plan", "No corpus is given, so the contexts are from Python's language reference.")
        texts = demo_texts()
    return Run(Session(fill(out, job, Corpus(corpus, texts, takes_chats=True)), job.model))
