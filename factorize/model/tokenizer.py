"""Tokenize text with character offsets, and find the special tokens that go around a window."""

import copy
import hashlib
import json
import re
from functools import cached_property
from typing import Any

import numpy as np
from tokenizers import AddedToken, Regex, Tokenizer as Backend, models, pre_tokenizers, processors

from factorize.errors import FactorizeError, setting
from factorize.model.chat_template import ChatTemplate

# Its ids show what a tokenizer does to case, accents, digits and spaces, which its vocabulary does not.
_SAMPLE = "The naïve Façade wasn't 1,234 metres\nhigh -- 東京."
_SPACE_MARKS = ("▁", "Ġ")  # what a vocabulary writes for the space before a word


def _by_characters(given: Any) -> Backend:
    vocabulary = given.get_vocab()
    letters = "".join(rf"\x{{{ord(piece):x}}}" for piece in vocabulary if len(piece) == 1)
    backend = Backend(models.WordLevel(vocabulary, unk_token=given.unk_token))
    # A run of characters that are not in the vocabulary becomes one unknown token.
    each_letter = pre_tokenizers.Split(Regex(f"[{letters}]"), "isolated")
    backend.pre_tokenizer = pre_tokenizers.Sequence([pre_tokenizers.WhitespaceSplit(), each_letter])
    backend.add_special_tokens([AddedToken(token, special=True) for token in given.all_special_tokens])

    def template(*names: str) -> list[str]:
        framed = given.convert_ids_to_tokens(
            given.build_inputs_with_special_tokens(*[[given.unk_token_id]] * len(names))
        )
        waiting = iter(names)
        return [next(waiting) if token == given.unk_token else token for token in framed]

    named = [(token, vocabulary[token]) for token in given.all_special_tokens]
    backend.post_processor = processors.TemplateProcessing(template("$A"), template("$A", "$B"), named)
    return backend


def _backend_of(given: Any) -> Backend:
    """Return a private fast tokenizer, with offsets, that gives the same ids as `given`.

    A Python tokenizer has no offsets. It is rebuilt if it takes one character at a time, as those of protein models do,
    and refused otherwise.
    """
    if hasattr(given, "backend_tokenizer"):
        return Backend.from_str(given.backend_tokenizer.to_str())
    try:
        backend, pieces = _by_characters(given), given.get_vocab()
        letters = "".join(sorted(piece for piece in pieces if len(piece) == 1))
        longer = [piece for piece in pieces if len(piece) > 1 and not piece.startswith("<")][:200]
        samples = [letters, " ".join(letters[::-1]), f"{letters[:3]}\n{letters[3:]}", "The naïve 東京 road.", *longer]
        if all(backend.encode(text).ids == given(text)["input_ids"] for text in samples):
            return backend
    except Exception:  # the tokenizer is of another kind, and tokenizers raises plain Exception
        pass
    raise FactorizeError(
        f"The tokenizer {type(given).__name__} gives no character offsets, so its tokens cannot be traced "
        "to the text. Use a model that has a tokenizer.json."
    )


