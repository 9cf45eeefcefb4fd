"""A text cut into stretches, each with the shade that shows its token's weight."""

from collections import defaultdict
from dataclasses import dataclass

from factorize.corpus.words import trim
from factorize.questions.explain.explanation import ExplainedContext, Explanation

Weighed = Explanation | ExplainedContext


@dataclass(frozen=True)
class Stretch:
    start: int
    end: int
    weight: float = 0
    shade: float = 0  # from 0 to 1
    is_word: bool = False


def by_span(weighed: Weighed) -> dict[tuple[int, int], float]:
    """Return the weight of each span. The tokens for the bytes of one character share a span, so theirs add up."""
    weights: dict[tuple[int, int], float] = defaultdict(float)
    for token in weighed.tokens:
        weights[trim(weighed.text, token.start, token.end)] += token.weight
    return weights


def stretches(weighed: Weighed) -> list[Stretch]:
    """Return the stretches of a text: each token, and the gap before it."""
    weights, word = by_span(weighed), trim(weighed.text, weighed.start, weighed.end)
    # Full shade needs at least a quarter of the activation, so that a context which hardly matters looks pale.
    full = max(weighed.activation / 4, *(abs(weight) * (span != word) for span, weight in weights.items()), 1e-30)
    found, done = [], min(weights)[0]
    for (start, end), weight in sorted(weights.items()):
        token = Stretch(max(start, done), end, weight, min(abs(weight) / full, 1), (start, end) == word)
        found += [Stretch(done, start), token]
        done = max(done, end)
    return found
