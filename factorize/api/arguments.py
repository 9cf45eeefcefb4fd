"""Checks on the texts, positions and methods that callers pass, which may be anything."""

import os
from collections.abc import Iterable
from typing import Any

from factorize.api.numbers import check_count
from factorize.config import PathLike, Settings, parse_settings
from factorize.corpus.chats import is_chat
from factorize.corpus.passages import valid_text
from factorize.corpus.words import find_word
from factorize.errors import FactorizeError
from factorize.questions.explain.methods import SAMPLES, Method

Paths = PathLike | Iterable[PathLike]

MOST_CHARACTERS = 1_000_000  # of the texts of one question
_MOST_SAMPLES = 100_000


def check_strings(**given: object) -> None:
    for name, value in given.items():
        if not isinstance(value, str | None):
            raise FactorizeError(f"{name} must be a string; got {type(value).__name__}.")


def check_reading(reading: dict[str, Any], allowed: tuple[str, ...]) -> Settings:
    """Return the settings that some keywords give for reading files."""
    if unknown := sorted(set(reading) - set(allowed)):
        raise FactorizeError(f"There is no argument {unknown[0]!r}. Files are read with: {', '.join(allowed)}.")
    return Settings(**parse_settings(reading))


def listed_paths(paths: Paths, name: str) -> list[PathLike]:
    listed = list(paths) if isinstance(paths, Iterable) and not isinstance(paths, str) else [paths]
    if not listed or not all(isinstance(path, str | os.PathLike) for path in listed):
        raise FactorizeError(f"Give {name} as the path of a file, or as a list of paths.")
    return listed


def output_paths(out: Paths | None) -> list[PathLike]:
    return [] if out is None else listed_paths(out, "out")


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


def check_prompt(given: Any, chat: bool = False) -> str | list[Any]:
    """Return a text, or a list of messages. With `chat`, a text becomes the user's message."""
    if isinstance(given, str):
        return [{"role": "user", "content": check_texts(given)[0]}] if chat else check_texts(given)[0]
    if not (is_chat(given) and len(given)):
        raise FactorizeError(f"text must be a string, or a chat as a list of messages; got {type(given).__name__}.")
    return list(given)


def find_position(text: str, word: str | None, occurrence: int, position: int | None) -> int:
    """A character of the token that is meant."""
    if (word is None) == (position is None):
        raise FactorizeError("Say which token is meant: give either a word of the text, or a position in it.")
    if position is None:
        return find_word(text, word or "", occurrence)
    if check_count(position, "position", 0) >= len(text):
        raise FactorizeError(f"position {position} is past the end of the text, which has {len(text):,} characters.")
    return int(position)


def check_method(name: str, samples: int | None = None, seed: int = 0) -> Method:
    if not isinstance(name, str) or (name := name.lower()) not in SAMPLES:
        raise FactorizeError(f"There is no method {name!r}. Choose one of: {', '.join(SAMPLES)}.")
    if samples is not None and SAMPLES[name] is None:
        raise FactorizeError(f"The method {name!r} takes out each token once, so it takes no --samples.")
    samples = None if samples is None else check_count(samples, "--samples", 2, _MOST_SAMPLES)
    return Method(name, samples or SAMPLES[name], check_count(seed, "--seed", 0))
