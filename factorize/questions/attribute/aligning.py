"""Match each token of a text with a token of the text that it is compared with."""

from difflib import SequenceMatcher

import numpy as np

from factorize.questions.attribute.passes import Input


def _shared_start(first: list[int], second: list[int]) -> int:
    differing = (at for at, (one, other) in enumerate(zip(first, second, strict=False)) if one != other)
    return next(differing, min(len(first), len(second)))


def shared_ends(first: list[int], second: list[int]) -> tuple[int, int]:
    """Count the tokens that two texts share at their start, and at their end. Each keeps a token between those."""
    start = min(_shared_start(first, second), len(first) - 1, len(second) - 1)
    return start, _shared_start(first[:start:-1], second[:start:-1])


def align(text: Input, other: Input) -> np.ndarray:
    """Return, for each position of `text`, the position of `other` whose state it gets in a swap.

    Texts of one shape are matched token for token. Otherwise equal tokens are matched, and the stretches between them
    by their ends, because a word's last token holds most of its meaning. A token with no partner gets a neighbour's.
    """
    ours, theirs = text.whole.ids.tolist(), other.whole.ids.tolist()
    partners, is_special = np.arange(len(ours)), other.whole.special
    if (text.shape, text.reads) == (other.shape, other.reads):
        return partners
    start, end = shared_ends(ours, theirs)
    partners[len(ours) - end :] += len(theirs) - len(ours)
    middles = ours[start : len(ours) - end], theirs[start : len(theirs) - end]
    for _, *bounds in SequenceMatcher(None, *middles, autojunk=False).get_opcodes():
        first, last, their_first, their_last = (start + bound for bound in bounds)
        if their_first == their_last:  # The other text has nothing here. A special token is a poor neighbour.
            is_before = their_first == len(theirs) or (their_first > 0 and not is_special[their_first - 1])
            partners[first:last] = their_first - is_before
        else:
            partners[first:last] = np.maximum(np.arange(first - last, 0) + their_last, their_first)
    partners[text.reads] = other.reads
    return partners
