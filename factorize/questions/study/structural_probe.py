"""Hewitt and Manning's probe: a linear map under which the squared distance between words is their tree distance.

The loss is the absolute error, as a mean over each sentence's pairs and then over sentences.
"""

import numpy as np
import torch

from factorize.questions.study.subject import standardized
from factorize.questions.study.trees import Tree

RANK = 64
_SENTENCES = 32  # in a batch
_PAIRS = 1 << 20  # the most pairs of words in a batch
_STEPS, _CHECKS = 1200, 12
_RATE = 3e-3
_DROPOUT = 0.1  # a treebank of 2,000 sentences has fewer words than the probe has parameters

Batch = tuple[torch.Tensor, torch.Tensor, torch.Tensor]


def _batch(trees: list[Tree]) -> Batch:
    """Return the words' rows, their tree distances, and each pair's weight, which is 0 for padding."""
    longest = max(map(len, trees))
    rows = np.zeros((len(trees), longest), int)
    distances, weights = np.zeros((2, len(trees), longest, longest), np.float32)
    for at, tree in enumerate(trees):
        rows[at, : len(tree)] = np.r_[tree.rows]
        distances[at, : len(tree), : len(tree)] = tree.distances
        weights[at, : len(tree), : len(tree)] = len(tree) ** -2
    return torch.from_numpy(rows), torch.from_numpy(distances), torch.from_numpy(weights)


def batches(trees: list[Tree]) -> list[Batch]:
    """Group sentences of similar length into batches. A sentence of one word has no distance to learn from."""
    waiting, found = sorted((tree for tree in trees if len(tree) > 1), key=len, reverse=True), []
    start = 0
    while start < len(waiting):
        count = max(1, min(_SENTENCES, _PAIRS // len(waiting[start]) ** 2))
        found.append(_batch(waiting[start : start + count]))
        start += count
    return found


def _loss(points: torch.Tensor, distances: torch.Tensor, weights: torch.Tensor) -> torch.Tensor:
    squares = points.square().sum(dim=2)
    found = squares[:, :, None] + squares[:, None] - 2 * points @ points.mT
    return ((found - distances).abs() * weights).sum() / _SENTENCES


def fit_probe(vectors: np.ndarray, train: list[Batch], tuning: list[Batch], random: np.random.Generator) -> np.ndarray:
    """Fit the probe (width, rank) to standardised `vectors`, and return the checkpoint with the least tuning loss."""
    given, width = torch.from_numpy(vectors), vectors.shape[1]
    rank = min(RANK, width)
    start = random.standard_normal((width, rank), np.float32) / np.float32(np.sqrt(2 * width * rank))
    steps = min(_STEPS, 200 * len(train))
    with torch.enable_grad():
        probe = torch.tensor(start, requires_grad=True)
        optimizer, best = torch.optim.Adam([probe]), (np.inf, start)
        for step, number in enumerate(random.integers(max(len(train), 1), size=steps).tolist(), 1):
            rows, *targets = train[number]
            # One mask for a whole batch drops the same dimensions from both words of a pair.
            kept = torch.from_numpy(random.random((width, 1), np.float32) >= _DROPOUT) / (1 - _DROPOUT)
            optimizer.param_groups[0]["lr"] = _RATE * np.sqrt(32 / width) * (1 - (step - 1) / steps)
            optimizer.zero_grad()
            _loss(given[rows] @ (probe * kept), *targets).backward()
            optimizer.step()
            if step % (steps // _CHECKS) == 0 or step == steps:
                loss = sum(float(_loss(given[rows] @ probe.detach(), *targets)) for rows, *targets in tuning)
                best = (loss, probe.detach().numpy().copy()) if loss <= best[0] else best
    return best[1]


def probed_points(
    states: np.ndarray, known: np.ndarray, train: list[Batch], tuning: list[Batch], random: np.random.Generator
) -> np.ndarray:
    """Standardise raw `states` by the `known` ones, fit a probe, and return the projected states (words, rank)."""
    vectors = standardized(states, known)
    return vectors @ fit_probe(vectors, train, tuning, random)
