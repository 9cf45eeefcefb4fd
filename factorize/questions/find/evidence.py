"""The texts that stand for factors in a search by meaning: words, kinds of word, passages, and names."""

from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np
from scipy.sparse import csc_matrix

from factorize.corpus.words import split_words, trim
from factorize.factors.descriptions import shown_descriptions
from factorize.questions.find.word_kinds import kinds_of
from factorize.store.layout import group
from factorize.store.reader import Reader
from factorize.store.text import visit_tokens

_WORD_CONTEXTS, _PASSAGE_CONTEXTS = 30, 10  # of a factor's top contexts at its peak layer
_PASSAGE_LETTERS = 200  # a window is cut into passages of about this length, which many factors share
_LOOK_BACK = 60  # characters, in which the words before a token are sought


@dataclass(frozen=True)
class Evidence:
    texts: list[str]
    shares: csc_matrix  # (factors, texts): the share of a factor's contexts that a text stands for

    @classmethod
    def of(cls, entries: Iterable[tuple[int, str, float]], factors: int) -> "Evidence":
        """Add up entries of a factor, a text and a share."""
        numbers, listed = dict[str, int](), list(entries)
        rows, columns = [entry[0] for entry in listed], [numbers.setdefault(entry[1], len(numbers)) for entry in listed]
        shares = csc_matrix(([entry[2] for entry in listed], (rows, columns)), (factors, len(numbers)), np.float32)
        return cls(list(numbers), shares)


def _top_tokens(reader: Reader) -> np.ndarray:
    """Return (factors, contexts) tokens at the peak layers. A short list ends in -1."""
    tokens = np.full((reader.factors, _WORD_CONTEXTS), -1)
    for layer_index, factors in group(reader.table.importance.argmax(axis=1)):
        listed = reader.top_list(reader.layers[layer_index]).tokens[factors, :_WORD_CONTEXTS]
        tokens[factors, : listed.shape[1]] = listed
    return tokens


def _passage(text: str, at: int) -> str:
    """Return the one of a text's equal parts that holds a place, widened to whole words where there are spaces."""
    size = -(-len(text) // max(1, round(len(text) / _PASSAGE_LETTERS))) or 1
    first = min(at, len(text) - 1) // size * size
    start, end = text.rfind(" ", max(0, first - 20), first), text.find(" ", first + size, first + size + 20)
    return text[first if start < 0 else start : first + size if end < 0 else end].strip()


def _last_words(text: str, start: int, end: int) -> list[str]:
    """Return the word that a token is part of, after up to two words that stand before it."""
    start, end = trim(text, start, end)
    near = text[(offset := max(0, start - _LOOK_BACK)) : end + _LOOK_BACK]
    return (
        [near[first:last] for first, last in split_words(near) if first + offset <= start][-3:] if start < end else []
    )


def context_evidence(reader: Reader) -> dict[str, Evidence]:
    """Return the `words`, `kinds` and `passages` of the factors' top contexts."""
    tokens, entries = (
        _top_tokens(reader),
        {name: list[tuple[int, str, float]]() for name in ("words", "kinds", "passages")},
    )
    factors, ranks = np.nonzero(tokens >= 0)
    counts = np.bincount(factors).tolist()
    for place, _, window, start, end in visit_tokens(reader.text_shard, reader.layout, tokens[factors, ranks]):
        factor, text = int(factors[place]), reader.window(window)["text"]
        if words := _last_words(text, start, end):
            entries["words"].append((factor, words[-1].casefold(), 1 / counts[factor]))
            entries["kinds"] += [(factor, name, 1 / counts[factor]) for name in kinds_of(*words[::-1])]
        if ranks[place] < _PASSAGE_CONTEXTS:
            entries["passages"].append((factor, _passage(text, start), 1 / min(counts[factor], _PASSAGE_CONTEXTS)))
    return {name: Evidence.of(own, reader.factors) for name, own in entries.items()}


def name_evidence(reader: Reader) -> dict[str, list[tuple[int, str, float]]]:
    """Return the entries for `labels` and `descriptions`, as they are now. A description counts by its score."""
    described = [
        (factor, found.text, found.score) for factor, found in shown_descriptions(reader).items() if found.text
    ]
    return {"labels": [(*entry, 1.0) for entry in reader.labels.read().items()], "descriptions": described}
