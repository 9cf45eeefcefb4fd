"""`Dictionary`, which turns a model's states into sparse codes and back. All other code gets its codes from it.

It needs no model and no folder. For NumPy states the codes are SciPy matrices, and for torch tensors they are dense
tensors on the same device. Importing it is cheap, because solvers and torch are loaded only when they are first used.
"""

from dataclasses import dataclass, field, fields, replace
from functools import cached_property
from pkgutil import resolve_name
from typing import TYPE_CHECKING, Any

import numpy as np

from factorize.config import ENCODERS, Settings
from factorize.dictionary.encoder import Encoder
from factorize.dictionary.layer_rules import LayerIndexes, LayerRules
from factorize.dictionary.normalization import Normalization
from factorize.learning.hierarchy import Hierarchy
from factorize.learning.penalty import ACCURACY, guess_penalty
from factorize.solvers.problem import SparseCodes, checked_codes

if TYPE_CHECKING:
    from factorize.dictionary.fit import Reconstruction

ARRAYS = ("layers", "atoms", "penalty", "mean", "scale", "outlier_norm")
PARAMETER = "encoder_"  # the prefix of the names of an encoder's arrays in a file


def encoder_class(name: str) -> type[Encoder]:
    """Return the class of an encoder in `ENCODERS`. Its attributes say what the encoder can do."""
    return resolve_name(ENCODERS[name])


