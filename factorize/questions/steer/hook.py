"""Steering as a hook on a model's pass. It looks at each token alone, so a key-value cache changes nothing."""

import threading
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, ExitStack, contextmanager
from dataclasses import dataclass
from typing import Any
from weakref import WeakKeyDictionary

import numpy as np
import torch
from msgspec.structs import replace
from torch import Tensor

from factorize.arguments import check_number
from factorize.dictionary.dictionary import Dictionary
from factorize.errors import FactorizeError, warn, wrong_value
from factorize.model.adapters import without_wrapper
from factorize.model.blocks import Backbone
from factorize.model.borrowing import UNCOMPILED
from factorize.model.identity import check_sizes, differences, hash_weights, material_config, stamp_of
from factorize.model.load_errors import quietly
from factorize.model.self_check import check_model
from factorize.model.sites import site_modules
from factorize.model.tokenizer import Tokenizer
from factorize.model.tower import Tower, body_of
from factorize.session import Session
from factorize.store.folder import Folder
from factorize.store.manifest import WeightHashes

_TOL = 1e-4  # finer than a run's, so that rounding in a cached pass hardly changes a code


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
    site = site_modules(tower.blocks, folder.settings("collect").site, name)
    return Backbone(body, tower, known.length_first, known.at_inputs, final_norm, site), _special_ids(model, tokenizer)


class SteeringHook:
    """Multiplies the activations of the factors in `scales`, and then adds `shift` to the state.

    `shift` is (width,), or (rows, 1, width) to treat the rows of a batch differently. The tokens in `special` and
    outliers are left alone: the dictionary is not made for them, and a model relies on them as attention sinks.
    """

    def __init__(
        self, dictionary: Dictionary, layer: int, shift: np.ndarray, scales: Mapping[int, float], special: Sequence[int]
    ) -> None:
        self._dictionary, self._layer, self._scaled = dictionary, layer, list(scales)
        self._shift, self._special = torch.tensor(shift, dtype=torch.float32), torch.tensor(special, dtype=torch.long)
        steps = [(scale - 1) * dictionary.direction(factor, layer) for factor, scale in scales.items()]
        self._steps = torch.tensor(np.array(steps), dtype=torch.float32)  # for one unit of each factor's activation
        self._seen, self.has_fired = threading.local(), False

    @contextmanager
    def watching(self, backbone: Backbone) -> Iterator[None]:
        """Record the token ids of each pass, so that the hook knows which tokens are special."""

        def note(_: Any, arguments: tuple) -> None:
            self._seen.ids = arguments[0] if arguments else None

        with backbone.tower.embeddings.register_forward_pre_hook(note):
            yield

    def __call__(self, states: Tensor) -> Tensor:
        dictionary, ids, self._seen.ids = self._dictionary, getattr(self._seen, "ids", None), None
        self.has_fired = True
        with torch.autocast(states.device.type, enabled=False):
            normalized = dictionary.normalize(states.float().flatten(0, 1), self._layer)
            is_steered = ~dictionary.outliers(normalized, self._layer).view(states.shape[:2])
            if ids is not None and ids.shape == is_steered.shape:
                is_steered &= ~torch.isin(ids, self._special.to(ids.device)).to(states.device)
            shift = self._shift.to(states.device) * is_steered[..., None]
            if self._scaled and is_steered.any():
                codes = dictionary.encode_normalized(normalized[is_steered.flatten()], self._layer, _TOL)
                shift[is_steered] += codes[:, self._scaled] @ self._steps.to(states.device)
        return states + shift.to(states.dtype)


def shift_of(dictionary: Dictionary, layer: int, adds: Mapping[int, float]) -> np.ndarray:
    """Return the vector that the activations `adds`, given by factor, add to a raw state."""
    return sum((add * dictionary.direction(f, layer) for f, add in adds.items()), np.zeros(dictionary.atoms.shape[1]))


@contextmanager
def steering_in(backbone: Backbone, hooks: Mapping[int, SteeringHook]) -> Iterator[None]:
    """Steer the passes that the user makes with their own model, in any thread. `hooks` has one for each layer."""
    with UNCOMPILED, ExitStack() as undo:
        for layer, hook in hooks.items():
            undo.enter_context(hook.watching(backbone))
            undo.enter_context(backbone.attach_for_owner(layer, hook))
        yield
    if not all(hook.has_fired for hook in hooks.values()):
        warn(
            "Nothing was steered, because the model that `steering` was given did not run inside the block. A copy of "
            "it, or one that was traced or exported, is not steered. Nor is a generator that runs after the block."
        )


def steer_users_model(
    session: Session, model: Any, add: Any, scale: Any, layer: int | None, allow_other_model: bool
) -> AbstractContextManager[None]:
    """Check the arguments of `Run.steering`, and return the context in which its hooks act."""
    by_layer: dict[int, dict[str, dict[int, float]]] = {}
    for name, changes in {"add": add, "scale": scale}.items():
        if not isinstance(changes, Mapping | None):
            raise wrong_value(name, "a dict from factors to numbers, as in {298: 5.0}", changes)
        for factor, value in (changes or {}).items():
            number, at = session.at(factor, layer)
            by_layer.setdefault(at, {"add": {}, "scale": {}})[name][number] = check_number(value, name)
    backbone, special = users_backbone(model, session.folder, allow_other_model)
    special = [] if session.folder.settings("collect").special_states else special
    dictionary = session.reader.dictionary_on("cpu")
    hooks = {
        at: SteeringHook(dictionary, at, shift_of(dictionary, at, own["add"]), own["scale"], special)
        for at, own in by_layer.items()
    }
    return steering_in(backbone, hooks)
