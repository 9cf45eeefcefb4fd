"""Reading other people's atoms: .npy, .npz, safetensors, and the folders of SAELens and sparsify."""

import json
import re
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np

from factorize.analysis.labels import clean_label
from factorize.config import MAX_FACTORS, PathLike
from factorize.errors import FactorizeError, warn
from factorize.formats.saelens import CONFIG, WEIGHTS
from factorize.formats.tensor_files import OPENERS, Tensors, open_tensors
from factorize.pipeline.imported import ImportedAtoms
from factorize.sparse.learner import unit_rows
from factorize.store.documents import read_document
from factorize.store.parts import MANIFEST

_FOLDER_WEIGHTS = (WEIGHTS, "sae.safetensors")
_IN_ROWS = ("atoms", "W_dec")
_IN_COLUMNS = ("decoder.weight",)  # of a torch.nn.Linear
_BLOCK_OUTPUT = re.compile(
    r"(?:[\w.]+\.)?(?:encoder_blocks|blocks?|layers?|h)\.(\d{1,3})(?:\.hook_(?:normalized_)?resid_(post|pre))?"
)


def _find_file(given: PathLike) -> Path:
    path = Path(given).expanduser()
    if path.name == CONFIG:
        path = path.parent
    if not path.exists():
        raise FactorizeError(f"There is no file or folder {given}. One on the Hub must be downloaded first.")
    if path.is_dir():
        found = sorted(file for name in _FOLDER_WEIGHTS for file in (*path.glob(name), *path.glob(f"*/{name}")))
        if own := [file for file in found if file.parent == path] or (found if len(found) == 1 else []):
            return own[0]
        if (path / MANIFEST).exists():
            raise FactorizeError(
                f"{given} is a run. Apply its dictionary with `factorize run CORPUS --dictionary RUN`."
            )
        problem = f"holds several dictionaries, such as {found[0].parent}" if found else "holds no dictionary"
        raise FactorizeError(f"{given} {problem}. Give one folder with {' or '.join(_FOLDER_WEIGHTS)}, or a file.")
    if path.suffix.lower() not in OPENERS:
        is_pickle = path.suffix.lower() in (".pt", ".pth", ".pkl", ".bin", ".ckpt")
        hint = "A pickle is never read, since it can run code." if is_pickle else "They go before the corpus."
        raise FactorizeError(f"Cannot import {given}: atoms are read from {', '.join(OPENERS)}. {hint}")
    return path


def _choose(tensors: Tensors, wanted: str | None, path: Path) -> str:
    matrices = [name for name, shape in tensors.shapes.items() if len(shape) == 2]
    known = [name for name in (*_IN_ROWS, *_IN_COLUMNS) if name in matrices]
    chosen = [wanted] if wanted in matrices else [] if wanted else known[:1] or matrices
    if len(chosen) != 1:
        first = list(tensors.shapes.items())[:12]
        listed = ", ".join(f"{repr(name[:40]) if name else 'an array of shape'} {shape}" for name, shape in first)
        cure = "Name the atoms' matrix with --tensor" if matrices else "Atoms are a matrix, with one in each row"
        raise FactorizeError(f"{path} holds {listed or 'nothing'}. {cure}.")
    return chosen[0]


def _is_in_rows(shape: tuple[int, ...], name: str, atoms_in: str | None, width: Callable[[], int], path: Path) -> bool:
    if atoms_in is not None:
        if str(atoms_in).lower() not in ("rows", "columns"):
            raise FactorizeError(f"--atoms-in must be rows or columns; got {atoms_in!r}.")
        return atoms_in.lower() == "rows"
    if shape[0] != shape[1]:
        return shape[0] != width()
    if name not in (*_IN_ROWS, *_IN_COLUMNS):
        raise FactorizeError(f"The matrix in {path} is square. Say where its atoms are: --atoms-in rows or columns.")
    return name in _IN_ROWS


