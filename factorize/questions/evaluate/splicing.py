"""What the model loses when a layer's states are replaced with their reconstructions."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np

from factorize.corpus.framed import Ids
from factorize.dictionary.dictionary import Dictionary

if TYPE_CHECKING:
    from factorize.model.transformer import Transformer

# Given a layer and its normalised states: the estimates of them to try, by name.
Estimates = Callable[[int, np.ndarray], Mapping[str, np.ndarray]]

_BATCH_TOKENS = 640  # a causal model gives logits for every one


@dataclass(frozen=True)
class Losses:
    """Arrays have a sum for each window, so that two dictionaries can be compared window by window."""

    predictions: np.ndarray
    plain: np.ndarray
    rises: dict[tuple[int, str], np.ndarray]  # by layer and estimate

    def per_prediction(self, sums: np.ndarray) -> float:
        return float(sums.sum() / self.predictions.sum())


def spliced_losses(
    model: "Transformer",
    windows: Sequence[Ids],
    dictionary: Dictionary,
    estimates: Estimates,
    advance: Callable[[int], None] = lambda _: None,
) -> Losses:
    """At each of the dictionary's layers, one at a time. Outliers keep their states, as they take part in no figure."""
    from factorize.model.loss import SplicedLoss

    losses = Losses(np.zeros(len(windows), int), np.zeros(len(windows)), {})
    lengths = np.array([len(ids) for ids in windows])

    def work(batch: list[int]) -> None:
        batch_loss = SplicedLoss(model, [windows[number] for number in batch], dictionary.layers)
        losses.predictions[batch], losses.plain[batch] = batch_loss.predictions, batch_loss.loss
        for layer in dictionary.layers:
            states = batch_loss.states[layer].copy()
            normalized = dictionary.normalize(states, layer)
            ordinary = ~dictionary.outliers(normalized, layer)
            for name, estimate in estimates(layer, normalized[ordinary]).items():
                states[ordinary] = dictionary.denormalize(estimate, layer)
                rises = losses.rises.setdefault((layer, name), np.zeros(len(windows)))
                rises[batch] = batch_loss.spliced(layer, states) - batch_loss.loss
            advance(int(lengths[batch].sum()))

    for _ in model.in_batches(model.sizes(windows), work, _BATCH_TOKENS):
        pass
    return losses
