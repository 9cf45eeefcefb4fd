"""A factor's reach: how much context it needs, which sorts the later factors into `mid` and `high`.

A top context is cut to 0, 1, 2, 4, ... tokens on each side of its token. Its reach is the first of these radii at
which the activation has come back, or else the radius that takes in the whole window.
"""

import statistics
from dataclasses import dataclass
from typing import Any, Literal

import numpy as np

from factorize.analysis.text_coder import TextCoder
from factorize.store.factors import FACTORS
from factorize.store.folder import Folder
from factorize.store.reader import Reader
from factorize.store.results import ResultKind

RETURNED_SHARE = 0.5  # of the activation in the whole window, at which it has come back
MID_REACH = 8  # tokens on each side: with the token itself, about a clause or a short sentence


@dataclass(frozen=True)
class Reach:
    reaches: list[int]  # one for each top context, best first
    reach: float  # their median
    level: Literal["low", "mid", "high"]


def _rule(folder: Folder) -> dict[str, Any]:
    return {"returned_share": RETURNED_SHARE, "mid_reach": MID_REACH, "peaks": folder.checksum_of("encode", FACTORS)}


REACH = ResultKind("reach", 1, Reach, _rule)


def context_reaches(reader: Reader, coder: TextCoder, layer: int, entries: list[tuple[int, int]]) -> list[int]:
    """For each (factor, rank) of the layer's top lists."""
    from factorize.model.spans import Span

    top, (factors, ranks) = reader.top_list(layer), np.array(entries).T
    windows = [reader.token_in_window(token) for token in top.tokens[factors, ranks].tolist()]
    sides = np.array([(token, 0 if coder.model.causal else len(w.tokens) - 1 - token) for w, token in windows])
    reaches, radius = sides.max(axis=1), 0
    while len(waiting := np.flatnonzero(reaches > radius)):
        spans = []
        for number in waiting.tolist():
            (window, token), (left, right) = windows[number], np.minimum(sides[number], radius).tolist()
            spans.append(Span(window.ids, token, token - left, token + right + 1))
        codes = coder.dictionary.encode(coder.spans.states(spans, layer), layer)
        found = np.asarray(codes[np.arange(len(waiting)), factors[waiting]]).ravel()
        reaches[waiting[found >= RETURNED_SHARE * top.activations[factors, ranks][waiting]]] = radius
        radius = max(1, 2 * radius)
    return reaches.tolist()


def conclude(reaches: list[int], low: bool) -> Reach:
    reach = float(statistics.median(reaches))
    return Reach(reaches, reach, "low" if low else "mid" if reach <= MID_REACH else "high")
