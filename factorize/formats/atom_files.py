"""Read atoms to import from .npy, .npz and safetensors files, and from the folders of SAELens and sparsify."""

import json
from collections.abc import Callable
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from factorize.config import MAX_FACTORS, MOST_TIER_SIZES, SITES, PathLike
from factorize.dictionary.dictionary import PARAMETER
from factorize.dictionary.layer_rules import LayerRules
from factorize.errors import FactorizeError, option, setting, warn, wrong_value
from factorize.factors.labels import clean_label
from factorize.formats import autoencoders
from factorize.formats.saelens import CONFIG, WEIGHTS
from factorize.formats.tensor_files import OPENERS, Tensors, open_tensors
from factorize.learning.learner import unit_rows
from factorize.pipeline.imported import ImportedAtoms
from factorize.store.parts import MANIFEST

_FOLDER_WEIGHTS = (
    WEIGHTS,
    autoencoders.SPARSIFY_WEIGHTS,
    *autoencoders.GEMMA_SCOPE_WEIGHTS,
    autoencoders.LLAMA_SCOPE_WEIGHTS,
)
_IN_ROWS = ("atoms", "W_dec", "w_dec")
_IN_COLUMNS = ("decoder.weight",)  # A torch.nn.Linear has its atoms in columns.
ESTIMATE = "estimate"


@dataclass(frozen=True)
class ImportOptions:
    """The user's options for importing an autoencoder."""

    encoder: str | None = None  # by default the one in the file, if it has any
    wants_lasso: bool = False  # whether a setting is given that only a lasso has, such as a penalty
    norm_factor: float | str | None = None  # a number, or ESTIMATE
    can_centre: Callable[[], bool] = lambda: True  # whether the model is one whose states TransformerLens centres

    def takes_encoder(self, file_has_one: bool) -> bool:
        """Say whether the codes are to be an autoencoder's own activations."""
        return self.encoder == "imported" or (file_has_one and self.encoder is None and not self.wants_lasso)


def _find_file(given: PathLike) -> Path:
    path = Path(given).expanduser()
    if path.name in (CONFIG, "config.json", "hyperparams.json"):
        path = path.parent
    if not path.exists():
        raise FactorizeError(f"There is no file or folder {given}. One on the Hub must be downloaded first.")
    if path.is_dir():
        found = sorted(file for name in _FOLDER_WEIGHTS for file in (*path.glob(name), *path.glob(f"*/{name}")))
        if own := [file for file in found if file.parent == path] or (found if len(found) == 1 else []):
            return own[0]
        if (path / MANIFEST).exists():
            raise FactorizeError(f"{given} is a run. To apply it, use `factorize run CORPUS --dictionary RUN`.")
        problem = f"holds several dictionaries, such as {found[0].parent}" if found else "holds no dictionary"
        raise FactorizeError(f"{given} {problem}. Give one folder with {', '.join(_FOLDER_WEIGHTS)}, or a file.")
    if path.suffix.lower() not in OPENERS:
        is_pickle = path.suffix.lower() in (".pt", ".pth", ".pkl", ".bin", ".ckpt")
        hint = "A pickle is never read, since it can run code." if is_pickle else "Give the atoms before the corpus."
        raise FactorizeError(f"Cannot import {given}: atoms are read from {', '.join(OPENERS)}. {hint}")
    return path


def _choose(tensors: Tensors, wanted: str | None, path: Path) -> str:
    matrices = [
        name for name, shape in tensors.shapes.items() if len(shape) == 2 and (name != "b_dec" or shape[0] != 1)
    ]
    known = [name for name in (*_IN_ROWS, *_IN_COLUMNS) if name in matrices]
    chosen = [wanted] if wanted in matrices else [] if wanted else known[:1] or matrices
    if len(chosen) != 1:
        first = list(tensors.shapes.items())[:12]
        listed = ", ".join(f"{repr(name[:40]) if name else 'an array of shape'} {shape}" for name, shape in first)
        cure = f"Choose the atoms with {option('tensor')}" if matrices else "The atoms must be a matrix"
        raise FactorizeError(f"{path} holds {listed or 'nothing'}. {cure}.")
    return chosen[0]


