"""Read the configuration and the encoder of an autoencoder from SAELens, sparsify, Gemma Scope or Llama Scope."""

import re
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np

from factorize.errors import FactorizeError, option, warn
from factorize.formats.saelens import CONFIG, WEIGHTS
from factorize.formats.tensor_files import Tensors
from factorize.store.entries import read_document

SPARSIFY_WEIGHTS = "sae.safetensors"
GEMMA_SCOPE_WEIGHTS = ("params.npz", "params.safetensors")
LLAMA_SCOPE_WEIGHTS = "final.safetensors"  # in a folder `checkpoints`
AVERAGE_NORM = "expected_average_only_in"  # SAELens's name for states that were scaled to a mean length of √width

_BLOCK = re.compile(
    r"(?:[\w.]+\.)?(?:encoder_blocks|blocks?|layers?|h)[._](?P<number>\d{1,3})"
    r"(?:\.(?:hook_resid_post|hook_normalized_resid_post|hook_out|output)"
    r"|(?P<mlp>[._](?:hook_mlp_out|mlp|mlp\.hook_out|post_feedforward_layernorm\.output))"
    r"|(?P<attention>[._](?:hook_attn_out|attn\.hook_out|attention|self_attn|attn))"
    r"|(?P<before>\.(?:hook_resid_pre|hook_normalized_resid_pre|hook_in|input)))?"
)
_GEMMA_SCOPE = re.compile(r"gemma-scope-(?P<size>\d+b)-(?P<tuning>pt|it)-(?P<site>res|mlp|att|transcoders)")
_ARCHITECTURES = ("standard", "jumprelu", "topk", "gated")
_GEMMA_SCOPE_SITES = {"res": "hook_resid_post", "mlp": "hook_mlp_out"}
_GEMMA_SCOPE_2 = re.compile(r"gemma-scope-2-(\d+[bm]-(?:pt|it))")
_GEMMA_SCOPE_2_SITE = re.compile(r"(resid_post|mlp_out|attn_out|transcoder|crosscoder|clt)(?:_all)?")
_LLAMA_SCOPE = re.compile(r"(?:Llama3_1-8B-Base-)?L(\d+)(R|A|M|TC)(?:-\d+x)?")
_LLAMA_SCOPE_SITES = {"R": "hook_resid_post", "M": "hook_mlp_out", "A": "hook_attn_out"}
_OTHER_NAMES = {"W_enc": "w_enc", "b_enc": "encoder.bias", "b_dec": "decoder.bias"}
# Training centred the states without saying so before the first of these versions of SAELens. From the second until the
# third, it folded the norm's factor into the weights, and left AVERAGE_NORM in the config.
_STATES_CENTRING, _FOLDS_FACTOR, _STATES_FOLDING = (3, 20), (3, 12, 4), (6,)


@dataclass(frozen=True)
class Autoencoder:
    """What an autoencoder's files say about it. A field is None if they do not say."""

    site: str | None = None  # the place in the model that it reads, by its authors' name
    model: str | None = None
    architecture: str | None = None  # by SAELens's name, where SAELens has one
    k: int | None = None
    is_transcoder: bool = False
    subtracts_bias: bool = True  # whether the decoder's bias is taken from a state before it is encoded
    rescales: bool = False  # whether activations count in units of the atoms' lengths
    normalization: str = "none"
    norm_factor: float | None = None  # the number by which AVERAGE_NORM multiplied the states
    is_centred: bool = False  # TransformerLens's center_writing_weights
    is_centring_stated: bool = True
    is_folded: bool = False  # whether the weights are for raw states, in spite of AVERAGE_NORM
    gate: float | None = None  # one threshold for all factors, on an activation times the length of its atom

    @property
    def _place(self) -> re.Match | None:
        return None if self.is_transcoder else _BLOCK.fullmatch(self.site or "")

    @property
    def layer(self) -> int | None:
        """Return the layer that the autoencoder reads, or None if it reads none of our sites."""
        return None if (found := self._place) is None else int(found["number"]) + (found["before"] is None)

    @property
    def own_site(self) -> str | None:
        """Return our name of the site that the autoencoder reads, or None."""
        if (found := self._place) is None:
            return None
        return next((site for site in ("mlp", "attention") if found[site]), "residual")

    @property
    def module(self) -> str | None:
        """Return the part of a block whose output the autoencoder reads, if it names one and not a hook."""
        name = (self.site or "").rpartition(".")[2]
        return name if self.own_site and name in ("mlp", "attention", "self_attn", "attn") else None


def _read_config(path: Path) -> dict[str, Any]:
    return dict(read_document(path)) if path.is_file() else {}


def _positive_int(value: Any) -> int | None:
    return value if isinstance(value, int) and value > 0 else None


