"""Someone else's atoms as a run's dictionary. They get a normalisation and a penalty, and so codes of ours."""

import hashlib
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import numpy as np

from factorize.config import Settings, flag
from factorize.dictionary.dictionary import Dictionary
from factorize.dictionary.normalization import Normalization
from factorize.errors import FactorizeError
from factorize.pipeline.sampling import TrainingTokens, read_layers
from factorize.sparse.defaults import check_sparsity, default_sparsity
from factorize.sparse.penalty import find_penalty, guess_penalty
from factorize.sparse.solvers import make_solver
from factorize.store.layout import Layout
from factorize.store.manifest import ImportRecord
from factorize.store.states import StateStore

_SETTLING_STATES = 2048
_LEARNING_ONLY = ("factors", "weighting", "steps", "batch_size", "seed", "dictionary")


@dataclass(frozen=True)
class ImportedAtoms:
    """What a file says. All but the atoms may be missing."""

    file: str
    atoms: np.ndarray  # (factors, width), of unit length or zero
    model: str | None = None
    layers: list[int] | None = None
    mean: np.ndarray | None = None  # (layers, width)
    scale: np.ndarray | None = None  # (layers, width). Only our own exports have it, and a penalty.
    penalty: float | None = None
    sparsity: float | None = None  # their encoder's
    labels: dict[int, str] = field(default_factory=dict)

    @property
    def normalize(self) -> str | None:
        """The method that `scale` shows."""
        if self.scale is None:
            return None
        return "standardize" if np.ptp(self.scale, axis=1).any() else "center" if np.any(self.mean) else "none"

    @cached_property
    def origin(self) -> ImportRecord:
        """For the manifest."""
        digest = hashlib.sha256(repr((self.atoms.shape, self.layers, self.penalty)).encode())
        for array in (self.atoms, self.mean, self.scale):
            digest.update(b"" if array is None else np.ascontiguousarray(array, np.float32).data)
        return ImportRecord(self.file, digest.hexdigest())

    def rows_for(self, layers: list[int], asked: dict[str, Any]) -> list[int] | None:
        """Those of `mean` and `scale`, if the file has them for all of `layers` and no other way is asked for."""
        if self.mean is None or "normalize" in asked or not set(layers) <= set(self.layers or ()):
            return None
        return [(self.layers or []).index(layer) for layer in layers]


def check_import_request(asked: dict[str, Any]) -> None:
    if idle := [name for name in _LEARNING_ONLY if name in asked]:
        raise FactorizeError(f"Imported atoms are not trained, so {flag(idle[0])} cannot go with them.")
    if asked.get("normalize") == "standardize":
        raise FactorizeError("--normalize standardize would turn the imported atoms' directions. Use center or none.")


def import_settings(given: ImportedAtoms, asked: dict[str, Any], layers: list[int], width: int) -> Settings:
    factors, theirs = given.atoms.shape
    if theirs != width:
        raise FactorizeError(
            f"The atoms in {given.file} have width {theirs:,}, and the model's states {width:,}. Give the --model "
            "that they were made for" + (", or another --atoms-in." if factors == width else ".")
        )
    has_own_scale = given.scale is not None and given.rows_for(layers, asked) is not None
    if given.normalize == "standardize" and not has_own_scale:
        raise FactorizeError(
            f"The atoms in {given.file} are of standardized states, so they need its own normalisation. Leave out "
            f"--normalize, and choose --layers from {','.join(map(str, given.layers or ()))}."
        )
    chosen: dict[str, Any] = {"factors": factors}
    if has_own_scale:
        chosen["normalize"] = given.normalize
    if "penalty" not in asked and "sparsity" not in asked and has_own_scale and given.penalty:
        chosen["penalty"] = given.penalty
    elif "penalty" not in asked:
        usable = given.sparsity if given.sparsity and given.sparsity < min(factors, width) else None
        chosen["sparsity"] = sparsity = asked.get("sparsity") or usable or default_sparsity(factors, width)
        check_sparsity(sparsity, factors, width)
    return Settings(**{**asked, **chosen})


def check_states_stored(layout: Layout) -> None:
    if layout.held_out[layout.stored].all():
        raise FactorizeError("An import fits its normalisation and penalty to stored states. Raise --disk-budget.")


def imported_dictionary(
    given: ImportedAtoms,
    store: StateStore,
    layers: list[int],
    asked: dict[str, Any],
    settings: Settings,
    device: str,
) -> Dictionary:
    stored_tokens, rows = TrainingTokens(store, 0, 0, reserve=False).sample, given.rows_for(layers, asked)
    states = (store.read(layer_index, stored_tokens) for layer_index in range(len(layers)))
    if rows is None or given.mean is None:
        normalization = Normalization.fit(states, settings.normalize)
    else:
        normalization = Normalization.around(
            states, given.mean[rows], None if given.scale is None else given.scale[rows]
        )
    if (penalty := settings.penalty) is None:
        assert settings.sparsity
        trial = np.concatenate(read_layers(store, normalization, stored_tokens, _SETTLING_STATES))
        trial = np.random.default_rng(0).permutation(trial)
        start = guess_penalty(trial, given.atoms, settings.sparsity)
        penalty = find_penalty(make_solver(given.atoms, settings.solver, device), trial, settings.sparsity, start, 0.01)
    return Dictionary(layers, given.atoms, penalty, **vars(normalization)).set_up(settings, device)
