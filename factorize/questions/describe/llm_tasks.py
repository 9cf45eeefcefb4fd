"""What a language model is asked: to describe a factor, and to use a description in detection and fuzzing.

The two tests are those of Paulo, Mallen, Juang and Belrose (2024, arXiv 2410.13928). In detection, the model says
which excerpts fire the factor. In fuzzing, it says in which excerpts the marked tokens are the ones that fire.
"""

import json
import re
from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy.sparse import csc_matrix

from factorize.corpus.words import trim
from factorize.questions.describe.corpus_parts import CorpusParts, Part
from factorize.questions.describe.llm_server import BadReply, LlmServer
from factorize.questions.describe.naming import Pile
from factorize.store.arrays import bounds_of

# The tokens before and after the chosen one. A factor that fires often is silent only on shorter stretches.
_MARGINS = ((20, 8), (8, 3), (3, 1), (0, 0))
EXCERPTS_PER_REQUEST = 10
_LONGEST_DESCRIPTION, _LONGEST_TEXT = 300, 600

_DESCRIBE = (
    "A feature inside a language model fires on certain tokens. In the examples, those tokens stand between << and >>, "
    "and the strongest examples come first. Say in one short phrase what the marked tokens, or their contexts, have in "
    'common. Do not mention the marks. Answer with a JSON object alone, whose one key is "description".'
)
_NAME = (
    "Some texts have something in common that the other texts lack. Say what, in one short sentence that starts with "
    '"The text", as in "The text says that the staff was rude." Be specific, and keep the direction: praise is not '
    'complaint. Answer with a JSON object alone, whose one key is "description".'
)
_ANSWER = 'Answer with JSON alone, with one 1 or 0 for each example, in order: {"answers": [...]}'
TESTS = {
    "detection": "You get the description of a feature of text, and numbered examples. Give 1 for an example that has "
    f"the feature anywhere, and 0 for one that does not. {_ANSWER}",
    "fuzzing": "You get the description of a feature of text, and numbered examples in which some tokens stand between "
    f"<< and >>. Give 1 for an example whose marked tokens fit the description, and 0 for any other. {_ANSWER}",
}
_LISTS = re.compile(r"\[([\s\w,\"]*)]")
_VERDICTS = {"1": True, "true": True, "yes": True, "0": False, "false": False, "no": False}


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


def draw_texts(pile: Pile, factor: int, held_out: bool, count: int) -> tuple[list[Excerpt], list[Excerpt]]:
    """Do as `Excerpts.draw` does, for whole texts in which a factor is present or absent."""
    random, (rows, strengths) = np.random.default_rng(factor), pile.having(factor, held_out)
    firing = rows[np.sort(np.argsort(random.exponential(size=len(rows)) / strengths)[:count])]
    silent = random.permutation(np.setdiff1d(np.flatnonzero(pile.is_held_out == held_out), rows))[: len(firing)]

    def excerpt(row: int, fires: bool) -> Excerpt:
        text = " ".join(pile.texts[row][:_LONGEST_TEXT].split())
        return Excerpt(text, text, fires)

    return [excerpt(row, True) for row in firing], [excerpt(row, False) for row in silent]


def _schema(name: str, value: dict[str, Any]) -> dict[str, Any]:
    return {"type": "object", "properties": {name: value}, "required": [name], "additionalProperties": False}


def _numbered(texts: list[str]) -> str:
    return "\n".join(f"Example {number}: {text}" for number, text in enumerate(texts, 1))


def write_description(server: LlmServer, excerpts: list[Excerpt], others: list[Excerpt] | None = None) -> str:
    """Ask for a description of marked tokens; or, beside some `others`, for a sentence about whole texts.

    A model that is not held to the schema may answer with a bare phrase, which is fine.
    """
    schema = _schema("description", {"type": "string", "maxLength": _LONGEST_DESCRIPTION})
    question = _numbered([excerpt.marked for excerpt in excerpts])
    if others is not None:
        question += "\n\nThe other texts:\n" + "\n".join(other.plain for other in others)
    text = server.ask(_DESCRIBE if others is None else _NAME, question, schema)
    if text.startswith(("{", "```")) or '"description"' in text:
        try:
            text = json.loads(text[text.index("{") : text.rindex("}") + 1])["description"].strip()
        except (ValueError, LookupError, AttributeError, RecursionError):
            raise BadReply("the description was malformed") from None
    text = " ".join(text.encode(errors="replace").decode().split())
    if not 0 < len(text) <= _LONGEST_DESCRIPTION:
        raise BadReply(f"the description was empty, or over {_LONGEST_DESCRIPTION} characters long")
    return text


def verdicts(server: LlmServer, test: str, description: str, texts: list[str]) -> list[bool]:
    size = {"minItems": len(texts), "maxItems": len(texts)}
    schema = _schema("answers", {"type": "array", "items": {"type": "integer", "enum": [0, 1]}, **size})
    reply = server.ask(TESTS[test], f"Description: {description}\n\n{_numbered(texts)}", schema)
    words = re.findall(r"\w+", [reply, *_LISTS.findall(reply)][-1].lower())
    if len(words) != len(texts) or not set(words) <= set(_VERDICTS):
        raise BadReply("the answers to a test were not one 1 or 0 for each example")
    return [_VERDICTS[word] for word in words]


def accuracy(server: LlmServer, test: str, description: str, excerpts: list[Excerpt]) -> float:
    """Return the share of right answers. Half of the excerpts fire, so guessing gets 0.5."""
    texts, found = [excerpt.marked if test == "fuzzing" else excerpt.plain for excerpt in excerpts], []
    for first in range(0, len(texts), EXCERPTS_PER_REQUEST):
        found += verdicts(server, test, description, texts[first : first + EXCERPTS_PER_REQUEST])
    return float(np.mean(np.equal(found, [excerpt.fires for excerpt in excerpts])))