def _saelens(path: Path) -> Autoencoder:
    """Read a SAELens config. Before version 6 it was flat, and named TopK as an activation function."""
    config = _read_config(path.with_name(CONFIG))
    config |= config.get("metadata") or {}
    function = config.get("activation_fn_str") or config.get("activation_fn") or "relu"
    arguments, architecture = dict(config.get("activation_fn_kwargs") or {}), config.get("architecture", "standard")
    if function != "relu" and architecture in ("standard", "topk"):
        architecture = "abstopk" if arguments.get("signed") else function
    normalization = config.get("normalize_activations") or "none"
    scaler = _read_config(path.with_name("activation_scaler.json"))  # a checkpoint of its training has one
    version = tuple(map(int, re.findall(r"\d+", str(config.get("sae_lens_training_version") or ""))[:3]))
    loading = dict(config.get("model_from_pretrained_kwargs") or {})
    return Autoencoder(
        site=config.get("hook_name") or config.get("hook_point"),
        model=config.get("model_name"),
        architecture=str(architecture),
        k=_positive_int(config.get("k") or arguments.get("k") or config.get("max_iterations")),
        is_transcoder="transcoder" in str(architecture),
        subtracts_bias=bool(config.get("apply_b_dec_to_input", True)),
        rescales=bool(config.get("rescale_acts_by_decoder_norm")),
        normalization=AVERAGE_NORM if normalization is True else str(normalization),
        norm_factor=scaler.get("scaling_factor") or config.get("norm_scaling_factor"),
        is_centred=bool(
            loading.get("center_writing_weights", version < _STATES_CENTRING if version else "hook_point" in config)
        ),
        is_centring_stated="center_writing_weights" in loading or version >= _STATES_CENTRING,
        is_folded=_FOLDS_FACTOR <= version < _STATES_FOLDING and not scaler,
    )


def _sparsify(path: Path) -> Autoencoder:
    """Read a sparsify config. Only the folder's name gives the site, and the parent folder's config names the model."""
    config, folder = _read_config(path.with_name(CONFIG)), path.absolute().parent
    unusual = [name for name in ("signed", "skip_connection") if config.get(name)]
    return Autoencoder(
        site=folder.name if re.search(r"\.\d|^layers_\d|^embed_", folder.name) else None,
        model=_read_config(folder.with_name("config.json")).get("model"),
        architecture=unusual[0] if unusual else str(config.get("activation", "topk")),
        k=_positive_int(config.get("k")),
        is_transcoder=bool(config.get("transcode")),
    )


def _gemma_scope(path: Path) -> Autoencoder:
    """Describe a Gemma Scope autoencoder. `layer_N` is the output of block N, from 0. Release 1 has no config."""
    found = Autoencoder(architecture="jumprelu", subtracts_bias=False)
    if "hf_hook_point_in" in (config := _read_config(path.with_name("config.json"))):
        site, architecture = config["hf_hook_point_in"], str(config.get("architecture", "jump_relu")).replace("_", "")
        is_transcoder, model = config.get("hf_hook_point_out") not in (None, site), config.get("model_name")
        return replace(found, site=site, model=model, architecture=architecture, is_transcoder=is_transcoder)
    folders = path.absolute().parent.parts[-3:]  # such as layer_12/width_16k/average_l0_82
    place = next((name for name in folders[::-1] if re.fullmatch(r"layer_\d+(_width.*)?|embedding", name)), None)
    if place is None or place == "embedding":
        return replace(found, site=place)
    block, release = f"blocks.{place.split('_')[1]}", _GEMMA_SCOPE.search(str(path.absolute()))
    if kind := next(filter(None, map(_GEMMA_SCOPE_2_SITE.fullmatch, folders[::-1])), None):
        named = _GEMMA_SCOPE_2.search(str(path.absolute()))
        # The autoencoders in `attn_out` read the heads, before their projection.
        site = "hook_z" if kind[1] == "attn_out" else f"hook_{kind[1]}"
        return replace(found, site=f"{block}.{site}", model=named and f"gemma-3-{named[1]}")
    if release is None:
        warn(
            f"The path {path} does not name its Gemma Scope release, so the autoencoder is taken to be one of the "
            "residual stream. One of an MLP or of attention would give meaningless factors."
        )
        return replace(found, site=f"{block}.hook_resid_post")
    site = f"{block}.{_GEMMA_SCOPE_SITES.get(release['site'], release['site'])}"
    return replace(found, site=site, model=f"gemma-2-{release['size']}" + "-it" * (release["tuning"] == "it"))


