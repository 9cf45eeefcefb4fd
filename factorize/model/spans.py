"""Compute a token's state when the model sees only a span around it, with every token at its original position.

The plain way masks the rest of the window out of attention. Where the model takes position ids, the rest need
not be computed at all, and a span of five tokens costs a twentieth of its window.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
import torch

from factorize.corpus.framed import Ids
from factorize.errors import FactorizeError
from factorize.model.self_check import distance
from factorize.model.transformer import Transformer


@dataclass(frozen=True)
class Span:
    ids: Ids  # of the whole window
    token: int
    first: int  # the model sees `ids[first:end]`, and the special tokens
    end: int

    @property
    def seen(self) -> slice:
        return slice(self.first, self.end)


def masked_states(model: Transformer, spans: Sequence[Span], layer: int) -> torch.Tensor:
    windows = [model.framed(span.ids) for span in spans]
    inputs, _ = model.pad(windows)
    for row, window, span in zip(inputs["attention_mask"].zero_(), windows, spans, strict=True):
        row[window.positions_with(span.seen)] = 1
    states = model.backbone.states(layer, **inputs)
    return states[range(len(spans)), [window.kept[span.token] for window, span in zip(windows, spans, strict=True)]]


def cut_states(model: Transformer, spans: Sequence[Span], layer: int) -> torch.Tensor:
    windows = [model.framed(span.ids) for span in spans]
    parts = [window[span.seen] for window, span in zip(windows, spans, strict=True)]
    inputs, _ = model.pad(parts)
    positions = torch.zeros_like(inputs["input_ids"])
    for row, window, span in zip(positions, windows, spans, strict=True):
        seen = window.positions_with(span.seen)
        row[: len(seen)] = torch.from_numpy(seen)
    positions += model.backbone.tower.first_position()
    states = model.backbone.states(layer, **inputs, position_ids=positions)
    places = [part.kept[span.token - span.first] for part, span in zip(parts, spans, strict=True)]
    return states[range(len(spans)), places]


class SpanReader:
    def __init__(self, model: Transformer) -> None:
        self._model, rounding = model, model.trials.rounding
        ids = model.trials.ordinary[-min(12, model.max_window - model.special_tokens) :]
        middle, layer = len(ids) // 2, model.depth
        trial = Span(ids, middle, middle, middle + 1)
        plain = masked_states(model, [trial], layer)
        others = np.where(np.arange(len(ids)) == middle, ids, ids[::-1])
        if distance(masked_states(model, [replace(trial, ids=others)], layer), plain) > rounding:
            raise FactorizeError(
                f"In {model.name}, tokens that are masked out still reach the others, so it cannot be shown a part of "
                "a window. Use a model like BERT, GPT-2 or Llama for this."
            )
        # Some models ignore position ids and some refuse them, so the two ways are tried against each other.
        try:
            self.cuts = distance(cut_states(model, [trial], layer), plain) <= min(rounding, 2e-2)
        except (TypeError, ValueError, RuntimeError, IndexError):
            self.cuts = False

    def states(self, spans: Sequence[Span], layer: int) -> np.ndarray:
        """Return the state (spans, width) of each span's token."""
        model, longest = self._model, self._model.backbone.tower.attention_span()
        # Sliding-window attention counts input positions, so cutting would bring the special tokens into range.
        cuts = self.cuts and (longest is None or model.sizes([span.ids for span in spans]).max(initial=0) <= longest)
        sizes = model.sizes([span.ids[span.seen] if cuts else span.ids for span in spans])
        read = cut_states if cuts else masked_states
        return model.rows_in_batches(sizes, model.width, lambda batch: read(model, [spans[n] for n in batch], layer))
