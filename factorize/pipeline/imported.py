"""Making a run's dictionary from imported atoms, with their own encoder or with our normalisation and penalty."""

import hashlib
from collections.abc import Iterable
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

import numpy as np

from factorize.config import Settings
from factorize.dictionary.dictionary import Dictionary, encoder_class
from factorize.dictionary.layer_rules import LayerRules
from factorize.dictionary.normalization import Normalization, less_own_mean
from factorize.errors import FactorizeError, option, setting, warn
from factorize.learning.defaults import check_sparsity, default_sparsity
from factorize.learning.outliers import ordinary_mask
from factorize.pipeline.sampling import TrainingTokens, read_layers
from factorize.pipeline.survey import surveyed
from factorize.store.layout import Layout
from factorize.store.manifest import ImportRecord
from factorize.store.states import StateStore

_LEARNING_ONLY = ("factors", "weighting", "steps", "batch_size", "seed", "tiers", "layer_rules", "dictionary")
LASSO_ONLY = ("sparsity", "penalty", "normalize")
_TRIAL_STATES = 2000
# An autoencoder is for centred states if it keeps under this share of their own means: by whether that was expected.
_MEAN_KEPT = {False: 0.1, True: 0.3}
_POOR_FIT = 0.5  # the share of variance left unexplained, over which a likely scaling gives way to one that fits


@dataclass(frozen=True)
class ImportedAtoms:
    """The contents of a file of atoms. All fields but the atoms may be missing."""

    file: str
    atoms: np.ndarray  # (factors, width), of unit length or zero, unless they come with `parameters`
    model: str | None = None
    site: str | None = None
    module: str | None = None  # the part of a block whose output they are for, which may not be the state at the site
    layers: list[int] | None = None
    mean: np.ndarray | None = None  # (layers, width)
    scale: np.ndarray | None = None  # (layers, width). Only our own exports have it, and a penalty.
    penalty: float | None = None
    sparsity: float | None = None  # the mean number of non-zeros of their own encoder
    labels: dict[int, str] = field(default_factory=dict)
    parameters: dict[str, np.ndarray] = field(default_factory=dict)  # their encoder's arrays, if it is imported too
    refitting: dict[str, np.ndarray] = field(default_factory=dict)  # the parameters of our own encoder `refit`
    rules: LayerRules | None = None  # which go with those
    tiers: list[int] | None = None  # the size of each tier
    is_centred: bool = False  # whether the atoms are for states with their own mean subtracted
    lacks_norm_factor: bool = False  # whether the atoms are for states that were scaled to a mean length of √width
    doubts: tuple[str, ...] = ()  # those of the last two fields that the files leave open. See `best_reading`.
    must_fit: bool = False  # whether the scaling is a mere guess, which the reconstruction has to confirm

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
        """The normalisation method that would have given this `scale`."""
        if self.scale is None:
            return None
        return "standardize" if np.ptp(self.scale, axis=1).any() else "center" if np.any(self.mean) else "none"

    @cached_property
    def origin(self) -> ImportRecord:
        """The file's name and a hash of its contents, for the manifest."""
        digest = hashlib.sha256(repr((self.atoms.shape, self.layers, self.penalty)).encode())
        own = [*self.refitting.values(), *(self.rules.arrays().values() if self.rules else ())]
        for array in (self.atoms, self.mean, self.scale, *self.parameters.values(), *own):
            digest.update(b"" if array is None else np.ascontiguousarray(array, np.float32).data)
        return ImportRecord(self.file, digest.hexdigest())

    def rows_for(self, layers: list[int], asked: dict[str, Any]) -> list[int] | None:
        """Return the rows of `mean` and `scale` for `layers`, or None if any is missing or `normalize` is given."""
        if self.mean is None or "normalize" in asked or not set(layers) <= set(self.layers or ()):
            return None
        return [(self.layers or []).index(layer) for layer in layers]


