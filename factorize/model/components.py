"""The *components* of a transformer: the attention heads and the feed-forward block (MLP) of each block."""

from collections.abc import Callable
from contextlib import AbstractContextManager
from functools import partial

import numpy as np
from torch import Tensor, nn

from factorize.errors import FactorizeError
from factorize.model.attention import Attention, Input
from factorize.model.blocks import editing_output, entering, in_this_thread
from factorize.model.sites import find_writers

# A function of a writer's index and a tensor from inside the model. It returns a replacement, or None.
Edit = Callable[[int, Tensor], Tensor | None]


class Components:
    """Access to what each head and each MLP gives. A model whose heads cannot be told apart is refused."""

    def __init__(self, attention: Attention) -> None:
        self.attention, self.heads, self._writers = (
            attention,
            attention.per_block,
            find_writers(attention.model.backbone.blocks, attention.model.name),
        )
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
        model.backbone.read([model.backbone.end], lambda *_: None, entering(managers), **inputs)
        for index, own in found:
            zeros = (own.flatten(0, -2) == 0).all(dim=0).cpu().numpy()
            expected = np.arange(len(zeros)) * self.heads // len(zeros) == index // 2 % self.heads
            is_wrong = index % 2 == 0 and (len(zeros) % self.heads or not zeros[expected].all())
            if is_wrong or len(found) != len(self._writers):
                raise FactorizeError(f"The outputs of the heads of {model.name} cannot be told apart.")
