"""Write folders that SAELens loads, one for each layer.

A lasso code has no encoder matrix. SAELens's matching pursuit needs none either, so that is the architecture: its
decoder is exact, and its greedy encoder is as near as SAELens comes to our codes.
"""

import json
from pathlib import Path
from typing import Any

import numpy as np
from safetensors.numpy import save
from scipy.sparse import csr_matrix

from factorize.errors import FactorizeError, option, warn
from factorize.formats.difference import Coded, coded_states, describe_difference
from factorize.formats.selection import Selection
from factorize.learning.learner import unit_rows
from factorize.names import model_name
from factorize.version import __version__

CONFIG, WEIGHTS = "cfg.json", "sae_weights.safetensors"
_PURSUIT = {"architecture": "matching_pursuit", "residual_threshold": 0.0, "stop_on_duplicate_support": False}
_SAELENS_VERSION = "6.57.2"  # This layout is that version's. SAELens takes a config with no version as old.


def _hook_name(layer: int, site: str, is_t5: bool) -> str:
    """Return the name that TransformerLens 4 gives to a layer's states."""
    blocks = "encoder_blocks" if is_t5 else "blocks"
    hook = {"residual": "hook_resid_post", "mlp": "hook_mlp_out", "attention": "hook_attn_out"}[site]
    return f"{blocks}.{layer - 1}.{hook}" if layer else f"{blocks}.0.hook_resid_pre"


def pursue(states: np.ndarray, atoms: np.ndarray, iterations: int) -> np.ndarray:
    """Encode states by non-negative matching pursuit. Each step adds the atom that best fits the residual."""
    residual, codes, rows = states.copy(), np.zeros((len(states), len(atoms)), np.float32), np.arange(len(states))
    for _ in range(iterations):
        fits = residual @ atoms.T
        best = fits.argmax(axis=1)
        steps = np.maximum(fits[rows, best], 0)
        codes[rows, best] += steps
        residual -= steps[:, None] * atoms[best]
    return codes


def _decoder(selection: Selection, coded: Coded) -> np.ndarray:
    return unit_rows(selection.reader.dictionary.atoms[selection.factors] * coded.scale)


def _iterations(selection: Selection, coded: Coded) -> int:
    return max(1, round(coded.codes[:, selection.factors].nnz / max(len(coded.raw), 1)))


def _write_imported(selection: Selection, folder: Path) -> None:
    """Write an imported encoder with its own architecture, which SAELens runs exactly."""
    dictionary, chosen = selection.reader.dictionary, selection.factors
    own, k = dictionary.parameters, int(dictionary.parameters["k"])
    if k and len(chosen) < len(dictionary.atoms):
        raise FactorizeError(f"A TopK encoder chooses among all its factors. Export it without {option('factors')}.")
    weights = {"W_enc": own["weights"][chosen].T, "b_enc": own["bias"][chosen], "W_dec": dictionary.atoms[chosen]}
    weights |= {"b_dec": dictionary.mean[0]} | ({} if k else {"threshold": own["threshold"][chosen]})
    config = {"architecture": "topk", "k": k} if k else {"architecture": "jumprelu"}
    _write_layer(selection, dictionary.layers[0], config, weights, folder)


def _write_layer(
    selection: Selection, layer: int, encoder: dict[str, Any], weights: dict[str, np.ndarray], folder: Path
) -> None:
    model, decoder = selection.reader.folder.manifest.model, weights["W_dec"]
    is_t5 = str(model.config.get("model_type")).endswith("t5")
    config = {
        **encoder,
        "d_in": decoder.shape[1],
        "d_sae": len(decoder),
        "dtype": "float32",
        "device": "cpu",
        "apply_b_dec_to_input": True,
        "normalize_activations": "none",
        "reshape_activations": "none",
        "metadata": {
            "sae_lens_version": _SAELENS_VERSION,
            "model_name": model_name(model.name),
            "hook_name": _hook_name(layer, selection.reader.folder.settings("collect").site, is_t5),
            "context_size": selection.reader.folder.stage("collect").settings["window"],
            "prepend_bos": not is_t5,
            "model_from_pretrained_kwargs": {"center_writing_weights": selection.reader.dictionary.is_centred},
            "factorize_version": __version__,
            "factorize_factors": None if selection.has_all_factors else selection.factors,
        },
    }
    folder.mkdir(parents=True)
    (folder / WEIGHTS).write_bytes(save({name: np.ascontiguousarray(array) for name, array in weights.items()}))
    (folder / CONFIG).write_text(json.dumps(config, indent=1))


def write_saelens(selection: Selection, folder: Path) -> None:
    selection.reader.folder.require_tokens("SAELens reads the state of each token")
    if selection.reader.dictionary.encoder == "imported":
        _write_imported(selection, folder)
        return

    def encode(coded: Coded) -> tuple[csr_matrix, np.ndarray]:
        decoder = _decoder(selection, coded)
        codes = pursue(coded.raw - coded.mean, decoder, _iterations(selection, coded))
        return csr_matrix(codes * np.linalg.norm(decoder / coded.scale, axis=1)), codes @ decoder + coded.mean

    layers = list(coded_states(selection))
    for coded in layers:
        config = _PURSUIT | {"max_iterations": _iterations(selection, coded)}
        weights = {"W_dec": _decoder(selection, coded), "b_dec": coded.mean}
        destination = folder if len(layers) == 1 else folder / f"layer-{coded.layer:02}"
        _write_layer(selection, coded.layer, config, weights, destination)
    warn(
        f"SAELens cannot give this run's codes exactly: it encodes by matching pursuit, which this run does not. The "
        f"export is of layer {', '.join(map(str, selection.layers))}. {describe_difference(selection, layers, encode)}"
    )
