"""Text to token ids with offsets, and the special tokens that frame a window."""

import hashlib
import json
from functools import cached_property
from typing import Any

import numpy as np

from factorize.errors import FactorizeError

# Its ids show what a tokenizer does to case, accents, digits and spaces, which its vocabulary does not.
_SAMPLE = "The naïve Façade wasn't 1,234 metres\nhigh -- 東京."


class Tokenizer:
    """A private copy of a Hugging Face tokenizer, set so that users' text is never cut, padded or obeyed."""

    def __init__(self, given: Any, causal: bool) -> None:
        if not hasattr(given, "backend_tokenizer"):
            raise FactorizeError(
                f"The tokenizer {type(given).__name__} gives no character offsets, so its tokens cannot be traced "
                "to the text. Use a model that has a tokenizer.json."
            )
        self._backend = type(given.backend_tokenizer).from_str(given.backend_tokenizer.to_str())
        self._backend.no_truncation()
        self._backend.no_padding()
        self._backend.encode_special_tokens = True
        self.unknown: int | None = given.unk_token_id
        self.mask: int | None = given.mask_token_id
        self.mask_text: str | None = given.mask_token
        # What stands in for a token that is taken out. Byte-level tokenizers may have no unknown token.
        blanks = (self.unknown, self.mask, given.eos_token_id, given.pad_token_id)
        self.blank: int = next((id for id in blanks if id is not None), 0)
        self.size = max(self._backend.get_vocab().values()) + 1

        framed = self._backend.encode("a")
        real = [at for at, special in enumerate(framed.special_tokens_mask) if not special]
        self.prefix: list[int] = framed.ids[: real[0]]
        self.suffix: list[int] = [] if causal else framed.ids[real[-1] + 1 :]
        if causal and not self.prefix:
            # The first position of a causal model soaks up attention and has a huge norm; no real token gets it.
            self.prefix = [id for id in (given.bos_token_id, given.eos_token_id) if id is not None][:1]
        self._causal = causal
        self._control = np.zeros(self.size, bool)
        self._control[[id for id in given.all_special_ids if id is not None and id < self.size]] = True

    @cached_property
    def _pair(self) -> tuple[Any, list[int]]:
        """One text twice, framed as a pair; and the places in it of the ordinary tokens."""
        paired = self._backend.encode("a", "a")
        return paired, [at for at, special in enumerate(paired.special_tokens_mask) if not special]

    @property
    def between(self) -> list[int]:
        """The special tokens that part two passages."""
        paired, real = self._pair
        return [] if self._causal else paired.ids[real[len(real) // 2 - 1] + 1 : real[len(real) // 2]]

    @property
    def second_type(self) -> int:
        paired, real = self._pair
        return paired.type_ids[real[-1]]

    def __call__(self, texts: list[str]) -> list[np.ndarray]:
        """For each text, an array (tokens, 3) of id, start and end."""
        tables = []
        for encoding in self._backend.encode_batch(texts, add_special_tokens=False):
            table = np.empty((len(encoding), 3), np.int32)
            if len(table):
                table[:, 0], table[:, 1:] = encoding.ids, encoding.offsets
            if self.unknown is not None:
                # T5's `</s>` is also an ordinary piece of its vocabulary, which no setting turns off.
                table[self._control[table[:, 0]], 0] = self.unknown
            tables.append(table)
        return tables

    def piece(self, id: int) -> str:
        """An entry of the vocabulary as text, for a token that stands in no text: a prediction."""
        return self._backend.decode([id], skip_special_tokens=False)

    def ordinary(self) -> np.ndarray:
        """The ids of all but the control tokens."""
        return np.flatnonzero(~self._control)

    def fingerprint(self) -> str:
        vocabulary = sorted(self._backend.get_vocab(with_added_tokens=False).items())
        content = [vocabulary, self([_SAMPLE])[0][:, 0].tolist(), self.prefix, self.suffix]
        return hashlib.sha256(json.dumps(content).encode()).hexdigest()
