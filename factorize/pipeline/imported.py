"""Someone else's atoms as a run's dictionary: with their own encoder, or with a normalisation and a penalty of ours."""

import hashlib
from collections.abc import Iterable
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

import numpy as np

from factorize.config import Settings
from factorize.dictionary.dictionary import Dictionary
from factorize.dictionary.normalization import Normalization, less_own_mean
from factorize.errors import FactorizeError, flag, warn
from factorize.learning.defaults import check_sparsity, default_sparsity
from factorize.learning.encoder_fitting import THRESHOLD_STATES
from factorize.pipeline.sampling import TrainingTokens, read_layers
from factorize.pipeline.settling import settled, with_hierarchy
from factorize.store.layout import Layout
from factorize.store.manifest import ImportRecord
from factorize.store.states import StateStore

_SETTLING_STATES = 2048
_LEARNING_ONLY = ("factors", "weighting", "steps", "batch_size", "seed", "tiers", "dictionary")
_LASSO_ONLY = ("sparsity", "penalty", "normalize")


@dataclass(frozen=True)
class ImportedAtoms:
    """What a file says. All but the atoms may be missing."""

    file: str
    atoms: np.ndarray  # (factors, width), of unit length or zero, unless they come with `parameters`
    model: str | None = None
    layers: list[int] | None = None
    mean: np.ndarray | None = None  # (layers, width)
    scale: np.ndarray | None = None  # (layers, width). Only our own exports have it, and a penalty.
    penalty: float | None = None
    sparsity: float | None = None  # their encoder's
    labels: dict[int, str] = field(default_factory=dict)
    parameters: dict[str, np.ndarray] = field(default_factory=dict)  # of their encoder, if that is imported too
    thresholds: dict[str, np.ndarray] = field(default_factory=dict)  # the parameters of our own encoder `refit`
    tiers: list[int] | None = None  # their sizes
    is_centred: bool = False  # whether they are for states less their own mean
    lacks_norm_factor: bool = False  # whether they are for states that were scaled to a mean length of √width

    def for_raw_states(self, norm_factor: float) -> "ImportedAtoms":
        """Return the same autoencoder for raw states, given that it was trained on those times `norm_factor`."""
        factor, mean = np.float32(norm_factor), self.mean
        raw = replace(self, mean=None if mean is None else mean / factor, lacks_norm_factor=False)
        if not self.parameters:
            return raw
        parameters = {**self.parameters, "weights": self.parameters["weights"] * factor}
        return replace(raw, atoms=self.atoms / factor, parameters=parameters)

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
        for array in (self.atoms, self.mean, self.scale, *self.parameters.values(), *self.thresholds.values()):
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
    if asked.get("encoder") == "imported" and (idle := [name for name in _LASSO_ONLY if name in asked]):
        raise FactorizeError(f"An imported encoder decides its own codes, so {flag(idle[0])} cannot go with it.")
    if asked.get("normalize") == "standardize":
        raise FactorizeError("--normalize standardize would turn the imported atoms' directions. Use center or none.")


def import_settings(given: ImportedAtoms, asked: dict[str, Any], layers: list[int], width: int) -> Settings:
    factors, theirs = given.atoms.shape
    if theirs != width:
        raise FactorizeError(
            f"The atoms in {given.file} have width {theirs:,}, and the model's states {width:,}. Give the --model "
            "that they were made for" + (", or another --atoms-in." if factors == width else ".")
        )
    chosen: dict[str, Any] = {"factors": factors} | ({"center_writing_weights": True} if given.is_centred else {})
    chosen["tiers"] = given.tiers
    if given.parameters:
        if layers != given.layers:
            raise FactorizeError(
                f"The encoder in {given.file} is for layer {','.join(map(str, given.layers or ()))}, where layer 0 is "
                "the input of the first block. Leave out --layers."
            )
        return Settings(**{**asked, **chosen})
    has_own_scale = given.scale is not None and given.rows_for(layers, asked) is not None
    if given.normalize == "standardize" and not has_own_scale:
        raise FactorizeError(
            f"The atoms in {given.file} are of standardized states, so they need its own normalisation. Leave out "
            f"--normalize, and choose --layers from {','.join(map(str, given.layers or ()))}."
        )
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


def _as_theirs(
    given: ImportedAtoms, states: Iterable[np.ndarray], settings: Settings
) -> tuple[ImportedAtoms, Iterable]:
    """Return the autoencoder for unscaled states, and each layer's sample of raw `states` as it expects them."""
    states = map(less_own_mean, states) if settings.center_writing_weights else states
    if given.lacks_norm_factor and given.mean is not None:
        states = list(states)
        lengths = np.concatenate([np.linalg.norm(layer, axis=1) for layer in states])
        given = given.for_raw_states(np.sqrt(given.atoms.shape[1]) / lengths.mean(dtype=np.float64))
    return given, states


def with_own_encoder(
    given: ImportedAtoms, states: Iterable[np.ndarray], layers: list[int], settings: Settings
) -> Dictionary:
    """Return a dictionary whose activations and atoms are in its authors' units. `states` give its outlier rule."""
    given, states = _as_theirs(given, states, settings)
    assert given.mean is not None
    normalization = Normalization.around(states, given.mean, np.ones_like(given.mean))
    normalization = replace(normalization, is_centred=settings.center_writing_weights)
    return Dictionary(layers, given.atoms, 0.0, **vars(normalization), parameters=given.parameters)


def imported_dictionary(
    given: ImportedAtoms,
    store: StateStore,
    layers: list[int],
    asked: dict[str, Any],
    settings: Settings,
    device: str,
) -> Dictionary:
    stored_tokens, rows = TrainingTokens(store, 0, 0, reserve=False).sample, given.rows_for(layers, asked)
    states: Iterable[np.ndarray] = (store.read(layer_index, stored_tokens) for layer_index in range(len(layers)))
    if given.lacks_norm_factor and rows is not None:
        warn(
            f"The autoencoder in {given.file} was trained on scaled states (expected_average_only_in). The factor is "
            "estimated from this corpus, and is only near its authors'. If you know theirs, give --norm-scaling-factor."
        )
    if given.parameters:
        return with_own_encoder(given, states, layers, settings).set_up(settings, device)
    given, states = _as_theirs(given, states, settings)
    if rows is None or given.mean is None:
        normalization = Normalization.fit(states, settings.normalize)
    else:
        normalization = Normalization.around(
            states, given.mean[rows], None if given.scale is None else given.scale[rows]
        )
    normalization = replace(normalization, is_centred=settings.center_writing_weights)
    dictionary = Dictionary(layers, given.atoms, settings.penalty or 0.0, **vars(normalization)).set_up(
        settings, device
    )
    if given.thresholds and settings.penalty:
        dictionary = replace(dictionary, parameters=given.thresholds)
    else:
        count = THRESHOLD_STATES if settings.encoder == "refit" else _SETTLING_STATES
        trial = np.concatenate(read_layers(store, normalization, stored_tokens, count))
        dictionary = settled(dictionary, np.random.default_rng(0).permutation(trial), settings.sparsity, 0.01)
    return with_hierarchy(dictionary, settings.tiers, store)
