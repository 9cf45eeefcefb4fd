"""An autoencoder's own encoder, in the one form that `dictionary.imported` runs."""

from pathlib import Path

import numpy as np

from factorize.errors import FactorizeError
from factorize.formats.autoencoder_config import AVERAGE_NORM, Autoencoder
from factorize.formats.tensor_files import Tensors

_ARCHITECTURES = ("standard", "jumprelu", "topk", "gated")
_OTHER_NAMES = {"W_enc": "w_enc", "b_enc": "encoder.bias"}


def vector(tensors: Tensors, name: str, size: int) -> np.ndarray:
    """Return a vector that may be stored as a matrix of one row."""
    return tensors.numbers(name, (1, size) if tensors.shapes[name] == (1, size) else (size,)).reshape(size)


def _check_mappable(about: Autoencoder, path: Path) -> None:
    if about.architecture is None:
        problem = "it has no config of SAELens, sparsify or Gemma Scope that says how its encoder works"
    elif about.is_transcoder or (about.site and about.layer is None):
        problem = f"it is {'a transcoder' if about.is_transcoder else f'for {about.site!r:.60}'}"
        problem += ", and factorize reads the states between blocks"
    elif about.architecture not in _ARCHITECTURES:
        problem = (
            f"it is of the kind {about.architecture!r:.40}, and factorize runs ReLU, JumpReLU, TopK and gated ones"
        )
    elif about.normalization not in ("none", AVERAGE_NORM):
        problem = f"it scales each state by itself (normalize_activations is {about.normalization!r:.40})"
    elif about.architecture == "topk" and about.k is None:
        problem = "its config gives no k"
    else:
        return
    raise FactorizeError(
        f"The encoder of {path} cannot be imported: {problem}. Without --encoder imported, its atoms get lasso codes."
    )


def read_encoder(
    tensors: Tensors, about: Autoencoder, atoms: np.ndarray, centre: np.ndarray | None, path: Path
) -> tuple[np.ndarray, dict[str, np.ndarray]]:
    """Return the atoms that one unit of activation stands for, and the encoder of states less their `centre`."""
    _check_mappable(about, path)
    factors, width = atoms.shape

    def present(name: str) -> str:
        if found := [own for own in (name, _OTHER_NAMES.get(name)) if own in tensors.shapes]:
            return str(found[0])
        raise FactorizeError(f"{path} has no {name}, which its encoder needs. Leave out --encoder imported.")

    def per_factor(name: str) -> np.ndarray:
        return vector(tensors, present(name), factors)

    present("b_dec")
    if "encoder.weight" in tensors.shapes:
        weights = tensors.numbers("encoder.weight", (factors, width))
    else:
        weights = tensors.numbers(present("W_enc"), (width, factors)).T
    threshold = np.zeros(factors, np.float32)
    if about.architecture == "gated":
        # The gate and the magnitude share their direction, so the gate is a threshold on the magnitude.
        gain, bias = np.exp(per_factor("r_mag")), per_factor("b_mag")
        weights, threshold = weights * gain[:, None], bias - gain * per_factor("b_gate")
    else:
        bias = per_factor("b_enc")
    if about.architecture == "jumprelu":
        is_logarithm = "log_threshold" in tensors.shapes  # as in a checkpoint of training
        threshold = np.exp(per_factor("log_threshold")) if is_logarithm else per_factor("threshold")
    if about.rescales and about.architecture == "topk":
        lengths = np.linalg.norm(atoms, axis=1, keepdims=True)
        weights, bias, atoms = weights * lengths, bias * lengths[:, 0], atoms / np.where(lengths > 0, lengths, 1)
    if "scaling_factor" in tensors.shapes:  # of early SAELens, between the activations and the decoder
        atoms = atoms * per_factor("scaling_factor")[:, None]
    if centre is not None and not about.subtracts_bias:
        bias = bias + np.einsum("fw,w->f", weights, centre, dtype=np.float64)
    k = min(about.k or 0, factors) if about.architecture == "topk" else 0
    parameters = {"weights": weights, "bias": bias, "threshold": threshold, "k": k}
    return atoms, {name: np.array(value, np.float32, order="C") for name, value in parameters.items()}
