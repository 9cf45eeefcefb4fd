"""Compute a model's loss on a batch of windows, unchanged and with one layer's states replaced."""

from collections.abc import Sequence
from functools import partial
from typing import Any

import numpy as np
import torch

from factorize.corpus.framed import ID, Framed, Ids
from factorize.model.head import Head
from factorize.model.transformer import Transformer

MASKED_SHARE = 0.15


def pose(model: Transformer, ids: Ids) -> tuple[Framed, np.ndarray, np.ndarray]:
    """Return the model's input for a window, the kept tokens at which it must predict, and the correct tokens.

    Which tokens are masked depends only on the window, and not on its batch or the dictionary.
    """
    window = model.framed(ids)
    kept = window.kept
    if model.causal:
        asked = np.flatnonzero(kept + 1 < len(window.ids))
        return window, asked, window.ids[kept[asked] + 1]
    ordinary = np.flatnonzero(~window.special[kept])
    count = min(max(1, round(MASKED_SHARE * len(ordinary))), len(ordinary))
    draws = np.random.default_rng(window.ids[kept[ordinary]].tolist())
    asked = ordinary[np.sort(draws.choice(len(ordinary), count, replace=False))]
    seen = window.ids.copy()
    seen[kept[asked]] = model.tokenizer.mask
    return window.changed(ID, seen), asked, window.ids[kept[asked]]


class SplicedLoss:
    """Each window's loss in nats, summed over its `predictions`. A splice skips the earlier blocks if it can."""

    def __init__(self, model: Transformer, windows: Sequence[Ids], layers: Sequence[int]) -> None:
        self._seen, asked, answers = zip(*(pose(model, ids) for ids in windows), strict=True)
        firsts = np.cumsum([0, *map(len, windows)])
        self._asked = np.concatenate([first + tokens for first, tokens in zip(firsts, asked, strict=False)])
        self._answers = torch.from_numpy(np.concatenate(answers)).long()
        self._model, self._head, self._real = model, Head(model), model.pad(windows)[2]
        self._outputs: list[Any] = []
        self.predictions = np.array([len(tokens) for tokens in asked])
        self.states: dict[int, np.ndarray] = {}  # (tokens, width), those of masks included
        self.loss = self._loss({layer: partial(self._keep, layer) for layer in layers}, self._outputs)

    def _keep(self, layer: int, found: torch.Tensor) -> None:
        self.states[layer] = found.flatten(0, 1)[self._real.to(found.device)].float().cpu().numpy()

    def _loss(self, hooks: dict[int, Any], outputs: list[Any] | None) -> np.ndarray:
        logits = self._head.logits(self._seen, self._asked, hooks, outputs)
        answers = self._answers.to(logits.device)
        losses = torch.nn.functional.cross_entropy(logits, answers, reduction="none").cpu().numpy()
        return np.bincount(np.repeat(np.arange(len(self._seen)), self.predictions), losses, len(self._seen))

    def spliced(self, layer: int, states: np.ndarray) -> np.ndarray:
        """Return the loss with `states` in place of `self.states[layer]`. Added special tokens keep their states."""

        def splice(found: torch.Tensor) -> torch.Tensor:
            rows, others = self._real.to(found.device), torch.from_numpy(states).to(found)
            return found.flatten(0, 1).index_copy(0, rows, others).view(found.shape)

        return self._loss({layer: splice}, self._outputs[:layer] if self._model.can_skip(layer) else None)
