"""The rows that show a finding, and the words on which its factor fires in the table."""

from collections import Counter, defaultdict

import numpy as np

from factorize.corpus.words import trim, word_around
from factorize.questions.relate.coded_table import Firings
from factorize.questions.relate.result import Mark

_AGREEING, _COUNTER = (0, 0.1, 0.5), (0, 0.5)  # ranks by activation, as shares: the strongest alone would flatter
_READ_FOR_WORDS, _NEAR, _WORDS = 200, 20, 5  # texts; tokens on each side; and the words that are given
_LEAST_WEIGHT = 0.05  # of a word that is given, as a share of the first one's
_MARGIN = 120  # characters that are shown on each side of the strongest token


def choose_examples(activations: np.ndarray, present: np.ndarray, agrees: np.ndarray) -> list[int]:
    """Return some units in which a factor is present: first those that agree with the finding, and then others."""
    chosen: list[int] = []
    for mask, ranks in ((present & agrees, _AGREEING), (present & ~agrees, _COUNTER)):
        own = np.flatnonzero(mask)[np.argsort(-activations[mask], kind="stable")]
        chosen += own[
            sorted({max(at, int(rank * len(own))) for at, rank in enumerate(ranks) if at < len(own)})
        ].tolist()
    return chosen


def units_for_words(present: np.ndarray) -> list[int]:
    return np.flatnonzero(present)[:_READ_FOR_WORDS].tolist()


def telling_words(texts: list[Firings], column: int) -> list[str]:
    """Return the words that best account for a factor's activations near each text's strongest token.

    A word's weight is its summed activation times its mean one, so "the" does not lead merely by being common.
    """
    sums, counts = defaultdict[str, float](float), Counter[str]()
    for text in texts:
        activations = text.codes[:, column]
        near = slice(max(0, (peak := int(activations.argmax())) - _NEAR), peak + _NEAR)
        for (window, start, end), activation in zip(
            text.tokens[near].tolist(), activations[near].tolist(), strict=True
        ):
            word = word_around(text.windows[window], start, end)[0].lower()
            sums[word] += activation
            counts[word] += 1
    weights = {word: total**2 / (counts[word] + 1) for word, total in sums.items() if total and word.strip()}
    leading = sorted(weights, key=weights.__getitem__, reverse=True)[:_WORDS]
    return [word for word in leading if weights[word] >= _LEAST_WEIGHT * weights[leading[0]]]


def excerpt(text: Firings, column: int, threshold: float) -> tuple[str, list[Mark]]:
    """Return the text round a factor's strongest token, and the tokens there that reach the threshold."""
    activations = text.codes[:, column]
    number, start, end = text.tokens[activations.argmax()].tolist()
    window = text.windows[number]
    first, last = max(0, start - _MARGIN), min(len(window), end + _MARGIN)
    first = window.find(" ", first, start) + 1 or first if first else 0
    last = max(window.rfind(" ", end, last), end + _MARGIN // 2) if last < len(window) else last
    before = "…" * (first > 0 or number > 0)
    after = "…" * (last < len(window) or number < len(text.windows) - 1)
    marks: list[Mark] = []
    for token in np.flatnonzero((text.tokens[:, 0] == number) & (activations >= threshold)):
        start, end = trim(window, *text.tokens[token, 1:].tolist())
        shift, activation = len(before) - first, round(float(activations[token]), 3)
        if first <= start < end <= last:
            if marks and start + shift <= marks[-1].end:  # the pieces of a word, or the bytes of a character
                earlier = marks.pop()
                start, activation = earlier.start - shift, max(activation, earlier.activation)
            marks.append(Mark(start + shift, end + shift, activation))
    return before + window[first:last] + after, marks
