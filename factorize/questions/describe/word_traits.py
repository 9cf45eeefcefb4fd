"""The traits of one word: its shape, its English word class and its ending, each with its name in a description."""

import re
import unicodedata
from collections import defaultdict

# By key: the name in a description, and the members.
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
_SHAPES = {
    "number": ("a number", r"\d+"),
    "digit": ("a single digit", r"\d"),
    "two-digits": ("a two-digit number", r"\d\d"),
    "three-digits": ("a three-digit number", r"\d\d\d"),
    "year": ("a year", r"1\d\d\d|20\d\d"),
    "ordinal": ("an ordinal in digits", r"\d+(st|nd|rd|th)"),
    "mixed": ("a word with digits in it", r"(?=.*\d)(?=.*[^\W\d_]).+"),
    "letter": ("a single letter", r"[^\W\d_]"),
    "space": ("white space", r"\s+"),
}
_OTHER_SHAPES = {
    "lower": "a lower-case word",
    "capitalised": "a capitalised word",
    "capitals": "a word in capitals",
    "punctuation": "a punctuation mark",
    "symbol": "a symbol",
    "non-ascii": "a word with letters outside ASCII",
}
_ENDINGS = "s ed ing ly er est or ion ment ness ity ence ance ism ist al ic ive ous ful less able an ese ize ate"
_SHORTEST_STEM = 3

NAMES = {f"class:{key}": name for key, (name, _) in _CLASSES.items()}
NAMES |= {f"shape:{key}": name for key, (name, _) in _SHAPES.items()}
NAMES |= {f"shape:{key}": name for key, name in _OTHER_SHAPES.items()}
NAMES |= {f"ending:{ending}": f"a word ending in -{ending}" for ending in _ENDINGS.split()}

_CLASSES_OF = defaultdict[str, list[str]](list)
for _key, (_, _members) in _CLASSES.items():
    for _member in _members.split():
        _CLASSES_OF[_member].append(f"class:{_key}")


def _shapes(word: str) -> list[str]:
    category = unicodedata.category(word[0])[0]
    tests = {
        "lower": word.isalpha() and word.islower(),
        "capitalised": word[0].isupper() and not (len(word) > 1 and word.isupper()),
        "capitals": len(word) > 1 and word.isupper(),
        "punctuation": category == "P",
        "symbol": category == "S",
        "non-ascii": category == "L" and not word.isascii(),
    }
    matched = [key for key, (_, pattern) in _SHAPES.items() if re.fullmatch(pattern, word)]
    return [f"shape:{key}" for key in (*matched, *(key for key, passes in tests.items() if passes))]


def word_traits(word: str) -> list[str]:
    """Return the traits of a word, the word itself among them."""
    folded = word.casefold()
    endings = [e for e in _ENDINGS.split() if folded.endswith(e) and len(folded) >= len(e) + _SHORTEST_STEM]
    return [f"is:{folded}", *_shapes(word), *_CLASSES_OF.get(folded, ()), *(f"ending:{e}" for e in endings)]


def topic_traits(word: str) -> list[str]:
    """Return the word itself if it can show a topic. Function words, numbers and punctuation cannot."""
    folded = word.casefold()
    is_content = word[0].isalpha() and folded not in _CLASSES_OF and (len(word) > 2 or not word.isascii())
    return [f"is:{folded}"] * is_content