def _llama_scope(path: Path) -> Autoencoder:
    """Describe a Llama Scope autoencoder. Without its config, the folder's name gives the site, as in `L15R`."""
    folder = path.absolute().parent
    folder = folder.parent if folder.name == "checkpoints" else folder
    config = _read_config(folder / "hyperparams.json") or _read_config(folder / "config.json")
    named, found = _LLAMA_SCOPE.fullmatch(folder.name), Autoencoder(subtracts_bias=False, normalization=AVERAGE_NORM)
    if "hook_point_in" not in config:
        site = named and f"blocks.{named[1]}.{_LLAMA_SCOPE_SITES.get(named[2], named[2])}"
        return replace(found, site=site) if site else Autoencoder()
    length = (config.get("dataset_average_activation_norm") or {}).get("in")
    factor, site = length and config["d_model"] ** 0.5 / length, config["hook_point_in"]
    gate = config["jump_relu_threshold"] * factor if factor and "jump_relu_threshold" in config else None
    is_transcoder = config.get("hook_point_out", site) != site
    return replace(
        found, site=site, architecture="jumprelu", is_transcoder=is_transcoder, norm_factor=factor, gate=gate
    )


def describe_autoencoder(path: Path) -> Autoencoder:
    """Describe the autoencoder whose weights are in the file `path`."""
    if path.name in GEMMA_SCOPE_WEIGHTS:
        return _gemma_scope(path)
    if path.name not in (WEIGHTS, SPARSIFY_WEIGHTS) or not path.with_name(CONFIG).exists():
        return _llama_scope(path)
    return _saelens(path) if path.name == WEIGHTS else _sparsify(path)


def vector(tensors: Tensors, name: str, size: int) -> np.ndarray:
    """Return a vector that may be stored as a matrix of one row."""
    return tensors.numbers(name, (1, size) if tensors.shapes[name] == (1, size) else (size,)).reshape(size)


def decoder_bias(tensors: Tensors, width: int) -> np.ndarray | None:
    names = [name for name in ("b_dec", _OTHER_NAMES["b_dec"]) if name in tensors.shapes]
    return vector(tensors, names[0], width) if names else None


def has_encoder(tensors: Tensors) -> bool:
    """Say whether a file has an encoder's weights and its bias."""
    parts = ("W_enc", "w_enc", "encoder.weight"), ("b_enc", "b_mag", "encoder.bias")
    return all(any(name in tensors.shapes for name in names) for names in parts)


def _check_importable(about: Autoencoder, path: Path) -> None:
    if about.architecture is None:
        problem = "it has no config of SAELens, sparsify, Gemma Scope or Llama Scope that says how its encoder works"
    elif about.is_transcoder or (about.site and about.layer is None):
        problem = f"it is {'a transcoder' if about.is_transcoder else f'for {about.site!r:.60}'}"
        problem += ", and factorize reads the states between blocks, or what attention or an MLP adds to them"
    elif about.architecture not in _ARCHITECTURES:
        problem = f"it is of the kind {about.architecture!r:.40}, not ReLU, JumpReLU, TopK or gated"
    elif about.normalization not in ("none", AVERAGE_NORM):
        problem = f"it scales each state by itself (normalize_activations is {about.normalization!r:.40})"
    elif about.architecture == "topk" and about.k is None:
        problem = "its config gives no k"
    else:
        return
    raise FactorizeError(
        f"The encoder of {path} cannot be imported: {problem}. With {option('encoder', 'lasso')}, its atoms get "
        "lasso codes, which differ from its own activations."
    )


def read_encoder(
    tensors: Tensors, about: Autoencoder, atoms: np.ndarray, centre: np.ndarray | None, path: Path
) -> tuple[np.ndarray, dict[str, np.ndarray]]:
    """Return the atoms, scaled to one unit of activation, and the encoder's parameters for states minus `centre`.

    The parameters are in the form that `dictionary.imported` runs.
    """
    _check_importable(about, path)
    factors, width = atoms.shape

    def present(name: str) -> str:
        if found := [own for own in (name, _OTHER_NAMES.get(name)) if own in tensors.shapes]:
            return str(found[0])
        raise FactorizeError(
            f"{path} has no {name} for its encoder. For lasso codes, give {option('encoder', 'lasso')}."
        )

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
    if logarithms := [name for name in ("log_threshold", "log_jumprelu_threshold") if name in tensors.shapes]:
        threshold = np.exp(per_factor(logarithms[0]))
    elif about.gate is not None:
        threshold = about.gate / np.maximum(np.linalg.norm(atoms, axis=1), 1e-30)
    elif about.architecture == "jumprelu":
        threshold = per_factor("threshold")
    if about.rescales and about.architecture == "topk":
        lengths = np.linalg.norm(atoms, axis=1, keepdims=True)
        weights, bias, atoms = weights * lengths, bias * lengths[:, 0], atoms / np.where(lengths > 0, lengths, 1)
    if "scaling_factor" in tensors.shapes:  # Early SAELens applied it between the activations and the decoder.
        atoms = atoms * per_factor("scaling_factor")[:, None]
    if centre is not None and not about.subtracts_bias:
        bias = bias + np.einsum("fw,w->f", weights, centre, dtype=np.float64)
    k = min(about.k or 0, factors) if about.architecture == "topk" else 0
    parameters = {"weights": weights, "bias": bias, "threshold": threshold, "k": k}
    return atoms, {name: np.array(value, np.float32, order="C") for name, value in parameters.items()}
