"""Everything that a rule can ask about a token. Searching, scoring and running a rule all read this one table.

A token has *traits* in several *slots*: its `word`, its `piece` of that word, the words just `before` and `after`, the
words `nearby`, its `position`, and the tokens at fixed distances, such as `-2`. A word's traits are its spelling, its
shape, its English word class and its ending.
"""

import re
from bisect import bisect_right
from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import TypeVar
from unicodedata import category

import numpy as np
from scipy.sparse import csc_matrix, csr_matrix

from factorize.corpus.windows import Window
from factorize.corpus.words import split_words, trim
from factorize.errors import FactorizeError
from factorize.factors.descriptions import QUOTING_TRAITS, Rule
from factorize.store.arrays import bounds_of

# Each word class has its name in a description, and its members.
_CLASSES = {
    "month": ("a month", "january february march april may june july august september october november december"),
    "weekday": ("a day of the week", "monday tuesday wednesday thursday friday saturday sunday"),
    "number": (
        "a number word",
        "zero one two three four five six seven eight nine ten eleven twelve thirteen fourteen fifteen sixteen "
        "seventeen eighteen nineteen twenty thirty forty fifty sixty seventy eighty ninety hundred thousand million "
        "billion trillion",
    ),
    "ordinal": ("an ordinal word", "first second third fourth fifth sixth seventh eighth ninth tenth eleventh twelfth"),
    "article": ("an article", "a an the"),
    "demonstrative": ("a demonstrative", "this that these those"),
    "quantifier": ("a quantifier", "all any both each every few many most much several some various numerous"),
    "pronoun": ("a personal pronoun", "i you he she it we they me him her us them"),
    "possessive": ("a possessive pronoun", "my your his her its our their"),
    "reflexive": ("a reflexive pronoun", "myself yourself himself herself itself ourselves themselves"),
    "relative": ("a relative or question word", "who whom whose which what where when why how"),
    "preposition": (
        "a preposition",
        "about above across after against along among around at before behind below between beyond by during for "
        "from in inside into near of off on onto outside over through throughout to toward towards under until upon "
        "with within without",
    ),
    "conjunction": ("a coordinating conjunction", "and or but nor"),
    "subordinator": ("a subordinating conjunction", "although because if since though unless whereas whether while"),
    "be": ("a form of “be”", "am is are was were be been being"),
    "have": ("a form of “have”", "have has had having"),
    "do": ("a form of “do”", "do does did done doing"),
    "modal": ("a modal verb", "can cannot could may might must shall should will would"),
    "negation": ("a negation", "no not never none nothing nobody neither nor cannot"),
}
# Each shape has its name in a description, and the test that a word must pass.
_SHAPES: dict[str, tuple[str, Callable[[str], object]]] = {
    "number": ("a number", re.compile(r"\d+").fullmatch),
    "digit": ("a single digit", re.compile(r"\d").fullmatch),
    "two-digits": ("a two-digit number", re.compile(r"\d\d").fullmatch),
    "three-digits": ("a three-digit number", re.compile(r"\d\d\d").fullmatch),
    "year": ("a year", re.compile(r"1\d\d\d|20\d\d").fullmatch),
    "ordinal": ("an ordinal in digits", re.compile(r"\d+(st|nd|rd|th)").fullmatch),
    "mixed": ("a word with digits in it", re.compile(r"(?=.*\d)(?=.*[^\W\d_]).+").fullmatch),
    "letter": ("a single letter", re.compile(r"[^\W\d_]").fullmatch),
    "space": ("white space", re.compile(r"\s+").fullmatch),
    "lower": ("a lower-case word", lambda word: word.isalpha() and word.islower()),
    "capitalised": ("a capitalised word", lambda word: word[0].isupper() and not (len(word) > 1 and word.isupper())),
    "capitals": ("a word in capitals", lambda word: len(word) > 1 and word.isupper()),
    "punctuation": ("a punctuation mark", lambda word: category(word[0])[0] == "P"),
    "symbol": ("a symbol", lambda word: category(word[0])[0] == "S"),
    "non-ascii": ("a word with letters outside ASCII", lambda word: category(word[0])[0] == "L" and not word.isascii()),
}
_ENDINGS = "s ed ing ly er est or ion ment ness ity ence ance ism ist al ic ive ous ful less able an ese ize ate"
_SHORTEST_STEM = 3

