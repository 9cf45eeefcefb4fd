"""One text's attention, as links between its tokens."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING

import numpy as np

from factorize.corpus.framed import Framed
from factorize.corpus.words import trim
from factorize.display import Displayed
from factorize.errors import FactorizeError
from factorize.model.cutting import Cutter

if TYPE_CHECKING:
    from factorize.model.attention import Attention
    from factorize.model.tokenizer import Tokenizer

MOST_TOKENS = 256
_FAINTEST = 0.01


@dataclass(frozen=True)
class HeadLinks:
    layer: int
    head: int
    links: list[tuple[int, int, float]]  # the token that attends, the one that it attends to, and how much


class Links(Displayed):
    text: str
    pieces: list[str]  # of each token, special ones included
    special: list[bool]
    heads: list[HeadLinks]


def framed_pieces(tokenizer: "Tokenizer", text: str, window: Framed) -> list[str]:
    """Return the text of each position of a window's maps, special ones included."""
    tokens = zip(window.table[:, :3].tolist(), window.special.tolist(), strict=True)
    return [tokenizer.piece(id) if special else text[slice(*trim(text, *span))] for (id, *span), special in tokens]


def drawable_window(attention: "Attention", text: str, cutter: Cutter | None = None) -> Framed:
    """Return the stripped text as one window. One that cannot be drawn is refused."""
    cutter = replace(cutter or Cutter(attention.model, 0), window=min(MOST_TOKENS, attention.longest))
    table = cutter.tokens(text.strip())
    if not 0 < len(table) <= cutter.room:
        raise FactorizeError(
            f"Attention is drawn for a text of 1 to {cutter.room} tokens, and this has {len(table):,}."
        )
    return cutter.whole(text.strip(), table)


def links_of(attention: "Attention", text: str, heads: Sequence[int], cutter: Cutter | None = None) -> Links:
    """Return a text's attention in some heads. `cutter` is a run's, which may obey special tokens in the text."""
    from factorize.model.attention import Input

    text, window = text.strip(), drawable_window(attention, text, cutter)
    [(_, (maps, _))] = attention.maps([Input(window)])
    found = []
    for head in heads:
        sources, targets = np.nonzero(maps[head] >= _FAINTEST)
        weights = maps[head, sources, targets].astype(float).round(4)
        links = zip(sources.tolist(), targets.tolist(), weights.tolist(), strict=True)
        found.append(HeadLinks(*attention.name(head), list(links)))
    return Links(text, framed_pieces(attention.model.tokenizer, text, window), window.special.tolist(), found)
