"""The state of a token when the model sees only a span round it, with every token at its old position.

The plain way masks the rest of the window out of attention. Where the model takes position ids, the rest need
not be computed at all, and a span of five tokens costs a twentieth of its window.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import torch

from factorize.model.transformer import Transformer


@dataclass(frozen=True)
class Span:
    ids: np.ndarray  # of the whole window
    token: int
    first: int  # the model sees `ids[first:end]`, and the special tokens
    end: int


def masked_states(model: Transformer, spans: Sequence[Span], layer: int) -> torch.Tensor:
    ids, mask, _ = model.pad([span.ids for span in spans])
    before = len(model.tokenizer.prefix)
    for row, span in zip(mask, spans, strict=True):
        row[before : before + span.first] = row[before + span.end : before + len(span.ids)] = 0
    states = model.backbone.states(layer, input_ids=ids, attention_mask=mask)
    return states[range(len(spans)), [before + span.token for span in spans]]


def cut_states(model: Transformer, spans: Sequence[Span], layer: int) -> torch.Tensor:
    ids, mask, _ = model.pad([span.ids[span.first : span.end] for span in spans])
    before, positions = len(model.tokenizer.prefix), torch.zeros_like(ids)
    for row, span in zip(positions, spans, strict=True):
        suffix = slice(before + len(span.ids), model.special_tokens + len(span.ids))
        kept = np.r_[:before, before + span.first : before + span.end, suffix]
        row[: len(kept)] = torch.from_numpy(kept)
    positions += model.backbone.first_position()
    states = model.backbone.states(layer, input_ids=ids, attention_mask=mask, position_ids=positions)
    return states[range(len(spans)), [before + span.token - span.first for span in spans]]


class SpanReader:
    def __init__(self, model: Transformer) -> None:
        self._model = model
        # Some models ignore position ids and some refuse them, so the two ways are tried against each other.
        ids = model.tokenizer.ordinary()[-min(12, model.max_window - model.special_tokens) :]
        trial, layer = [Span(ids, len(ids) // 2, len(ids) // 2, len(ids) // 2 + 1)], model.depth
        plain = masked_states(model, trial, layer)
        try:
            difference = float((cut_states(model, trial, layer) - plain).norm() / plain.norm())
        except TypeError:
            difference = np.inf
        self.cuts = difference < (1e-4 if model.dtype == "float32" else 2e-2)

    def states(self, spans: Sequence[Span], layer: int) -> np.ndarray:
        """(spans, width)"""
        model, read = self._model, cut_states if self.cuts else masked_states
        lengths = np.array([span.end - span.first if self.cuts else len(span.ids) for span in spans], int)
        return model.rows_in_batches(lengths, model.width, lambda batch: read(model, [spans[n] for n in batch], layer))