def check_import_request(asked: dict[str, Any]) -> None:
    if unused := [name for name in _LEARNING_ONLY if name in asked]:
        raise FactorizeError(f"Imported atoms are not trained, so {setting(unused[0])} cannot go with them.")
    if asked.get("encoder") == "imported" and (unused := [name for name in LASSO_ONLY if name in asked]):
        raise FactorizeError(f"An imported encoder decides its own codes, so {setting(unused[0])} cannot go with it.")
    if asked.get("unit", "token") != "token" or asked.get("encoder") == "per-tier":
        given = setting("encoder", "per-tier") if asked.get("encoder") == "per-tier" else setting("unit", asked["unit"])
        raise FactorizeError(f"Imported atoms are for the states of tokens, so {given} cannot go with them.")
    if asked.get("normalize") == "standardize":
        raise FactorizeError(
            f"{setting('normalize', 'standardize')} would change the imported atoms' directions. Use center or none."
        )


def import_settings(
    given: ImportedAtoms, asked: dict[str, Any], defaults: dict[str, Any], layers: list[int], width: int
) -> Settings:
    factors, theirs = given.atoms.shape
    their_layers = ",".join(map(str, given.layers or ()))
    if theirs != width:
        hint = f", or another {option('atoms_in')}" if factors == width else ""
        raise FactorizeError(
            f"The atoms in {given.file} have width {theirs:,}, and the model's states {width:,}. Give the "
            f"{setting('model')} that they were made for{hint}."
        )
    chosen = {"factors": factors, "center_writing_weights": asked.get("center_writing_weights", given.is_centred)}
    chosen |= {"tiers": given.tiers, "sparsity": asked.get("sparsity")}
    if given.parameters:
        if layers != given.layers:
            raise FactorizeError(
                f"The encoder in {given.file} is for layer {their_layers}, where layer 0 is "
                f"the input of the first block. Leave out {setting('layers')}, or give {setting('encoder', 'lasso')}."
            )
        return Settings(**defaults | asked | chosen)
    has_own_scale = given.scale is not None and given.rows_for(layers, asked) is not None
    if given.normalize == "standardize" and not has_own_scale:
        raise FactorizeError(
            f"The atoms in {given.file} are of standardized states, so they need its own normalisation. Leave out "
            f"{setting('normalize')}, and choose {setting('layers')} from {their_layers}."
        )
    if has_own_scale:
        chosen["normalize"] = given.normalize
    if "penalty" not in asked and "sparsity" not in asked and has_own_scale and given.penalty:
        chosen["penalty"] = given.penalty
    elif "penalty" not in asked:
        usable = given.sparsity if given.sparsity and given.sparsity < min(factors, width) else None
        chosen["sparsity"] = asked.get("sparsity") or usable or default_sparsity(factors, width)
        check_sparsity(chosen["sparsity"], factors, width)
    return Settings(**defaults | asked | chosen)


def check_states_stored(layout: Layout) -> None:
    if layout.held_out[layout.stored].all():
        raise FactorizeError(
            f"An import fits its normalisation and penalty to stored states. Raise {setting('disk_budget')}."
        )


def _as_theirs(
    given: ImportedAtoms, states: Iterable[np.ndarray], settings: Settings
) -> tuple[ImportedAtoms, Iterable]:
    """Return the autoencoder adapted to unscaled states, and each layer's raw `states` centred as it expects."""
    states = map(less_own_mean, states) if settings.center_writing_weights else states
    if given.lacks_norm_factor and given.mean is not None:
        states = list(states)
        lengths = np.concatenate([np.linalg.norm(layer, axis=1) for layer in states])
        given = given.for_raw_states(np.sqrt(given.atoms.shape[1]) / lengths.mean(dtype=np.float64))
    return given, states


def with_own_encoder(
    given: ImportedAtoms, states: Iterable[np.ndarray], layers: list[int], settings: Settings
) -> Dictionary:
    """Return a dictionary with the autoencoder's own activations and atoms. `states` are used for the outlier rule."""
    given, states = _as_theirs(given, states, settings)
    assert given.mean is not None
    normalization = Normalization.around(states, given.mean, np.ones_like(given.mean))
    normalization = replace(normalization, is_centred=settings.center_writing_weights)
    return Dictionary(layers, given.atoms, 0.0, **vars(normalization), parameters=given.parameters)


