"""A model's loss on a batch of windows, as it is and with other states spliced in at a layer."""

from collections.abc import Sequence
from functools import partial
from typing import Any

import numpy as np
import torch

from factorize.model.head import Head
from factorize.model.transformer import Transformer

MASKED_SHARE = 0.15


def pose(model: Transformer, ids: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """What the model sees of a window, the tokens at which it is asked, and the right answers.

    Which tokens are masked depends on the window alone, so on neither its batch nor the dictionary.
    """
    if model.causal:
        return ids, np.arange(len(ids) - 1), ids[1:]
    count = max(1, round(MASKED_SHARE * len(ids)))
    asked = np.sort(np.random.default_rng(ids.tolist()).choice(len(ids), count, replace=False))
    seen = ids.copy()
    seen[asked] = model.tokenizer.mask
    return seen, asked, ids[asked]


class SplicedLoss:
    """Losses are in nats, summed over each window's `predictions`. A splice runs only the blocks after it."""

    def __init__(self, model: Transformer, windows: Sequence[np.ndarray], layers: Sequence[int]) -> None:
        self._seen, asked, answers = zip(*(pose(model, ids) for ids in windows), strict=True)
        firsts = np.cumsum([0, *map(len, windows)])
        self._asked = np.concatenate([first + tokens for first, tokens in zip(firsts, asked, strict=False)])
        self._answers = torch.from_numpy(np.concatenate(answers)).long().to(model.backbone.device)
        self._head, self._real = Head(model), model.pad(windows)[2].to(model.backbone.device)
        self._outputs: list[Any] = []
        self.predictions = np.array([len(tokens) for tokens in asked])
        self.states: dict[int, np.ndarray] = {}  # (tokens, width), those of masks included
        self.loss = self._loss({layer: partial(self._keep, layer) for layer in layers}, self._outputs)

    def _keep(self, layer: int, found: torch.Tensor) -> None:
        self.states[layer] = found.flatten(0, 1)[self._real].float().cpu().numpy()

    def _loss(self, hooks: dict[int, Any], outputs: list[Any]) -> np.ndarray:
        logits = self._head.logits(self._seen, self._asked, hooks, outputs)
        losses = torch.nn.functional.cross_entropy(logits, self._answers, reduction="none").cpu().numpy()
        return np.bincount(np.repeat(np.arange(len(self._seen)), self.predictions), losses, len(self._seen))

    def spliced(self, layer: int, states: np.ndarray) -> np.ndarray:
        """The loss with `states` in place of `self.states[layer]`. The tokens that frame a window keep theirs."""

        def splice(found: torch.Tensor) -> torch.Tensor:
            return found.flatten(0, 1).index_copy(0, self._real, torch.from_numpy(states).to(found)).view_as(found)

        return self._loss({layer: splice}, self._outputs[:layer])
