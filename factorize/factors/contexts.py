"""Contexts: a token of the corpus in its window."""

from dataclasses import field
from typing import Annotated, Any

import numpy as np

from factorize.display import Displayed
from factorize.store.reader import Reader
from factorize.store.text import Source, visit_tokens


class Located(Displayed):
    """A token of the corpus in its window, at one layer."""

    _html, _is_row = "factorize.render.notebook:contexts_html", True

    text: Annotated[str, "The whole window."]
    start: Annotated[int, "Where the token starts in `text`, in code points."]
    end: Annotated[int, "Where the token ends in `text`."]
    token: Annotated[int, "The token's row in `run.codes` and `run.tokens`."]
    window: Annotated[int, "The window's row in `run.windows`."]
    source: Annotated[Source, "Where the window first occurs in the corpus."]
    occurrences: Annotated[int, "How often the corpus has this very window."]
    other_sources: Annotated[list[Source], "The next 20 places where it occurs. `run.windows` has all."]
    layer: Annotated[int, "The layer."]
    role: Annotated[
        str | None, "In a chat, whose message holds the token. It is `template` for a token between the messages."
    ] = field(default=None, kw_only=True)
    added_token: Annotated[
        str | None, "The token's name, if it is a special one that was put round the text. Its span is then empty."
    ] = field(default=None, kw_only=True)


class Context(Located):
    """A token of the corpus on which a factor fires, in its window. `Run.top_contexts` returns a list of these.

    >>> context = run.top_contexts(7)[0]
    >>> context.text[context.start : context.end]
    """

    factor: Annotated[int, "The factor's number."]
    activation: Annotated[float, "How strongly the factor fires on the token."]
    label: Annotated[str | None, "The factor's name, if it has one."]


def piece_of(context: Located) -> str:
    return context.added_token or context.text[context.start : context.end]


def spelled_out(context: Located) -> tuple[str, int, int]:
    """Return a context's text and its token's span, with the token written in if it is an added one."""
    if (name := context.added_token) is None:
        return context.text, context.start, context.end
    return (
        context.text[: context.start] + name + context.text[context.start :],
        context.start,
        context.start + len(name),
    )


def locate(reader: Reader, tokens: np.ndarray) -> list[dict[str, Any]]:
    """Return the fields of `Located` for each token, except the layer."""
    located: list[dict[str, Any]] = [{}] * len(tokens)
    for place, shard, window, start, end in visit_tokens(reader.text_shard, reader.layout, tokens):
        shared = reader.window(window)
        own: dict[str, Any] = {"start": start, "end": end, "token": int(tokens[place])}
        own["other_sources"] = list(shared["other_sources"])  # a list of its own, since the reader keeps the other
        own["role"], own["added_token"] = shard.about(window, int(tokens[place]))
        located[place] = shared | own
    return located


def top_contexts(reader: Reader, pairs: list[tuple[int, int]], count: int) -> list[Context]:
    """Return the `count` strongest contexts of each (factor, layer) in turn."""
    entries = []
    for factor, layer in pairs:
        top = reader.top_list(layer)
        listed = zip(top.tokens[factor, :count].tolist(), top.activations[factor, :count].tolist(), strict=True)
        entries += [(token, factor, layer, activation) for token, activation in listed if token >= 0]
    return contexts_at(reader, entries)


def contexts_at(reader: Reader, entries: list[tuple[int, int, int, float]]) -> list[Context]:
    """Return a context for each (token, factor, layer, activation)."""
    located, labels = locate(reader, np.array([entry[0] for entry in entries], np.int64)), reader.labels.read()
    return [
        Context(**place, layer=layer, factor=factor, activation=activation, label=labels.get(factor))
        for place, (_, factor, layer, activation) in zip(located, entries, strict=True)
    ]
