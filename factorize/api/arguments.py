"""Checks on what callers pass, which may be anything."""

import math
from collections.abc import Callable, Iterable
from numbers import Real

from factorize.analysis.reader import check_count
from factorize.coding.words import find_word
from factorize.config import PathLike
from factorize.corpus.passages import valid_text
from factorize.errors import FactorizeError

Numbers = int | Iterable[int]
Paths = PathLike | Iterable[PathLike]

MOST_CHARACTERS = 1_000_000  # of the texts of one question


def check_strings(**given: object) -> None:
    for name, value in given.items():
        if not isinstance(value, str | None):
            raise FactorizeError(f"{name} must be a string; got {type(value).__name__}.")


def check_texts(given: str | Iterable[str]) -> list[str]:
    texts, size = [], 0
    for text in given if isinstance(given, Iterable) and not isinstance(given, str) else [given]:
        if not isinstance(text, str):
            raise FactorizeError(f"A text must be a string; got {type(text).__name__}.")
        if (size := size + len(text) + 1) > MOST_CHARACTERS + 1:
            raise FactorizeError(f"The text is over {MOST_CHARACTERS:,} characters long. Give the part that matters.")
        texts.append(valid_text(text))
    if not texts:
        raise FactorizeError("Give at least one text.")
    return texts


def find_position(text: str, word: str | None, occurrence: int, position: int | None) -> int:
    """A character of the token that is meant."""
    if (word is None) == (position is None):
        raise FactorizeError("Say which token is meant: give either a word of the text, or a position in it.")
    if position is None:
        return find_word(text, word or "", occurrence)
    if check_count(position, "position", 0) >= len(text):
        raise FactorizeError(f"position {position} is past the end of the text, which has {len(text):,} characters.")
    return int(position)


def check_number(value: object, flag: str) -> float:
    if not (isinstance(value, Real) and math.isfinite(value)):
        raise FactorizeError(f"{flag} must be a finite number; got {value!r}.")
    return float(value)


def distinct_numbers(numbers: Numbers, check: Callable[[int], int], kind: str) -> list[int]:
    listed = numbers if isinstance(numbers, Iterable) and not isinstance(numbers, str) else [numbers]
    if not (found := list(dict.fromkeys(map(check, listed)))):
        raise FactorizeError(f"Give at least one {kind}.")
    return found
