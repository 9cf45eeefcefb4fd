"""What a factor makes the model say, measured through all the later blocks.

The factor is added at its peak layer, as strong as at its peak, to one token of a few short texts: the last token for a
causal model, and a mask for a masked one. Two texts choose the tokens that rise most, and a third must confirm them.
"""

from collections.abc import Iterator
from typing import TYPE_CHECKING, Any

import numpy as np

from factorize.corpus.framed import kept_ids
from factorize.corpus.windows import Window
from factorize.progress import Progress, Report
from factorize.store.layout import group
from factorize.store.reader import Reader

if TYPE_CHECKING:
    from factorize.model.transformer import Transformer

_TEXTS, _TOKENS, _FACTORS_AT_ONCE = 3, 5, 48
_SAID, _FEWEST = 5, 3  # the tokens that are chosen, and how many of them must be confirmed
_CONFIRMED = 30  # the rank in the last text up to which a token is confirmed
_LEAST_RISE = 1.0  # in nats
# A token is ranked by its new log-probability less this share of its old one. With all of it, any change would favour
# the tokens that the model never says.
_OF_THE_OLD = 0.75
_LEAST_STRENGTH = 2  # in thresholds. A factor that fires on masks alone has hardly any importance.


def _texts(model: "Transformer", windows: list[Window]) -> tuple[list[np.ndarray], int]:
    """Return some short texts of equal length as ids, and the number of the token at which the model answers."""
    starts = [kept_ids(window.ids) for window in windows]
    starts = [own[np.isin(own, model.tokenizer.ordinary())][:_TOKENS] for own in starts[:: -(-len(starts) // 30)]]
    length = int(np.median([*map(len, starts)]))
    texts = [own[:length].copy() for own in starts if len(own) >= length > 0][:_TEXTS]
    at = length - 1 if model.causal else length // 2
    for own in () if model.causal else texts:
        own[at] = model.tokenizer.mask
    return texts, at


def _log_probabilities(
    model: "Transformer", texts: list[np.ndarray], at: int, shifts: dict[int, np.ndarray], report: Report
) -> Iterator[np.ndarray]:
    """Yield (texts, vocabulary) without any shift, and then with each row of each layer's `shifts` in turn."""
    import torch

    from factorize.model.head import Head

    most = min(_FACTORS_AT_ONCE, max(map(len, shifts.values())))
    windows, position = texts * most, model.framed(texts[0]).kept[at]
    tokens, outputs, done = np.arange(len(windows)) * len(texts[0]) + at, list[Any](), 0

    def run(hooks: dict[int, Any], known: list[Any] | None) -> np.ndarray:
        found = Head(model).logits(windows, tokens, hooks, known).log_softmax(dim=1)
        return found.numpy(force=True).reshape(most, len(texts), -1)

    yield run({}, outputs)[0]
    for layer, own in shifts.items():
        for some in np.split(own, range(most, len(own), most)):
            added = torch.zeros(len(windows), model.sizes(texts)[0], model.width)
            added[: len(some) * len(texts), position] = torch.from_numpy(some.repeat(len(texts), axis=0))
            hooks = {layer: lambda states, added=added: states + added.to(states)}
            yield from run(hooks, model.reusable(outputs, layer))[: len(some)]
            report(Progress("effects", done := done + len(some), sum(map(len, shifts.values())), "factors"))


def what_factors_say(
    reader: Reader, model: "Transformer", windows: list[Window], factors: list[int], report: Report
) -> dict[int, list[str]]:
    """Return the tokens that each factor raises, the most first. A factor without a steady effect has none."""
    texts, at = _texts(model, windows)
    if len(texts) < _TEXTS or model.batching(model.sizes(texts)[0]) == "none":
        return {}
    strengths = np.maximum(reader.table.importance.max(axis=1), _LEAST_STRENGTH * reader.thresholds)
    by_layer = {layer: np.array(factors)[own] for layer, own in group(np.array([*map(reader.peak_layer, factors)]))}
    shifts = {
        layer: np.stack([strengths[factor] * reader.dictionary.direction(factor, layer) for factor in own])
        for layer, own in by_layer.items()
    }
    found, said = _log_probabilities(model, texts, at, shifts, report), {}
    plain, ids = next(found), model.tokenizer.ordinary()
    plain = plain[:, ids := ids[ids < plain.shape[1]]]
    for factor, shifted in zip(np.concatenate([*by_layer.values()]).tolist(), found, strict=True):
        gains = (shifted := shifted[:, ids]) - _OF_THE_OLD * plain
        chosen = np.argpartition(-(means := gains[:-1].mean(axis=0)), min(_SAID, len(ids) - 1))[:_SAID]
        confirmed = [
            model.tokenizer.piece(ids[own]).strip()
            for own in chosen[np.argsort(-means[chosen])]
            if (gains[-1] > gains[-1, own]).sum() < _CONFIRMED and shifted[-1, own] - plain[-1, own] >= _LEAST_RISE
        ]
        said[factor] = [*dict.fromkeys(filter(None, confirmed))] * (len(confirmed) >= _FEWEST)
    return said
