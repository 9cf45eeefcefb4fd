"""Find where to hook a model that the user runs, and check that it is the run's model."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any
from weakref import WeakKeyDictionary

from msgspec.structs import replace

from factorize.errors import FactorizeError
from factorize.model.adapters import without_wrapper
from factorize.model.blocks import Backbone
from factorize.model.identity import check_sizes, differences, hash_weights, material_config, stamp_of
from factorize.model.loading import quietly
from factorize.model.self_check import check_model
from factorize.model.tokenizer import Tokenizer
from factorize.model.tower import Tower, body_of
from factorize.store.folder import Folder
from factorize.store.manifest import WeightHashes


@dataclass
class _Known:
    """Cached facts about a model that are slow to compute. It holds no reference to the model, which can be freed."""

    stamp: Any
    length_first: bool
    at_inputs: bool
    has_final_norm: bool
    width: int
    hashes: tuple[str, WeightHashes] | None = None


_KNOWN: WeakKeyDictionary[Any, _Known] = WeakKeyDictionary()


def _special_ids(model: Any, tokenizer: Any) -> list[int]:
    """Return the ids of the special tokens. Without a tokenizer, only those in the model's config are known."""
    if tokenizer is not None:
        return Tokenizer(tokenizer, causal=False).special_ids
    configs = (model.config, getattr(model, "generation_config", None))
    named = [getattr(config, f"{name}_token_id", None) for config in configs for name in ("bos", "eos", "pad")]
    return [id for entry in named for id in (entry if isinstance(entry, Iterable) else [entry]) if id is not None]


def users_backbone(given: Any, folder: Folder, allow_other_model: bool) -> tuple[Backbone, list[int]]:
    """Return where to hook a model, or a `(model, tokenizer)`, and its special tokens. It must be the run's."""
    model, tokenizer = given if isinstance(given, tuple | list) and len(given) == 2 else (given, None)
    if not hasattr(model, "config"):
        raise FactorizeError(f"model must be a loaded Hugging Face model; got {type(model).__name__}.")
    model, tokenizer = without_wrapper(model), getattr(tokenizer, "tokenizer", tokenizer)
    name = model.name_or_path or type(model).__name__
    if (known := _KNOWN.get(model)) is None or known.stamp != stamp_of(Tower.of(body_of(model))):
        with quietly():
            trials = check_model(model, None, name)
        found, width = trials.backbone, trials.backbone.states(0, **trials.inputs(trials.length)).shape[2]
        places = found.length_first, found.at_inputs, found.final_norm is not None
        known = _KNOWN[model] = _Known(stamp_of(found.tower), *places, width)
    tower, own = Tower.of(body := body_of(model)), folder.manifest.model
    check_sizes(folder, name, known.width, len(tower.blocks))
    if not allow_other_model:
        weights, hashes = known.hashes = known.hashes or hash_weights(tower)
        identity = replace(own, commit=None, weights=weights, places=hashes, config=material_config(tower))
        if different := differences(own, identity):
            raise FactorizeError(
                f"The model {name} differs in its {' and '.join(different)} from the one that {folder.name} was made "
                f"with, {own.name} in {folder.stage('collect').settings['dtype']}. If it is that model in another "
                "dtype, or fine-tuned from it, pass allow_other_model=True."
            )
    final_norm = tower.norm_after_blocks() if known.has_final_norm else None
    return Backbone(body, tower, known.length_first, known.at_inputs, final_norm), _special_ids(model, tokenizer)