def _unit(atoms: np.ndarray, path: Path) -> np.ndarray:
    if not 2 <= len(atoms) <= MAX_FACTORS or not atoms.any():
        raise FactorizeError(f"{path} has {len(atoms):,} atom(s). A run takes 2 to {MAX_FACTORS:,}, not all zero.")
    largest = np.maximum(atoms.max(axis=1), -atoms.min(axis=1))
    if zero := int(np.count_nonzero(largest == 0)):
        warn(f"{zero:,} of the atoms in {path} are zero. They keep their numbers, and never fire.")
    if np.abs(np.linalg.norm(atoms[largest > 0].clip(-2, 2), axis=1) - 1).max() < 1e-5:
        return np.ascontiguousarray(atoms)  # to the bit, so that an export of ours gives its run's codes
    return np.ascontiguousarray(unit_rows(atoms / np.where(largest > 0, largest, 1)[:, None]))


def _ours(tensors: Tensors, factors: int, width: int) -> dict[str, Any]:
    """What an npz or safetensors export has besides its atoms."""
    layers = tensors.numbers("layers", tensors.shapes["layers"][:1]).astype(int).tolist()
    mean, scale = (tensors.numbers(name, (len(layers), width)) for name in ("mean", "scale"))
    penalty = tensors.numbers("penalty", ()) > 0 and float(tensors.read("penalty"))
    if not penalty or not (scale > 0).all():
        raise ValueError("its penalty or scale is not positive")
    has_labels = tensors.shapes.get("labels") == (factors,)
    labels = tensors.read("labels").tolist() if has_labels else json.loads(tensors.metadata.get("labels", "[]"))
    named = {n: label for n, text in enumerate(labels[:factors]) if text and (label := clean_label(str(text)))}
    found = {"layers": layers, "mean": mean, "scale": scale, "penalty": penalty, "labels": named}
    return {**found, "model": tensors.metadata.get("model")}


def _theirs(tensors: Tensors, path: Path, width: int, layers: list[int] | None) -> dict[str, Any]:
    """What an autoencoder's folder says. sparsify names the place that it reads only by the folder's name."""
    has_config = path.name in _FOLDER_WEIGHTS and path.with_name(CONFIG).exists()
    config = dict(read_document(path.with_name(CONFIG))) if has_config else {}
    config |= config.get("metadata") or {}
    hook = config.get("hook_name") or config.get("hook_point")
    if hook is None and has_config and re.search(r"\.\d", path.absolute().parent.name):
        hook = path.absolute().parent.name
    found = _BLOCK_OUTPUT.fullmatch(str(hook))
    own = [int(found[1]) + (found[2] != "pre")] if found and not config.get("transcode") else None
    if hook and not own and layers is None:
        raise FactorizeError(
            f"The atoms in {path.parent} are for {hook!r:.60}, and factorize reads the states between blocks. To "
            "code those with them all the same, give --layers."
        )
    own = own if hook else layers if layers and len(layers) == 1 else None
    is_raw = config.get("normalize_activations") in (None, False, "none", "expected_average_only_in")
    mean = tensors.numbers("b_dec", (width,))[None] if own and is_raw and "b_dec" in tensors.shapes else None
    sparsity = config.get("k") or config.get("max_iterations")
    sparsity = float(sparsity) if isinstance(sparsity, int) and sparsity > 0 else None
    return {"layers": own, "mean": mean, "sparsity": sparsity, "model": config.get("model_name")}


def read_atoms(
    given: PathLike, tensor: str | None, atoms_in: str | None, layers: list[int] | None, width: Callable[[], int]
) -> ImportedAtoms:
    """`layers` are those asked for. `width` gives the model's, which tells rows from columns."""
    path = _find_file(given)
    with open_tensors(path) as tensors:
        name = _choose(tensors, tensor, path)
        atoms = tensors.numbers(name, tensors.shapes[name])
        atoms = _unit(atoms if _is_in_rows(atoms.shape, name, atoms_in, width, path) else atoms.T, path)
        if name == "atoms" and {"layers", "mean", "scale", "penalty"} <= set(tensors.shapes):
            return ImportedAtoms(str(given), atoms, **_ours(tensors, *atoms.shape))
        return ImportedAtoms(str(given), atoms, **_theirs(tensors, path, atoms.shape[1], layers))
