"""Find words in text. A word may consist of several tokens."""

import re

from factorize.errors import FactorizeError, option

# Scripts that are written without spaces, where a run of letters is a phrase and not a word.
UNSPACED = "\u0e00-\u0eff\u1000-\u109f\u1780-\u17ff\u3040-\u30ff\u3400-\u9fff\uf900-\ufaff"
# With the combining marks of Latin, Hebrew, Arabic and the Indic scripts, which `\w` leaves out.
LETTER = rf"(?:[^\W_{UNSPACED}]|[\u0300-\u036f\u0591-\u05bd\u064b-\u065f\u0900-\u0963\u0966-\u0dff])"
_LONGEST = 40
_IS_LETTER = re.compile(LETTER).match
_LETTERS = re.compile(f"{LETTER}{{0,{_LONGEST}}}").match
_WORDS = re.compile(rf"{LETTER}+|\S|\n+").finditer
_IS_UNSPACED = re.compile(f"[{UNSPACED}]").match
_MARKED = re.compile(r"([^][]*)\[([^][]+)]([^][]*)").fullmatch


def trim(text: str, start: int, end: int) -> tuple[int, int]:
    """Return a token's span without the spaces that some tokenizers include in it, unless it has only spaces."""
    piece = text[start:end]
    return (end - len(piece.lstrip()), start + len(piece.rstrip())) if piece.strip() else (start, end)


def word_around(text: str, start: int, end: int) -> tuple[str, str]:
    """Return the whole word that a token is a piece of, and that piece. A punctuation mark is its own word."""
    start, end = trim(text, start, end)
    piece = text[start:end][:_LONGEST]
    if end > start and _IS_LETTER(text, end - 1) and (rest := _LETTERS(text, end)):
        end = rest.end()
    if _IS_LETTER(text, start) and (rest := _LETTERS(text[max(0, start - _LONGEST) : start][::-1])):
        start -= rest.end()
    return text[start:end][: 2 * _LONGEST], piece


def is_unspaced(character: str) -> bool:
    """Say whether a character is of a script that is written without spaces, as Chinese is."""
    return _IS_UNSPACED(character) is not None


def split_words(text: str) -> list[tuple[int, int]]:
    """Return the span of each word. A punctuation mark counts as a word, and so does a run of line breaks."""
    return [match.span() for match in _WORDS(text)]


def word_starts(text: str, word: str) -> list[int]:
    """Return the start of every occurrence of `word` as a whole word, in any letter case."""

    def splits_a_word(at: int) -> bool:
        return bool(at and _IS_LETTER(text, at - 1) and _IS_LETTER(text, at))

    found = re.finditer(re.escape(word), text, re.IGNORECASE) if word else []
    return [match.start() for match in found if not any(map(splits_a_word, match.span()))]


def find_word(text: str, word: str, occurrence: int = 1) -> int:
    """Return where a whole word starts in a text, in any letter case. Occurrences count from 1.

    Brackets, as in `Nish[ap]ur`, point at a piece of the word, unless the text has them too.
    """
    word, inside = word.strip(), 0
    if (marked := _MARKED(word)) and word.casefold() not in text.casefold():
        word, inside = "".join(marked.groups()), len(marked[1])
    starts = word_starts(text, word)
    if not starts:
        raise FactorizeError(
            f"The word {word!r} is not in the text {text[:60]!r}. Give one of its whole words as {option('word')}."
        )
    if not 1 <= occurrence <= len(starts):
        raise FactorizeError(
            f"The word {word!r} occurs {len(starts)} time(s), so {option('occurrence')} cannot be {occurrence}."
        )
    return starts[occurrence - 1] + inside
