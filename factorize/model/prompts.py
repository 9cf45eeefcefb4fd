"""Turn a text, a pair of texts or a chat into the input from which a model makes a prediction."""

import re
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any

import numpy as np

from factorize.corpus.chats import read_chat
from factorize.corpus.framed import ID, START, Framed, Ids, frame
from factorize.errors import FactorizeError, option
from factorize.model.cutting import Cutter

if TYPE_CHECKING:
    from factorize.model.transformer import Transformer


@dataclass(frozen=True)
class Seen:
    """A model's whole input, with any tokens that were put around the text."""

    pieces: list[str]
    ids: list[int]
    segments: list[int] | None  # the token type ids of a pair

    @classmethod
    def of(cls, model: "Transformer", ids: Ids) -> "Seen":
        window = model.framed(ids)
        segments = None if window.segments is None else window.segments.tolist()
        return cls([*map(model.tokenizer.piece, window.ids.tolist())], window.ids.tolist(), segments)


@dataclass(frozen=True)
class Prompt:
    """A question's text, and the way in which it is tokenized."""

    text: str  # a pair's has both texts, with the separating tokens spelled out
    cutter: Cutter
    is_chat: bool = False
    is_classified: bool = False  # whether a classifier reads it, and not a language model
    gap: tuple[int, int] | None = None  # the part of `text` that lies between the two texts of a pair

    @classmethod
    def of(
        cls, cutter: Cutter, given: str | list[Any], pair: str | None = None, is_classified: bool = False
    ) -> "Prompt":
        """Make a prompt from a text or a list of messages. `cutter` must be one for typed text.

        For a language model, a chat is rendered up to the assistant's reply. A classifier gets it as it is.
        """
        model, tokenizer = cutter.model, cutter.model.tokenizer
        if isinstance(given, str):
            if pair is None:
                return cls(given, cutter, False, is_classified)
            start = f"{given} {''.join(map(tokenizer.piece, tokenizer.between)) or '|'} "
            return cls(start + pair, cutter, False, is_classified, (len(given), len(start)))
        if pair is not None:
            raise FactorizeError(f"A chat takes no {option('pair')}. Give the second text as another message.")
        if not tokenizer.template.exists:
            raise FactorizeError(f"{model.name} has no chat template. Give plain text, or use a chat model.")
        rendered = tokenizer.template.render(read_chat(given, {}, "The chat"), "this chat", not is_classified)
        return cls(rendered.text, cutter, True, is_classified)

    def masks(self) -> list[tuple[int, int]]:
        """Return the span of each [MASK], or of the model's own mask token, in the text."""
        own = re.escape(self.cutter.model.tokenizer.mask_text or "[MASK]")
        return [match.span() for match in re.finditer(rf"\[MASK]|{own}", self.text, re.IGNORECASE)]

    def _tokens(self, start: int, end: int, mask: tuple[int, int] | None) -> np.ndarray:
        """Return the table (tokens, 3) of a part of the text. The span `mask` is read as the model's mask token."""
        if mask is None or not start <= mask[0] < end:
            return self.cutter.tokens(self.text[start:end]) + np.array([0, start, start])
        tokenizer = self.cutter.model.tokenizer
        own = tokenizer.mask_text or ""
        table = self.cutter.tokens(self.text[start : mask[0]] + own + self.text[mask[1] : end])
        row = table[:, ID].tolist().index(tokenizer.mask or 0)
        table[:, START:] += start
        table[row + 1 :, START:] += mask[1] - mask[0] - len(own)
        table[row, START:] = mask
        return table

    def _table(self, mask: tuple[int, int] | None) -> tuple[np.ndarray, int | None]:
        """Return the table of all the text's tokens, and the row at which the second text of a pair starts."""
        if self.gap is None:
            return self._tokens(0, len(self.text), mask), None
        (end, start), between = self.gap, self.cutter.model.tokenizer.between
        rows = np.array([[id, end + 1, start - 1] for id in between], int).reshape(-1, 3)
        first = np.concatenate([self._tokens(0, end, mask), rows])
        return np.concatenate([first, self._tokens(start, len(self.text), mask)]), len(first)

    def window(self, is_masked: bool) -> tuple[Framed, int]:
        """Return the model's input, in which all the text's tokens are kept, and the kept token that predicts."""
        model, tokenizer, masks = self.cutter.model, self.cutter.model.tokenizer, self.masks()
        if is_masked and len(masks) != 1:
            raise FactorizeError(
                f"{model.name} predicts a masked word, so the text needs one [MASK], as in 'She [MASK] early.' "
                f"It has {len(masks)}."
            )
        table, second = self._table(masks[0] if is_masked else None)
        if not len(table):
            raise FactorizeError("The text has no tokens. Give the words that come before the one to predict.")
        prefix, suffix = (tokenizer.own_frame_for if self.is_classified else tokenizer.frame_for)(table)
        if self.is_chat:  # which has only its template's special tokens
            prefix, suffix = [], []
        prefix = prefix if self.cutter.start_token else []
        window = frame(self.cutter.marked(self.text, table).table, prefix, suffix)
        second = tokenizer.second_start(window.ids) if second is None else len(prefix) + second
        row = table[:, ID].tolist().index(tokenizer.mask or 0) if is_masked else len(table) - 1
        return replace(window, segments=tokenizer.segments(len(window.ids), second)), row
