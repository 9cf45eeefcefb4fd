"""Any text as sums of factors, token by token and layer by layer; and what tells the uses of a word apart."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np

from factorize.analysis.factors import Activation
from factorize.errors import FactorizeError

if TYPE_CHECKING:
    from factorize.coding.coder import Coder

MOST_STATES = 100_000  # each takes some 10 kB as Python objects


@dataclass(frozen=True)
class InspectedToken:
    """One token at one layer."""

    row: int  # the number of its text, from 0
    piece: str  # `text[start:end]`
    start: int
    end: int
    layer: int
    factors: list[Activation]  # all that fire, strongest first
    unexplained: float  # the share of the normalised state's squared length that their sum leaves
    unexplained_refit: float
    outlier: bool


@dataclass(frozen=True)
class Difference(Activation):
    other: float  # its largest activation on the word in the other texts


@dataclass(frozen=True)
class ComparedToken(InspectedToken):
    """A word that was looked up in several texts."""

    similarity: float  # the cosine between its code and the nearest of the others'
    distinctive: list[Difference]  # the factors that are stronger here than in any other text, by their lead


def _shares(residual: np.ndarray, states: np.ndarray) -> list[float]:
    return (np.square(residual).sum(axis=1) / np.maximum(np.square(states).sum(axis=1), 1e-30)).tolist()


def _decompose(coder: "Coder", states: np.ndarray, layer: int, labels: Mapping[int, str]) -> Iterator[dict]:
    """For each normalised state, the fields of `InspectedToken` from `layer` on."""
    from factorize.coding.normalization import Normalization
    from factorize.sparse.refit import refit

    dictionary, codes = coder.dictionary, coder.solve(states)
    left = _shares(states - codes @ dictionary.atoms, states)
    left_refit = _shares(states - refit(states, dictionary.atoms, codes) @ dictionary.atoms, states)
    outliers = Normalization.of(dictionary).outliers(states, dictionary.layers.index(layer)).tolist()
    for row in range(len(states)):
        entries = slice(codes.indptr[row], codes.indptr[row + 1])
        fired = sorted(zip(codes.data[entries].tolist(), codes.indices[entries].tolist(), strict=True), reverse=True)
        yield {
            "layer": layer,
            "factors": [Activation(factor, activation, labels.get(factor)) for activation, factor in fired],
            "unexplained": left[row],
            "unexplained_refit": left_refit[row],
            "outlier": outliers[row],
        }


def inspect_texts(
    coder: "Coder", texts: list[str], layers: list[int], labels: Mapping[int, str]
) -> list[InspectedToken]:
    cut = coder.cut(texts)
    places = [
        (row, window.text[start:end], window.offset + start, window.offset + end)
        for row, window in cut
        for _, start, end in window.tokens.tolist()
    ]
    if not places:
        raise FactorizeError("The text has no tokens. Give one with words in it.")
    if len(places) * len(layers) > MOST_STATES:
        raise FactorizeError(
            f"{len(places):,} tokens at {len(layers)} layer(s) are more than the {MOST_STATES:,} states that `inspect` "
            "takes. Give --layer or --word; or use `run.encode`, which has no limit."
        )
    found: dict[int, list[dict]] = {layer: [] for layer in layers}
    for layer, states in coder.normalized_states([window for _, window in cut], layers):
        found[layer] += _decompose(coder, states, layer, labels)
    return [InspectedToken(*place, **found[layer][token]) for token, place in enumerate(places) for layer in layers]


def inspect_word(
    coder: "Coder", texts: list[str], positions: list[int], layers: list[int], labels: Mapping[int, str]
) -> list[InspectedToken]:
    """The token at one position of each text. With several texts, each is set against the others."""
    uses = []
    for row, (text, position) in enumerate(zip(texts, positions, strict=True)):
        window, token = coder.find(text, position)
        _, start, end = window.tokens[token].tolist()
        place = (row, window.text[start:end], window.offset + start, window.offset + end)
        uses.append(
            [
                InspectedToken(*place, **next(_decompose(coder, states[token : token + 1], layer, labels)))
                for layer, states in coder.normalized_states([window], layers)
            ]
        )
    if len(uses) == 1:
        return uses[0]
    compared = [_compare(tokens, len(coder.dictionary.atoms)) for tokens in zip(*uses, strict=True)]
    return [layer[row] for row in range(len(uses)) for layer in compared]


def _compare(tokens: tuple[InspectedToken, ...], factors: int) -> list[ComparedToken]:
    codes = np.zeros((len(tokens), factors))
    for code, token in zip(codes, tokens, strict=True):
        code[[entry.factor for entry in token.factors]] = [entry.activation for entry in token.factors]
    units = codes / np.maximum(np.linalg.norm(codes, axis=1, keepdims=True), 1e-30)
    compared = []
    for row, token in enumerate(tokens):
        others = np.delete(codes, row, axis=0).max(axis=0)
        stronger = [Difference(**vars(a), other=float(others[a.factor])) for a in token.factors]
        stronger = sorted((d for d in stronger if d.activation > d.other), key=lambda d: d.other - d.activation)
        similarity = min(float(np.delete(units @ units[row], row).max()), 1.0)
        compared.append(ComparedToken(**vars(token), similarity=similarity, distinctive=stronger))
    return compared