def _is_in_rows(shape: tuple[int, ...], name: str, atoms_in: str | None, width: Callable[[], int], path: Path) -> bool:
    if atoms_in is not None:
        if str(atoms_in).lower() not in ("rows", "columns"):
            raise wrong_value("atoms_in", "rows or columns", atoms_in)
        return atoms_in.lower() == "rows"
    if shape[0] != shape[1]:
        return shape[0] != width()
    if name not in (*_IN_ROWS, *_IN_COLUMNS):
        raise FactorizeError(f"The matrix in {path} is square. Set {option('atoms_in')} to rows or columns.")
    return name in _IN_ROWS


def _unit_atoms(atoms: np.ndarray, path: Path) -> np.ndarray:
    if not 2 <= len(atoms) <= MAX_FACTORS or not atoms.any():
        raise FactorizeError(f"{path} has {len(atoms):,} atom(s). A run takes 2 to {MAX_FACTORS:,}, not all zero.")
    largest = np.maximum(atoms.max(axis=1), -atoms.min(axis=1))
    if zero := int(np.count_nonzero(largest == 0)):
        warn(f"{zero:,} of the atoms in {path} are zero. They keep their numbers, and never fire.")
    if np.abs(np.linalg.norm(atoms[largest > 0].clip(-2, 2), axis=1) - 1).max() < 1e-5:
        return np.ascontiguousarray(atoms)  # unchanged, so that our own export gives exactly its run's codes
    return np.ascontiguousarray(unit_rows(atoms / np.where(largest > 0, largest, 1)[:, None]))


def _with_export_details(
    tensors: Tensors, found: ImportedAtoms, atoms: np.ndarray, wishes: ImportOptions
) -> ImportedAtoms:
    """Add the normalisation, labels and encoder that our own npz or safetensors export holds with its atoms."""
    if {"for_sentences", "for_passages", f"{PARAMETER}tier_sizes"} & set(tensors.shapes):
        raise FactorizeError(
            f"{found.file} has factors of whole texts or of separate tiers, which cannot be imported. Export that run "
            f"in the format `run`, and give it as {setting('dictionary')}."
        )
    layers, (factors, width) = tensors.numbers("layers", tensors.shapes["layers"][:1]).astype(int).tolist(), atoms.shape
    mean, scale = (tensors.numbers(name, (len(layers), width)) for name in ("mean", "scale"))
    if tensors.numbers("penalty", ()) < 0 or not (scale > 0).all():
        raise ValueError("its penalty or scale is not positive")
    has_labels = tensors.shapes.get("labels") == (factors,)
    labels = tensors.read("labels").tolist() if has_labels else json.loads(tensors.metadata.get("labels", "[]"))
    named = {n: label for n, text in enumerate(labels[:factors]) if text and (label := clean_label(str(text)))}
    found = replace(found, layers=layers, mean=mean, labels=named, model=tensors.metadata.get("model"))
    found = replace(found, is_centred="center_writing_weights" in tensors.shapes)
    found = replace(found, site=next((site for site in SITES if f"for_site_{site}" in tensors.shapes), SITES[0]))
    own = {name: shape for name, shape in tensors.shapes.items() if name.startswith(PARAMETER)}
    parameters = {name.removeprefix(PARAMETER): tensors.numbers(name, shape) for name, shape in own.items()}
    encoder = "refit" if "penalty_weights" in parameters else "imported" if parameters else "lasso"
    if encoder == "imported" and wishes.takes_encoder(True):
        return replace(found, atoms=atoms, parameters=parameters)
    if wishes.encoder == "imported":
        raise FactorizeError(f"{found.file} holds no encoder. Leave out {option('encoder', 'imported')}.")
    if "tiers" in tensors.shapes and (np.diff(tiers := tensors.numbers("tiers", (factors,))) >= 0).all():
        sizes = np.unique(tiers, return_counts=True)[1].tolist()
        found = replace(found, tiers=sizes if 1 < len(sizes) <= MOST_TIER_SIZES else None)
    if not (penalty := float(tensors.read("penalty"))):  # it was made with an imported encoder
        return found
    if wishes.encoder not in (None, encoder):  # With another encoder, the penalty would give another sparsity.
        return replace(found, scale=scale)
    if "layer_weights" in tensors.shapes:
        if not ((weights := tensors.numbers("layer_weights", (len(layers),))) > 0).all():
            raise ValueError("a layer's weight is not positive")
        found = replace(found, rules=LayerRules(weights, tensors.numbers("silent", (len(layers), factors)) != 0))
    return replace(found, scale=scale, penalty=penalty, refitting=parameters)


