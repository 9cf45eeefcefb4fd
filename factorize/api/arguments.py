"""Checks on what callers pass, which may be anything."""

import math
from collections.abc import Callable, Iterable
from numbers import Real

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


def check_number(value: object, flag: str) -> float:
    if not (isinstance(value, Real) and math.isfinite(value)):
        raise FactorizeError(f"{flag} must be a finite number; got {value!r}.")
    return float(value)


def distinct_numbers(numbers: Numbers, check: Callable[[int], int], kind: str) -> list[int]:
    listed = numbers if isinstance(numbers, Iterable) and not isinstance(numbers, str) else [numbers]
    if not (found := list(dict.fromkeys(map(check, listed)))):
        raise FactorizeError(f"Give at least one {kind}.")
    return found
