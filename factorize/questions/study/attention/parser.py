"""Clark et al.'s parser: a word's parent is drawn by a softmax of a weighted mix of all heads, in both directions.

The special tokens stand for the root, with weights of their own. The loss is convex, so there is no seed.
"""

from collections.abc import Sequence

import numpy as np
import torch

_ITERATIONS = 100
_RIDGE = 0.01  # against the loss of all words together


def scores(maps: np.ndarray, weights: torch.Tensor) -> torch.Tensor:
    """Log chances (sentences, words, 1 + words), of `maps` (sentences, 1 + words, 1 + words, heads)."""
    mixed = torch.tensor(maps).float() @ weights
    words, root = mixed[:, 1:, 1:, 0] + mixed[:, 1:, 1:, 1].mT, mixed[:, 1:, 0, 2] + mixed[:, 0, 1:, 3]
    words = words.masked_fill(torch.eye(words.shape[1], dtype=torch.bool), -torch.inf)
    return torch.cat([root[..., None], words], dim=2).log_softmax(dim=2)


@torch.enable_grad()
def fit_parser(groups: Sequence[tuple[np.ndarray, np.ndarray]]) -> torch.Tensor:
    """(heads, 4). Each group has the maps of sentences of one length, and their words' parents, -1 for the root."""
    weights = torch.zeros(groups[0][0].shape[-1], 4, requires_grad=True)
    optimizer = torch.optim.LBFGS([weights], max_iter=_ITERATIONS, line_search_fn="strong_wolfe")
    words = sum(parents.size for _, parents in groups)

    def descend(loss: torch.Tensor) -> float:
        (loss / words).backward()
        return loss.item() / words

    def closure() -> float:
        optimizer.zero_grad()
        losses = (-scores(maps, weights).gather(2, torch.tensor(right + 1)[..., None]).sum() for maps, right in groups)
        return descend(_RIDGE * weights.square().sum()) + sum(map(descend, losses))

    optimizer.step(closure)
    return weights.detach()