def _rebuilt(given: ImportedAtoms, states: np.ndarray) -> np.ndarray:
    """Return what an autoencoder's own encoder and decoder make of some raw states."""
    settings = Settings(encoder="imported", center_writing_weights=given.is_centred)
    dictionary = with_own_encoder(given, [states], [0], settings).set_up(settings, "cpu")
    return dictionary.decode(dictionary.encode(states, 0), 0)


def _unexplained(given: ImportedAtoms, states: np.ndarray) -> float:
    seen = less_own_mean(states) if given.is_centred else states
    return float(
        np.square(seen - _rebuilt(given, states)).sum() / max(np.square(seen - seen.mean(axis=0)).sum(), 1e-30)
    )


def best_reading(given: ImportedAtoms, states: np.ndarray, asked: dict[str, Any]) -> ImportedAtoms:
    """Settle whether an autoencoder is for centred or for scaled states, by how it rebuilds its layer's `states`.

    The configs of SAELens have meant other things from version to version. `given` is the likeliest reading, and stands
    unless another one clearly fits.
    """
    given = best = replace(given, is_centred=asked.get("center_writing_weights", given.is_centred))
    if not (given.parameters and given.doubts):
        return given
    states = states[ordinary_mask(states)][:_TRIAL_STATES]
    if "is_centred" in given.doubts and "center_writing_weights" not in asked:
        # One that has only seen centred states gives states whose own mean is zero, whatever it gets.
        theirs, ours = (
            np.linalg.norm(own.mean(axis=1)) for own in (_rebuilt(replace(given, is_centred=False), states), states)
        )
        best = replace(best, is_centred=bool(theirs < _MEAN_KEPT[given.is_centred] * ours))
    error = _unexplained(best, states)
    if "lacks_norm_factor" in given.doubts:
        other = replace(best, lacks_norm_factor=not best.lacks_norm_factor)
        other_error = _unexplained(other, states)
        if other_error < error if given.must_fit else other_error < _POOR_FIT < error:
            best, error = other, other_error
    if given.must_fit and error >= 1:
        raise FactorizeError(
            f"The autoencoder in {given.file} was trained on scaled states (expected_average_only_in), its files do "
            "not give the factor, and it rebuilds this model's states neither with nor without an estimated one. Check "
            f"the model. Or set {option('norm_scaling_factor')} to the norm_scaling_factor of its entry in SAELens's "
            "pretrained_saes.yaml, or to `estimate`."
        )
    return best if error < 1 else given


def imported_dictionary(
    given: ImportedAtoms, store: StateStore, layers: list[int], asked: dict[str, Any], settings: Settings, device: str
) -> Dictionary:
    stored_tokens, rows = TrainingTokens(store, 0, 0, reserve=False).sample, given.rows_for(layers, asked)
    states: Iterable[np.ndarray] = (store.read(layer_index, stored_tokens) for layer_index in range(len(layers)))
    if given.lacks_norm_factor and rows is not None:
        warn(
            f"The autoencoder in {given.file} was trained on scaled states (expected_average_only_in). The factor is "
            f"only estimated from this corpus. If you know its authors' value, give {option('norm_scaling_factor')}."
        )
    if given.parameters:
        return surveyed(with_own_encoder(given, states, layers, settings).set_up(settings, device), store, "token")
    given, states = _as_theirs(given, states, settings)
    if rows is None or given.mean is None:
        normalization = Normalization.fit(states, settings.normalize)
    else:
        scale = None if given.scale is None else given.scale[rows]
        normalization = Normalization.around(states, given.mean[rows], scale)
    normalization = replace(normalization, is_centred=settings.center_writing_weights)
    dictionary = Dictionary(layers, given.atoms, settings.penalty or 0.0, **vars(normalization))
    dictionary = dictionary.set_up(settings, device)
    if given.refitting and settings.penalty:
        rules = given.rules.at(rows) if given.rules and rows is not None else None
        dictionary = replace(dictionary, parameters=given.refitting, rules=rules)
    else:
        count = encoder_class(settings.encoder).fit_states
        trial = np.concatenate(read_layers(store, normalization, stored_tokens, count))
        dictionary = dictionary.fit_encoder(np.random.default_rng(0).permutation(trial), settings.sparsity, 0.01)
    return surveyed(dictionary, store, "token", settings.tiers)
