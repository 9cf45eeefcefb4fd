"""Checks on the numbers and texts that callers pass, which may be anything."""

import math
import operator
from collections.abc import Iterable
from dataclasses import is_dataclass
from numbers import Real
from typing import Any, SupportsIndex

from factorize.config import PathLike
from factorize.corpus.chats import is_chat
from factorize.corpus.passages import valid_text
from factorize.corpus.words import find_word
from factorize.errors import FactorizeError, option, wrong_value

Numbers = int | Iterable[int]
Factors = SupportsIndex | Iterable[SupportsIndex]  # numbers, or `Factor`s
Paths = PathLike | Iterable[PathLike]
Texts = str | Iterable[str]
MOST_CHARACTERS = 1_000_000  # of the texts of one question


class Files(list[PathLike]):
    """The paths that a user gave, which may be files, folders, globs or data sets on the Hub."""


def listed(given: Any) -> list[Any]:
    """Return the items of an iterable as a list, or else a list of the one value. A string is one value."""
    return list(given) if isinstance(given, Iterable) and not isinstance(given, str) else [given]


def whole_number(value: object, name: str) -> int:
    """Return any integer as an int. A `Factor` has a number too, but that is no layer and no count."""
    try:
        return operator.index(None if is_dataclass(value) else value)  # type: ignore[arg-type]
    except TypeError:
        raise wrong_value(name, "a whole number", value) from None


def _within(value: Any, name: str, least: float | None, most: float | None) -> Any:
    if (least is not None and value < least) or (most is not None and value > most):
        raise wrong_value(name, f"at least {least:,}" if most is None else f"from {least:,} to {most:,}", value)
    return value


def check_count(value: object, name: str, least: int = 1, most: int | None = None) -> int:
    return _within(whole_number(value, name), name, least, most)


def check_number(value: object, name: str, least: float | None = None, most: float | None = None) -> float:
    if not (isinstance(value, Real) and math.isfinite(value)):
        raise wrong_value(name, "a finite number", value)
    return float(_within(value, name, least, most))


def check_choice(value: object, name: str, choices: Iterable[str]) -> str:
    """Return one of the choices, which may be given in any letter case."""
    if not isinstance(value, str) or value.lower() not in choices:
        raise wrong_value(name, f"one of {', '.join(choices)}", value)
    return value.lower()


def check_strings(**given: object) -> None:
    for name, value in given.items():
        if not isinstance(value, str | None):
            raise wrong_value(name, "a string", value)


def check_texts(given: Texts) -> list[str]:
    texts, size = [], 0
    for text in given if isinstance(given, Iterable) and not isinstance(given, str) else [given]:
        if not isinstance(text, str):
            raise FactorizeError(f"A text must be a string; got {type(text).__name__}.")
        if (size := size + len(text) + 1) > MOST_CHARACTERS + 1:
            raise FactorizeError(f"The text is over {MOST_CHARACTERS:,} characters long. Give the part that matters.")
        texts.append(valid_text(text))
    return texts


def check_text(given: Any, name: str) -> str:
    if not isinstance(given, str):
        raise wrong_value(name, "a string", given)
    return check_texts(given)[0]


def check_prompt(given: Any, name: str) -> str | list[Any]:
    """Return a text, or a chat as a list of messages."""
    if not (isinstance(given, str) or (is_chat(given) and len(given))):
        raise wrong_value(name, "a string, or a chat as a list of messages", given)
    return check_text(given, name) if isinstance(given, str) else list(given)


def as_chat(prompt: str | list[Any]) -> list[Any]:
    """Return a prompt as a list of messages, in which a plain text is the user's message."""
    return [{"role": "user", "content": prompt}] if isinstance(prompt, str) else prompt


def find_position(text: str, word: str | None, occurrence: int, position: int | None) -> int:
    """Return the offset of a character of the token that a user means by a word or by a position."""
    if (word is None) == (position is None):
        raise FactorizeError(f"Say which token is meant: give either {option('word')} or {option('position')}.")
    if position is None:
        return find_word(text, word or "", occurrence)
    if position >= len(text):
        raise FactorizeError(f"Position {position} is past the end of the text, which has {len(text):,} characters.")
    return position
