"""Contexts: a token of the corpus in its window."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from factorize.display import Displayed
from factorize.store.reader import Reader
from factorize.store.text import Source, visit_tokens


@dataclass(frozen=True)
class Located(Displayed):
    text: str  # the whole window
    start: int  # of the token in `text`, in code points
    end: int
    token: int  # its row in `run.codes` and `run.tokens`
    window: int
    source: Source  # where the window first occurs
    occurrences: int  # how often the corpus has this very window
    other_sources: list[Source]  # the next few; `run.windows` has all
    layer: int


@dataclass(frozen=True)
class Context(Located):
    """A token of the corpus on which a factor fires, in its window. `Run.top_contexts` returns a list of these.

    Attributes
    ----------
    text : str
        The whole window.
    start, end : int
        The token's span in `text`, in code points.
    token, window : int
        The token's row in `run.codes` and `run.tokens`, and the window's row in `run.windows`.
    source : Source
        Where the window first occurs in the corpus.
    occurrences, other_sources : int, list of Source
        How often the corpus has this very window, and the next 20 places.
    layer : int
        The layer.
    factor, label : int, str or None
        The factor's number and its name.
    activation : float
        How strongly the factor fires on the token.

    Examples
    --------
    >>> context = run.top_contexts(7)[0]
    >>> context.text[context.start : context.end]
    """

    factor: int
    activation: float
    label: str | None


def locate(reader: Reader, tokens: np.ndarray) -> list[dict[str, Any]]:
    """The fields of `Located` but the layer, for each token."""
    located: list[dict[str, Any]] = [{}] * len(tokens)
    for place, _, window, start, end in visit_tokens(reader.text_shard, reader.layout, tokens):
        shared = reader.window(window)
        own = {"start": start, "end": end, "token": int(tokens[place]), "other_sources": list(shared["other_sources"])}
        located[place] = shared | own  # with a list of its own, since the reader keeps the other
    return located


def top_contexts(reader: Reader, pairs: list[tuple[int, int]], count: int) -> list[Context]:
    """For each (factor, layer) in turn, its best `count` contexts."""
    entries = []
    for factor, layer in pairs:
        top = reader.top_list(layer)
        listed = zip(top.tokens[factor, :count].tolist(), top.activations[factor, :count].tolist(), strict=True)
        entries += [(token, factor, layer, activation) for token, activation in listed if token >= 0]
    return contexts_at(reader, entries)


def contexts_at(reader: Reader, entries: list[tuple[int, int, int, float]]) -> list[Context]:
    """For each (token, factor, layer, activation)."""
    located, labels = locate(reader, np.array([entry[0] for entry in entries], np.int64)), reader.labels.read()
    return [
        Context(**place, layer=layer, factor=factor, activation=activation, label=labels.get(factor))
        for place, (_, factor, layer, activation) in zip(located, entries, strict=True)
    ]
