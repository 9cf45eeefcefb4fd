"""The *components* of a transformer: the attention heads and the feed-forward block (MLP) of each block.

Each block has two *writers*, which add to the states: the projection after its heads, and the last layer of its MLP.
They are found by the names that model families give them.
"""

import re
from collections.abc import Callable
from contextlib import AbstractContextManager
from functools import partial
from typing import Any

import numpy as np
from torch import Tensor, nn

from factorize.errors import FactorizeError
from factorize.model.attention import Attention, Input
from factorize.model.blocks import entering, in_this_thread
from factorize.model.transformer import Transformer

_AFTER_HEADS = re.compile(r"(attn|attention)(\.output)?\.(o_proj|c_proj|out_proj|out_lin|dense|o|wo)$", re.I)
_MLP = r"(^|\.)(mlp|ffn|feed_forward|DenseReluDense|block_sparse_moe)"
_LAST_OF_MLP = re.compile(rf"{_MLP}\.(down_proj|c_proj|dense_4h_to_h|fc2|fc_out|lin2|wo)$|^(output\.dense|fc2)$", re.I)
_WHOLE_MLP = re.compile(rf"{_MLP}$")  # A mixture of experts has no single last layer.

# A function of a writer's index and a tensor from inside the model. It returns a replacement, or None.
Edit = Callable[[int, Tensor], Tensor | None]


def find_writers(model: Transformer) -> list[nn.Module]:
    """Return the writers. Block `b`, from 0, has that of its heads at index `2 * b`, and that of its MLP next."""
    writers = []
    for block in model.backbone.blocks:
        for patterns in ([_AFTER_HEADS], [_LAST_OF_MLP, _WHOLE_MLP]):
            matches = ([part for name, part in block.named_modules() if own.search(name)] for own in patterns)
            if len(found := next(filter(None, matches), [])) != 1:
                raise FactorizeError(f"Not every block of {model.name} has one layer of attention and one MLP.")
            writers += found
    return writers


def editing_output(module: nn.Module, edit: Callable[[Tensor], Tensor | None]) -> Any:
    """Register a hook that passes a module's output through `edit`, in this thread. Return the hook's handle."""

    def after(_: nn.Module, __: tuple, output: Any) -> Any:
        changed = edit(output if isinstance(output, Tensor) else output[0])
        return changed if changed is None or isinstance(output, Tensor) else (changed, *output[1:])

    return module.register_forward_hook(in_this_thread(after))


class Components:
    """Access to what each head and each MLP gives. A model whose heads cannot be told apart is refused."""

    def __init__(self, attention: Attention) -> None:
        self.attention, self.heads, self._writers = attention, attention.per_block, find_writers(attention.model)
        self._check_heads()

    def editing(self, edit: Edit) -> AbstractContextManager:
        """Pass the heads' outputs, side by side, and the MLPs' through `edit`. Use it inside `Backbone.hooked`."""

        def before(index: int, _: nn.Module, arguments: tuple) -> tuple | None:
            return None if (changed := edit(index, arguments[0])) is None else (changed, *arguments[1:])

        return entering(
            editing_output(writer, partial(edit, index))
            if index % 2
            else writer.register_forward_pre_hook(in_this_thread(partial(before, index)))
            for index, writer in enumerate(self._writers)
        )

    def _check_heads(self) -> None:
        """Check that each writer runs once, and that silencing a head zeroes just that head's share of its input."""
        attention, model, found = self.attention, self.attention.model, list[tuple[int, Tensor]]()

        def silence(block: int, maps: Tensor) -> Tensor:
            (maps := maps.clone())[:, block % self.heads] = 0
            return maps

        managers = (attention.watching(silence), self.editing(lambda index, own: found.append((index, own.clone()))))
        inputs = attention.tensors([Input(model.trials.ordinary[-5:])])
        model.backbone.read([model.depth], lambda *_: None, entering(managers), **inputs)
        for index, own in found:
            zeros = (own.flatten(0, -2) == 0).all(dim=0).cpu().numpy()
            expected = np.arange(len(zeros)) * self.heads // len(zeros) == index // 2 % self.heads
            is_wrong = index % 2 == 0 and (len(zeros) % self.heads or not zeros[expected].all())
            if is_wrong or len(found) != len(self._writers):
                raise FactorizeError(f"The outputs of the heads of {model.name} cannot be told apart.")