NAMES = {f"class:{key}": name for key, (name, _) in _CLASSES.items()}
NAMES |= {f"shape:{key}": name for key, (name, _) in _SHAPES.items()}
NAMES |= {f"ending:{ending}": f"a word ending in -{ending}" for ending in _ENDINGS.split()}

_CLASSES_OF = defaultdict[str, list[str]](list)
for _key, (_, _members) in _CLASSES.items():
    for _member in _members.split():
        _CLASSES_OF[_member].append(f"class:{_key}")
Key = TypeVar("Key", bound=Hashable)

NEARBY_WORDS = 10  # on each side
DISTANCES = (-1, 1, -2, 2, -3, 3, -4, 4)  # in tokens. A protein is one word, so its letters have no word before them.
EDGE = "edge:"  # stands before the first word of a window, and after the last
_POSITION_STEPS = (1, 4, 16, 64)


def word_traits(word: str) -> list[str]:
    """Return the traits of a word, the word itself among them."""
    folded = word.casefold()
    endings = [e for e in _ENDINGS.split() if folded.endswith(e) and len(folded) >= len(e) + _SHORTEST_STEM]
    shapes = [f"shape:{key}" for key, (_, test) in _SHAPES.items() if test(word)]
    return [f"is:{folded}", *shapes, *_CLASSES_OF.get(folded, ()), *(f"ending:{e}" for e in endings)]


def _topic_traits(word: str) -> list[str]:
    """Return the word itself if it can show a topic. Function words, numbers and punctuation cannot."""
    folded = word.casefold()
    is_content = word[0].isalpha() and folded not in _CLASSES_OF and (len(word) > 2 or not word.isascii())
    return [f"is:{folded}"] * is_content


@dataclass(frozen=True)
class Slot:
    traits: list[str]  # the traits that quote the corpus come last
    holders: csr_matrix  # (tokens, traits) bool

    @cached_property
    def by_trait(self) -> csc_matrix:
        return self.holders.tocsc()

    @cached_property
    def _numbers(self) -> dict[str, int]:
        return {trait: number for number, trait in enumerate(self.traits)}

    def of_rows(self, rows: np.ndarray) -> "Slot":
        return Slot(self.traits, self.holders[rows])

    def matches(self, traits: Iterable[str]) -> np.ndarray:
        """Return a mask of the tokens that have one of `traits`."""
        matched, bounds = np.zeros(self.holders.shape[0], bool), self.by_trait.indptr
        for number in (self._numbers[trait] for trait in traits if trait in self._numbers):
            matched[self.by_trait.indices[bounds[number] : bounds[number + 1]]] = True
        return matched


@dataclass(frozen=True)
class TokenTraits:
    slots: dict[str, Slot]

    def of_tokens(self, tokens: np.ndarray) -> "TokenTraits":
        return TokenTraits({name: slot.of_rows(tokens) for name, slot in self.slots.items()})

    def matches(self, rule: Rule | None) -> np.ndarray:
        """Return a mask of the tokens of which a rule is true. None is true of no token."""
        if unknown := set(rule or ()) - set(self.slots):
            raise FactorizeError(f"This rule has a slot {min(unknown)!r:.40}, which needs a newer factorize.")
        masks = [self.slots[slot].matches(traits) for slot, traits in (rule or {"word": []}).items()]
        return np.logical_and.reduce(masks)


def _slot(keys: Sequence[Key], traits_of: Callable[[Key], list[str]]) -> Slot:
    """Return a slot with a row for each key. The traits of equal keys are worked out once."""
    rows: dict[Key, int] = {}
    chosen = [rows.setdefault(key, len(rows)) for key in keys]
    lists = [traits_of(key) for key in rows]
    traits = sorted({trait for own in lists for trait in own}, key=lambda t: (t.startswith(QUOTING_TRAITS), t))
    numbers = {trait: number for number, trait in enumerate(traits)}
    columns = [numbers[trait] for own in lists for trait in own]
    parts = np.ones(len(columns), bool), columns, bounds_of([len(own) for own in lists])
    return Slot(traits, csr_matrix(parts, (len(lists), len(traits)))[chosen])


