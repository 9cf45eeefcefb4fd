"""What makes two models the same one, whatever they are called and wherever they lie."""

import hashlib
import json
import re
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from typing import TYPE_CHECKING, Any

import msgspec
import torch
from torch import Tensor, nn

from factorize.errors import FactorizeError
from factorize.model.tower import Tower, real_weights
from factorize.store import cache
from factorize.store.folder import Folder
from factorize.store.manifest import Hash, ModelIdentity, WeightHashes

if TYPE_CHECKING:
    from factorize.model.transformer import Transformer


# Parts of the names of config entries that have no bearing on states.
_IMMATERIAL = re.compile(
    "drop|_name_or_path|dtype|version|cache|output_|return_|_token_id|label|init|problem_type|summary_|tie_"
    "|chunk_size|checkpointing|is_encoder_decoder|architectures"
)
_WHOLE_NUMBERS = {1: torch.int8, 2: torch.int16, 4: torch.int32, 8: torch.int64}  # by size in bytes
STATE_KINDS = {
    "tokens": "tokens' states",
    "mean": "mean states",
    "embedding": "a sentence model's embeddings",
    "given": "given embeddings",
}
ADAPTERS = "active adapters"  # an entry beside those of the config
Hashes = tuple[str, WeightHashes]


def _hash(parts: Iterable[bytes]) -> str:
    return hashlib.sha256(b"".join(parts)).hexdigest()


def _stored_tensors(module: nn.Module) -> Iterator[tuple[str, nn.Module, str]]:
    """Yield the parameters and the buffers that a checkpoint holds: full name, owner, and name in the owner.

    The pooler is left out: it comes after the last block, and is drawn at random where a checkpoint has none.
    """
    for path, part in module.named_modules():
        for name, tensor in (*part._parameters.items(), *part._buffers.items()):
            is_stored = tensor is not None and name not in part._non_persistent_buffers_set
            if is_stored and not (full_name := f"{path}.{name}").startswith("pooler."):
                yield full_name, part, name


def hash_weights(tower: Tower) -> tuple[str, WeightHashes]:
    """Return the hash of the parameters' values alone, and the hashes of where the values stand."""

    def digest(entry: tuple[str, nn.Module, str]) -> bytes:
        found = hashlib.sha256()
        for part in real_weights(*entry[1:]).flatten().split(1 << 20):  # A whole float32 copy would take much memory.
            found.update(part.to("cpu", torch.float32).contiguous().numpy().data)
        return found.digest()

    entries = sorted(_stored_tensors(tower.module), key=lambda entry: entry[0])
    # Offloaded weights are read in and dropped again, which two threads must not do at once.
    with ThreadPoolExecutor(1 if any(weights.is_meta for weights in tower.module.parameters()) else 2) as pool:
        digests = list(pool.map(digest, entries))
    of_part: dict[nn.Module, set[bytes]] = {}
    for (_, part, name), found in zip(entries, digests, strict=True):
        if name in part._parameters:
            of_part.setdefault(part, set()).add(found)

    def values_in(module: nn.Module) -> str:
        return _hash(sorted({found for part in module.modules() for found in of_part.get(part, ())}))

    blocks = _hash(values_in(block).encode() for block in tower.blocks)
    names = _hash(f"{entry[0]}\n".encode() for entry in entries)
    return values_in(tower.module), WeightHashes(blocks, names, _hash(digests))


def weight_checksum(module: nn.Module) -> str:
    """Return a checksum that tells whether weights were changed in memory. It takes a tenth of a hash's time.

    torch's own count of changes misses those made through `.data`. So each row is summed twice. The sum of its bits
    sees the smallest change, and its product with a fixed vector sees signs and order.
    """
    stamp = hashlib.sha256()
    for full_name, part, name in _stored_tensors(module):
        stamp.update(full_name.encode())
        weights: Tensor = getattr(part, name).detach()
        if type(weights) is Tensor and not weights.is_meta and weights.numel():  # the others cannot be changed in place
            rows = torch.atleast_2d(weights).flatten(0, -2)
            bits = _WHOLE_NUMBERS[rows.itemsize]
            sums = [rows.view(bits).sum(1, dtype=bits)]
            if rows.is_floating_point() and rows.itemsize > 1:
                mixing = torch.arange(rows.shape[1], device=rows.device).sin().to(rows.dtype)
                sums.append(torch.mv(rows, mixing).to(rows.dtype).view(bits))
            stamp.update(torch.cat(sums).cpu().numpy().data)
    return stamp.hexdigest()