class Tokenizer:
    """A private copy of a Hugging Face tokenizer, set so that users' text is never cut or padded.

    A special token's name in a text is read as ordinary characters, unless the caller passes `obeying`.
    """

    def __init__(self, given: Any, causal: bool) -> None:
        self.given = given  # only to be saved beside an edited model
        self.template, self._backend = ChatTemplate(given), _backend_of(given)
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

        self._sample = framed = self._backend.encode("a")
        real = [at for at, special in enumerate(framed.special_tokens_mask) if not special]
        self._own_prefix, self._own_suffix = framed.ids[: real[0]], framed.ids[real[-1] + 1 :]
        self.prefix: list[int] = self._own_prefix
        self.suffix: list[int] = [] if causal else self._own_suffix
        self._gives_segments = "token_type_ids" in given.model_input_names
        if causal and not self.prefix:
            # The first position of a causal model is an attention sink with a huge norm, so no real token goes there.
            self.prefix = [id for id in (given.bos_token_id, given.eos_token_id) if id is not None][:1]
        self._control = np.zeros(self.size, bool)
        self._control[[id for id in given.all_special_ids if id is not None and id < self.size]] = True
        added = self._backend.get_added_tokens_decoder().items()
        self._special = {id: token.content for id, token in added if token.special or self._control[id]}
        # A mask or an unknown token stands for a word, unless it is also the one that ends a text, as in GPT-2.
        wordlike = {self.mask, self.unknown} - {given.eos_token_id}
        self.special_ids: list[int] = sorted(set(self._special) - wordlike)
        self._space_marks = [id for id in map(self._backend.token_to_id, _SPACE_MARKS) if id is not None]

    def with_line_break(self) -> "Tokenizer":
        """Return a tokenizer that also puts a line break before each text, where it counts as a special token."""
        if not len(added := self(["\n"])[0]):
            raise FactorizeError(f"This model's tokenizer drops line breaks, so give {setting('sink_token', 'none')}.")
        longer = copy.copy(self)
        longer.prefix = [*self.prefix, int(added[-1, 0])]
        return longer

    @cached_property
    def _obeying(self) -> Any:
        backend = Backend.from_str(self._backend.to_str())
        backend.encode_special_tokens = False
        return backend

    @cached_property
    def _spelled(self) -> re.Pattern:
        return re.compile("|".join(map(re.escape, self._special.values())) or "(?!)")

    def special_in(self, text: str) -> str | None:
        """Return the first special token whose name occurs in a text, or None."""
        return match[0] if (match := self._spelled.search(text)) else None

    def are_special(self, text: str, table: np.ndarray) -> np.ndarray:
        """Return a mask of a table's special tokens. The unknown token is ordinary where it stands for other text."""
        special = np.isin(table[:, 0], list(self._special))
        for row in np.flatnonzero(special & (table[:, 0] == self.unknown)):
            special[row] = text[table[row, 1] : table[row, 2]].strip() == self._special[table[row, 0]]
        return special

    def frame_for(self, table: np.ndarray, is_start: bool = True) -> tuple[list[int], list[int]]:
        """Return the special tokens to put before and after a table of tokens, except those that it already has.

        A text that starts with a special token needs no other as an attention sink.
        """
        ids = table[: len(self.prefix), 0].tolist()
        own = self._own_prefix
        has_prefix = ids == self.prefix or (ids[: len(own)] == own if own else is_start and ids[0] in self._special)
        has_suffix = table[len(table) - len(self.suffix) :, 0].tolist() == self.suffix
        return [] if has_prefix else self.prefix, [] if has_suffix else self.suffix

    def own_frame_for(self, table: np.ndarray) -> tuple[list[int], list[int]]:
        """Do as `frame_for`, but add exactly what the model's own tokenizer adds, as a classifier needs."""
        ids, prefix, suffix = table[:, 0].tolist(), self._own_prefix, self._own_suffix
        return [] if ids[: len(prefix)] == prefix else prefix, [] if ids[-len(suffix) :] == suffix else suffix

    @cached_property
    def _pair(self) -> tuple[Any, list[int]]:
        """Return the encoding of a sample pair of texts, and the positions of its ordinary tokens."""
        paired = self._backend.encode("a", "a")
        return paired, [at for at, special in enumerate(paired.special_tokens_mask) if not special]

    @property
    def between(self) -> list[int]:
        """Return the special tokens that the tokenizer puts between the two texts of a pair."""
        paired, real = self._pair
        return paired.ids[real[len(real) // 2 - 1] + 1 : real[len(real) // 2]]

    @property
    def second_type(self) -> int:
        paired, real = self._pair
        return paired.type_ids[real[-1]]

    def second_start(self, ids: np.ndarray) -> int | None:
        """Return where the second text starts in a model's input, if that has the tokens that separate a pair."""
        between, listed = self.between, ids.tolist()
        ends = range(len(between) + 1, len(listed) - len(self.suffix)) if between else ()
        return next((end for end in ends if listed[end - len(between) : end] == between), None)

    def segments(self, length: int, second: int | None) -> np.ndarray | None:
        """Return the token type ids of an input whose second text starts at `second`, or None if all of them are 0."""
        types, sample = np.zeros(length, np.int64), self._sample if second is None else self._pair[0]
        if second is not None:
            types[second:] = self.second_type
        types[-1] = sample.type_ids[-1]  # XLNet's last token has a type of its own
        return types if self._gives_segments and types.any() else None

    def entry(self, spelling: str) -> int | None:
        """Return the id of the vocabulary's entry that is spelled exactly so, as `Ġthe` and `##ing` are."""
        return self._backend.token_to_id(spelling)

    def continuation(self, word: str) -> int | None:
        """Return the id of the token that adds `word` to the word before it, if the vocabulary has one."""
        mark = getattr(self._backend.model, "continuing_subword_prefix", None) or ""
        return self.entry(mark + word) if word.isascii() or mark or self.entry("Ġ") is None else None

    def __call__(self, texts: list[str], obeying: bool = False) -> list[np.ndarray]:
        """Return an array (tokens, 3) of id, start and end for each text."""
        tables = []
        encodings = (self._obeying if obeying else self._backend).encode_batch(texts, add_special_tokens=False)
        for text, encoding in zip(texts, encodings, strict=True):
            table = np.empty((len(encoding), 3), np.int32)
            if len(table):
                table[:, 0], table[:, 1:] = encoding.ids, encoding.offsets
            if self.unknown is not None and not obeying:
                # T5's `</s>` is also an ordinary piece of its vocabulary, which no setting turns off.
                table[self._control[table[:, 0]], 0] = self.unknown
            for row in (row for mark in self._space_marks for row in np.flatnonzero(table[:, 0] == mark)):
                # A space that the tokenizer itself put before a word is given that word's first letter as its span.
                if text[table[row, 1] : table[row, 2]].strip() not in ("", *_SPACE_MARKS):
                    table[row, 2] = table[row, 1]
            tables.append(table)
        return tables

    def piece(self, id: int) -> str:
        """Return a vocabulary entry as text, for a token that has no span, such as a predicted one."""
        return self.text_of([id])

    def text_of(self, ids: list[int]) -> str:
        return self._backend.decode(ids, skip_special_tokens=False)

    def ordinary(self) -> np.ndarray:
        """Return the ids of all tokens except the control tokens."""
        return np.flatnonzero(~self._control)

    def fingerprint(self) -> str:
        vocabulary = sorted(self._backend.get_vocab(with_added_tokens=False).items())
        content = [vocabulary, self([_SAMPLE])[0][:, 0].tolist(), self.prefix, self.suffix]
        return hashlib.sha256(json.dumps(content).encode()).hexdigest()
