"""Find the modules by which a block adds to the states: its *writers*.

One is the projection after the block's attention heads, and the other the last layer of its feed-forward block (MLP).
They are found by the names that model families give them.
"""

import re
from collections.abc import Iterable

from torch import nn

from factorize.errors import FactorizeError

_AFTER_HEADS = re.compile(r"(attn|attention)(\.output)?\.(o_proj|c_proj|out_proj|out_lin|dense|o|wo)$", re.I)
_MLP = r"(^|\.)(mlp|ffn|feed_forward|DenseReluDense|block_sparse_moe)"
_LAST_OF_MLP = re.compile(rf"{_MLP}\.(down_proj|c_proj|dense_4h_to_h|fc2|fc_out|lin2|wo)$|^(output\.dense|fc2)$", re.I)
_WHOLE_MLP = re.compile(rf"{_MLP}$")  # A mixture of experts has no single last layer.

# Gemma 2 and OLMo 2 normalise what a writer gives before they add it. Only such blocks have the norm of the MLP.
_NORMS_AFTER = {"attention": "post_attention_layernorm", "mlp": "post_feedforward_layernorm"}


def _writer(block: nn.Module, site: str, name: str) -> nn.Module:
    for pattern in [_AFTER_HEADS] if site == "attention" else [_LAST_OF_MLP, _WHOLE_MLP]:
        if len(found := [part for path, part in block.named_modules() if pattern.search(path)]) == 1:
            return found[0]
    raise FactorizeError(
        f"Not every block of {name} has exactly one {'MLP' if site == 'mlp' else 'layer of attention'}."
    )


def find_writers(blocks: Iterable[nn.Module], name: str) -> list[nn.Module]:
    """Return the writers. Block `b`, from 0, has that of its heads at index `2 * b`, and that of its MLP next."""
    return [_writer(block, site, name) for block in blocks for site in ("attention", "mlp")]


def site_modules(blocks: Iterable[nn.Module], site: str, name: str) -> tuple[nn.Module, ...]:
    """Return, for each block, the module whose output is the state at a site. The residual stream needs none."""
    return tuple(
        block.get_submodule(_NORMS_AFTER[site]) if hasattr(block, _NORMS_AFTER["mlp"]) else _writer(block, site, name)
        for block in (() if site == "residual" else blocks)
    )