def _own_layers(about: autoencoders.Autoencoder, path: Path, asked: list[int] | None) -> list[int] | None:
    """Return the layer that an autoencoder reads, as a list. If it does not say, that is the one layer asked for."""
    if about.layer is not None:
        if asked and about.layer not in asked:
            warn(
                f"The atoms in {path.parent} are for {about.site!r:.60}, which is layer {about.layer} here, since "
                f"layer 0 is the input of the first block. {option('layers')} names others."
            )
        return [about.layer]
    if about.site and asked is None:
        raise FactorizeError(
            f"The atoms in {path.parent} are for {about.site!r:.60}{' as a transcoder' * about.is_transcoder}, and "
            "factorize reads the states between blocks, or what attention or an MLP adds to them. To use "
            "the atoms there anyway, give "
            f"{option('layers')}."
        )
    return asked if not about.site and asked and len(asked) == 1 else None


def _unscaled(found: ImportedAtoms, about: autoencoders.Autoencoder, wishes: ImportOptions) -> ImportedAtoms:
    """Undo the scaling of the states that an autoencoder was trained on.

    SAELens keeps a published autoencoder's scaling factor in its own catalogue, so it may have to be estimated.
    """
    is_scaled = about.normalization == autoencoders.AVERAGE_NORM
    factor = wishes.norm_factor or (about.norm_factor if is_scaled and not about.is_folded else None)
    if factor is None and not is_scaled:
        return found
    if factor in (None, ESTIMATE):
        is_guess = factor is None and not about.is_folded
        doubts = (*found.doubts, "lacks_norm_factor")
        return replace(found, lacks_norm_factor=not about.is_folded, doubts=doubts, must_fit=is_guess)
    if not 1e-30 < float(factor or 0) < 1e30:
        raise ValueError("its scaling factor is not a positive number")
    return found.for_raw_states(float(factor or 0))


def _with_autoencoder_details(
    tensors: Tensors,
    found: ImportedAtoms,
    atoms: np.ndarray,
    path: Path,
    layers: list[int] | None,
    wishes: ImportOptions,
) -> ImportedAtoms:
    """Add the layer, mean and encoder that another tool's autoencoder files hold with the atoms."""
    about = autoencoders.describe_autoencoder(path)
    bias = autoencoders.decoder_bias(tensors, atoms.shape[1])
    if wishes.encoder == "imported":
        atoms, parameters = autoencoders.read_encoder(tensors, about, atoms, bias, path)
        found = replace(found, atoms=np.ascontiguousarray(atoms), parameters=parameters)
    own = _own_layers(about, path, layers)
    if own is None and found.parameters:
        raise FactorizeError(f"{found.file} does not say which layer it is for. Give one with {option('layers')}.")
    mean = (
        bias[None] if bias is not None and own and about.normalization in ("none", autoencoders.AVERAGE_NORM) else None
    )
    found = replace(found, layers=own, mean=mean, sparsity=about.k and float(about.k), model=about.model)
    found = replace(found, site=about.own_site, module=about.module)
    if (about.is_centred or not about.is_centring_stated) and wishes.can_centre():
        found = replace(found, is_centred=about.is_centred, doubts=() if about.is_centring_stated else ("is_centred",))
    return _unscaled(found, about, wishes)


def read_atoms(
    given: PathLike,
    tensor: str | None,
    atoms_in: str | None,
    layers: list[int] | None,
    width: Callable[[], int],
    wishes: ImportOptions = ImportOptions(),
) -> ImportedAtoms:
    """Read the atoms to import for the requested `layers`. `width()` is the model's, and tells rows from columns."""
    path = _find_file(given)
    with open_tensors(path) as tensors:
        name = _choose(tensors, tensor, path)
        atoms = tensors.numbers(name, tensors.shapes[name])
        atoms = atoms if _is_in_rows(atoms.shape, name, atoms_in, width, path) else atoms.T
        found = ImportedAtoms(str(given), _unit_atoms(atoms, path))
        if name == "atoms" and {"layers", "mean", "scale", "penalty"} <= set(tensors.shapes):
            return _with_export_details(tensors, found, atoms, wishes)
        if wishes.takes_encoder(name in (*_IN_ROWS, *_IN_COLUMNS) and autoencoders.has_encoder(tensors)):
            wishes = replace(wishes, encoder="imported")
        return _with_autoencoder_details(tensors, found, atoms, path, layers, wishes)
