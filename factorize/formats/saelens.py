"""Folders that SAELens loads, one a layer.

A lasso code has no encoder matrix. SAELens's matching pursuit needs none either, so that is the architecture: its
decoder is exact, and its greedy encoder is as near as SAELens comes to our codes.
"""

import json
from pathlib import Path

import numpy as np
from safetensors.numpy import save
from scipy.sparse import csr_matrix

from factorize.errors import warn
from factorize.formats.difference import Coded, coded_states, describe_difference
from factorize.formats.selection import Selection
from factorize.sparse.learner import unit_rows
from factorize.version import __version__

CONFIG, WEIGHTS = "cfg.json", "sae_weights.safetensors"
_SAELENS_VERSION = "6.57.2"  # whose layout this is; without one, SAELens takes the config for an old one


def layer_folder(layer: int) -> str:
    return f"layer-{layer:02}"


def _hook_name(layer: int, is_t5: bool) -> str:
    """TransformerLens 4's."""
    blocks = "encoder_blocks" if is_t5 else "blocks"
    return f"{blocks}.{layer - 1}.hook_resid_post" if layer else f"{blocks}.0.hook_resid_pre"


def pursue(states: np.ndarray, atoms: np.ndarray, iterations: int) -> np.ndarray:
    """Non-negative matching pursuit: each step takes the atom that best fits what is left."""
    left, codes, rows = states.copy(), np.zeros((len(states), len(atoms)), np.float32), np.arange(len(states))
    for _ in range(iterations):
        fits = left @ atoms.T
        best = fits.argmax(axis=1)
        steps = np.maximum(fits[rows, best], 0)
        codes[rows, best] += steps
        left -= steps[:, None] * atoms[best]
    return codes


def _decoder(selection: Selection, coded: Coded) -> np.ndarray:
    return unit_rows(selection.reader.dictionary.atoms[selection.factors] * coded.scale)


def _iterations(selection: Selection, coded: Coded) -> int:
    return max(1, round(coded.codes[:, selection.factors].nnz / max(len(coded.raw), 1)))


def _write_layer(selection: Selection, coded: Coded, folder: Path) -> None:
    model, decoder = selection.reader.folder.manifest.model, _decoder(selection, coded)
    is_t5 = str(model.config.get("model_type")).endswith("t5")
    config = {
        "architecture": "matching_pursuit",
        "d_in": decoder.shape[1],
        "d_sae": len(decoder),
        "dtype": "float32",
        "device": "cpu",
        "apply_b_dec_to_input": True,
        "normalize_activations": "none",
        "reshape_activations": "none",
        "max_iterations": _iterations(selection, coded),
        "residual_threshold": 0.0,
        "stop_on_duplicate_support": False,
        "metadata": {
            "sae_lens_version": _SAELENS_VERSION,
            "model_name": model.name,
            "hook_name": _hook_name(coded.layer, is_t5),
            "context_size": selection.reader.folder.stage("collect").settings["window"],
            "prepend_bos": not is_t5,
            "model_from_pretrained_kwargs": {"center_writing_weights": selection.reader.dictionary.is_centred},
            "factorize_version": __version__,
            "factorize_factors": None if selection.has_all_factors else selection.factors,
        },
    }
    folder.mkdir(parents=True)
    (folder / WEIGHTS).write_bytes(save({"W_dec": decoder, "b_dec": coded.mean}))
    (folder / CONFIG).write_text(json.dumps(config, indent=1))


def write_saelens(selection: Selection, folder: Path) -> None:
    def encode(coded: Coded) -> tuple[csr_matrix, np.ndarray]:
        decoder = _decoder(selection, coded)
        codes = pursue(coded.raw - coded.mean, decoder, _iterations(selection, coded))
        lengths = np.linalg.norm(decoder / coded.scale, axis=1)
        if selection.reader.dictionary.encoder == "imported":  # its atoms are not of unit length
            lengths /= np.linalg.norm(selection.reader.dictionary.atoms[selection.factors], axis=1).clip(1e-30)
        return csr_matrix(codes * lengths), codes @ decoder + coded.mean

    layers = list(coded_states(selection))
    for coded in layers:
        _write_layer(selection, coded, folder if len(layers) == 1 else folder / layer_folder(coded.layer))
    warn(
        f"SAELens cannot give this run's codes exactly: it encodes by matching pursuit, which this run does not. The "
        f"export is of layer {', '.join(map(str, selection.layers))}. {describe_difference(selection, layers, encode)}"
    )