def _adapters(module: nn.Module) -> list:
    """Return which of peft's unmerged adapters are switched on, and how strongly. No weight shows that."""
    layers: Iterator[Any] = (
        part for part in module.modules() if hasattr(part, "disable_adapters") and hasattr(part, "base_layer")
    )
    return [
        []
        if part.disable_adapters
        else [(name, getattr(part, "scaling", {}).get(name)) for name in part.active_adapters]
        for part in layers
    ]


def material_config(tower: Tower) -> dict[str, Any]:
    """Return the settings that bear on states. Lists and tables are given as JSON."""
    entries = tower.config.to_dict()
    entries.update(entries.get("rope_parameters") or {})
    if adapters := _adapters(tower.module):
        entries[ADAPTERS] = _hash([json.dumps(adapters).encode()])
    material = {name: value for name, value in sorted(entries.items()) if not _IMMATERIAL.search(name)}
    for name, value in material.items():
        if isinstance(value, list | tuple) or (isinstance(value, dict) and "rope_theta" in value):
            material[name] = json.dumps(value, sort_keys=True, default=str)
    return {name: value for name, value in material.items() if isinstance(value, str | int | float)}


def stamp_of(tower: Tower) -> tuple:
    """Return what changes whenever a loaded model is changed in a way that bears on its states."""
    blocks = [id(part) for part in tower.module.modules() if isinstance(part, nn.ModuleList)]
    return weight_checksum(tower.module), material_config(tower), tower.device, blocks


def is_same_commit(stored: ModelIdentity, name: str, commit: str | None, base: str | None) -> bool:
    """Say whether a model is known to be the stored one without a look at its weights."""
    return stored.commit is not None and (stored.name, stored.commit, stored.base) == (name, commit, base)


def _weight_differences(stored: ModelIdentity, found: ModelIdentity) -> list[str]:
    ours, theirs = stored.places, found.places
    if stored.weights != found.weights:
        return ["weights"]
    if ours and theirs and ours.blocks != theirs.blocks:
        return ["order of blocks"]
    # A library release may rename the weights, and then only their values and their blocks can be compared.
    return ["weights"] if ours and theirs and ours.names == theirs.names and ours.by_name != theirs.by_name else []


def differences(stored: ModelIdentity, found: ModelIdentity) -> list[str]:
    """How two identities differ; empty for the same model."""
    if stored.states != found.states:
        return [f"kind of states ({STATE_KINDS[stored.states]} against {STATE_KINDS[found.states]})"]
    if is_same_commit(stored, found.name, found.commit, found.base):
        return []
    different = _weight_differences(stored, found) + ["tokenizer"] * (stored.tokenizer != found.tokenizer)
    # Only entries that both have are compared, since a library release may add or drop some.
    changed = [name for name, value in stored.config.items() if found.config.get(name, value) != value]
    return [*different, f"config ({', '.join(changed[:3])})"] if changed else different


def check_sizes(folder: Folder, name: str, width: int, depth: int) -> None:
    own = folder.manifest.model
    if (width, depth) != (own.width, own.depth):
        raise FactorizeError(
            f"{name} has {depth} blocks of width {width}, and the dictionary of {folder.name} is for {own.name}, with "
            f"{own.depth} of width {own.width}. Give that model, or one that was fine-tuned from it."
        )


def check_relative(folder: Folder, other: "Transformer") -> "Transformer":
    own = folder.manifest.model
    check_sizes(folder, other.name, other.width, other.depth)
    if other.tokenizer.fingerprint() != own.tokenizer:
        raise FactorizeError(
            f"{other.name} has another tokenizer than {own.name}, so the two do not see the same tokens. Give a model "
            "that was fine-tuned from it."
        )
    if (window := folder.stage("collect").settings["window"]) > other.max_window:
        raise FactorizeError(
            f"{other.name} takes at most {other.max_window} tokens, and this run's window has {window}."
        )
    return other


def cached_hashes(key: str, compute: Callable[[], Hashes]) -> Hashes:
    """Return the cached hashes for `key`, or compute and cache them. A failure of the cache is ignored."""
    if content := cache.read(name := f"weights/{key}"):
        return msgspec.json.decode(content, type=tuple[Hash, WeightHashes])
    hashes = compute()
    with suppress(FactorizeError):
        cache.write(name, msgspec.json.encode(hashes))
    return hashes
