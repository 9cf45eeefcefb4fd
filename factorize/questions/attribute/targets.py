"""Find the tokens or the label that a user names as an answer.

A word can be two tokens: one with a space before it, and one without. A user who types the space, or `##` for none, has
chosen. Otherwise the spelling of the text decides, unless the model finds the other token far likelier.
"""

import math
import re
from collections.abc import Callable

from torch import Tensor

from factorize.corpus.words import is_unspaced
from factorize.errors import FactorizeError
from factorize.model.predictor import MASKED, Predictor
from factorize.model.prompts import Prompt

_ATTACHED = re.compile(r"##(?=\w)")
_OPENING = "([{$£€“‘"
# The end of a text after which a word follows with no space: a hyphen, a slash, or an opening bracket or quote.
_TAKES_NO_SPACE = re.compile(rf"""(?:\S[-–—/_'’@]|[{re.escape(_OPENING)}<#¿¡]|(?:^|[\s(\[])["'])$""")
# A model seldom predicts these, since "walking" is one token to it. So it cannot show that they are attached.
_ENDINGS = ("s", "es", "ed", "ing", "ly", "er", "ers", "est", "ness", "n't")
_FAR_LIKELIER = math.log(20)


class UnusableError(FactorizeError):
    """A prediction cannot be explained. `cause` is a short text by which such failures are counted."""

    def __init__(self, message: str, cause: str = "") -> None:
        super().__init__(message)
        self.cause = cause


def find_label(predictor: Predictor, name: str) -> int:
    try:
        return predictor.label_number(name)
    except FactorizeError as error:
        raise UnusableError(str(error), "a label that the model lacks") from None


def _is_spaced(before: str, word: str) -> bool:
    """Say whether a writer would put a space between a text and the word that follows it."""
    if is_unspaced(word[0]) or _TAKES_NO_SPACE.search(before[-2:]) or (before[-1:] + word[0]).isdigit():
        return False
    if word in _ENDINGS and before[-1].isalpha():
        return False
    return word[0].isalnum() or word[0] in _OPENING


def _ids_after(prompt: Prompt, before: str, spelled: str) -> list[int]:
    """Return the tokens that add `spelled` to a text, while the text keeps its own tokens."""
    start, whole, alone = (prompt.cutter.tokens(text)[:, 0].tolist() for text in (before, before + spelled, spelled))
    if whole[: len(start)] == start:
        return whole[len(start) :]
    first = re.split(r"(?<=\w)\b", spelled, maxsplit=1)[0]
    if (attached := prompt.cutter.model.tokenizer.continuation(first)) is None:
        return alone
    return [attached, *alone[len(prompt.cutter.tokens(first)) :]]


def _readings(prompt: Prompt, is_masked: bool, word: str) -> list[list[int]]:
    """Return the tokens of each way to read a word. The way that the spelling suggests comes first."""
    before = prompt.text[: prompt.masks()[0][0]] if is_masked else prompt.text
    named = prompt.cutter.model.tokenizer.entry(word) if word.startswith(("##", "Ġ", "▁")) else None
    if named is not None and word.strip("#"):
        return [[named]]
    has_space, before = before[-1:].isspace(), before.rstrip() if is_masked else before
    if _ATTACHED.match(word):
        spellings = [word[2:]]
    elif not word or word[0].isspace():
        spellings = [word]
    elif has_space or not before:
        spellings = [" " * (has_space and is_masked) + word]
    else:
        spellings = [f" {word}", word] if not is_masked and _is_spaced(before, word) else [word, f" {word}"]
    return [_ids_after(prompt, before, spelled) for spelled in spellings]


def find_tokens(predictor: Predictor, prompt: Prompt, logits: Callable[[], Tensor], words: str) -> list[int]:
    """Return the ids of the tokens that put some words at the place of the prediction.

    `logits` gives the model's own logits there.
    """
    ids, *others = _readings(prompt, predictor.kind == MASKED, words)
    tokenizer, name = predictor.model.tokenizer, predictor.model.name
    for other in others:
        if ids and len(other) == 1 and other != ids and logits()[other[0]] > logits()[ids[0]] + _FAR_LIKELIER:
            ids = other
    if not ids or (tokenizer.unknown in ids and tokenizer.unknown not in tokenizer.special_ids):
        raise UnusableError(f"{words!r} is not in the vocabulary of {name}.", "a target outside the vocabulary")
    return ids
