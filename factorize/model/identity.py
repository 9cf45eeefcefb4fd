"""What makes two models the same one, whatever they are called and wherever they lie."""

import hashlib
import re
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import torch

from factorize.store.manifest import ModelIdentity

# Parts of the names of config entries that have no bearing on states.
_IMMATERIAL = re.compile(
    "drop|_name_or_path|dtype|version|cache|output_|return_|_token_id|label|init|problem_type|summary_|tie_"
    "|chunk_size|checkpointing|is_encoder_decoder"
)


def hash_weights(module: Any) -> str:
    """Of the values alone, since a library release may rename or reorder them.

    The pooler is left out: it comes after the last block, and is drawn at random where a checkpoint has none.
    """

    def digest(weights: torch.Tensor) -> bytes:
        return hashlib.sha256(weights.detach().to("cpu", torch.float32).contiguous().numpy().data).digest()

    tensors = [weights for name, weights in module.named_parameters() if not name.startswith("pooler.")]
    with ThreadPoolExecutor(2) as pool:
        return hashlib.sha256(b"".join(sorted(set(pool.map(digest, tensors))))).hexdigest()


def material_config(config: Any) -> dict[str, Any]:
    entries = config.to_dict()
    entries.update(entries.get("rope_parameters") or {})
    return {
        name: value
        for name, value in sorted(entries.items())
        if isinstance(value, str | int | float) and not _IMMATERIAL.search(name)
    }


def differences(stored: ModelIdentity, found: ModelIdentity) -> list[str]:
    """How two identities differ; empty for the same model."""
    if stored.commit is not None and (stored.name, stored.commit) == (found.name, found.commit):
        return []
    different = [part for part in ("weights", "tokenizer") if getattr(stored, part) != getattr(found, part)]
    # Only entries that both have are compared, since a library release may add or drop some.
    changed = [name for name, value in stored.config.items() if found.config.get(name, value) != value]
    return [*different, f"config ({', '.join(changed[:3])})"] if changed else different
