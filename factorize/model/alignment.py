"""Find the token that represents each span of text, and read the states of those tokens."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np

from factorize.corpus.words import trim
from factorize.model.cutting import Cutter
from factorize.store.arrays import bounds_of

if TYPE_CHECKING:
    import torch

    from factorize.model.transformer import Transformer

PIECES = ("first", "last")


@dataclass(frozen=True)
class Alignment:
    windows: list[np.ndarray]  # the token ids of each window that holds a span
    window: np.ndarray  # (spans,) each span's index in `windows`; -1 where the tokenizer drops the whole span
    token: np.ndarray  # (spans,) the index of each span's token in its window

    @property
    def tokens(self) -> int:
        return sum(map(len, self.windows))

    @property
    def rows(self) -> np.ndarray:
        """Return each span's token (spans,), numbered across all windows. Every span must have a token."""
        return bounds_of(list(map(len, self.windows)))[self.window] + self.token

    def states(self, model: "Transformer", layers: list[int], advance: Callable[[int], None]) -> np.ndarray:
        """Return the spans' raw states (layers, spans, width). Every span must have a token."""
        wanted, spans = np.unique(self.rows, return_inverse=True)
        rows = np.full(self.tokens, -1)
        rows[wanted] = np.arange(len(wanted))
        found = np.empty((len(layers), len(wanted), model.width), np.float32)

        def take(layer_index: int, tokens: "torch.Tensor", states: "torch.Tensor") -> None:
            targets = rows[tokens.numpy()]
            found[layer_index, targets[targets >= 0]] = states.cpu().numpy()[targets >= 0]

        model.read(self.windows, layers, take, advance)
        return found[:, spans]


def align(model: "Transformer", size: int, spans: Sequence[tuple[str, int, int]], piece: str) -> Alignment:
    """Match each span (text, start, end) to the first or last token that overlaps it, in windows of `size`."""
    numbers = {text: number for number, text in enumerate(dict.fromkeys(text for text, _, _ in spans))}
    cut = Cutter(model, size).texts(list(numbers))
    rows: list[list[tuple[int, int, int, int]]] = [[] for _ in numbers]  # start, end, window, token
    for number, (text, window) in enumerate(cut):
        for token, (_, start, end) in enumerate(window.tokens.tolist()):
            start, end = trim(window.text, start, end)
            if window.text[start:end].strip():
                rows[text].append((window.offset + start, window.offset + end, number, token))
    tables = [np.array(table, int).reshape(-1, 4).T.copy() for table in rows]
    found = np.full((len(spans), 2), -1)
    for row, (whole, start, end) in zip(found, spans, strict=True):
        table = tables[numbers[whole]]
        first, last = np.searchsorted(table[1], start, "right"), np.searchsorted(table[0], end) - 1
        if first <= last:
            row[:] = table[2:, first if piece == "first" else last]
    used = np.unique(found[found[:, 0] >= 0, 0])
    windows = np.where(found[:, 0] >= 0, np.searchsorted(used, found[:, 0]), -1)
    return Alignment([cut[number][1].tokens[:, 0] for number in used], windows, found[:, 1])
