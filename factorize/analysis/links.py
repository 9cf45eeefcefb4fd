"""One text's attention, as links between its tokens."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np

from factorize.corpus.words import trim
from factorize.display import Displayed
from factorize.errors import FactorizeError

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


@dataclass(frozen=True)
class Links(Displayed):
    text: str
    pieces: list[str]  # of each token, special ones included
    special: list[bool]
    heads: list[HeadLinks]


def framed_pieces(tokenizer: "Tokenizer", text: str, table: np.ndarray) -> list[str]:
    """The text of each position of a window's maps, special ones included. `table` is (tokens, 3)."""
    pieces = [text[slice(*trim(text, start, end))] for _, start, end in table.tolist()]
    return [*map(tokenizer.piece, tokenizer.prefix), *pieces, *map(tokenizer.piece, tokenizer.suffix)]


def drawable_tokens(attention: "Attention", text: str) -> np.ndarray:
    """(tokens, 3), of the stripped text. One that cannot be drawn is refused."""
    room = min(MOST_TOKENS, attention.longest) - attention.model.special_tokens
    [table] = attention.model.tokenizer([text.strip()])
    if not 0 < len(table) <= room:
        raise FactorizeError(f"Attention is drawn for a text of 1 to {room} tokens, and this has {len(table):,}.")
    return table


def links_of(attention: "Attention", text: str, heads: Sequence[int]) -> Links:
    from factorize.model.attention import Input

    text, table = text.strip(), drawable_tokens(attention, text)
    [(_, (maps, _))] = attention.maps([given := Input(table[:, 0])])
    found = []
    for head in heads:
        sources, targets = np.nonzero(maps[head] >= _FAINTEST)
        weights = maps[head, sources, targets].astype(float).round(4)
        links = zip(sources.tolist(), targets.tolist(), weights.tolist(), strict=True)
        found.append(HeadLinks(*attention.name(head), list(links)))
    pieces, special = framed_pieces(attention.model.tokenizer, text, table), attention.framed(given)[1].tolist()
    return Links(text, pieces, special, found)
