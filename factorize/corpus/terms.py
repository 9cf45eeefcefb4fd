"""The words and phrases of a text, in small letters, by which a group of texts can be told from the others."""

import re
from collections import Counter
from collections.abc import Iterator, Sequence
from math import log

from factorize.corpus.words import LETTER, UNSPACED, is_unspaced

MOST_CHARACTERS = 2000  # of a text that are read
# Links, and the handles at the start of a message, which say whom it is for and not what it is about.
_LINK = re.compile(r"\A\W{0,2}(?:rt )?(?:@\w+[:,]?\s*)+|https?://\S+|\bwww\.\S+|&\w{2,5};")
_CLAUSES = re.compile(r"[.,;:!?()\[\]\"“”…。，、！？；：\n]+(?!\d)| [-–—]+ ").split
words_of = re.compile(rf"[{UNSPACED}]|[@#]?{LETTER}+(?:['-]{LETTER}+)*").findall


def clauses(text: str) -> list[list[str]]:
    """Return the words of each stretch between punctuation marks. In Chinese, each character counts as a word."""
    plain = _LINK.sub(",", text[:MOST_CHARACTERS].lower().replace("’", "'").replace(" n't", "n't").replace(" 's", "'s"))
    return [words for part in _CLAUSES(plain) if (words := words_of(part))]


def joined(words: Sequence[str]) -> str:
    return "".join(word if is_unspaced(word[0]) else f" {word} " for word in words).replace("  ", " ").strip()


def terms(text: str) -> Iterator[str]:
    """Yield a text's words. In a script without spaces, each pair of characters stands for a word."""
    for words in clauses(text):
        if text.isascii():
            yield from words
            continue
        for at, word in enumerate(words):
            is_pair = word >= "\u0e00" and is_unspaced(word[0]) and len(words) > 1
            yield joined(words[max(at, 1) - 1 :][:2]) if is_pair else word


def telling_words(groups: Sequence[Sequence[str]]) -> Iterator[list[str]]:
    """Yield for each group a word of each of its texts, which tells that group from the others.

    A word that was taken often gives way to the next best, so that a group's words show its range.
    """
    words = {text: [*dict.fromkeys(terms(text))] or [text[:20]] for group in groups for text in group}
    overall = Counter(word for own in words.values() for word in own)
    for group in groups:
        counts, taken, chosen = Counter(word for text in group for word in words[text]), Counter[str](), []
        weights = {
            word: (count - 0.9) * log(count / len(group) * len(words) / overall[word]) for word, count in counts.items()
        }
        for text in group:
            chosen.append(max(words[text], key=lambda word: weights[word] / (1 + taken[word])))
            taken[chosen[-1]] += 1
        yield chosen