def _piece_traits(key: tuple[str, bool, bool]) -> list[str]:
    piece, starts_word, ends_word = key
    if starts_word:
        return [f"is:{piece}", "part:whole"] if ends_word else [f"start:{piece}", "part:first"]
    return [f"later:{piece}", "part:later", "part:last" if ends_word else "part:middle"]


def _position_traits(key: tuple[int, bool, str | None]) -> list[str]:
    index, is_last, role = key
    ranges = [f"at:{index // step * step + 1}-{(index // step + 1) * step}" for step in _POSITION_STEPS]
    return [*ranges, *["at:last"] * is_last, *[f"role:{role}"] * (role is not None)]


def _nearby(words: list[str], windows: np.ndarray) -> Slot:
    """Return a row for each word, with the topic words around it. `windows` has the number of each word's window."""
    own = _slot(words, lambda word: _topic_traits(word) if word else [])
    pairs = [np.flatnonzero(windows[gap:] == windows[:-gap]) for gap in range(1, NEARBY_WORDS + 1)]
    left, right = np.concatenate(pairs), np.concatenate([first + gap for gap, first in enumerate(pairs, 1)])
    band = csr_matrix((np.ones(len(left), bool), (left, right)), (len(words), len(words)))
    return Slot(own.traits, (band + band.T) @ own.holders)


def _place_tokens(window: Window, spans: list[tuple[int, int]]) -> Iterator[tuple[int, bool, tuple[str, bool, bool]]]:
    """Yield each token's word among `spans`, whether it lies in that word or only after it, and its piece's key."""
    starts = [start for start, _ in spans]
    for (_, *span), piece in zip(window.tokens.tolist(), window.pieces(), strict=True):
        start, end = trim(window.text, *span)
        place = bisect_right(starts, start if start < end else start - 1) - 1
        first, last = spans[place] if place >= 0 else (0, 0)
        has_word = start < min(end, last)
        key = (piece.strip() or piece).casefold(), not has_word or start == first, not has_word or end >= last
        yield place, has_word, key


def token_traits(windows: Sequence[Window]) -> TokenTraits:
    """Return the traits of all tokens of some windows, in order."""
    words, window_of_word, owners, pieces, positions = [""], [-1], [], [], []  # the empty word is a window's edge
    for number, window in enumerate(windows):
        spans = split_words(window.text)
        for place, has_word, key in _place_tokens(window, spans):
            owners.append((len(words) + place, has_word))
            pieces.append(key)
        positions += [(index, index == len(window.tokens) - 1, role) for index, role in enumerate(window.roles())]
        words += [*(window.text[start:end] for start, end in spans), ""]
        window_of_word += [*[number] * len(spans), -2 - number]

    # A space between words, or a special token, has no word of its own. It stands after the word `own`.
    own, has_word = np.array(owners, int).reshape(-1, 2).T
    by_word = _slot([*words, None], lambda word: word_traits(word) if word else [EDGE] * (word is not None))
    slots = {
        "word": by_word.of_rows(np.where(has_word, own, len(words))),
        "piece": _slot(pieces, _piece_traits),
        "before": by_word.of_rows(own - has_word),
        "after": by_word.of_rows(own + 1),
        "position": _slot(positions, _position_traits),
        "nearby": _nearby(words, np.array(window_of_word)).of_rows(own),
    }
    spelled = _slot([*(piece for piece, _, _ in pieces), None], lambda piece: [] if piece is None else [f"is:{piece}"])
    owner = np.repeat(np.arange(len(windows)), [len(window.tokens) for window in windows])
    for distance in DISTANCES:
        others = np.arange(len(owner)) + distance
        is_inside = (owner.take(others, mode="clip") == owner) & (others >= 0) & (others < len(owner))
        slots[f"{distance:+}"] = spelled.of_rows(np.where(is_inside, others, len(owner)))
    return TokenTraits(slots)
