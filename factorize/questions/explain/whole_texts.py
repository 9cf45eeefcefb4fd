"""Why a factor fires on a sentence or a passage: each word is taken out in turn, and the rest is coded again."""

import numpy as np

from factorize.corpus.windows import Window
from factorize.corpus.words import split_words
from factorize.errors import FactorizeError, option
from factorize.model.text_coder import Coder
from factorize.questions.explain.methods import DEFAULT_METHOD, Method
from factorize.questions.explain.target import FactorActivation

_MOST_WORDS = 300  # A longer text loses several neighbouring words at a time.
_MOST_CHARACTERS = 10_000


def word_spans(text: str) -> np.ndarray:
    """Return the parts of a text that are taken out, as a table of tokens (parts, 3)."""
    spans = split_words(text)
    step = max(1, -(-len(spans) // _MOST_WORDS))
    return np.array([(0, spans[at][0], spans[at : at + step][-1][1]) for at in range(0, len(spans), step)])


def without_each_word(text: str) -> tuple[list[tuple[int, int]], list[str]]:
    """Return a text's `word_spans`, and the text without each of them."""
    if len(text) > _MOST_CHARACTERS:
        raise FactorizeError(
            f"Words are weighed in a text of up to {_MOST_CHARACTERS:,} characters; got {len(text):,}."
        )
    spans = [(start, end) for _, start, end in word_spans(text).tolist()]
    return spans, [(text[:a] + text[b:].removeprefix(" " * text[:a].endswith(" "))).strip() for a, b in spans]


def weigh_words(coder: Coder, text: str, factor: int, layer: int, method: Method) -> tuple[float, list[float]]:
    """Return the activation on a text, and how much of it is lost without each of its `word_spans`."""
    if method.name not in (DEFAULT_METHOD, "occlusion"):
        raise FactorizeError(f"A whole text is weighed by taking out each word once. Leave out {option('method')}.")
    _, rests = without_each_word(text)
    ids = [Window.of_unit(own or text, 0).ids for own in (text, *rests)]
    whole, *others = FactorActivation(coder.dictionary, factor, layer)(
        coder.cutter.model.states(ids, [layer])[0]
    ).tolist()
    return whole, [whole and whole - other * bool(rest) for other, rest in zip(others, rests, strict=True)]
