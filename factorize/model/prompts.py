"""Turn a text or a chat into the input from which a model makes a prediction."""

import re
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from factorize.corpus.chats import read_chat
from factorize.corpus.framed import Framed, frame
from factorize.errors import FactorizeError
from factorize.model.cutting import Cutter


@dataclass(frozen=True)
class Prompt:
    """A text, and the way in which it is tokenized."""

    text: str
    cutter: Cutter
    is_chat: bool = False

    @classmethod
    def of(cls, cutter: Cutter, given: str | list[Any]) -> "Prompt":
        """Make a prompt from a text or a list of messages. A chat is rendered up to the assistant's reply."""
        if isinstance(given, str):
            return cls(given, cutter)
        model = cutter.model
        if not model.tokenizer.template.exists:
            raise FactorizeError(f"{model.name} has no chat template. Give plain text, or use a chat model.")
        text = model.tokenizer.template.prompt(read_chat(given, {}, "The chat"))
        return cls(text, replace(cutter, obeys_special=True), is_chat=True)

    def masks(self) -> list[tuple[int, int]]:
        """Return the span of each [MASK], or of the model's own mask token, in the text."""
        own = re.escape(self.cutter.model.tokenizer.mask_text or "[MASK]")
        return [match.span() for match in re.finditer(rf"\[MASK]|{own}", self.text, re.IGNORECASE)]

    def tokens(self, is_masked: bool) -> tuple[np.ndarray, int]:
        """Return the table (tokens, 3) of the text, and the row at which the prediction is read."""
        cutter, text, model = self.cutter, self.text, self.cutter.model
        if not is_masked:
            if not len(table := cutter.tokens(text)):
                raise FactorizeError("The text has no tokens. Give the words that come before the one to predict.")
            return table, len(table) - 1
        if len(masks := self.masks()) != 1:
            raise FactorizeError(
                f"{model.name} predicts a masked word, so the text needs one [MASK], as in 'She [MASK] early.' "
                f"It has {len(masks)}."
            )
        [(start, end)] = masks
        left, right = map(cutter.tokens, (text[:start].rstrip(), text[end:]))  # the space before belongs to the mask
        return np.concatenate([left, [[model.tokenizer.mask, start, end]], right + np.array([0, end, end])]), len(left)

    def framed(self, table: np.ndarray) -> Framed:
        """Return a table of the prompt's tokens as one window. A whole chat has only its template's special tokens."""
        whole = self.cutter.whole(self.text, table)
        return frame(whole.table[whole.kept], [], []) if self.is_chat and not table[0, 1] else whole
