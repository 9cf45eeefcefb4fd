"""Split a text into sentences, without knowing its language.

A table may mix languages, and much of it is typed without capitals. So the rules go by marks and by the shape of words,
and only the commonest abbreviations are listed.
"""

import re
from collections.abc import Iterator

LONGEST_SENTENCE = 1000  # characters. A longer stretch without any mark is cut between words.
_CLOSING = "\"'”’“»)\\]」』）】*_"
_THAI_OR_LAO = "\u0e00-\u0eff"
_ENDS = re.compile(
    # These marks of other scripts never stand in an abbreviation, and need no space after them.
    rf"(?P<sure>[。！？｡؟۔।॥։።፧။។\u037e]+[{_CLOSING}]*|\n\s*\n)"
    rf"|(?<![.!?…])(?P<marks>[.!?…]++)(?P<closing>[{_CLOSING}]*+)"
    r"|(?P<line>\n)"
    rf"|(?<=[{_THAI_OR_LAO}])(?P<space> )(?=[{_THAI_OR_LAO}])"
).finditer
_ABBREVIATIONS = frozenset(
    "mr mrs ms dr prof st mt jr sr sra srta dra mme mlle hr fr sig dott gen gov sen rep rev lt col capt sgt vs fig cf "
    "ca approx dept inc ltd co corp vol pp nr bzw ggf vgl evtl jan feb aug sept oct nov dec ул им стр".split()
)
_BEFORE_AN_ORDINAL = frozenset("am im vom zum zur bis der die das den dem".split())  # as in "am 3. Oktober"
_LAST_WORDS = re.compile(r"(?:(\w+) )?((?:\w+\.)*\w+)$").search
_NEXT = re.compile(r"(\s*)(\S{0,3})").match
_LIST_MARK = re.compile(r"[-*•#>]|\d+[.)]").match
_HAS_WORD = re.compile(r"\w").search
_MAY_BE_ABBREVIATED = re.compile(r"[^aeiouy\W]{2,4}|etc|usw|min|hrs|oz|lbs?", re.ASCII).fullmatch
_FULL_LINE = 60  # characters, from which a line may have been wrapped
_THAI_SENTENCE = 30  # characters. Thai has a space between phrases too.


def _period_ends(text: str, start: int, at: int, following: str) -> bool:
    """Say whether the period at `at` ends the sentence that began at `start`."""
    if not (found := _LAST_WORDS(text[max(start, at - 30) : at])):
        return True
    before, word = (found[1] or "").lower(), found[2].lower()
    if word.isdigit():
        return not (before in _BEFORE_AN_ORDINAL or (at - start < 10 and text[start:at].strip(" \n*#") == word))
    last = word.rpartition(".")[2]
    is_initial = len(last) == 1 and last != last.upper() and text[at - 2 : at - 1] not in ("'", "’")
    if is_initial or word in _ABBREVIATIONS or (word == "no" and following[:1].isdigit()):
        return False
    return not (following[:1].islower() and _MAY_BE_ABBREVIATED(word))


def _is_end(text: str, start: int, found: re.Match) -> bool:
    gap, following = _NEXT(text, found.end()).groups()  # type: ignore[union-attr]
    if found["line"]:
        is_wrapped = following[:1].islower() or found.start() - text.rfind("\n", 0, found.start()) > _FULL_LINE
        return not is_wrapped or _LIST_MARK(following) is not None
    if not (marks := found["marks"]):
        return bool(found["sure"]) or found.start() - start >= _THAI_SENTENCE
    if not gap:  # The space was forgotten, as in "It was late.Then we left".
        before = text[max(0, found.start() - 2) : found.start()]
        if not (before.isalpha() and before.islower() and following.isalpha() and following[:2].istitle()):
            return False
    if marks == ".":
        return _period_ends(text, start, found.start(), following)
    return not (following[:1].islower() and (found["closing"] or marks[-1] in ".…"))


def _pieces(text: str, start: int, end: int) -> Iterator[tuple[int, int]]:
    """Yield a span without the spaces around it, in several pieces if it is too long."""
    while start < end:
        stop = end
        if end - start > LONGEST_SENTENCE:
            space = text.rfind(" ", start + LONGEST_SENTENCE // 2, start + LONGEST_SENTENCE)
            stop = space if space > 0 else start + LONGEST_SENTENCE
        if (piece := text[start:stop]).strip():
            yield stop - len(piece.lstrip()), start + len(piece.rstrip())
        start = stop


def split_sentences(text: str) -> list[tuple[int, int]]:
    """Return the span of each sentence. Marks and emoji that stand alone belong to the sentence beside them."""
    bounds = [0]
    for found in _ENDS(text):
        if _is_end(text, bounds[-1], found):
            bounds.append(found.end())
    spans: list[tuple[int, int]] = []
    for start, end in zip(bounds, [*bounds[1:], len(text)], strict=True):
        if spans and not (_HAS_WORD(text, start, end) and _HAS_WORD(text, *spans[-1])):
            start = spans.pop()[0]
        spans.append((start, end))
    return [piece for span in spans for piece in _pieces(text, *span)]
