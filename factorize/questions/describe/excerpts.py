"""Short excerpts on which a factor fires or is silent, to show to a language model."""

from dataclasses import dataclass

import numpy as np
from scipy.sparse import csc_matrix

from factorize.corpus.words import trim
from factorize.questions.describe.corpus_parts import CorpusParts, Part
from factorize.store.arrays import bounds_of

# The tokens before and after the chosen one. A factor that fires often is silent only on shorter stretches.
_MARGINS = ((20, 8), (8, 3), (3, 1), (0, 0))


@dataclass(frozen=True)
class Excerpt:
    plain: str
    marked: str  # with some tokens between << and >>
    fires: bool  # if not, the marks are on random tokens


class Excerpts:
    """Draws excerpts from one part of the corpus."""

    def __init__(self, parts: CorpusParts, part: Part) -> None:
        self._windows, self._part, self._bounds = parts.windows, part, bounds_of(parts.lengths)
        self._window_of = np.repeat(np.arange(len(parts.lengths)), parts.lengths)

    def _stretch(self, tokens: np.ndarray, margins: tuple[int, int]) -> tuple[np.ndarray, np.ndarray]:
        windows = self._window_of[tokens]
        firsts, stops = self._bounds[windows], self._bounds[windows + 1]
        return np.maximum(tokens - margins[0], firsts), np.minimum(tokens + margins[1] + 1, stops)

    def _excerpt(self, first: int, stop: int, marks: np.ndarray, fires: bool) -> Excerpt:
        window, offset = self._windows[self._window_of[first]], self._bounds[self._window_of[first]]
        spans = window.tokens[first - offset : stop - offset, 1:].tolist()
        at, marked = spans[0][0], ""
        for start, end in (trim(window.text, *spans[mark - first]) for mark in np.sort(marks)):
            if end > at or start == end:  # the pieces of one character share its span
                marked, at = f"{marked}{window.text[at:start]}<<{window.text[max(at, start) : end]}>>", end
        marked = (marked + window.text[at : spans[-1][1]]).replace(">><<", "")
        plain, marked = (text.replace("\n", "↵").strip() for text in (window.text[spans[0][0] : spans[-1][1]], marked))
        return Excerpt(plain, marked, fires)

    def _one_per_window(self, tokens: np.ndarray) -> np.ndarray:
        return tokens[np.sort(np.unique(self._window_of[tokens], return_index=True)[1])]

    def draw(self, column: csc_matrix, count: int, seed: int) -> tuple[list[Excerpt], list[Excerpt]]:
        """Return up to `count` excerpts on which a factor fires, strongest first, and as many on which it is silent.

        A firing is drawn with a chance in proportion to its activation, so the whole range is there.
        """
        random, activations = np.random.default_rng(seed), column.toarray()[:, 0]
        firings = self._part.firings(column)
        order = np.argsort(random.exponential(size=len(firings.tokens)) / firings.shares)
        firing = self._one_per_window(self._part.tokens[firings.tokens[order]])[:count]
        firing = firing[np.argsort(-activations[firing])]
        fired_before, shuffled = bounds_of(activations > 0), random.permutation(self._part.tokens)
        for margins in _MARGINS:
            firsts, stops = self._stretch(shuffled, margins)
            silent = self._one_per_window(shuffled[fired_before[firsts] == fired_before[stops]])[: len(firing)]
            if len(silent) == len(firing):
                break
        fired, quiet, mark_counts = [], [], []
        for token, first, stop in zip(firing, *self._stretch(firing, margins), strict=True):
            marks = first + np.flatnonzero(activations[first:stop] >= activations[token] / 2)
            fired.append(self._excerpt(first, stop, marks, True))
            mark_counts.append(len(marks))
        # Silent excerpts get as many marks in similar places, so that the marks do not give the answer away.
        for token, first, stop, marked in zip(silent, *self._stretch(silent, margins), mark_counts, strict=False):
            others = random.permutation(np.setdiff1d(np.arange(first, stop), token))
            quiet.append(self._excerpt(first, stop, np.append(others[: marked - 1], token), False))
        return fired, quiet
