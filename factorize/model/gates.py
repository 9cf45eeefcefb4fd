"""Measure what each attention head and each feed-forward block adds to one token's state.

Each has a *gate*, which multiplies its output at that token alone. Setting it to 0 is an ablation, and the
derivative with respect to it estimates that ablation.
"""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from itertools import chain
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from factorize.corpus.framed import Ids
from factorize.model.attention import Attention, Input
from factorize.model.blocks import entering, in_this_thread


@dataclass(frozen=True)
class Spot:
    """A token in a window."""

    ids: Ids
    token: int


def _last_matrix(block: nn.Module) -> nn.Module:
    """Return a block's last linear layer. An adapter and the layer that it wraps count as one."""
    wrapped = {inner for part in block.modules() if hasattr(part, "base_layer") for inner in [*part.modules()][1:]}
    matrices = (part for part in block.modules() if getattr(getattr(part, "weight", None), "ndim", 0) == 2)
    return [part for part in matrices if part not in wrapped][-1]


class Gates:
    """The gates of the blocks up to `layer`. A row of gates has all heads in order, then the feed-forward blocks."""

    def __init__(self, attention: Attention, layer: int) -> None:
        self._attention, self._model, self._layer = attention, attention.model, layer
        self.heads = layer * attention.per_block
        blocks = list(self._model.backbone.blocks)[:layer]
        # A mixture of experts has no one matrix through which all of its output goes.
        is_mixed = any("expert" in name for block in blocks for name, _ in block.named_modules())
        self._outputs = [] if is_mixed else [*map(_last_matrix, blocks)]
        self.count = self.heads + len(self._outputs)

    def _states(self, spots: list[Spot], links: Tensor, feeds: Tensor) -> Tensor:
        """Return gated states (spots, width). `links` (spots, heads, positions or 1) scale attention to a position."""
        given, per_block = self._attention.tensors([Input(spot.ids) for spot in spots]), self._attention.per_block
        device, size = self._model.backbone.device, given["input_ids"].shape[1]
        places = torch.tensor([self._model.framed(spot.ids).kept[spot.token] for spot in spots], device=device)
        is_token = (torch.arange(size, device=device) == places[:, None])[..., None]

        def gate_heads(block: int, maps: Tensor) -> Tensor:
            gates = links[:, block * per_block : (block + 1) * per_block, None].to(maps)
            return torch.where(is_token[:, None].to(maps.device), maps * gates, maps)

        def gate_feed(block: int, _: nn.Module, __: Any, output: Tensor) -> Tensor:
            shaped, gates = output.view(len(spots), size, -1), feeds[:, block, None, None].to(output)
            return torch.where(is_token.to(output.device), shaped * gates, shaped).view_as(output)

        feed_hooks = (
            matrix.register_forward_hook(in_this_thread(partial(gate_feed, block)))
            for block, matrix in enumerate(self._outputs)
        )
        gated = entering(chain([self._attention.watching(gate_heads)], feed_hooks))
        states = self._model.backbone.states(self._layer, gated, links.requires_grad, **given)
        return states[torch.arange(len(spots)), places.cpu()]

    def states(self, spots: Sequence[Spot], gates: np.ndarray) -> np.ndarray:
        """Return the spots' states (spots, width) with the given `gates` (spots, count)."""

        def work(batch: list[int]) -> Tensor:
            rows = torch.tensor(gates[batch], dtype=torch.float32)
            links, feeds = rows[:, : self.heads, None], rows[:, self.heads :]
            return self._states([spots[at] for at in batch], links, feeds)

        return self._model.rows_in_batches(self._model.sizes([spot.ids for spot in spots]), self._model.width, work)

    def slopes(
        self, spots: Sequence[Spot], gradients: Callable[[np.ndarray], np.ndarray]
    ) -> Iterator[tuple[int, np.ndarray, np.ndarray]]:
        """Yield the derivatives of a function of each spot's state. `gradients` gives its gradient at some states.

        Each item has the spot's index, the derivatives for each head's attention to each position (heads, positions),
        and those for the feed-forward gates. A head's derivatives sum to the derivative for its gate.
        """
        sizes = self._model.sizes([spot.ids for spot in spots])

        @torch.inference_mode(False)
        @torch.enable_grad()
        def work(batch: list[int]) -> list[np.ndarray]:
            links = torch.ones(len(batch), self.heads, sizes[batch].max(), requires_grad=True)
            feeds = torch.ones(len(batch), len(self._outputs), requires_grad=True)
            states = self._states([spots[at] for at in batch], links, feeds)
            outer = torch.from_numpy(gradients(states.detach().cpu().numpy())).to(states)
            slopes = torch.autograd.grad(states, [links, feeds], outer, materialize_grads=True)
            return [slope.numpy() for slope in slopes]

        for batch, (links, feeds) in self._model.in_batches(sizes, work, self._model.batch_tokens // 3):
            for row, number in enumerate(batch):
                yield number, links[row, :, : sizes[number]], feeds[row]