@dataclass(frozen=True, eq=False)
class Dictionary:
    """Atoms, with the normalisation, the outlier rule and the encoder that are needed to apply them.

    The fields' defaults are constants and do not follow `Settings`, so that a new default cannot change a stored run.
    """

    layers: list[int]
    atoms: np.ndarray  # (factors, width), unit rows, unless they were imported as zero or with their encoder
    penalty: float
    mean: np.ndarray  # (layers, width)
    scale: np.ndarray  # (layers, width)
    outlier_norm: np.ndarray  # (layers,) a normalised state that is longer than this is an outlier
    is_centred: bool = False  # see `Normalization`
    encoder: str = "lasso"  # a name in `ENCODERS`
    parameters: dict[str, np.ndarray] = field(default_factory=dict)  # the encoder's own, in float32
    hierarchy: Hierarchy | None = None  # if the atoms were learned in tiers
    rules: LayerRules | None = None  # if its layers differ in their penalties and their factors
    thresholds: np.ndarray | None = None  # (factors,) of presence; a dictionary of format 1 or 2 has none
    solver: str = "auto"
    tol: float = 1e-2
    device: str = "cpu"  # where NumPy states are coded; a tensor is coded on its own device

    def set_up(self, settings: Settings, device: str) -> "Dictionary":
        """Return the same dictionary with the encoder, solver and tolerance of `settings`, for use on `device`."""
        return replace(self, encoder=settings.encoder, solver=settings.solver, tol=settings.tol, device=device)

    def __getstate__(self) -> dict[str, Any]:
        """Leave out the cached solver. A copy must make its own, because a solver's arrays are aligned in memory."""
        return {own.name: getattr(self, own.name) for own in fields(self)}

    @cached_property
    def normalization(self) -> Normalization:
        return Normalization(self.mean, self.scale, self.outlier_norm, self.is_centred)

    @property
    def takes_rounded_states(self) -> bool:
        """Whether states may be stored in float16, or read `in_bulk`, before they are encoded."""
        return encoder_class(self.encoder).takes_rounded_states

    def fit_encoder(self, states: np.ndarray, sparsity: float | None, within: float = ACCURACY) -> "Dictionary":
        """Return the dictionary with its penalty and parameters fitted to normalised `states` by `Encoder.fit`.

        With a `sparsity`, the current penalty is only where the search starts, and may be 0 if there is no guess.
        """
        start = replace(self, penalty=self.penalty or guess_penalty(states, self.atoms, sparsity or 1))
        penalty, parameters = encoder_class(self.encoder).fit(start, states, sparsity, within)
        return replace(self, penalty=penalty, parameters=parameters)

    @cached_property
    def unit_atoms(self) -> np.ndarray:
        """The atoms scaled to unit length, for cosines. An imported encoder's `atoms` have other lengths."""
        if encoder_class(self.encoder).has_unit_atoms:
            return self.atoms
        lengths = np.linalg.norm(self.atoms, axis=1, keepdims=True)
        return self.atoms / np.where(lengths > 0, lengths, 1)

    @cached_property
    def _encoder(self) -> Encoder:
        kind = encoder_class(self.encoder)
        return kind(self.atoms, self.penalty, self.solver, self.tol, self.device, self.parameters)

    def arrays(self) -> dict[str, np.ndarray]:
        """Return the arrays that a run stores, by name."""
        own = {PARAMETER + name: array for name, array in self.parameters.items()}
        own |= {name: array for part in (self.hierarchy, self.rules) if part for name, array in part.arrays().items()}
        own |= {} if self.thresholds is None else {"thresholds": self.thresholds}
        return {name: np.asarray(getattr(self, name)) for name in ARRAYS} | own

    def at_layers(self, layers: list[int]) -> "Dictionary":
        """Return the same dictionary, with the normalisation of some of its layers only."""
        rows = [self.layers.index(layer) for layer in layers]
        mean, scale, outlier_norm = self.mean[rows], self.scale[rows], self.outlier_norm[rows]
        rules = self.rules and self.rules.at(rows)
        return replace(self, layers=layers, mean=mean, scale=scale, outlier_norm=outlier_norm, rules=rules)

    def normalize(self, states: Any, layer: int) -> Any:
        """Return raw `states` (states, width) of a layer, centred and scaled as the atoms expect them."""
        return self.normalization.apply(states, self.layers.index(layer))

    def denormalize(self, normalized: Any, layer: int) -> Any:
        """Return the raw states that normalised ones stand for at a layer."""
        return self.normalization.undo(normalized, self.layers.index(layer))

    def outliers(self, normalized: Any, layer: int) -> Any:
        """Return a mask (states,) of the normalised states that are far longer than the layer's usual ones."""
        return self.normalization.outliers(normalized, self.layers.index(layer))

    def encode(self, states: Any, layer: int, tol: float | None = None) -> Any:
        """Return the codes (states, factors) of a layer's raw `states`. `tol` asks for a finer tolerance."""
        return self.encode_normalized(self.normalize(states, layer), layer, tol)

    def encode_normalized(self, normalized: Any, layer: int, tol: float | None = None) -> Any:
        """Return the codes of a layer's normalised states, and warn of any that miss the dictionary's tolerance.

        A tensor must be float32 or float64. Its codes are differentiable with respect to it.
        """
        tol, at = min(tol or self.tol, self.tol), self.layers.index(layer)
        if isinstance(normalized, np.ndarray):
            return checked_codes(self.certified_codes(normalized, at, tol), self.tol)
        if not self.rules:
            return self._encoder.encode_tensor(normalized, tol)
        return self.rules.restore_tensor(self._encoder.encode_tensor(self.rules.divided(normalized, at), tol), at)

    def certified_codes(self, normalized: Any, layer_indexes: LayerIndexes, tol: float | None = None) -> SparseCodes:
        """Return the codes of normalised states with each one's violation, which the caller must report.

        The states are an array, or a float32 tensor on the dictionary's device. The codes are on the host.
        """
        encode = self._encoder.encode_array if isinstance(normalized, np.ndarray) else self._encoder.encode_to_host
        if not self.rules:
            return encode(normalized, tol or self.tol)
        found = encode(self.rules.divided(normalized, layer_indexes), tol or self.tol)
        self.rules.restore_sparse(found.codes, layer_indexes)
        return found

    def decode(self, codes: Any, layer: int) -> Any:
        """Return the raw states that `codes` stand for at a layer. `codes` may be sparse, dense or a tensor."""
        if hasattr(codes, "requires_grad"):
            return self.denormalize(codes @ self._encoder.atoms_like(codes), layer)
        return self.denormalize(np.asarray(codes @ self.atoms), layer)

    def direction(self, factor: int, layer: int) -> np.ndarray:
        """Return what one unit of a factor's activation adds to a layer's raw state."""
        return self.atoms[factor] * self.scale[self.layers.index(layer)]

    def reconstruct(self, normalized: np.ndarray, layer: int, refit: bool = True) -> "Reconstruction":
        """Code normalised states and rebuild them. With `refit`, also rebuild them from refitted codes."""
        from factorize.dictionary.fit import Reconstruction

        found = self.certified_codes(normalized, self.layers.index(layer))
        residual = normalized - checked_codes(found, self.tol) @ self.atoms
        return Reconstruction.of(normalized, found, residual, self.atoms if refit else None)

    def derivative(
        self, states: np.ndarray, layer: int, factor: int, tol: float | None = None
    ) -> tuple[np.ndarray, np.ndarray]:
        """Return a factor's activations (states,) on raw `states`, and their gradients (states, width)."""
        import torch

        with torch.inference_mode(False), torch.enable_grad():
            given = torch.tensor(states, device=self.device, requires_grad=True)
            activations = self.encode(given, layer, tol)[:, factor]
            [gradients] = torch.autograd.grad(activations.sum(), given)
        return activations.numpy(force=True), gradients.numpy(force=True)
